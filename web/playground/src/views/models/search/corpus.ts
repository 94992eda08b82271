// The text that is searched: pasted, or read from files.

import { field, filePicker } from "../../../ui/controls";
import { fill, h } from "../../../ui/dom";
import { count } from "../../../ui/figures";
import { failure } from "../../../ui/notice";
import { textOf } from "../../../ui/text";
import { passagesOf } from "./passages";
import SAMPLE from "./sample.txt?raw";

const MAX_CHARACTERS = 1_000_000;
/** No encoding takes more bytes for one of a string's characters. */
const WIDEST = 3;

const tooLong = () =>
  new Error(`the text is longer than ${count(MAX_CHARACTERS)} characters, the most that is searched`);

export function corpus() {
  const text = h("textarea", { class: "corpus", rows: 17 }, SAMPLE);
  const problem = h("div");

  /** Files replace the sample, and are added to a text that is the visitor's own. */
  async function add(files: File[]): Promise<void> {
    if (files.reduce((sum, { size }) => sum + size, 0) > WIDEST * MAX_CHARACTERS) throw tooLong();
    const added = await Promise.all(files.map((file) => textOf(file)));
    const whole = [text.value === SAMPLE ? "" : text.value, ...added].filter(Boolean).join("\n\n");
    if (whole.length > MAX_CHARACTERS) throw tooLong();
    text.value = whole;
  }

  function take(files: File[]): void {
    fill(problem);
    add(files).catch((error: unknown) => fill(problem, failure("Nothing was added.", error)));
  }

  function passages(): string[] {
    if (text.value.length > MAX_CHARACTERS) throw tooLong();
    const found = passagesOf(text.value);
    if (found.length === 0) throw new Error("there is no text to search yet");
    return found;
  }

  const footer = h(
    "div",
    "row spread",
    h("p", "hint", "Each paragraph is ranked by itself."),
    filePicker("Add text files", { multiple: true, accept: "text/*,.txt,.md" }, take),
  );
  return { element: h("div", "card", field("Your text", text), footer, problem), take, passages };
}
