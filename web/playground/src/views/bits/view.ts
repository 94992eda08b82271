import { FORMATS } from "../../formats";
import { text } from "../../settings";
import { button, field } from "../../ui/controls";
import { fill, h, newId } from "../../ui/dom";
import { legend, page, type View } from "../../ui/layout";
import { messageOf } from "../../ui/notice";
import { lossless } from "./lossless";
import { packing } from "./packing";
import { ranges } from "./ranges";
import { formatRow } from "./row";
import { approximately, parse, type Value } from "./value";
import "./style.css";

const SUGGESTIONS = ["3.14159", "1/3", "257", "65504", "65520", "1e-10", "3.4e38", "nan"];

/** A field for a number. While its text is none, `read` shows why, and gives the last number that it had. */
function numberField(label: string, key: string, initial: string, onChange: () => void) {
  const setting = text(key, initial);
  let lastNumber = initial;
  const problem = h("p", { class: "hint bad", id: newId(), role: "status" });
  const input = h("input", {
    type: "text",
    class: "mono",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-describedby": problem.id,
  });
  const set = (typed: string) => {
    setting.value = typed;
    if (input.value !== typed) input.value = typed;
    onChange();
  };
  input.value = setting.value;
  input.oninput = () => set(input.value);
  const read = (): { value: Value; isStale: boolean } => {
    try {
      const value = parse(setting.value);
      lastNumber = setting.value;
      input.ariaInvalid = null;
      fill(problem);
      return { value, isStale: false };
    } catch (error) {
      input.ariaInvalid = "true";
      fill(problem, `${messageOf(error)} What is faded is for ${lastNumber.trim()}.`);
      return { value: parse(lastNumber), isStale: true };
    }
  };
  return { element: h("div", "stack number", field(label, input), problem), set, read };
}

export function bitsView(): View {
  const first = numberField("Your number", "number", "0.1", update);
  const second = numberField("Second number", "second", "-2.5", update);
  const rows = FORMATS.map((format) => formatRow(format, first.set));
  const [reach, packed, coded] = [ranges(), packing(second.element), lossless()];
  const results = h(
    "div",
    "stack",
    rows.map(({ element }) => element),
    h("div", "halves bits-more", reach.element, packed.element),
    coded.element,
  );

  function update(): void {
    const [one, other] = [first.read(), second.read()];
    for (const row of rows) row.show(one.value);
    reach.show(approximately(one.value));
    packed.show(one.value, other.value);
    coded.show(one.value, other.value);
    for (const { element } of [...rows, reach]) element.inert = one.isStale;
    packed.results.inert = coded.element.inert = one.isStale || other.isStale;
  }
  update();

  const suggestions = SUGGESTIONS.map((typed) => button(typed, () => first.set(typed)));
  const key = legend({
    "var(--ink)": "Sign",
    "var(--bf16)": "Exponent",
    "color-mix(in srgb, var(--bf16) 28%, var(--surface))": "Fraction",
  });
  return {
    element: page(
      "One number, three formats",
      "Type a number, or click a bit to flip it. bf16 has the same exponent as fp32, and so the same range. fp16 moves three of those bits to the fraction.",
      h(
        "div",
        "card controls bits-entry",
        first.element,
        h("div", { class: "row", role: "group", "aria-label": "Numbers to try" }, suggestions),
        key,
      ),
      results,
    ),
  };
}
