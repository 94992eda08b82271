import * as wasm from "../generated/tensors.js";
import { call } from "../runtime/bridge.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { DType } from "../runtime/types.js";
import { refuseSurplus } from "./arity.js";
import {
  type Conv2dOptions,
  keepdimOf,
  type Pair,
  type Pool2dOptions,
  randomSeed,
  type ReduceOptions,
  type VarOptions,
  windowJson,
} from "./options.js";
import { lower, Resource } from "./resource.js";
import { TensorValues } from "./values.js";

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

/**
 * An array of up to eight axes on a device.
 *
 * Ops have PyTorch's names and meanings, and axes may count from the end. Each op checks its arguments at
 * once, computes in f32, rounds once, and gives a new tensor that the caller owns. A result has its inputs'
 * type; mixed float types give f32.
 */
export class Tensor extends TensorValues {
  static {
    refuseSurplus(this);
  }

  /** this + other */
  add(other: Operand): Tensor {
    return this.#apply("add", other);
  }

  /** this − other */
  sub(other: Operand): Tensor {
    return this.#apply("sub", other);
  }

  /** this · other */
  mul(other: Operand): Tensor {
    return this.#apply("mul", other);
  }

  /** this / other */
  div(other: Operand): Tensor {
    return this.#apply("div", other);
  }

  /** This to the power of `exponent`. A negative base needs a whole exponent. */
  pow(exponent: Operand): Tensor {
    return this.#apply("pow", exponent);
  }

  /** −this */
  neg(): Tensor {
    return this.#apply("neg");
  }

  /** The absolute value. */
  abs(): Tensor {
    return this.#apply("abs");
  }

  /** −1, 0 or 1. */
  sign(): Tensor {
    return this.#apply("sign");
  }

  /** Rounds down. */
  floor(): Tensor {
    return this.#apply("floor");
  }

  /** Rounds up. */
  ceil(): Tensor {
    return this.#apply("ceil");
  }

  /** Rounds to the nearest whole number, ties to even. */
  round(): Tensor {
    return this.#apply("round");
  }

  /** 1 / this */
  reciprocal(): Tensor {
    return this.#apply("reciprocal");
  }

  /** e to the power of this. */
  exp(): Tensor {
    return this.#apply("exp");
  }

  /** The natural logarithm. */
  log(): Tensor {
    return this.#apply("log");
  }

  /** The square root. */
  sqrt(): Tensor {
    return this.#apply("sqrt");
  }

  /** 1 / √this */
  rsqrt(): Tensor {
    return this.#apply("rsqrt");
  }

  /** The sine. */
  sin(): Tensor {
    return this.#apply("sin");
  }

  /** The cosine. */
  cos(): Tensor {
    return this.#apply("cos");
  }

  /** A u32 mask of this = other. */
  eq(other: Operand): Tensor {
    return this.#apply("eq", other);
  }

  /** A u32 mask of this ≠ other. */
  ne(other: Operand): Tensor {
    return this.#apply("ne", other);
  }

  /** A u32 mask of this < other. */
  lt(other: Operand): Tensor {
    return this.#apply("lt", other);
  }

  /** A u32 mask of this ≤ other. */
  le(other: Operand): Tensor {
    return this.#apply("le", other);
  }

  /** A u32 mask of this > other. */
  gt(other: Operand): Tensor {
    return this.#apply("gt", other);
  }

  /** A u32 mask of this ≥ other. */
  ge(other: Operand): Tensor {
    return this.#apply("ge", other);
  }

  /** A u32 mask of the values that are NaN. */
  isnan(): Tensor {
    return this.#apply("isnan");
  }

  /** A u32 mask of the values that are neither NaN nor infinite. */
  isfinite(): Tensor {
    return this.#apply("isfinite");
  }

  /** This where the u32 `condition` is not zero, and `other` elsewhere. */
  where(condition: Tensor, other: Operand): Tensor {
    return this.#apply("where", condition, other);
  }

  /** `value` where the u32 `mask` is not zero, and this elsewhere. */
  maskedFill(mask: Tensor, value: number): Tensor {
    return this.#apply("maskedFill", mask, value);
  }

  /** The larger of each pair. NaN wins, and equal values share the gradient. */
  maximum(other: Operand): Tensor {
    return this.#apply("maximum", other);
  }

  /** The smaller of each pair. NaN wins, and equal values share the gradient. */
  minimum(other: Operand): Tensor {
    return this.#apply("minimum", other);
  }

  /** Holds each value between `min` and `max`, either of which may be left out. */
  clamp(min?: number | null, max?: number | null): Tensor {
    return this.#apply("clamp", min, max);
  }

