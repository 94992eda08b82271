// What fp16 would make of a value. The bounds are those of `inspect`, so that the charts agree with the table.

import type { TensorSummary } from "brainfloat";

/** Half of fp16's least value. The tie rounds to zero. */
export const F16_UNDERFLOW = 2 ** -25;
/** Its least value with full precision. */
export const F16_NORMAL = 2 ** -14;
/** Halfway from its largest value to the next step. The tie rounds to infinity. */
export const F16_OVERFLOW = 65_520;

export type Fate = "vanishes" | "blurs" | "fits" | "overflows";

/** `size` is a magnitude. */
export function fateOf(size: number): Fate {
  if (size >= F16_OVERFLOW) return "overflows";
  if (size >= F16_NORMAL || size === 0) return "fits";
  return size > F16_UNDERFLOW ? "blurs" : "vanishes";
}

/** A conversion to fp16 leaves integers and booleans as they are. */
export const isInteger = ({ dtype }: TensorSummary) => /^([iu]\d|bool)/.test(dtype);

export const isDecoded = ({ nan }: TensorSummary) => nan !== null;

export const lengthOf = ({ shape }: TensorSummary) => shape.reduce((a, b) => a * b, 1);

/** The largest finite magnitude. */
export const peakOf = ({ min, max }: TensorSummary) => Math.max(-(min ?? 0), max ?? 0);
