// One matrix product in each format. Inputs and result are stored in it, and sums accumulate in f32.

import type { Device, FloatType, Tensor } from "brainfloat";
import { FORMATS } from "../../formats";
import { needPackedFormats } from "../../jobs/packed";
import { exact, inputs } from "./inputs";

export interface Outcome {
  dtype: FloatType;
  /** Of both inputs and the result, as the device counts them. */
  bytes: number;
  seconds: number;
  /** Relative to f64, for an even grid of results. Infinite where one overflowed. */
  errors: Float32Array;
  /** Of the errors that are finite. */
  medianError: number | undefined;
  /** How many of all the results are not finite, and how many are zero. */
  overflowed: number;
  vanished: number;
}

const GRID = 64;
const BATCH_SECONDS = 0.02;
/** A size that the device chooses takes about this long for each product, at most. */
const QUICK_SECONDS = 0.05;

/** The time of one run, from batches that grow until the wait for the device hardly counts. */
async function time(device: Device, work: () => Tensor): Promise<number> {
  const batch = async (runs: number) => {
    const start = performance.now();
    for (let run = 0; run < runs; run++) work().dispose();
    await device.synchronize();
    return (performance.now() - start) / 1000;
  };
  // Some browsers answer only on a timer, so a batch also has to outlast an empty one.
  const enough = Math.max(BATCH_SECONDS, 4 * (await batch(0)));
  let runs = 1;
  let seconds = await batch(runs);
  while (seconds < enough) seconds = await batch((runs *= 4));
  return Math.min(seconds, seconds < 0.5 ? await batch(runs) : Infinity) / runs;
}

async function quickSize(device: Device): Promise<number> {
  for (let size = 128; size < 1024; size *= 2) {
    using x = device.ones([size, size]);
    await device.scope(() => x.linear(x).sum().item()); // compiles the shader
    if (8 * (await time(device, () => x.linear(x))) > QUICK_SECONDS) return size;
  }
  return 1024;
}

/** A `size` of 0 leaves the choice to the device. */
export async function compare(device: Device, request: { size: number; magnitude: number }) {
  needPackedFormats(device);
  const size = request.size || (await quickSize(device));
  const matrices = inputs(size, request.magnitude);
  const cells = Array.from({ length: GRID * GRID }, (_, cell) => {
    const [row, column] = [(Math.floor(cell / GRID) * size) / GRID, ((cell % GRID) * size) / GRID];
    return { index: row * size + column, expected: exact(matrices, size, row, column) };
  });

  const outcomes: Outcome[] = [];
  for (const { dtype } of FORMATS) {
    const before = device.liveBytes;
    using left = device.tensor(matrices[0], { shape: [size, size], dtype });
    using right = device.tensor(matrices[1], { shape: [size, size], dtype });
    using product = left.linear(right);
    const bytes = device.liveBytes - before;
    const values = await product.toFloat32Array();
    const errors = Float32Array.from(cells, ({ index, expected }) => {
      const value = values[index] as number;
      return Number.isFinite(value) ? Math.abs(value / expected - 1) : Infinity;
    });
    const finite = errors.filter(Number.isFinite).sort();
    outcomes.push({
      dtype,
      bytes,
      seconds: await time(device, () => left.linear(right)),
      errors,
      medianError: finite[finite.length >> 1],
      overflowed: values.reduce((total, value) => total + Number(!Number.isFinite(value)), 0),
      vanished: values.reduce((total, value) => total + Number(value === 0), 0),
    });
  }
  device.emptyCache();
  return { size, magnitude: request.magnitude, outcomes };
}