  /** max(this, 0) */
  relu(): Tensor {
    return this.#apply("relu");
  }

  /** This where it is positive, and this · `negativeSlope` (by default 0.01) elsewhere. */
  leakyRelu(negativeSlope?: number): Tensor {
    return this.#apply("leakyRelu", negativeSlope ?? 0.01);
  }

  /** The hyperbolic tangent. */
  tanh(): Tensor {
    return this.#apply("tanh");
  }

  /** 1 / (1 + exp(−this)) */
  sigmoid(): Tensor {
    return this.#apply("sigmoid");
  }

  /** this · sigmoid(this) */
  silu(): Tensor {
    return this.#apply("silu");
  }

  /** The Gaussian error linear unit, exact (the default) or in its tanh form. */
  gelu(approximate?: "none" | "tanh"): Tensor {
    return this.#apply("gelu", approximate ?? "none");
  }

  /** silu(this) · `up`, rounded once. */
  swiglu(up: Tensor): Tensor {
    return this.#apply("swiglu", up);
  }

  /** Zeroes each value with probability `p` (by default 0.5), and scales the rest by 1 / (1 − p). */
  dropout(p?: number, seed?: number): Tensor {
    return this.#apply("dropout", p ?? 0.5, seed ?? randomSeed());
  }

  // Reductions. The result lacks the reduced axes, unless `keepdim` is `true` or `{ keepdim: true }`.

  /** The sum along `axis`, or of all values. It accumulates in f32. */
  sum(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("sum", axis, keepdimOf("sum", keepdim));
  }

  /** The mean along `axis`, or of all values. */
  mean(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("mean", axis, keepdimOf("mean", keepdim));
  }

  /** The variance along `axis` or of all values, dividing by the count less `correction` (by default 1). */
  var(axis?: number, keepdim?: boolean | VarOptions): Tensor;
  var(axis: number | undefined, correction: number | undefined, keepdim?: boolean | ReduceOptions): Tensor;
  var(axis?: number, second?: number | boolean | VarOptions, third?: boolean | ReduceOptions): Tensor {
    if (third === undefined && typeof second === "boolean") return this.#apply("var", axis, second, 1);
    if (third === undefined && typeof second === "object") {
      const { correction = 1, ...rest } = optionsOf("var", second);
      return this.#apply("var", axis, keepdimOf("var", rest), correction);
    }
    return this.#apply("var", axis, keepdimOf("var", third), second ?? 1);
  }

  /** The largest value along `axis`, or of all. NaN wins. */
  max(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("max", axis, keepdimOf("max", keepdim));
  }

  /** The smallest value along `axis`, or of all. NaN wins. */
  min(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("min", axis, keepdimOf("min", keepdim));
  }

  /** Where the largest value first stands, as u32. */
  argmax(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("argmax", axis, keepdimOf("argmax", keepdim));
  }

  /** Where the smallest value first stands, as u32. */
  argmin(axis?: number, keepdim?: boolean | ReduceOptions): Tensor {
    return this.#apply("argmin", axis, keepdimOf("argmin", keepdim));
  }

  /** The matrix product over the last two axes; the axes before them broadcast. */
  matmul(other: Tensor): Tensor {
    return this.#apply("matmul", other);
  }

  /** this · `weight`ᵀ + `bias`, rounded once, for a weight `[out, in]` and a bias `[out]`. */
  linear(weight: Tensor, bias?: Tensor): Tensor {
    return this.#apply("linear", weight, bias);
  }

  /** exp(this), scaled to sum to one along `axis`. */
  softmax(axis: number): Tensor {
    return this.#apply("softmax", axis);
  }

  /** The logarithm of `softmax`, without its underflow. */
  logSoftmax(axis: number): Tensor {
    return this.#apply("logSoftmax", axis);
  }

  /** The mean loss of logits `[examples, classes]` against the u32 `labels` that are not `ignoreIndex`. */
  crossEntropy(labels: Tensor, ignoreIndex?: number): Tensor {
    return this.#apply("crossEntropy", labels, ignoreIndex);
  }

  /** this / √(mean(this²) + `eps`) · `weight`, along the last axis. */
  rmsNorm(weight: Tensor, eps: number): Tensor {
    return this.#apply("rmsNorm", weight, eps);
  }

  /** (this − mean) / √(variance + `eps`) · `weight` + `bias` along the last axis. `eps` defaults to 1e-5. */
  layerNorm(weight?: Tensor, bias?: Tensor, eps?: number): Tensor {
    return this.#apply("layerNorm", weight, bias, eps ?? 1e-5);
  }

