// Line plots, by uPlot.

import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { h } from "./dom";
import { figure } from "./figures";
import { colour, onTheme, rgb } from "./theme";

export interface PlotOptions {
  /** What the plot shows, for those who cannot see it. */
  label: string;
  x: string;
  /** Each `colour` is a name in the style sheet. A `wide` line is pale, for another to run along. */
  series: { name: string; colour: string; dashed?: boolean; wide?: boolean }[];
  log?: boolean;
  height?: number;
}

// eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- the enum exists only in uPlot's types
const LOGARITHMIC: uPlot.Scale.Distr = 3;

export class Plot {
  readonly element: HTMLElement;
  readonly #plot: uPlot;
  readonly #resizing: ResizeObserver;
  readonly #disposal = new AbortController();
  #lastX: number | undefined;

  constructor({ label, x, series, log = false, height = 240 }: PlotOptions) {
    this.element = h("div", { class: "plot", role: "img", "aria-label": label });
    const axis: uPlot.Axis = {
      stroke: () => colour("muted"),
      font: `12px ${getComputedStyle(document.body).fontFamily}`,
      grid: { stroke: () => colour("line"), width: 1 },
      ticks: { show: false },
      values: (_, ticks: (number | null)[]) => ticks.map((tick) => (tick === null ? "" : figure(tick, 4))),
    };
    const value = (_: uPlot, value: number | null) => (value === null ? "" : figure(value, 4));
    const lines = series.map((line) => ({
      label: line.name,
      stroke: () => (line.wide ? `rgb(${rgb(line.colour).join(" ")} / 0.45)` : colour(line.colour)),
      width: line.wide ? 5 : 2,
      dash: line.dashed ? [5, 5].map((length) => length * devicePixelRatio) : [],
      points: { show: false },
      spanGaps: true,
      value,
    }));
    const options: uPlot.Options = {
      width: 0,
      height,
      padding: [8, 20, 0, 0],
      legend: { markers: { stroke: (_, index) => `var(--${series[index - 1]?.colour ?? "muted"})` } },
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: {
          time: false,
          range: (_, least: number | null, most: number | null) => [least ?? 0, this.#lastX ?? most ?? 1],
        },
        y: log ? { distr: LOGARITHMIC, range: snug } : {},
      },
      axes: [
        { ...axis, size: 28, space: 70 },
        { ...axis, size: 56, ...(log && { splits: logTicks, filter: (_, ticks) => ticks }) },
      ],
      series: [{ label: x, value }, ...lines],
    };
    this.#plot = new uPlot(options, [[], ...series.map(() => [])], this.element);
    this.#resizing = new ResizeObserver(() => {
      const width = this.element.clientWidth;
      // Later, since the legend may wrap and so change the size that is being observed.
      if (width > 0) requestAnimationFrame(() => this.#plot.setSize({ width, height }));
    });
    this.#resizing.observe(this.element);
    onTheme(() => this.#plot.redraw(false), this.#disposal.signal);
  }

  /** `lastX` holds the axis still while the lines grow. */
  show(xs: number[], lines: number[][], lastX?: number): void {
    this.#lastX = lastX;
    const log = this.#plot.scales.y?.distr === LOGARITHMIC;
    const drawable = (y: number) => (Number.isFinite(y) && (y > 0 || !log) ? y : null);
    this.#plot.setData([xs, ...lines.map((line) => line.map(drawable))]);
  }

  dispose(): void {
    this.#disposal.abort();
    this.#resizing.disconnect();
    this.#plot.destroy();
  }
}

/** uPlot would widen a logarithmic axis to whole powers of ten. */
function snug(_: uPlot, least: number | null, most: number | null): [number, number] {
  return [(least ?? 1) / 1.5, Math.min((most ?? 1) * 1.5, Number.MAX_VALUE)];
}

/**
 * The powers of ten, and 2 and 5 times them where there is room. uPlot's own search for ticks never ends on an
 * axis that starts just below a power of ten.
 */
function logTicks(_: uPlot, __: number, least: number, most: number): number[] {
  const [first, last] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
  const [leading, step] = [most / least > 500 ? [1] : [1, 2, 5], Math.ceil((last - first) / 8)];
  const powers = Array.from({ length: (last - first) / step + 1 }, (_, i) => first + i * step);
  const ticks = powers.flatMap((power) => leading.map((digit) => Number(`${digit}e${power}`)));
  return ticks.filter((tick) => tick >= least && tick <= most);
}
