// A plot's points: their order, their scales, and those that cannot be drawn.

import { count, counted, figure } from "./figures";
import { linear, logarithmic, type Scale } from "./scale";

export interface Points {
  /** Finite, and ascending. */
  xs: number[];
  lines: number[][];
  x: Scale;
  y: Scale;
  log: boolean;
  /** How many points had no finite x. */
  leftOut: number;
}

/** The values that have no place on an axis. Each leaves a gap in its line, and a sign beyond an end of the axis. */
const STRAYS = [
  { name: "at +∞", sign: "▲", place: 1.07, includes: (y: number) => y === Infinity },
  { name: "at −∞", sign: "▼", place: -0.07, includes: (y: number) => y === -Infinity },
  { name: "NaN", sign: "×", place: -0.07, includes: (y: number) => Number.isNaN(y) },
  { name: "at or below zero", sign: "▽", place: -0.07, includes: (y: number, log: boolean) => log && y <= 0 },
];

export const strayOf = (y: number, log: boolean) => STRAYS.find(({ includes }) => includes(y, log));

function scaleOver(values: number[], log: boolean): Scale {
  if (values.length === 0) return { ...linear(0, 1), ticks: () => [] };
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  return log ? logarithmic(least, most) : linear(least, most);
}

/** The x axis reaches to `lastX` at least. */
export function arrange(anyXs: number[], anyLines: number[][], log: boolean, lastX?: number): Points {
  const order = [...anyXs.keys()].filter((i) => Number.isFinite(anyXs[i]));
  order.sort((a, b) => (anyXs[a] as number) - (anyXs[b] as number));
  const inOrder = (values: number[]) => order.map((i) => values[i] ?? NaN);
  const [xs, lines] = [inOrder(anyXs), anyLines.map(inOrder)];
  const ys = lines.flat().filter((y) => !strayOf(y, log));
  const x = scaleOver(lastX === undefined ? xs : [...xs, lastX], false);
  return { xs, lines, x, y: scaleOver(ys, log), log, leftOut: anyXs.length - xs.length };
}

/** Sentences on what the lines, which have these `names`, and the ticks cannot show. */
export function notesOn({ lines, x, y, log, leftOut }: Points, names: string[]): string[] {
  const notes = names.flatMap((name, index) => {
    const found = STRAYS.flatMap((stray) => {
      const total = lines[index]?.filter((value) => strayOf(value, log) === stray).length;
      return total ? `${count(total)} ${stray.name} (${stray.sign})` : [];
    });
    return found.length > 0 ? `${name}: ${found.join(", ")}.` : [];
  });
  if (leftOut > 0) notes.push(`Left out, with no finite x: ${counted(leftOut, "point")}.`);
  for (const [name, { origin }] of Object.entries({ x, y })) {
    if (origin === undefined) continue;
    // As many digits as it takes to read the same number back.
    const digits = Math.abs(origin)
      .toExponential()
      .replace(/\.|e.*/g, "").length;
    notes.push(`The ${name} axis counts from ${figure(origin, digits)}.`);
  }
  return notes;
}
