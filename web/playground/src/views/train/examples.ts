// The examples to train on: pasted text, or a file in its place. The package reads either.

import SAMPLES from "../../../../../examples/data/train.jsonl?raw";
import { button, field, filePicker } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { failure } from "../../ui/notice";
import { textOf } from "../../ui/text";

/** This much of a file shows whether it is text. */
const SNIFFED_BYTES = 4096;

export function examples() {
  const text = h("textarea", { class: "mono examples", rows: 8, wrap: "off", spellcheck: "false" }, SAMPLES);
  const credit = h("span", "hint", "Model-written, as a ship's captain");
  const pasted = field("Examples", text, credit);
  text.oninput = () => (credit.hidden = true);
  const [chosen, problem] = [h("div"), h("div")];
  let file: File | undefined;

  function use(next: File | undefined): void {
    file = next;
    pasted.hidden = !!file;
    fill(problem);
    fill(
      chosen,
      file &&
        h(
          "div",
          "empty",
          h("p", "", h("strong", "", file.name), ` · ${bytes(file.size)}`),
          button("Paste examples instead", () => use(undefined)),
        ),
    );
  }

  function take([first]: File[]): void {
    if (!first) return;
    textOf(first, SNIFFED_BYTES).then(
      () => use(first),
      (error: unknown) => fill(problem, failure("That file has no examples.", error)),
    );
  }

  const hint = h(
    "p",
    "hint",
    "JSON Lines or CSV with ",
    h("code", "", "messages"),
    ", ",
    h("code", "", "prompt"),
    " and ",
    h("code", "", "completion"),
    ", or ",
    h("code", "", "text"),
    ".",
  );
  const footer = h(
    "div",
    "row spread",
    hint,
    filePicker("Choose a file", { accept: ".jsonl,.json,.ndjson,.csv,.tsv,.txt,.md" }, take),
  );
  return { elements: [pasted, chosen, problem, footer], take, data: () => file ?? text.value };
}
