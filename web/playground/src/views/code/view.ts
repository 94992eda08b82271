import { choice, hash } from "../../settings";
import { button, copyButton } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { page, type View } from "../../ui/layout";
import { failure, notice } from "../../ui/notice";
import { keepEdit, removeDraft, type Source } from "./drafts";
import { editor } from "./editor";
import { type ExampleName, EXAMPLES } from "./examples";
import { execution } from "./execution";
import { fitsInLink, linkedSource, linkTo, putInAddress } from "./link";
import { picker } from "./picker";
import "./style.css";

const SANDBOX =
  "a sandbox, where it can use the network and your GPU, but not this site's storage or its cached models.";
const NOT_KEPT =
  "The browser's storage is full or switched off. Delete older edits, or copy this one before you leave.";

export function codeView(): View {
  const example = choice("example", Object.keys(EXAMPLES) as ExampleName[], "tensors");
  const exampleSource = (): Source => {
    const { title, code } = EXAMPLES[example.value];
    return { title, code, isSandboxed: false };
  };
  let source = exampleSource();
  /** Once a stranger's code has been in the editor, it may be pasted into any edit. */
  let hasShownStranger = false;

  const [caution, unkept] = [h("div"), h("div")];
  const program = editor(edit, run);
  const runner = execution(program.markLine);
  const list = picker(openExample, open);
  const share = copyButton("Copy link", () => linkTo(source));
  const remove = button("Delete", () => {
    if (!source.id || !confirm("Delete this edit from the device?")) return;
    removeDraft(source.id);
    openExample(example.value);
  });

  /** The address and the controls follow the program. */
  function follow(next: Source): void {
    source = next;
    hasShownStranger ||= source.isSandboxed;
    putInAddress(source);
    list.show(source.id ?? (source.isSandboxed ? undefined : example.value), source.title);
    share.disabled = !fitsInLink(source.code);
    remove.hidden = !source.id;
  }

  function open(next: Source): void {
    follow(next);
    program.open(source.code);
    runner.reset("Nothing has run yet.");
    const title = source.id
      ? "This edit may hold code from a link."
      : "This program came with the link, and has not run.";
    fill(caution, source.isSandboxed && notice("warning", title, `It will run in ${SANDBOX}`));
  }

  function openExample(name: ExampleName): void {
    example.value = name;
    open(exampleSource());
    const { download } = EXAMPLES[name];
    if (download) runner.reset(`Press Run to download ${download}.`);
    else run();
  }

  function openAddress(): void {
    try {
      const linked = linkedSource();
      if (linked) open(linked);
      else openExample(example.value);
    } catch (error) {
      open(exampleSource());
      fill(caution, failure("The link's program was left out.", error));
    }
  }

  function edit(code: string): void {
    const { draft, isKept } = keepEdit(source, { code, isSandboxed: hasShownStranger });
    follow(draft);
    fill(unkept, !isKept && notice("warning", "This edit is not kept.", NOT_KEPT));
  }

  function run(): void {
    fill(caution);
    program.markLine(undefined);
    runner.run(source);
  }

  const runButton = button("Run", run, "primary");
  runButton.title = "Ctrl+Enter or ⌘Enter";
  const element = page(
    "Try the JavaScript API",
    [
      "Programs run in a worker, against the npm package itself. Only ",
      h("code", "", "plot"),
      " and ",
      h("code", "", "time"),
      " belong to this page. Your edits are kept on this device.",
    ],
    caution,
    unkept,
    h(
      "div",
      "workbench",
      h(
        "section",
        { class: "pane", "aria-label": "Editor" },
        h("div", "pane-bar", list.element, remove, h("div", "row", share, runner.stopButton, runButton)),
        h("div", "editor", program.element),
      ),
      runner.element,
    ),
  );

  // Back and Forward between two links that differ only after the # do not load the page again.
  addEventListener("popstate", ({ state }) => {
    if (!element.isConnected || state !== "code") return;
    hash.value = location.hash.slice(1);
    openAddress();
  });
  openAddress();
  return { element, leave: runner.stop };
}
