import type { Ceilings, FloatType, KernelSpeed } from "brainfloat";
import type { ModelSpeed } from "brainfloat/models";
import { nameOf } from "../../formats";
import { h } from "../../ui/dom";
import { bytes, duration, figure, percent } from "../../ui/figures";
import { facts } from "../../ui/layout";
import type { Results } from "./results";

interface Bar {
  dtype: FloatType;
  /** From 0 to 1. */
  length: number;
  text: string;
  share?: number | null;
}

/** For each name, a bar for each format. */
function bars(groups: [name: string, bars: Bar[]][]): HTMLElement {
  const bar = ({ dtype, length, text, share }: Bar) =>
    h(
      "dd",
      { "data-format": dtype },
      h("span", "tag", nameOf(dtype)),
      h("i", { style: `--length: ${length}` }),
      h("span", "", text),
      h("span", "hint", typeof share === "number" && percent(share)),
    );
  return h(
    "dl",
    "bars",
    groups.map(([name, all]) => h("div", "", h("dt", "", name), all.map(bar))),
  );
}

export function ceilingTiles(ceilings: Ceilings | undefined): HTMLElement {
  return facts("tiles", {
    "Copying memory": ceilings ? `${figure(ceilings.copyGbPerS)} GB/s` : "–",
    "Reading memory": ceilings ? `${figure(ceilings.readGbPerS)} GB/s` : "–",
    Arithmetic: ceilings ? `${figure(ceilings.gflops)} GFLOP/s` : "–",
    "One dispatch": ceilings ? duration(ceilings.dispatchSeconds) : "–",
  });
}

/** Bytes a second would hide what bf16 gains by moving half as many, so the bars show time. */
export function kernelBars(kernels: KernelSpeed[]): HTMLElement {
  const names = [...new Set(kernels.map(({ name }) => name))];
  return bars(
    names.map((name) => {
      const rows = kernels.filter((row) => row.name === name);
      // Until its twin is timed, a bar is drawn against all the others.
      const slowest = Math.max(...(rows.length > 1 ? rows : kernels).map(({ seconds }) => seconds));
      return [
        name,
        rows.map(({ dtype, seconds, shareOfCeiling }) => ({
          dtype,
          length: seconds / slowest,
          text: duration(seconds),
          share: shareOfCeiling,
        })),
      ];
    }),
  );
}

/** A count of the kernels that passed, and a line for each that did not. */
export function checkList(checks: Results["checks"]): HTMLElement {
  if (!checks) return h("p", "empty", "No kernel has been checked yet.");
  if (checks.length === 0) return h("p", "empty", "No GPU is in use, so there is nothing to check.");
  const failed = checks.filter(({ failure }) => failure);
  return h(
    "div",
    "",
    h("p", "", `${checks.length - failed.length} of ${checks.length} kernels gave the CPU's results.`),
    failed.map(({ kernel, failure }) => h("p", "", h("code", "", kernel), ` failed: ${failure}`)),
  );
}

export function modelBars(models: Results["models"]): HTMLElement {
  const group = (
    name: string,
    of: (speed: ModelSpeed) => [value: number, share?: number | null],
    write: (value: number) => string,
  ): [string, Bar[]] => {
    const most = Math.max(...models.map(({ speed }) => of(speed)[0]));
    const bar = ({ dtype, speed }: Results["models"][number]) => {
      const [value, share] = of(speed);
      return { dtype, length: value / most, text: write(value), share };
    };
    return [name, models.map(bar)];
  };
  return bars([
    group(
      "Decoding, tokens a second",
      (speed) => [speed.decodeTokensPerS, speed.decodeShareOfCeiling],
      figure,
    ),
    group("Sampled decoding, tokens a second", (speed) => [speed.sampledTokensPerS], figure),
    group("Prompt, tokens a second", (speed) => [speed.promptTokensPerS, speed.promptShareOfCeiling], figure),
    group("Weights", (speed) => [speed.weightBytes], bytes),
    ...(models.some(({ speed }) => speed.hostSecondsPerToken === null)
      ? []
      : [group("Host time for each token", (speed) => [speed.hostSecondsPerToken ?? 0], duration)]),
  ]);
}
