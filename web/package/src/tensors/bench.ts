// Benchmarks and diagnosis. The reports are the command line's, with their keys in camelCase.

import * as wasm from "../generated/tensors.js";
import { callAsync } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import { fromJson, noMoreOptions, optionsOf, toJson } from "../runtime/json.js";
import type { Ceilings, DeviceInfo, DeviceOptions, FloatType } from "../runtime/types.js";
import type { Device } from "./device.js";
import { lower, Resource } from "./resource.js";
import { start } from "./start.js";

/** The speed of one matrix product. */
export interface MatmulSpeed {
  size: [m: number, k: number, n: number];
  /** The variant that ran. */
  kernel: string;
  /** On a GPU, the part of the result that a workgroup computes. */
  tile: [rows: number, columns: number] | null;
  /** The time of one product. */
  seconds: number;
  gflops: number;
  /** The three matrices' bytes over the time, in billions. */
  gbPerS: number;
  /** On a device that tunes itself, `gflops` with the tile that a new user gets. */
  untunedGflops: number | null;
}

/** The speed of one op in one type. */
export interface KernelSpeed {
  /** The op and its shape. */
  name: string;
  dtype: FloatType;
  /** The time of one run. */
  seconds: number;
  /** The bytes of its inputs and its result over the time, in billions. */
  gbPerS: number;
  /** That, over a plain copy's in the same type. */
  shareOfCopy: number;
  /** For matrix products. */
  gflops: number | null;
  /** The least time that the ceilings allow, over its time. Data that stays in a cache can take it past one. */
  shareOfCeiling: number;
  /** Which ceiling that is. */
  bound: "memory" | "arithmetic";
}

/** What {@link benchKernels} takes. */
export interface BenchKernelsOptions {
  /** From {@link benchCeilings}, which otherwise runs first. */
  ceilings?: Ceilings;
  /** Gets each result as it comes. */
  onResult?: (result: KernelSpeed) => void;
}

/** The size of a {@link compare}. */
export interface CompareOptions {
  /** The side of the matmul, from 16 to 4,096; the other computations grow with it. The default is 1,024. */
  size?: number;
  /** Multiplies the size of the values. The default is 1. */
  magnitude?: number;
}

/** One computation in one format. */
export interface Comparison {
  computation: string;
  dtype: FloatType;
  /** The bytes of its inputs. */
  bytes: number;
  /** The time of one run. */
  seconds: number;
  /** ‖result − f64's‖ / ‖f64's‖, or `null` if the result is not finite. */
  error: number | null;
  /** How many finite values were rounded to infinity. */
  overflows: number;
}

/** The limits that matter for compute. */
export interface Limits {
  maxBindingBytes: number;
  maxWorkgroupBytes: number;
  maxWorkgroupInvocations: number;
  maxStorageBuffers: number;
}

/** What to paste into a bug report. */
export interface Diagnosis {
  version: string;
  platform: string;
  /** What was chosen. */
  device: DeviceInfo;
  /** Why it was. */
  reason: string;
  /** Whether the GPU, or else the CPU, gave the known answers. */
  selfTest: "passed" | "failed";
  /** The time to open the device and test it, shader compilation included. */
  openSeconds: number;
  /** The adapter that the browser offers, if any. */
  adapters: {
    name: string;
    backend: string;
    kind: string;
    driver: string;
    features: string[];
    limits: Limits;
  }[];
  /** The limits in force on a GPU. */
  limits: Limits | null;
  kernels: string[];
  /** How fast memory is read, in billions of bytes a second. It caps decoding. */
  readGbPerS: number;
  /** The speed of a 256×1024×1024 product. */
  matmulGflops: number;
  /** The `memoryLimit` that was given, or wasm's own on the CPU. A browser does not tell a GPU's. */
  memoryBytes: number | null;
  /** The most weights that fit in two thirds of that. */
  largestModelParameters: number | null;
}

/** Times `[m, k]` by `[k, n]` in the device's type. The right side lies as `[n, k]`, as a model's weights do. */
export async function benchMatmul(
  device: Device,
  size: readonly [m: number, k: number, n: number],
): Promise<MatmulSpeed> {
  if (!Array.isArray(size) || (size as unknown[]).length !== 3)
    throw refuse("benchMatmul", "[m, k, n]", size);
  return report("benchMatmul", wasm.benchMatmul, device, ...(size as number[]));
}

/** Measures a device's memory, its arithmetic and the cost of a dispatch. */
export function benchCeilings(device: Device): Promise<Ceilings> {
  return report("benchCeilings", wasm.benchCeilings, device);
}

/** Times elementwise ops, reductions and matrix products, in the device's type and then in f32. */
export async function benchKernels(
  device: Device,
  options: BenchKernelsOptions = {},
): Promise<KernelSpeed[]> {
  const op = "benchKernels";
  const { ceilings, onResult, ...rest } = optionsOf(op, options);
  noMoreOptions(op, rest);
  if (!(device instanceof Resource)) throw refuse(op, "a device", device);
  // At once, as the CPU back end never yields. What it throws must not pass through the core.
  const thrown: unknown[] = [];
  const tell = (json: string) => {
    try {
      onResult?.(fromJson(json) as KernelSpeed);
    } catch (error) {
      thrown.push(error);
    }
  };
  const against = toJson(op, ceilings ?? (await benchCeilings(device)));
  const results = await report<KernelSpeed[]>(
    op,
    (lowered) => wasm.benchKernels(lowered, tell),
    device,
    against,
  );
  if (thrown.length > 0) throw thrown[0];
  return results;
}

/** Runs a large matmul, a long sum and a deep residual network with large activations in bf16, f16 and f32. */
export async function compare(device: Device, options: CompareOptions = {}): Promise<Comparison[]> {
  return report("compare", wasm.compare, device, toJson("compare", options));
}

/** Opens a device as `options` say, and examines it. */
export async function doctor(options: DeviceOptions = {}): Promise<Diagnosis> {
  const { wasmUrl, ...rest } = optionsOf("doctor", options);
  await start("doctor", wasmUrl);
  return fromJson(await callAsync(() => wasm.doctor(toJson("doctor", rest)))) as Diagnosis;
}

async function report<T>(op: string, run: typeof wasm.compare, device: Device, ...rest: unknown[]) {
  if (!(device instanceof Resource)) throw refuse(op, "a device", device);
  return fromJson(await callAsync(() => run(lower(op, [device, ...rest])))) as T;
}
