/**
 * bfloat16 tensors on WebGPU, with a wasm SIMD fallback. Language models are in `brainfloat/models`.
 *
 * @packageDocumentation
 */

export * as nn from "./nn/index.js";
export * from "./runtime/errors.js";
export type * from "./runtime/types.js";
export type { Nested, TensorData } from "./tensors/arrays.js";
export { checkpoint, noGrad } from "./tensors/autograd.js";
export * from "./tensors/bench.js";
export { createDevice, Device } from "./tensors/device.js";
export type {
  BufferOptions,
  CreateOptions,
  ImageOptions,
  RandomOptions,
  TensorOptions,
} from "./tensors/device.js";
export { convert, inspect, save, TensorFile } from "./tensors/files.js";
export type { Conversion, Inspection, InspectOptions, TensorSummary } from "./tensors/files.js";
export { CustomKernel } from "./tensors/kernel.js";
export type { KernelOptions, RunOptions } from "./tensors/kernel.js";
export type { NamedTensors } from "./tensors/named.js";
export { Optimizer } from "./tensors/optim.js";
export type {
  AdamWOptions,
  Optimized,
  OptimizerOptions,
  ParameterGroup,
  Schedule,
  SgdOptions,
} from "./tensors/optim.js";
export type {
  Axes,
  Conv1dOptions,
  Conv2dOptions,
  InterpolateOptions,
  PadMode,
  Pair,
  Pool2dOptions,
  ReduceOptions,
  TransposeOptions,
  VarOptions,
} from "./tensors/options.js";
export type { Canvas, ImageSource, Pixels } from "./tensors/pixels.js";
export type { FileSource } from "./tensors/reading.js";
export { Gradients, stack, Tensor } from "./tensors/tensor.js";
export type {
  AttentionOptions,
  BatchNormalized,
  BatchNormOptions,
  Operand,
  Sorted,
} from "./tensors/tensor.js";
