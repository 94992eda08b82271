// Line plots, by uPlot. Its own scales fail on very large, small or close values, so it gets only places from 0 to 1.

import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { fill, h } from "./dom";
import { arrange, notesOn, strayOf } from "./points";
import type { Mark, Scale } from "./scale";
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

/** The points of a line that have a gap on both sides, and so would not be seen. */
function lonePoints({ data }: uPlot, series: number): number[] {
  const line = data[series] as (number | null)[];
  const has = (i: number) => typeof line[i] === "number";
  return [...line.keys()].filter((i) => has(i) && !has(i - 1) && !has(i + 1));
}

export class Plot {
  readonly element: HTMLElement;
  readonly #options: Required<Pick<PlotOptions, "series" | "log">>;
  readonly #notes = h("p", "hint");
  readonly #plot: uPlot;
  readonly #resizing: ResizeObserver;
  readonly #disposal = new AbortController();
  #points = arrange([], [], false);

  constructor({ label, x, series, log = false, height = 240 }: PlotOptions) {
    this.#options = { series, log };
    const chart = h("div", { role: "img", "aria-label": label });
    this.element = h("div", "plot", chart, this.#notes);
    const lines = series.map((line, index): uPlot.Series => {
      const stroke = () => (line.wide ? `rgb(${rgb(line.colour).join(" ")} / 0.45)` : colour(line.colour));
      return {
        label: line.name,
        stroke,
        width: line.wide ? 5 : 2,
        dash: line.dashed ? [5, 5].map((length) => length * devicePixelRatio) : [],
        points: { show: false, filter: lonePoints, size: 6, fill: stroke },
        value: (_, __, ___, at) => this.#valueAt(at, this.#points.lines[index], this.#points.y),
      };
    });
    const options: uPlot.Options = {
      width: 0,
      height,
      padding: [4, 24, 0, 0],
      legend: { markers: { stroke: (_, index) => `var(--${series[index - 1]?.colour ?? "muted"})` } },
      cursor: { y: false, drag: { x: false } },
      scales: { x: { time: false, range: [0, 1] }, y: { range: [-0.11, 1.11] } },
      axes: [
        { ...axis(({ width }) => this.#points.x.ticks(width / 110)), size: 28 },
        { ...axis(() => this.#points.y.ticks(height / 45)), size: (_, labels) => widthOf(labels) },
      ],
      series: [
        { label: x, value: (_, __, ___, at) => this.#valueAt(at, this.#points.xs, this.#points.x) },
        ...lines,
      ],
      hooks: { draw: [(plot) => this.#drawStrays(plot)] },
    };
    this.#plot = new uPlot(options, [[], ...series.map(() => [])], chart);
    this.#resizing = new ResizeObserver(() => {
      const width = chart.clientWidth;
      // Later, since the legend may wrap and so change the size that is being observed.
      if (width > 0) requestAnimationFrame(() => this.#plot.setSize({ width, height }));
    });
    this.#resizing.observe(chart);
    onTheme(() => this.#plot.redraw(false), this.#disposal.signal);
  }

  /** `lastX` holds the axis still while the lines grow. */
  show(anyXs: number[], anyLines: number[][], lastX?: number): void {
    const { series, log } = this.#options;
    const { xs, lines, x, y } = (this.#points = arrange(anyXs, anyLines, log, lastX));
    const places = lines.map((line) => line.map((value) => (strayOf(value, log) ? null : y.place(value))));
    this.#plot.setData([xs.map(x.place), ...places]);
    this.#plot.redraw(true, true); // the ticks change, though the range that uPlot sees does not
    fill(
      this.#notes,
      notesOn(
        this.#points,
        series.map(({ name }) => name),
      ).join(" "),
    );
  }

  dispose(): void {
    this.#disposal.abort();
    this.#resizing.disconnect();
    this.#plot.destroy();
  }

  #valueAt(index: number | null, values: number[] | undefined, scale: Scale): string {
    const value = index === null ? undefined : values?.[index];
    return value === undefined ? "" : scale.write(value);
  }

  #drawStrays(plot: uPlot): void {
    const { xs, lines, x } = this.#points;
    const { ctx } = plot;
    ctx.save();
    Object.assign(ctx, {
      font: `${11 * devicePixelRatio}px sans-serif`,
      textAlign: "center",
      textBaseline: "middle",
    });
    for (const [index, line] of this.#options.series.entries()) {
      if (!plot.series[index + 1]?.show) continue;
      ctx.fillStyle = colour(line.colour);
      let free = -Infinity;
      lines[index]?.forEach((y, i) => {
        const stray = strayOf(y, this.#options.log);
        const across = plot.valToPos(x.place(xs[i] as number), "x", true);
        // Signs that touched would look like a line.
        if (!stray || across < free) return;
        ctx.fillText(stray.sign, across, plot.valToPos(stray.place, "y", true));
        free = across + 12 * devicePixelRatio;
      });
    }
    ctx.restore();
  }
}

function axis(ticks: (plot: uPlot) => Mark[]): uPlot.Axis {
  return {
    stroke: () => colour("muted"),
    font: `12px ${getComputedStyle(document.body).fontFamily}`,
    grid: { stroke: () => colour("line"), width: 1 },
    ticks: { show: false },
    space: 1,
    splits: (plot) => ticks(plot).map(([place]) => place),
    values: (plot) => ticks(plot).map(([, label]) => label),
  };
}

/** The room for a column of labels, in pixels. uPlot asks once before it has any. */
function widthOf(labels: string[] | null): number {
  return 14 + 7.5 * Math.max(4, ...(labels ?? []).map(({ length }) => length));
}
