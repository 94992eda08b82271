// Where values lie along an axis, and how its ticks are written. Any finite numbers will do, however large, small or
// close together.

import { figure } from "./figures";

/** A label at a place along an axis, from 0 to 1. */
export type Mark = readonly [place: number, label: string];

export interface Scale {
  /** From 0 for the least value to 1 for the greatest. */
  place: (value: number) => number;
  /** About `room` round values. */
  ticks: (room: number) => Mark[];
  /** A value, with enough digits to tell it from others on the axis. */
  write: (value: number) => string;
  /** Where labels would be too long, they are distances from this. */
  origin?: number;
}

const MAX_LABEL_DIGITS = 7;
const ROUND = [1, 2, 5];

const powerOf = (value: number) => Math.floor(Math.log10(value));

/** How many digits tell apart values that are `step` from each other. A double has at most 17. */
function digitsFor(least: number, most: number, step: number): number {
  return Math.min(Math.max(powerOf(Math.max(-least, most)) - powerOf(step) + 1, 1), 17);
}

export function linear(least: number, most: number): Scale {
  if (least === most) {
    const write = (value: number) => figure(value, MAX_LABEL_DIGITS);
    return {
      place: (value) => 0.5 + Math.sign(value - least) / 2,
      ticks: () => [[0.5, write(least)]],
      write,
    };
  }
  // The distance between two finite numbers can overflow.
  const shrink = Number.isFinite(most - least) ? 1 : 2;
  const span = most / shrink - least / shrink;
  const place = (value: number) => (value / shrink - least / shrink) / span;
  const digits = digitsFor(least, most, span);
  const write = (value: number) => figure(value, Math.min(digits + 3, 17));

  if (digits >= MAX_LABEL_DIGITS) {
    const ticks = (room: number) =>
      linear(0, span)
        .ticks(room)
        .map(([at, label]): Mark => [at, `+${label}`]);
    return { place, ticks, write, origin: least };
  }
  const ticks = (room: number) => {
    const widest = (span / Math.max(room / 1.5, 2)) * shrink;
    const steps = ROUND.map((digit) => Number(`${digit}e${powerOf(widest)}`));
    const step = steps.findLast((step) => step <= widest) || span;
    const first = Math.ceil(least / step - 1e-9);
    const values = Array.from({ length: most / step + 1e-9 - first + 1 }, (_, i) => (first + i) * step);
    return values.map((value): Mark => [place(value), figure(value, digitsFor(least, most, step))]);
  };
  return { place, ticks, write };
}

/** For positive values. Over a short range it would have no ticks, and be nearly straight, so there it is linear. */
export function logarithmic(least: number, most: number): Scale {
  if (most / least < 10) return linear(least, most);
  const exponents = linear(Math.log10(least), Math.log10(most));
  const place = (value: number) => exponents.place(Math.log10(value));
  const ticks = (room: number) => {
    const [first, last] = [Math.ceil(Math.log10(least)), powerOf(most)];
    const stride = Math.max(Math.ceil((last - first) / room), 1);
    const leading = most / least > 500 ? [1] : ROUND;
    const powers = Array.from({ length: (last - first) / stride + 2 }, (_, i) => first + (i - 1) * stride);
    const values = powers.flatMap((power) => leading.map((digit) => Number(`${digit}e${power}`)));
    return values
      .filter((value) => value >= least && value <= most)
      .map((value): Mark => [place(value), figure(value)]);
  };
  return { place, ticks, write: (value) => figure(value, 4) };
}
