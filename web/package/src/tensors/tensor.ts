/* eslint-disable @typescript-eslint/prefer-return-this-type -- An op gives a new tensor, and not this one. */

import * as wasm from "../generated/tensors.js";
import { call } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import type { Host } from "../runtime/host.js";
import { noMoreOptions, optionsOf, toJson } from "../runtime/json.js";
import type { DType } from "../runtime/types.js";
import { refuseSurplus } from "./arity.js";
import { copyOut } from "./buffers.js";
import { draw } from "./draw.js";
import { APPLY, TensorElementwise } from "./elementwise.js";
import {
  type Axes,
  type Conv1dOptions,
  type Conv2dOptions,
  type InterpolateOptions,
  type PadMode,
  type TransposeOptions,
  keepdimOf,
  type Pair,
  type Pool2dOptions,
  type ReduceOptions,
  type VarOptions,
  windowJson,
} from "./options.js";
import type { Canvas } from "./pixels.js";
import { lower, Resource } from "./resource.js";

/** An op's other side: a tensor, which broadcasts, or a plain number, which never promotes. */
export type Operand = Tensor | number;

/** How `scaledDotProductAttention` attends. A query that sees no key gives zeros. */
export interface AttentionOptions {
  /** Broadcasts to `[…, queries, keys]`. A u32 mask is zero where a key is hidden; a float one is added. */
  mask?: Tensor;
  /** Lets query `i` see only the keys up to `i`. */
  isCausal?: boolean;
  /** Multiplies the scores. The default is 1 / √dim. */
  scale?: number;
}

/** Values in order, and as u32 the places that they came from. */
export interface Sorted {
  values: Tensor;
  indices: Tensor;
}

/** What `batchNorm` takes. Each tensor has a value for each channel. */
export interface BatchNormOptions {
  /** The mean and the variance to use, as in evaluation. The default is the batch's own, as in training. */
  running?: readonly [mean: Tensor, variance: Tensor];
  weight?: Tensor;
  bias?: Tensor;
  /** The default is 1e-5. */
  eps?: number;
}

/** A batch norm, with its f32 statistics. A batch's variance is the unbiased one, which running statistics take. */
export interface BatchNormalized {
  values: Tensor;
  mean: Tensor;
  variance: Tensor;
}

/**
 * An array of up to eight axes on a device.
 *
 * Ops have PyTorch's names and meanings, and axes may count from the end. Each op checks its arguments at
 * once, computes in f32, rounds once, and gives a new tensor that the caller owns. A result has its inputs'
 * type; mixed float types give f32.
 */
export class Tensor extends TensorElementwise {
  static {
    refuseSurplus(this);
  }

  // Reductions, along an axis or an array of axes. The result lacks those, unless `keepdim` is `true` or `{ keepdim: true }`.

  /** The sum along `axis`, or of all values. Floats accumulate in f32, and integers give i32. */
  sum(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("sum", axis, keepdimOf("sum", keepdim));
  }

  /** The mean along `axis`, or of all values. */
  mean(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("mean", axis, keepdimOf("mean", keepdim));
  }

  /** The variance along `axis` or of all values, dividing by the count less `correction` (by default 1). */
  var(axis?: Axes, keepdim?: boolean | VarOptions): Tensor;
  var(axis: Axes | undefined, correction: number | undefined, keepdim?: boolean | ReduceOptions): Tensor;
  var(axis?: Axes, second?: number | boolean | VarOptions, third?: boolean | ReduceOptions): Tensor {
    if (third === undefined && typeof second === "boolean") return this[APPLY]("var", axis, second, 1);
    if (third === undefined && typeof second === "object") {
      const { correction = 1, ...rest } = optionsOf("var", second);
      return this[APPLY]("var", axis, keepdimOf("var", rest), correction);
    }
    return this[APPLY]("var", axis, keepdimOf("var", third), second ?? 1);
  }

  /** The largest value along `axis`, or of all. NaN wins. */
  max(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("max", axis, keepdimOf("max", keepdim));
  }

  /** The smallest value along `axis`, or of all. NaN wins. */
  min(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("min", axis, keepdimOf("min", keepdim));
  }

  /** Where the largest value first stands, as u32. */
  argmax(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("argmax", axis, keepdimOf("argmax", keepdim));
  }

  /** Where the smallest value first stands, as u32. */
  argmin(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("argmin", axis, keepdimOf("argmin", keepdim));
  }

  /** Whether any value is other than zero, as u32. */
  any(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("any", axis, keepdimOf("any", keepdim));
  }

