// A column chart made of elements, so that it follows the theme and the width by itself.

import { h } from "./dom";
import type { Mark } from "./scale";

export type { Mark };

interface Part {
  colour: string;
  size: number;
}

export interface Columns {
  /** What the chart shows, for those who cannot see it. */
  label: string;
  /** Each `height` is from 0 to 1. A `colour` is a name in the style sheet, or parts that are stacked from the bottom. */
  columns: { height: number; colour: string | Part[]; title: string }[];
  across: readonly Mark[];
  up?: readonly Mark[];
  /** A line that the columns should stay under. */
  limit?: Mark;
}

function stack(parts: Part[]): string {
  const whole = parts.reduce((sum, { size }) => sum + size, 0);
  let top = 0;
  const stops = parts.map(({ colour, size }) => `var(--${colour}) 0 ${(100 * (top += size)) / whole}%`);
  return `linear-gradient(to top, ${stops.join()})`;
}

export function columnChart({ label, columns, across, up = [], limit }: Columns): HTMLElement {
  const mark = (kind: string, [place, text]: Mark) =>
    h("span", { class: kind, style: `--at: ${place}` }, h("span", "", text));
  const column = ({ height, colour, title }: Columns["columns"][number]) => {
    const swatch = typeof colour === "string" ? `var(--${colour})` : stack(colour);
    return h("i", { title, class: height > 0 && "some", style: `--height: ${height}; --swatch: ${swatch}` });
  };
  return h(
    "div",
    { class: `columns ${up.length > 0 ? "with-scale" : ""}`, role: "img", "aria-label": label },
    up.map((tick) => mark("rule", tick)),
    columns.map(column),
    limit && mark("rule limit", limit),
    across.map((tick) => mark("tick", tick)),
  );
}
