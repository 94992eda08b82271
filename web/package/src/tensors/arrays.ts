// Between JavaScript's arrays and flat values.

import { MemoryError, ShapeError } from "../runtime/errors.js";
import { messageOf, refuse } from "../runtime/failure.js";
import type { DType } from "../runtime/types.js";

/** A number, or arrays of numbers to any depth. */
export type Nested = number | Nested[];

/** A number, a typed array, or arrays of those to any depth. */
export type TensorData = number | ArrayLike<number> | BigInt64Array | BigUint64Array | readonly TensorData[];

/** Values in row-major order. */
export type Flat = Float32Array | Uint32Array | Int32Array;

const MAX_RANK = 8;

/** The typed array that holds every value of `dtype`. */
export function flatTypeOf(dtype: DType): new (length: number) => Flat {
  return dtype === "u32" ? Uint32Array : dtype === "i32" ? Int32Array : Float32Array;
}

function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
}

export function bytesOf(array: ArrayBufferView): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

export function allocate<T>(Type: new (length: number) => T, length: number): T {
  try {
    return new Type(length);
  } catch (cause) {
    throw new MemoryError("out-of-memory", `no room for ${length} values: ${messageOf(cause)}`, { cause });
  }
}

/** The type for typed arrays of integers: u32, or i32 if one is negative. Other data has none. */
export function integerTypeOf(data: unknown): DType | undefined {
  const hasNegative = (item: unknown): boolean =>
    isList(item) ? Array.prototype.some.call(item, hasNegative) : Number(item) < 0;
  if (!holdsIntegers(data)) return undefined;
  return hasNegative(data) ? "i32" : "u32";
}

/** Whether `data` is a typed array of integers, or arrays of nothing else. */
function holdsIntegers(data: unknown, depth = 0): boolean {
  // By name, which also knows an array from another frame.
  if (ArrayBuffer.isView(data)) return /int\d/i.test(Object.prototype.toString.call(data));
  if (!Array.isArray(data) || data.length === 0 || depth === MAX_RANK) return false;
  return data.every((item) => holdsIntegers(item, depth + 1));
}

/** The values of `data` in row-major order, and its shape. */
export function flatten(data: TensorData, dtype: DType): [Flat, number[]] {
  const Type = flatTypeOf(dtype);
  if (data instanceof Type) return [data, [data.length]];

  const shape: number[] = [];
  for (let first: unknown = data; isList(first); first = first[0]) {
    if (shape.push(first.length) > MAX_RANK) {
      throw new ShapeError("shape", `tensor: expected at most ${MAX_RANK} axes, got more`);
    }
  }
  const count = shape.reduce((a, b) => a * b, 1);
  const values = allocate(Type, count);
  let filled = 0;
  const visit = (item: unknown, axis: number) => {
    const length = isList(item) ? item.length : undefined;
    if (length !== shape[axis]) {
      throw new ShapeError(
        "shape",
        `tensor: expected arrays of shape [${shape.join(", ")}], got ragged ones`,
      );
    }
    if (isList(item)) {
      for (let i = 0; i < item.length; i++) visit(item[i], axis + 1);
      return;
    }
    if (typeof item !== "number" && typeof item !== "bigint")
      throw refuse("tensor", "`data` of numbers", item);
    values[filled] = Number(item);
    if (values[filled++] !== Number(item) && Type !== Float32Array) {
      throw refuse("tensor", `whole numbers that fit ${dtype}, or a float \`dtype\` such as "f32"`, item);
    }
  };
  visit(data, 0);
  return [values, shape];
}

export function nest(values: Flat, shape: readonly number[]): Nested {
  let taken = 0;
  const build = (axis: number): Nested => {
    const length = shape[axis];
    return length === undefined ? (values[taken++] ?? NaN) : Array.from({ length }, () => build(axis + 1));
  };
  return build(0);
}
