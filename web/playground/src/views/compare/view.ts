import { FORMATS } from "../../formats";
import { sharedRunner, wasStopped } from "../../jobs/runner";
import { stop } from "../../settings";
import { slider } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { bytes, count, figure, percent } from "../../ui/figures";
import { legend, page, tag, type View } from "../../ui/layout";
import { failure } from "../../ui/notice";
import type { Outcome } from "./job";
import { formatPanel, heatScale } from "./panel";
import "./style.css";

const SIZES = [64, 128, 256, 512, 1024, 2048];
const MAGNITUDES = Array.from({ length: 15 }, (_, i) => Number(`1e${i - 6}`));
/** How long a run that is out of date may hold up the next, before its worker is ended. */
const PATIENCE_MS = 1500;

/** What these results show, in words. */
function finding([bf16, f16, f32]: Outcome[], results: number): string {
  if (!bf16 || !f16 || !f32) return "";
  const kept = `bf16 kept them all, in ${bytes(bf16.bytes)} where fp32 needs ${bytes(f32.bytes)}.`;
  const ratio = (bf16.medianError ?? NaN) / (f16.medianError ?? NaN);
  if (f16.overflowed > 0) {
    return `fp16 turned ${count(f16.overflowed)} of ${count(results)} results into infinity. ${bf16.overflowed ? "" : kept}`;
  }
  if (f16.vanished > results / 1000) {
    return `fp16 rounded ${percent(f16.vanished / results)} of the results to zero. ${kept}`;
  }
  return ratio > 1
    ? `At this magnitude everything fits, and fp16 is ${figure(ratio, 2)} times as precise as bf16. Raise the magnitude to see it break.`
    : `Values this small cost fp16 its precision: its error is ${figure(1 / ratio, 2)} times bf16's.`;
}

export function compareView(): View {
  const size = stop("size", SIZES, 0);
  const magnitude = stop("magnitude", MAGNITUDES, 1e6);
  const panels = FORMATS.map(formatPanel);
  const grid = h(
    "div",
    "thirds compare",
    panels.map(({ element }) => element),
  );
  const [summary, problem] = [h("p", { class: "finding", role: "status" }), h("div")];

  let [running, outdated, away] = [false, false, false];
  let impatience: ReturnType<typeof setTimeout> | undefined;

  async function run(): Promise<void> {
    // What is shown is stale until the results for these inputs have come.
    grid.inert = true;
    fill(summary, "Computing…");
    fill(problem);
    if (running) {
      outdated = true;
      impatience ??= setTimeout(() => sharedRunner.stop(), PATIENCE_MS);
      return;
    }
    [running, outdated] = [true, false];
    try {
      const result = await sharedRunner.run("compare", { size: size.value, magnitude: magnitude.value });
      // The device's choice goes into the link, since another device would choose otherwise.
      sizeSlider.show((size.value ||= result.size));
      if (result.size !== size.value || result.magnitude !== magnitude.value) return;
      for (const outcome of result.outcomes) {
        panels.find(({ dtype }) => dtype === outcome.dtype)?.show(outcome, result.size ** 2);
      }
      fill(summary, finding(result.outcomes, result.size ** 2));
      grid.inert = false;
    } catch (error) {
      if (wasStopped(error)) return;
      fill(summary);
      fill(problem, failure("The comparison did not run.", error, update));
    } finally {
      finish();
    }
  }

  function finish(): void {
    clearTimeout(impatience);
    [running, impatience] = [false, undefined];
    if (outdated && !away) update();
  }

  const update = () => void run();
  const sizeSlider = slider({
    label: "Size",
    setting: size,
    stops: SIZES,
    describe: (n) => `${n} × ${n}`,
    onChange: update,
  });
  const magnitudeSlider = slider({
    label: "Magnitude",
    setting: magnitude,
    stops: MAGNITUDES,
    describe: (n) => figure(n),
    onChange: update,
  });
  update();

  return {
    enter() {
      away = false;
      if (outdated && !running) update();
    },
    // A long run would spoil the timings of the next view.
    leave() {
      away = true;
      if (running) update();
    },
    element: page(
      "The range of fp32, in half the memory",
      [
        tag("bf16"),
        " is the top half of an ",
        tag("f32"),
        ". ",
        tag("f16"),
        " is as small and more precise, but it stops at 65,504, and real models go past that. Here is one matrix product in all three, on your device.",
      ],
      h("div", "card controls", sizeSlider.element, magnitudeSlider.element, summary),
      problem,
      grid,
      h(
        "div",
        "compare-key",
        h(
          "p",
          "hint",
          "Each dot is one result, checked against fp64. Results grow 10,000-fold from the top left to the bottom right, where they reach the magnitude. Every format sums in fp32.",
        ),
        h("div", "row", heatScale(), legend({ "var(--overflow)": "Overflowed" })),
      ),
    ),
  };
}
