// Each layer's largest activation, against the most that fp16 holds.

import type { Audit } from "brainfloat/models";
import { F16_MAX } from "../../../formats";
import { columnChart, type Mark } from "../../../ui/columns";
import { h } from "../../../ui/dom";
import { count, counted, figure } from "../../../ui/figures";
import { legend, scroller, table } from "../../../ui/layout";

export function activations({ layers }: Audit): HTMLElement {
  // JSON has no infinity, so a peak that is not finite arrives as null.
  const peaks = layers.map(({ maxAbs }) => (Number.isFinite(maxAbs) ? maxAbs : Infinity));
  const measurable = peaks.filter((peak) => peak > 0 && peak < Infinity);
  const bottom = Math.min(Math.ceil(Math.log10(Math.min(...measurable))) - 1, 2);
  const top = Math.max(Math.ceil(Math.log10(Math.max(...measurable, 1))), 6);
  const place = (value: number) => Math.min(Math.max((Math.log10(value) - bottom) / (top - bottom), 0), 1);
  const stride = Math.ceil((top - bottom) / 6);
  const short = new Intl.NumberFormat("en-US", { notation: "compact" });
  const up: Mark[] = [];
  for (let exponent = top; exponent >= bottom; exponent -= stride) {
    up.push([
      place(10 ** exponent),
      exponent < 0 || exponent > 12 ? `1e${exponent}` : short.format(10 ** exponent),
    ]);
  }

  const [peak, over] = [Math.max(...peaks), layers.filter(({ f16Safe }) => !f16Safe).length];
  const finding = over
    ? `The peak is ${figure(peak)}. ${count(over)} of ${counted(layers.length, "layer")} would overflow in fp16.`
    : `The peak is ${figure(peak)}, so fp16 holds this message. Another may reach higher.`;
  const rows = layers.map(({ name }, i) => [name, figure(peaks[i] ?? NaN)] as const);
  return h(
    "div",
    "stack",
    h("p", { role: "status" }, finding),
    columnChart({
      label: "Each layer's largest activation, on a logarithmic scale",
      columns: layers.map(({ f16Safe }, i) => ({
        height: place(peaks[i] ?? 0),
        colour: f16Safe ? "accent" : "overflow",
        title: rows[i]?.join(": ") ?? "",
      })),
      across: [
        [0, "First layer"],
        [1, "Last layer"],
      ],
      up,
      limit: [place(F16_MAX), count(F16_MAX)],
    }),
    legend({ "var(--accent)": "Fits in fp16", "var(--overflow)": "Overflows it" }),
    h(
      "details",
      "",
      h("summary", "", "As a table"),
      scroller("Layers", "layers", table(["Layer", "Largest activation"], rows)),
    ),
  );
}
