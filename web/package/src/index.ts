/**
 * bfloat16 tensors on WebGPU, with a wasm SIMD fallback. Language models are in `brainfloat/models`.
 *
 * @packageDocumentation
 */

export type { Nested, TensorData } from "./arrays.js";
export { checkpoint, noGrad } from "./autograd.js";
export * from "./bench.js";
export { createDevice, Device } from "./device.js";
export type { CreateOptions, RandomOptions, TensorOptions } from "./device.js";
export * from "./errors.js";
export { convert, inspect, save, TensorFile } from "./files.js";
export type { Conversion, FileSource, Inspection, TensorSummary } from "./files.js";
export type { NamedTensors } from "./named.js";
export { Optimizer } from "./optim.js";
export type { AdamWOptions, OptimizerOptions, Schedule, SgdOptions } from "./optim.js";
export type {
  AttentionOptions,
  Conv2dOptions,
  Pair,
  Pool2dOptions,
  ReduceOptions,
  VarOptions,
} from "./options.js";
export { Gradients, type Operand, Tensor } from "./tensor.js";
export type * from "./types.js";