  /** softmax(this · `keys`ᵀ · scale + mask) · `values`, for queries `[…, queries, dim]`. */
  scaledDotProductAttention(keys: Tensor, values: Tensor, options?: AttentionOptions): Tensor {
    const op = "scaledDotProductAttention";
    const { mask, ...rest } = optionsOf(op, options ?? {});
    return this.#apply(op, keys, values, mask, toJson(op, rest));
  }

  /** Turns each pair (`x[i]`, `x[i + dim / 2]`) of the last axis by the angles of `device.ropeTables`. */
  rope(cos: Tensor, sin: Tensor): Tensor {
    return this.#apply("rope", cos, sin);
  }

  /** Convolves `[batch, channels, height, width]` with `weight` `[out, channels / groups, height, width]`. */
  conv2d(weight: Tensor, bias?: Tensor, options?: Conv2dOptions): Tensor {
    return this.#apply("conv2d", weight, bias, windowJson("conv2d", options ?? {}));
  }

  /** The largest value of each window. */
  maxPool2d(size: Pair, options?: Pool2dOptions): Tensor {
    return this.#apply("maxPool2d", size, windowJson("maxPool2d", options ?? {}));
  }

  /** The mean of each window, in which padding counts as zeros. */
  avgPool2d(size: Pair, options?: Pool2dOptions): Tensor {
    return this.#apply("avgPool2d", size, windowJson("avgPool2d", options ?? {}));
  }

  // Lookups. An index out of range is never clamped: every read of what comes from it fails.

  /** The slices along `axis` that the u32 vector `indices` names. */
  indexSelect(axis: number, indices: Tensor): Tensor {
    return this.#apply("indexSelect", axis, indices);
  }

  /** The rows of this table `[rows, width]` that the u32 `ids` name. */
  embedding(ids: Tensor): Tensor {
    return this.#apply("embedding", ids);
  }

  /** For each of the u32 `indices`, the value at that place along `axis`. */
  gather(axis: number, indices: Tensor): Tensor {
    return this.#apply("gather", axis, indices);
  }

  // Casts and shapes. A view shares its tensor's buffer and costs no work.

  /** Casts, rounding to nearest even. A cast to u32 truncates and saturates. */
  to(dtype: DType): Tensor {
    return this.#apply("to", dtype);
  }

  /** The same values in row-major order: a copy, unless they already lie so. */
  contiguous(): Tensor {
    return this.#apply("contiguous");
  }

  /** The same values in another shape, in which one length may be −1. */
  reshape(shape: readonly number[]): Tensor {
    return this.#apply("reshape", shape);
  }

  /** Merges the axes from `start` (by default 0) on into one. */
  flatten(start?: number): Tensor {
    return this.#apply("flatten", start ?? 0);
  }

  /** A view with a new axis of length one at `axis`. */
  unsqueeze(axis: number): Tensor {
    return this.#apply("unsqueeze", axis);
  }

  /** A view without `axis`, if its length is one. */
  squeeze(axis: number): Tensor {
    return this.#apply("squeeze", axis);
  }

  /** A view that is broadcast to `shape`. */
  expand(shape: readonly number[]): Tensor {
    return this.#apply("expand", shape);
  }

  /** A view with two axes swapped. */
  transpose(a: number, b: number): Tensor {
    return this.#apply("transpose", a, b);
  }

  /** A view whose axis `i` is this tensor's `axes[i]`. */
  permute(axes: readonly number[]): Tensor {
    return this.#apply("permute", axes);
  }

  /**
   * A view from `start` up to but without `end` along `axis`. Negative bounds count from the end, a bound past
   * an edge stops at it, and a start after the end gives an empty tensor.
   */
  slice(axis: number, start: number, end: number): Tensor {
    return this.#apply("slice", axis, start, end);
  }

  /** Joins this tensor and `others` along `axis` (by default 0). Their other axes must be equal. */
  cat(others: readonly Tensor[], axis?: number): Tensor {
    return this.#apply("cat", others, axis ?? 0);
  }

  /** A copy that is a leaf of the graph: `backward` finds its gradient, and an optimiser can update it. */
  withGrad(): Tensor {
    return this.#apply("withGrad");
  }

  /** The same values, outside the graph. */
  detach(): Tensor {
    return this.#apply("detach");
  }

  /** The gradients of this one value with respect to every leaf that it depends on. */
  backward(): Gradients {
    return new Gradients(call(() => wasm.backward(this.handle("backward"))));
  }

  #apply(op: string, ...rest: unknown[]): Tensor {
    const handle = call(() => wasm.apply(op, lower(op, [this, ...rest])));
    return new Tensor(this.device, handle);
  }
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
