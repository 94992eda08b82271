// The visitor's adapters, to put on the model, take off, download and delete. Models and Train both show them.

import { button, filePicker } from "../../../ui/controls";
import { fill, h } from "../../../ui/dom";
import { bytes } from "../../../ui/figures";
import { failure, notice } from "../../../ui/notice";
import { putOn, ready, watch } from "../session";
import { adapterIn } from "./files";
import { type Adapter, adapters, discard, keep, newAdapter, readError, unsaved, watchShelf } from "./shelf";
import "./style.css";

const WHEN = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** Puts it on the loaded model first, so that one that does not fit is refused. */
async function addFrom(files: File[]): Promise<void> {
  const adapter = await newAdapter(await adapterIn(files), "From your files");
  const target = ready();
  if (target && !target.run) await putOn(target, adapter);
  await keep(adapter);
}

async function toggle(adapter: Adapter): Promise<void> {
  const target = ready();
  if (target) await putOn(target, target.adapter === adapter ? undefined : adapter);
}

async function remove(adapter: Adapter): Promise<void> {
  if (!confirm(`Delete ${adapter.name} from this browser for good?`)) return;
  if (ready()?.adapter === adapter) await toggle(adapter);
  await discard(adapter);
}

/** A row stays in place while its state changes, so that the keyboard's focus does too. */
function row(adapter: Adapter, attempt: (title: string, work: Promise<void>) => void) {
  const { name, origin, created, files } = adapter;
  const use = button("", () => attempt(`${name} could not be put on this model.`, toggle(adapter)));
  const removal = button("Delete", () => attempt(`${name} could not be deleted.`, remove(adapter)), "quiet");
  removal.ariaLabel = `Delete ${name}`;
  const mark = h("span", "verdict", "In use");
  const links = files.map((file) =>
    h("a", { href: URL.createObjectURL(file), download: file.name }, file.name),
  );
  const size = bytes(files.reduce((sum, file) => sum + file.size, 0));
  const element = h(
    "li",
    { "aria-label": name },
    h("div", "row", h("strong", "", name), mark, removal, use),
    h("p", "hint", `${origin} · ${size} · ${WHEN.format(created)}`),
    h("p", "hint row", links),
    unsaved.has(adapter) &&
      notice("warning", "Not stored.", "The browser would not keep it. Download its files before you leave."),
  );
  return {
    element,
    update() {
      const target = ready();
      mark.hidden = target?.adapter !== adapter;
      use.textContent = mark.hidden ? "Put on" : "Take off";
      use.ariaLabel = `${use.textContent} ${name}`;
      use.disabled = !target || !!target.run;
      removal.disabled = !!target?.run;
    },
    dispose() {
      element.remove();
      for (const { href } of links) URL.revokeObjectURL(href);
    },
  };
}

export function adapterCard() {
  const [list, standing, problem] = [h("ul", "adapters"), h("div", "stack"), h("div")];
  const none = h("p", "hint", "None yet. An adapter that you train or load stays here, in this browser.");
  const rows = new Map<Adapter, ReturnType<typeof row>>();

  function attempt(title: string, work: Promise<void>): void {
    fill(problem);
    work.catch((error: unknown) => fill(problem, failure(title, error)));
  }

  function show(): void {
    for (const [adapter, shown] of rows) {
      if (adapters.includes(adapter)) continue;
      shown.dispose();
      rows.delete(adapter);
    }
    for (const adapter of adapters.toReversed()) {
      const shown = rows.get(adapter) ?? row(adapter, attempt);
      if (!rows.has(adapter)) list.prepend(shown.element);
      rows.set(adapter, shown);
      shown.update();
    }
    [none.hidden, list.hidden] = [adapters.length > 0 || !!readError, adapters.length === 0];
    const { adapterError } = ready() ?? {};
    fill(
      standing,
      !!readError && failure("The stored adapters could not be read.", readError),
      !!adapterError && failure("The model's last adapter could not be put on again.", adapterError),
    );
  }

  const take = (files: File[]) => attempt("That adapter did not load.", addFrom(files));
  const element = h(
    "section",
    { class: "card", "aria-label": "Adapters" },
    h(
      "div",
      "row spread",
      h("h2", "card-title", "Adapters"),
      filePicker("Load from files…", { multiple: true, accept: ".json,.safetensors,.jinja" }, take),
    ),
    problem,
    standing,
    none,
    list,
  );
  watch(show);
  watchShelf(show);
  return {
    element,
    take(files: File[]) {
      take(files);
      element.scrollIntoView({ block: "nearest" });
    },
  };
}
