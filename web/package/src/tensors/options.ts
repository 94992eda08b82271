// The options of ops.

import { noMoreOptions, optionsOf, toJson } from "../runtime/json.js";

/** A height and a width, or one number for both. */
export type Pair = number | readonly [height: number, width: number];

/** An axis, or several. */
export type Axes = number | readonly number[];

/** How a reduction shapes its result. */
export interface ReduceOptions {
  /** Keeps each reduced axis, with length one. The default is to drop it. */
  keepdim?: boolean;
}

/** How `var` divides, and shapes its result. */
export interface VarOptions extends ReduceOptions {
  /** What the count is lowered by. The default is 1. */
  correction?: number;
}

/** How `conv2d` slides its kernel. */
export interface Conv2dOptions {
  /** The step between windows. The default is 1. */
  stride?: Pair;
  /** The zeros added on each side. The default is none. */
  padding?: Pair;
  /** The step between a window's taps. The default is 1. */
  dilation?: Pair;
  /** How many groups the channels fall into. The default is 1. */
  groups?: number;
}

/** How `conv1d` slides its kernel: as `conv2d` does, with one number for each option. */
export type Conv1dOptions = { [Name in keyof Conv2dOptions]?: number };

/** What a transposed convolution takes besides. */
export interface TransposeOptions<Size> {
  /** Lengthens the result, by less than the stride or the dilation. The default is 0. */
  outputPadding?: Size;
}

/** How `interpolate` finds a value between others. */
export interface InterpolateOptions {
  /** As in PyTorch. The default is `"nearest"`. */
  mode?: "nearest" | "nearest-exact" | "linear" | "bilinear" | "trilinear" | "cubic" | "bicubic";
  /** Keeps the first and last values in their places. The default is not to. */
  alignCorners?: boolean;
}

/** What `pad` adds: the mirror image, the value at the edge, or the values from the other end. */
export type PadMode = "reflect" | "replicate" | "circular";

/** How pooling slides its window. */
export interface Pool2dOptions {
  /** The step between windows. The default is the window's size. */
  stride?: Pair;
  /** The padding on each side, at most half a window. The default is none. */
  padding?: Pair;
}

/**
 * The flag, which may come alone or among options. The core checks its type.
 * @internal
 */
export function keepdimOf(op: string, given: boolean | ReduceOptions | undefined): unknown {
  if (typeof given !== "object") return given ?? false;
  const { keepdim = false, ...rest } = optionsOf(op, given);
  noMoreOptions(op, rest);
  return keepdim;
}

/** @internal */
export function windowJson(op: string, options: Conv2dOptions): string {
  const { stride, padding, dilation } = optionsOf(op, options);
  const pair = (value?: Pair) => (typeof value === "number" ? [value, value] : value);
  return toJson(op, { ...options, stride: pair(stride), padding: pair(padding), dilation: pair(dilation) });
}

/** @internal */
export function randomSeed(): number {
  return Math.floor(Math.random() * Number.MAX_SAFE_INTEGER);
}