  /** Whether every value is other than zero, as u32. */
  all(axis?: Axes, keepdim?: boolean | ReduceOptions): Tensor {
    return this[APPLY]("all", axis, keepdimOf("all", keepdim));
  }

  /** The running sum along `axis`. */
  cumsum(axis: number): Tensor {
    return this[APPLY]("cumsum", axis);
  }

  /** Sorts along `axis` (by default the last). NaN counts as largest, and equal values keep their order. */
  sort(axis?: number, descending?: boolean): Sorted {
    return this.#sorted("sort", axis ?? -1, descending ?? false);
  }

  /** The `k` largest values along `axis` (by default the last), largest first. */
  topk(k: number, axis?: number): Sorted {
    return this.#sorted("topk", k, axis ?? -1);
  }

  /** The matrix product over the last two axes; the axes before them broadcast. */
  matmul(other: Tensor): Tensor {
    return this[APPLY]("matmul", other);
  }

  /** this · `weight`ᵀ + `bias`, rounded once, for a weight `[out, in]` and a bias `[out]`. */
  linear(weight: Tensor, bias?: Tensor): Tensor {
    return this[APPLY]("linear", weight, bias);
  }

  /** exp(this), scaled to sum to one along `axis`. */
  softmax(axis: number): Tensor {
    return this[APPLY]("softmax", axis);
  }

  /** The logarithm of `softmax`, without its underflow. */
  logSoftmax(axis: number): Tensor {
    return this[APPLY]("logSoftmax", axis);
  }

  /** The mean loss of logits `[examples, classes]` against the u32 `labels` that are not `ignoreIndex`. */
  crossEntropy(labels: Tensor, ignoreIndex?: number): Tensor {
    return this[APPLY]("crossEntropy", labels, ignoreIndex);
  }

  /** this / √(mean(this²) + `eps`) · `weight`, along the last axis. */
  rmsNorm(weight: Tensor, eps: number): Tensor {
    return this[APPLY]("rmsNorm", weight, eps);
  }

  /** (this − mean) / √(variance + `eps`) · `weight` + `bias` along the last axis. `eps` defaults to 1e-5. */
  layerNorm(weight?: Tensor, bias?: Tensor, eps?: number): Tensor {
    return this[APPLY]("layerNorm", weight, bias, eps ?? 1e-5);
  }

  /** Normalises each of `groups` groups of the channels of `[batch, channels, …]`. `eps` defaults to 1e-5. */
  groupNorm(groups: number, weight?: Tensor, bias?: Tensor, eps?: number): Tensor {
    return this[APPLY]("groupNorm", groups, weight, bias, eps ?? 1e-5);
  }

  /** Normalises each channel of `[batch, channels, …]`. */
  batchNorm(options?: BatchNormOptions): BatchNormalized {
    const { running, weight, bias, eps = 1e-5, ...rest } = optionsOf("batchNorm", options ?? {});
    noMoreOptions("batchNorm", rest);
    const results = this.#applyForList("batchNorm", running, weight, bias, eps);
    const [values, mean, variance] = results as [Tensor, Tensor, Tensor];
    return { values, mean, variance };
  }

  /** softmax(this · `keys`ᵀ · scale + mask) · `values`, for queries `[…, queries, dim]`. */
  scaledDotProductAttention(keys: Tensor, values: Tensor, options?: AttentionOptions): Tensor {
    const op = "scaledDotProductAttention";
    const { mask, ...rest } = optionsOf(op, options ?? {});
    return this[APPLY](op, keys, values, mask, toJson(op, rest));
  }

  /** Turns each pair (`x[i]`, `x[i + dim / 2]`) of the last axis by the angles of `device.ropeTables`. */
  rope(cos: Tensor, sin: Tensor): Tensor {
    return this[APPLY]("rope", cos, sin);
  }

  /** Convolves `[batch, channels, height, width]` with `weight` `[out, channels / groups, height, width]`. */
  conv2d(weight: Tensor, bias?: Tensor, options?: Conv2dOptions): Tensor {
    return this[APPLY]("conv2d", weight, bias, windowJson("conv2d", options ?? {}));
  }

  /** Convolves `[batch, channels, length]` with `weight` `[out, channels / groups, length]`. */
  conv1d(weight: Tensor, bias?: Tensor, options?: Conv1dOptions): Tensor {
    return this[APPLY]("conv1d", weight, bias, windowJson("conv1d", options ?? {}));
  }

  /** The transpose of `conv2d`, with `weight` `[channels, out / groups, height, width]`. */
  convTranspose2d(weight: Tensor, bias?: Tensor, options?: Conv2dOptions & TransposeOptions<Pair>): Tensor {
    return this.#transposed("convTranspose2d", weight, bias, options);
  }

