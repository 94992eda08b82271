import { address, backend, choice } from "../../settings";
import { button, copyButton } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { duration } from "../../ui/figures";
import { page, type View } from "../../ui/layout";
import { failure, notice } from "../../ui/notice";
import { editor } from "./editor";
import { type ExampleName, EXAMPLES } from "./examples";
import { linkedCode, setLinkedCode } from "./link";
import { outputPane } from "./output";
import { isOutput } from "./protocol";
import { start } from "./start";
import "./style.css";

export function codeView(): View {
  const example = choice("example", Object.keys(EXAMPLES) as ExampleName[], "tensors");
  const output = outputPane();
  const [caution, status] = [h("div"), h("span", { class: "hint", role: "status" })];
  let endWorker: (() => void) | undefined;
  let running = false;

  /** A program may leave timers and promises behind, so its worker lives until this. */
  function stop(): void {
    endWorker?.();
    endWorker = undefined;
    if (running) fill(status, "Stopped");
    running = false;
    stopButton.disabled = true;
  }

  function run(): void {
    stop();
    output.clear();
    fill(caution);
    fill(status, "Running…");
    [running, stopButton.disabled] = [true, false];
    const end = (outcome: string) => {
      running = false;
      fill(status, outcome);
    };
    const code = program.read();
    // Neither an edit nor an undo makes a stranger's program the visitor's own.
    const isSandboxed = linked !== undefined && !Object.values(EXAMPLES).some((known) => known.code === code);
    const mine = start(
      { code, backend: backend.value, isSandboxed },
      {
        onOutput(data) {
          if (endWorker !== mine || !isOutput(data)) return;
          if (data.kind === "end")
            end(`${data.failed ? "Failed after" : "Finished in"} ${duration(data.seconds)}`);
          else output.add(data);
        },
        onFailure(message) {
          if (endWorker !== mine) return;
          output.add({
            kind: "error",
            text: message || "The worker did not load. Check the connection, and run again.",
          });
          end("Failed");
        },
      },
    );
    endWorker = mine;
  }

  function offer(): void {
    stop();
    fill(status);
    fill(caution);
    if (EXAMPLES[example.value].downloads) output.clear("Press Run to download the model, about 270 MB.");
    else run();
  }

  function onEdit(code: string): void {
    share.disabled = !setLinkedCode(code === EXAMPLES[example.value].code ? undefined : code);
  }

  let linked: string | undefined;
  try {
    linked = linkedCode();
  } catch (error) {
    fill(caution, failure("The link's program was left out.", error));
  }
  const program = editor(linked ?? EXAMPLES[example.value].code, onEdit, run);
  const stopButton = button("Stop", stop);
  const share = copyButton("Copy link", () => location.origin + address());
  const options = Object.entries(EXAMPLES).map(([value, { title }]) => h("option", { value }, title));
  const picker = h(
    "select",
    { "aria-label": "Example" },
    h("option", { value: "", hidden: true }, "From a link"),
    options,
  );
  picker.value = linked === undefined ? example.value : "";
  picker.onchange = () => {
    example.value = picker.value as ExampleName;
    program.write(EXAMPLES[example.value].code);
    offer();
  };

  stopButton.disabled = true;
  if (linked !== undefined) {
    const risk =
      "It will run in a sandbox, where it can use the network and your GPU, but not this site's storage or its cached models.";
    fill(caution, notice("warning", "This program came with the link, and has not run.", risk));
    output.clear("Nothing has run yet.");
  } else if (!caution.hasChildNodes()) offer();

  const runButton = button("Run", run, "primary");
  runButton.title = "Ctrl+Enter or ⌘Enter";
  return {
    element: page(
      "Try the JavaScript API",
      [
        "Programs run in a worker, against the npm package itself. Only ",
        h("code", "", "plot"),
        " and ",
        h("code", "", "time"),
        " belong to this page.",
      ],
      caution,
      h(
        "div",
        "workbench",
        h(
          "section",
          { class: "pane", "aria-label": "Editor" },
          h("div", "pane-bar", picker, share, stopButton, runButton),
          h("div", "editor", program.element),
        ),
        h(
          "section",
          "pane",
          h("div", "pane-bar spread", h("h2", "card-title", "Output"), status),
          output.element,
        ),
      ),
    ),
    leave: stop,
  };
}
