import * as wasm from "../generated/tensors.js";
import { call, callAsync } from "../runtime/bridge.js";
import { ShapeError } from "../runtime/errors.js";
import type { DType } from "../runtime/types.js";
import { refuseSurplus } from "./arity.js";
import { allocate, bytesOf, type Flat, flatTypeOf, nest, type Nested } from "./arrays.js";
import { Resource } from "./resource.js";

const DTYPES = ["bf16", "f16", "f32", "u32", "i32"] as const;

/**
 * What a tensor is and how it is read, without its ops. A read waits for the device, and fails if the
 * values come from an index out of range. The tensor may be disposed as soon as the read has begun.
 */
export abstract class TensorValues extends Resource {
  static {
    refuseSurplus(this);
  }

  readonly #device: Resource;
  /** The length of each axis. */
  readonly shape: readonly number[];
  /** How the values are stored. */
  readonly dtype: DType;
  /** Whether gradients flow through this tensor. */
  readonly requiresGrad: boolean;

  /** @internal */
  constructor(device: Resource, handle: number) {
    const [dtype, requiresGrad, ...shape] = call(() => wasm.describe(handle));
    super("Tensor", handle);
    this.#device = device;
    this.shape = Object.freeze(shape);
    this.dtype = DTYPES[dtype as 0 | 1 | 2 | 3 | 4];
    this.requiresGrad = requiresGrad === 1;
  }

  /** The device that holds the values. */
  get device(): Resource {
    return this.#device;
  }

  /** The number of axes. */
  dim(): number {
    return this.shape.length;
  }

  /** The number of values. */
  numel(): number {
    return this.shape.reduce((a, b) => a * b, 1);
  }

  /** The values in row-major order. Widening is exact; an integer past 2²⁴ is rounded. */
  async toFloat32Array(): Promise<Float32Array<ArrayBuffer>> {
    return this.#read("toFloat32Array", Float32Array);
  }

  /** The stored bits in row-major order: 16 each for bf16 and f16, and 32 for the other types. */
  async toBits(): Promise<Uint16Array<ArrayBuffer> | Uint32Array<ArrayBuffer>> {
    return this.dtype.endsWith("16") ? this.#read("toBits", Uint16Array) : this.#read("toBits", Uint32Array);
  }

  /** The values as nested arrays, or as a number if there is no axis. */
  async toArray(): Promise<Nested> {
    return nest(await this.#exactly("toArray"), this.shape);
  }

  /** The value of a tensor that has exactly one. */
  async item(): Promise<number> {
    const [value] = this.numel() === 1 ? await this.#exactly("item") : [];
    if (value !== undefined) return value;
    throw new ShapeError("shape", `item: expected one value, got [${this.shape.join(", ")}]`);
  }

  /** The values as text, in PyTorch's layout, with the middle of a large tensor left out. */
  async format(): Promise<string> {
    return callAsync(() => wasm.format(this.handle("format")));
  }

  /** The shape and the type, without waiting for the device. */
  override toString(): string {
    return `tensor(shape=[${this.shape.join(", ")}], dtype=${this.dtype})`;
  }

  #exactly(op: string): Promise<Flat> {
    return this.#read<Flat>(op, flatTypeOf(this.dtype));
  }

  async #read<T extends ArrayBufferView>(op: string, Type: new (length: number) => T): Promise<T> {
    const handle = this.handle(op);
    const values = allocate(Type, this.numel());
    await callAsync(() => wasm.download(handle, bytesOf(values), values instanceof Float32Array));
    return values;
  }
}
