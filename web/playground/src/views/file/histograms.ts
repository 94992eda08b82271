import type { TensorSummary } from "brainfloat";
import { columnChart, type Mark } from "../../ui/columns";
import { h } from "../../ui/dom";
import { count, counted, figure } from "../../ui/figures";
import { legend } from "../../ui/layout";
import { linear } from "../../ui/scale";
import { magnitudeBin, magnitudeEdge } from "./bins";
import { F16_OVERFLOW, F16_UNDERFLOW, type Fate, isInteger, peakOf } from "./fates";
import type { Bin, Histogram } from "./job";

/** In the order in which they are stacked, from the bottom. */
const LOOKS: Record<Fate, { colour: string; name: string }> = {
  fits: { colour: "accent", name: "fp16 holds it" },
  blurs: { colour: "f16", name: "fp16 has fewer digits" },
  vanishes: { colour: "muted", name: "fp16 makes it zero" },
  overflows: { colour: "overflow", name: "fp16 overflows" },
};
const FATES = Object.keys(LOOKS) as Fate[];

const sumOf = (bin: Bin) => FATES.reduce((sum, fate) => sum + bin[fate], 0);

/** `edge` writes where a bin starts. */
function chart(title: string, bins: Bin[], edge: (bin: number) => string, across: Mark[]): HTMLElement {
  const most = Math.max(...bins.map(sumOf), 1);
  const columns = bins.map((bin, i) => {
    const lost = [
      bin.overflows && `, ${count(bin.overflows)} too large`,
      bin.vanishes && `, ${count(bin.vanishes)} too small`,
    ];
    return {
      height: sumOf(bin) / most,
      colour: FATES.filter((fate) => bin[fate] > 0).map((fate) => ({
        colour: LOOKS[fate].colour,
        size: bin[fate],
      })),
      title: `${edge(i)} to ${edge(i + 1)}: ${counted(sumOf(bin), "value")}${lost.filter(Boolean).join("")}`,
    };
  });
  return h("figure", "", h("figcaption", "hint", title), columnChart({ label: title, columns, across }));
}

function valueChart(bins: Bin[], min: number, max: number): HTMLElement {
  const { write } = linear(min, max);
  const edge = (bin: number) => write(min * (1 - bin / bins.length) + max * (bin / bins.length));
  const across: Mark[] =
    min === max
      ? [[0.5, write(min)]]
      : [
          [0, write(min)],
          [1, write(max)],
        ];
  return chart("By value", bins, edge, across);
}

function magnitudeChart({ byMagnitude, zeros }: Histogram, peak: number): HTMLElement {
  // The axis takes in fp16's whole range, to show where in it the tensor lies.
  const used = byMagnitude.flatMap((bin, i) => (sumOf(bin) > 0 ? [i] : []));
  const first = Math.min(...used, magnitudeBin(F16_UNDERFLOW) - 1);
  const bins = byMagnitude.slice(first, Math.max(...used, magnitudeBin(F16_OVERFLOW) + 1) + 1);
  const edge = (bin: number) => {
    const size = magnitudeEdge(first + bin);
    return figure(size === Infinity ? peak : size);
  };
  const across = [F16_UNDERFLOW * 1.5, 1, F16_OVERFLOW].map((size): Mark => {
    const bin = magnitudeBin(size) - first;
    return [bin / bins.length, edge(bin)];
  });
  const title = `By magnitude, in powers of two${zeros ? `, without ${counted(zeros, "zero")}` : ""}`;
  return chart(title, bins, edge, across);
}

export function histograms(histogram: Histogram, tensor: TensorSummary): HTMLElement {
  const [min, max] = [tensor.min ?? 0, tensor.max ?? 0];
  if (isInteger(tensor)) {
    const bins = histogram.byValue.map((bin) => ({ vanishes: 0, blurs: 0, fits: sumOf(bin), overflows: 0 }));
    return h(
      "div",
      "stack",
      valueChart(bins, min, max),
      h("p", "hint", "Integers are not converted to fp16."),
    );
  }
  const key = Object.values(LOOKS).map(({ colour, name }) => [`var(--${colour})`, name] as const);
  const charts = [valueChart(histogram.byValue, min, max), magnitudeChart(histogram, peakOf(tensor))];
  return h("div", "stack", h("div", "halves histograms", charts), legend(Object.fromEntries(key)));
}
