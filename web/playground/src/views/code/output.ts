import { fill, h } from "../../ui/dom";
import { duration } from "../../ui/figures";
import { progress, scroller } from "../../ui/layout";
import { Plot } from "../../ui/plot";
import type { Loading, Output } from "./protocol";

const COLOURS = ["bf16", "f16", "f32", "nearest", "muted"];

/** What a program printed, plotted and timed, in order. */
export function outputPane() {
  const element = scroller("Output", "output");
  const loading = h("div", "foot");
  let plots: Plot[] = [];

  function render(output: Output): HTMLElement {
    if (output.kind === "time")
      return h("p", "timing", h("span", "", output.label), h("strong", "", duration(output.seconds)));
    if (output.kind !== "plot") return h("pre", output.kind, output.text);
    const series = Object.keys(output.lines).map((name, i) => ({
      name,
      colour: COLOURS[i % COLOURS.length] ?? "",
      dashed: i >= COLOURS.length,
    }));
    const plot = new Plot({ label: output.title, x: "x", series, log: output.log, height: 220 });
    plot.show(output.xs, Object.values(output.lines));
    plots.push(plot);
    return h("figure", "", h("figcaption", "hint", output.title), plot.element);
  }

  return {
    element,
    add(output: Output) {
      const entry = element.appendChild(render(output));
      if (output.kind !== "error") return;
      element.scrollTop = entry.offsetTop;
      // Only the first error moves the page, which a stream of them would take from the visitor.
      if (element.querySelector(".error") === entry) entry.scrollIntoView({ block: "nearest" });
    },
    showProgress(state: Loading | undefined) {
      fill(loading, state && progress(state.label, state.share));
      if (state) element.append(loading);
      else loading.remove();
    },
    /** It stays at the pane's foot, however much is above it. */
    showFailure(text: string) {
      const entry = element.appendChild(h("pre", { class: "error foot", role: "alert" }, text));
      // On a phone the pane is below the editor, which scrolls to its own mark in the next frame.
      requestAnimationFrame(() => entry.scrollIntoView({ block: "nearest" }));
    },
    clear(hint?: string) {
      for (const plot of plots) plot.dispose();
      plots = [];
      fill(element, hint && h("p", "empty", hint));
    },
  };
}