  /** The transpose of `conv1d`, with `weight` `[channels, out / groups, length]`. */
  convTranspose1d(weight: Tensor, bias?: Tensor, options?: Conv1dOptions & TransposeOptions<number>): Tensor {
    return this.#transposed("convTranspose1d", weight, bias, options);
  }

  /** Resizes the last axes to `size`. */
  interpolate(size: readonly number[], options?: InterpolateOptions): Tensor {
    const { mode = "nearest", alignCorners = false, ...rest } = optionsOf("interpolate", options ?? {});
    noMoreOptions("interpolate", rest);
    return this[APPLY]("interpolate", size, mode, alignCorners);
  }

  /** The largest value of each window. */
  maxPool2d(size: Pair, options?: Pool2dOptions): Tensor {
    return this[APPLY]("maxPool2d", size, windowJson("maxPool2d", options ?? {}));
  }

  /** The mean of each window, in which padding counts as zeros. */
  avgPool2d(size: Pair, options?: Pool2dOptions): Tensor {
    return this[APPLY]("avgPool2d", size, windowJson("avgPool2d", options ?? {}));
  }

  // Lookups. An index out of range is never clamped: every read of what comes from it fails.

  /** The slices along `axis` that the u32 vector `indices` names. */
  indexSelect(axis: number, indices: Tensor): Tensor {
    return this[APPLY]("indexSelect", axis, indices);
  }

  /** The rows of this table `[rows, width]` that the u32 `ids` name. */
  embedding(ids: Tensor): Tensor {
    return this[APPLY]("embedding", ids);
  }

  /** For each of the u32 `indices`, the value at that place along `axis`. */
  gather(axis: number, indices: Tensor): Tensor {
    return this[APPLY]("gather", axis, indices);
  }

  /** This tensor with each of `values` at the place along `axis` that `indices` has for it. */
  scatter(axis: number, indices: Tensor, values: Tensor): Tensor {
    return this[APPLY]("scatter", axis, indices, values);
  }

  /** As `scatter`, but adds the values to what is there. */
  scatterAdd(axis: number, indices: Tensor, values: Tensor): Tensor {
    return this[APPLY]("scatterAdd", axis, indices, values);
  }

  /** This tensor with the slices of `values` along `axis` in place of those that the vector `indices` names. */
  indexCopy(axis: number, indices: Tensor, values: Tensor): Tensor {
    return this[APPLY]("indexCopy", axis, indices, values);
  }

  /** As `indexCopy`, but adds the slices to what is there. */
  indexAdd(axis: number, indices: Tensor, values: Tensor): Tensor {
    return this[APPLY]("indexAdd", axis, indices, values);
  }

  /** This tensor with `values` in place of its slice along `axis` from `start` on. */
  sliceScatter(axis: number, start: number, values: Tensor): Tensor {
    return this[APPLY]("sliceScatter", axis, start, values);
  }

  /** Overwrites this tensor in place, and so the one that it is a view of. It has no gradient; `sliceScatter` has. */
  copyFrom(source: Tensor): void {
    this.#applyForList("copyFrom", source);
  }

  /**
   * Copies the stored values into a buffer of `device.gpuDevice`, in row-major order and with two 16-bit values in each
   * word. The buffer needs the usage `COPY_DST`. The copy is submitted before this returns.
   */
  copyToGpuBuffer(buffer: Host<"GPUBuffer">, options?: { offset?: number }): void {
    const op = "copyToGpuBuffer";
    const { offset = 0, ...rest } = optionsOf(op, options ?? {});
    noMoreOptions(op, rest);
    Resource.scope(op, () => {
      const flat = this.detach().flatten();
      // The last word of an odd count would carry a stray half.
      const isRagged = this.dtype.endsWith("16") && this.numel() % 2 === 1;
      copyOut(op, isRagged ? flat.pad([0, 1]) : flat.contiguous(), buffer, offset);
    });
  }

  /**
   * Draws `[height, width]`, or `[height, width, channels]` with 1, 3 or 4 channels, whose values go from 0 to 1. The
   * canvas takes that size, and gets a 2D context that the page may draw over. A hardware GPU reads nothing back.
   */
  async draw(canvas: Canvas): Promise<void> {
    return draw(this, canvas);
  }

  // Casts and shapes. A view shares its tensor's buffer and costs no work.

  /** Casts, rounding to nearest even. A cast to integers truncates; u32 saturates, and i32 fails. */
  to(dtype: DType): Tensor {
    return this[APPLY]("to", dtype);
  }

