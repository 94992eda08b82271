// The results as Markdown, to paste into an issue.

import { percent } from "../../ui/figures";
import type { Results } from "./results";

type Cell = string | number | null;

function table(headings: string[], rows: Cell[][]): string[] {
  const write = (cell: Cell) =>
    typeof cell === "number"
      ? String(Number(cell.toPrecision(4)))
      : (cell ?? "").replace(/[\\|<[*`]/g, "\\$&");
  const cells = [headings, ...rows].map((row) => row.map(write));
  const widths = headings.map((_, i) => Math.max(...cells.map((row) => row[i]?.length ?? 0)));
  const line = (row: string[]) => `| ${row.map((cell, i) => cell.padEnd(widths[i] ?? 0)).join(" | ")} |`;
  const [head = "", ...body] = cells.map(line);
  return body.length > 0 ? ["", head, line(widths.map((width) => "-".repeat(width))), ...body] : [];
}

const share = (value: number | null) => (value === null ? null : percent(value));

export function report(results: Results): string {
  const { version, browser, isFinished, device, ceilings, kernels, checks = [], models } = results;
  return [
    `brainfloat ${version} in a browser${isFinished ? "" : " (an unfinished run)"}`,
    "",
    `- adapter: ${device.adapter} on ${device.backend}`,
    `- fallback: ${device.fallback ?? "none"}`,
    `- browser: ${browser}`,
    ...table(
      ["copy GB/s", "read GB/s", "GFLOP/s", "dispatch µs"],
      [[ceilings.copyGbPerS, ceilings.readGbPerS, ceilings.gflops, ceilings.dispatchSeconds * 1e6]],
    ),
    ...table(
      ["kernel", "against the CPU", "shaders", "largest error", "timed on", "ms", "GFLOP/s", "GB/s"],
      checks.map(({ kernel, failure, shaders, largestError, speed }) => [
        kernel,
        failure ? `FAILED: ${failure}` : "passed",
        shaders,
        largestError.toExponential(0),
        speed && speed.work,
        speed && speed.seconds * 1e3,
        speed && speed.gflops,
        speed && speed.gbPerS,
      ]),
    ),
    ...table(
      ["op", "dtype", "ms", "GB/s", "GFLOP/s", "share of ceiling", "bound by"],
      kernels.map((row) => [
        row.name,
        row.dtype,
        row.seconds * 1e3,
        row.gbPerS,
        row.gflops,
        share(row.shareOfCeiling),
        row.bound,
      ]),
    ),
    ...table(
      [
        "135M model",
        "prompt tokens/s",
        "share",
        "decoded tokens/s",
        "share",
        "sampled tokens/s",
        "untuned prompt",
        "untuned decoding",
        "host ms/token",
        "weights MB",
      ],
      models.map(({ dtype, speed }) => [
        dtype,
        speed.promptTokensPerS,
        share(speed.promptShareOfCeiling),
        speed.decodeTokensPerS,
        share(speed.decodeShareOfCeiling),
        speed.sampledTokensPerS,
        speed.untunedPromptTokensPerS,
        speed.untunedDecodeTokensPerS,
        speed.hostSecondsPerToken && speed.hostSecondsPerToken * 1e3,
        speed.weightBytes / 1e6,
      ]),
    ),
  ].join("\n");
}
