// A bf16 value in the 12 bits of `compress: "lossless"`, as one of a row of two weights.

import { BF16 } from "../../formats";
import { fill, h } from "../../ui/dom";
import { card } from "../../ui/layout";
import { encode, fields } from "./encoding";
import { bitLine, half } from "./packing";
import type { Value } from "./value";

/** A code has so many exponents above its row's base. */
const WINDOW = 15;
const MAX_BASE = 127;

export function lossless() {
  const [word, outcome] = [h("div", "word"), h("p", { class: "hint", role: "status" })];
  const lead =
    "Nearly all weights in a row of a model lie within 15 exponents of the largest, so four exponent bits will do. " +
    "Here the row is your two numbers.";
  return {
    element: card("The same value in 12 bits", h("p", "hint", lead), word, outcome),
    show(first: Value, second: Value) {
      const bits = encode(BF16, first);
      const { negative, exponent, fraction } = fields(BF16, bits);
      const largest = Math.max(exponent, fields(BF16, encode(BF16, second)).exponent);
      const base = Math.min(Math.max(largest - WINDOW, 0), MAX_BASE);
      const above = exponent - base;
      const hasCode = above >= 1 && above <= WINDOW;
      const code = Number(negative) * 0x800 + (hasCode ? above * 0x80 + fraction : 0);
      const fieldAt = (place: number) => (place === 0 ? "sign" : place <= 4 ? "exponent" : "fraction");
      fill(
        word,
        half("Your number in bf16", bits),
        bitLine("Its code", code.toString(2).padStart(12, "0"), fieldAt),
      );
      fill(
        outcome,
        hasCode
          ? `The row stores the base ${base} once, and the code adds ${above}. That gives back the exponent ${exponent}.`
          : exponent + fraction === 0
            ? "Zero has a code in every row."
            : `The exponent ${exponent} is not among this row's, ${base + 1} to ${base + WINDOW}. ` +
              "Its code is zero, and a short list of exceptions keeps all its bits.",
      );
    },
  };
}
