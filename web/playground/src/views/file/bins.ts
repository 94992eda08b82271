// The columns of the two histograms.

import { F16_OVERFLOW, F16_UNDERFLOW } from "./fates";

export const VALUE_BINS = 48;
/** The first column by magnitude has all that is below 2 to this power, and the last all from 2 to this one up. */
export const [LEAST_POWER, MOST_POWER] = [-40, 32];
export const MAGNITUDE_BINS = MOST_POWER - LEAST_POWER + 2;

const word = new DataView(new ArrayBuffer(8));

/** A column for each power of two, with its edges moved to where fp16's rounding has them. */
export function magnitudeBin(size: number): number {
  word.setFloat64(0, size);
  let power = (word.getUint16(0) >>> 4) - 1023;
  if (size === F16_UNDERFLOW) power--;
  if (size >= F16_OVERFLOW) power = Math.max(power, 16);
  return Math.min(Math.max(power - LEAST_POWER + 1, 0), MAGNITUDE_BINS - 1);
}

/** Where a column by magnitude starts. */
export function magnitudeEdge(bin: number): number {
  const power = bin - 1 + LEAST_POWER;
  if (bin === 0) return 0;
  if (bin === MAGNITUDE_BINS) return Infinity;
  return power === 16 ? F16_OVERFLOW : 2 ** power;
}
