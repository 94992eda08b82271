import { type Device, inspect, type TensorSummary } from "brainfloat";
import { linear } from "../../ui/scale";
import { MAGNITUDE_BINS, magnitudeBin, VALUE_BINS } from "./bins";
import { type Fate, fateOf, lengthOf } from "./fates";
import { valuesOf } from "./values";

/** How many of a column's values meet each fate in fp16. */
export type Bin = Record<Fate, number>;

export interface Histogram {
  /** Equal steps from the least value to the greatest. */
  byValue: Bin[];
  /** Without the zeros. */
  byMagnitude: Bin[];
  zeros: number;
}

/** `tell` gets the share that is done, in whole per cent, however many tensors there are. */
export function inspectFile(_: Device, file: File, tell: (share: number) => void) {
  let told = 0;
  return inspect(file, {
    onProgress({ done, total }) {
      const share = Math.floor((100 * done) / total) / 100;
      if (share > told) tell((told = share));
    },
  });
}

const emptyBins = (length: number) =>
  Array.from({ length }, (): Bin => ({ vanishes: 0, blurs: 0, fits: 0, overflows: 0 }));

/** Counts every finite value of one tensor. */
export async function histogram(
  device: Device,
  { file, tensor }: { file: File; tensor: TensorSummary },
  tell: (share: number) => void,
): Promise<Histogram> {
  const [byValue, byMagnitude] = [emptyBins(VALUE_BINS), emptyBins(MAGNITUDE_BINS)];
  const { place } = linear(tensor.min ?? 0, tensor.max ?? 0);
  let [zeros, done] = [0, 0];
  for await (const values of valuesOf(device, file, tensor)) {
    for (let i = 0; i < values.length; i++) {
      const value = values[i] as number;
      if (!Number.isFinite(value)) continue;
      const fate = fateOf(Math.abs(value));
      const bin = Math.floor(place(value) * VALUE_BINS + 1e-9);
      (byValue[Math.min(Math.max(bin, 0), VALUE_BINS - 1)] as Bin)[fate]++;
      if (value === 0) zeros++;
      else (byMagnitude[magnitudeBin(Math.abs(value))] as Bin)[fate]++;
    }
    tell((done += values.length) / lengthOf(tensor));
  }
  return { byValue, byMagnitude, zeros };
}
