// Two bf16 values in one u32, and the WGSL that takes them out.

import { BF16, fieldOf } from "../../formats";
import { type Child, fill, h } from "../../ui/dom";
import { card, scroller } from "../../ui/layout";
import { decode, encode, hex } from "./encoding";
import { exactly, type Value } from "./value";

/** A line of bits under a caption. `fieldAt` names the field of each place. */
export function bitLine(caption: Child, digits: string, fieldAt: (place: number) => string): HTMLElement {
  const cell = (digit: string, place: number) =>
    h("span", `bit ${fieldAt(place)} ${digit === "1" ? "on" : ""}`, digit);
  return h(
    "div",
    "half",
    h("p", "row hint", caption),
    h("div", { class: "bits", role: "img", "aria-label": digits }, Array.from(digits, cell)),
  );
}

export function half(name: string, bits: number): HTMLElement {
  const digits = bits.toString(2).padStart(16, "0");
  return bitLine([h("code", "", hex(bits, 16)), name], digits, (place) => fieldOf(BF16, place));
}

/** `input` is the field of the second number. */
export function packing(input: HTMLElement) {
  const [word, code] = [h("div", "word"), h("pre")];
  const results = h("div", "stack", word, scroller("WGSL", "listing", code));
  const lead =
    "WGSL has no bf16 type, so brainfloat keeps two values in each u32. A shift or a mask makes either an exact f32.";
  return {
    element: card("Two values in one u32", h("p", "hint", lead), input, results),
    results,
    show(first: Value, second: Value) {
      const [low, high] = [encode(BF16, first), encode(BF16, second)];
      fill(word, half("High half: the second number", high), half("Low half: your number", low));
      const keyword = h.bind(null, "span", "keyword");
      const line = (statement: string, bits?: number) => [
        keyword("let"),
        ` ${statement};`,
        bits !== undefined && h("span", "comment", ` // ${exactly(decode(BF16, bits))}`),
        "\n",
      ];
      fill(
        code,
        line(`word = ${hex(high * 0x10000 + low, 32)}u`),
        line("low  = bitcast<f32>(word << 16u)", low),
        line("high = bitcast<f32>(word & 0xFFFF0000u)", high),
      );
    },
  };
}