  /** The same values in row-major order: a copy, unless they already lie so. */
  contiguous(): Tensor {
    return this[APPLY]("contiguous");
  }

  /** The same values in another shape, in which one length may be −1. */
  reshape(shape: readonly number[]): Tensor {
    return this[APPLY]("reshape", shape);
  }

  /** Merges the axes from `start` (by default 0) on into one. */
  flatten(start?: number): Tensor {
    return this[APPLY]("flatten", start ?? 0);
  }

  /** A view with a new axis of length one at `axis`. */
  unsqueeze(axis: number): Tensor {
    return this[APPLY]("unsqueeze", axis);
  }

  /** A view without `axis`, if its length is one. */
  squeeze(axis: number): Tensor {
    return this[APPLY]("squeeze", axis);
  }

  /** A view that is broadcast to `shape`. */
  expand(shape: readonly number[]): Tensor {
    return this[APPLY]("expand", shape);
  }

  /** A view with two axes swapped. */
  transpose(a: number, b: number): Tensor {
    return this[APPLY]("transpose", a, b);
  }

  /** A view whose axis `i` is this tensor's `axes[i]`. */
  permute(axes: readonly number[]): Tensor {
    return this[APPLY]("permute", axes);
  }

  /**
   * A view from `start` up to but without `end` along `axis`. Negative bounds count from the end, a bound past
   * an edge stops at it, and a start after the end gives an empty tensor.
   */
  slice(axis: number, start: number, end: number): Tensor {
    return this[APPLY]("slice", axis, start, end);
  }

  /** Joins this tensor and `others` along `axis` (by default 0). Their other axes must be equal. */
  cat(others: readonly Tensor[], axis?: number): Tensor {
    return this[APPLY]("cat", others, axis ?? 0);
  }

  /** Views of `size` along `axis` (by default 0), of which the last may be shorter. */
  split(size: number, axis?: number): Tensor[] {
    return this.#applyForList("split", size, axis ?? 0);
  }

  /**
   * Adds values before and after some axes: a number (by default 0), or what a mode finds. As in PyTorch, `widths`
   * has a pair for the last axis, then one for the axis before it, and so on.
   */
  pad(widths: readonly number[], padding?: number | PadMode): Tensor {
    return this[APPLY]("pad", widths, padding ?? 0);
  }

  /** A copy that is a leaf of the graph: `backward` finds its gradient, and an optimiser can update it. */
  withGrad(): Tensor {
    return this[APPLY]("withGrad");
  }

  /** The same values, outside the graph. */
  detach(): Tensor {
    return this[APPLY]("detach");
  }

  /** The gradients of this one value with respect to every leaf that it depends on. */
  backward(): Gradients {
    return new Gradients(call(() => wasm.backward(this.handle("backward"))));
  }

  /** @internal */
  [APPLY](op: string, ...rest: unknown[]): this {
    const handle = call(() => wasm.apply(op, lower(op, [this, ...rest])));
    return new Tensor(this.device, handle) as this;
  }

  #applyForList(op: string, ...rest: unknown[]): Tensor[] {
    const handles = call(() => wasm.applyForList(op, lower(op, [this, ...rest])));
    return Array.from(handles, (handle) => new Tensor(this.device, handle));
  }

  #sorted(op: string, ...rest: unknown[]): Sorted {
    const [values, indices] = this.#applyForList(op, ...rest) as [Tensor, Tensor];
    return { values, indices };
  }

  #transposed(
    op: string,
    weight: Tensor,
    bias?: Tensor,
    options?: Conv2dOptions & TransposeOptions<Pair>,
  ): Tensor {
    const { outputPadding = 0, ...rest } = optionsOf(op, options ?? {});
    return this[APPLY](op, weight, bias, outputPadding, windowJson(op, rest));
  }
}

/** Joins `tensors`, which have one shape, along a new `axis` (by default 0). */
export function stack(tensors: readonly Tensor[], axis = 0): Tensor {
  const [first, ...others] = Array.isArray(tensors) ? (tensors as readonly unknown[]) : [];
  if (!(first instanceof Tensor)) throw refuse("stack", "an array of tensors", tensors);
  return first[APPLY]("stack", others, axis);
}

/** What `backward` found. */
export class Gradients extends Resource {
  static {
    refuseSurplus(this);
  }

  /** @internal */
  constructor(handle: number) {
    super("Gradients", handle);
  }

  /** The gradient of a leaf, as a tensor that the caller owns. It is an error if the loss does not use it. */
  get(leaf: Tensor): Tensor {
    const handle = call(() => wasm.gradient(this.handle("get"), lower("get", [leaf])));
    return new Tensor(leaf.device, handle);
  }
}
