import { FORMATS } from "../../formats";
import { type Setting, text } from "../../settings";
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

/** A field for a number. `read` gives its value, or shows what is wrong with it. */
function numberField(label: string, setting: Setting<string>, onChange: () => void) {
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
  const read = (): Value | undefined => {
    try {
      const value = parse(input.value);
      input.ariaInvalid = null;
      fill(problem);
      return value;
    } catch (error) {
      input.ariaInvalid = "true";
      fill(problem, messageOf(error));
      return undefined;
    }
  };
  return { element: h("div", "stack number", field(label, input), problem), set, read };
}

export function bitsView(): View {
  const first = numberField("Your number", text("number", "0.1"), update);
  const second = numberField("Second number", text("second", "-2.5"), update);
  const rows = FORMATS.map((format) => formatRow(format, first.set));
  const [reach, packed, coded] = [ranges(), packing(second.element), lossless()];
  const results = h(
    "div",
    "stack",
    rows.map(({ element }) => element),
    h("div", "halves bits-more", reach.element, packed.element),
    coded.element,
  );

  let other: Value | undefined;
  /** While the text is no number, the last one that was stays in sight. */
  function update(): void {
    const value = first.read();
    other = second.read() ?? other;
    if (!value) return;
    results.hidden = false;
    for (const row of rows) row.show(value);
    reach.show(approximately(value));
    if (!other) return;
    packed.show(value, other);
    coded.show(value, other);
  }
  results.hidden = true;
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
