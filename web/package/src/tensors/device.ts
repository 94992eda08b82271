import * as wasm from "../generated/tensors.js";
import { call, callAsync } from "../runtime/bridge.js";
import { ArgumentError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import type { Host } from "../runtime/host.js";
import { fromJson, noMoreOptions, optionsOf, toJson } from "../runtime/json.js";
import type { DeviceInfo, DeviceOptions, DType, FloatType } from "../runtime/types.js";
import { refuseSurplus } from "./arity.js";
import { bytesOf, flatten, integerTypeOf, type TensorData } from "./arrays.js";
import { bufferOf, copyIn, fill, gpuOf } from "./buffers.js";
import { CustomKernel, type KernelOptions } from "./kernel.js";
import { randomSeed } from "./options.js";
import { hasPixels, type ImageSource, readPixels, sizeOf } from "./pixels.js";
import { type FileSource, loadFrom, openFile } from "./reading.js";
import { lower, Resource } from "./resource.js";
import { start } from "./start.js";
import { Tensor } from "./tensor.js";
import { takesTextures, readTexture } from "./textures.js";

// This file imports `Tensor`, so the type of `tensor.device` is declared here, to avoid a cycle of imports.
declare module "./tensor.js" {
  interface Tensor {
    /** The device that holds the values. */
    get device(): Device;
  }
}

/** What every new tensor takes. */
export interface CreateOptions {
  /** The default is the device's, or u32 or i32 for data in typed arrays of integers. */
  dtype?: DType;
  /** Makes it a leaf of the graph: `backward` finds its gradient, and an optimiser can update it. */
  requiresGrad?: boolean;
}

/** What a tensor from data takes. */
export interface TensorOptions extends CreateOptions {
  /** The shape that the values fill, in row-major order. The default is the data's own. */
  shape?: readonly number[];
}

/** What a random tensor takes. */
export interface RandomOptions extends CreateOptions {
  /** A seed gives the same numbers on every back end, up to rounding. The default is a new one each time. */
  seed?: number;
}

/** What a tensor from a `GPUBuffer` takes. */
export interface BufferOptions extends CreateOptions {
  shape: readonly number[];
  /** Where the values start, in bytes. It is a multiple of four, and by default 0. */
  offset?: number;
}

/** What a tensor from an image takes. */
export interface ImageOptions {
  /** The default is the device's. */
  dtype?: FloatType;
  /** Red, green and blue, which is the default, or also alpha. */
  channels?: 3 | 4;
}

interface Status {
  info: DeviceInfo;
  kernels: string[];
  maxTensorBytes: number;
  liveBytes: number;
  peakBytes: number;
  overflows: number;
  skippedSteps: number;
}

/**
 * Opens a device, and checks its kernels against known answers. The first call fetches the wasm.
 *
 * @example
 * ```ts
 * const device = await createDevice();
 * using a = device.tensor([[1, 2], [3, 4]]);
 * using b = a.matmul(a);
 * await b.toArray(); // [[7, 10], [15, 22]]
 * ```
 */
export async function createDevice(options: DeviceOptions = {}): Promise<Device> {
  const { wasmUrl, ...rest } = optionsOf("createDevice", options);
  const json = toJson("createDevice", rest);
  await start("createDevice", wasmUrl);
  return new Device(await callAsync(() => wasm.openDevice(json)));
}

/** A GPU or the CPU, on which tensors live. Ops queue their work, and only reading back waits for it. */
export class Device extends Resource {
  static {
    refuseSurplus(this);
  }

  /** What this device runs on, and why. */
  readonly info: DeviceInfo;
  /** What the `kernel` option may name on this device. */
  readonly kernels: readonly string[];
  /** The size limit of one tensor. */
  readonly maxTensorBytes: number;

  /** @internal */
  constructor(handle: number) {
    super("Device", handle);
    const { info, kernels, maxTensorBytes } = this.#status("createDevice");
    this.info = Object.freeze(info);
    this.kernels = kernels;
    this.maxTensorBytes = maxTensorBytes;
  }

  /**
   * A tensor of nested arrays, or of flat data and a `shape`. Floats are rounded to nearest even. Without a
   * `dtype`, typed arrays of integers give u32, or i32 if one is negative, and a value that does not fit is an error.
   */
  tensor(data: TensorData, options?: TensorOptions): Tensor {
    const { shape, ...rest } = optionsOf("tensor", options ?? {});
    return this.#make("tensor", rest, (dtype = integerTypeOf(data) ?? this.info.dtype) => {
      const [values, found] = flatten(data, dtype);
      const given = values instanceof Float32Array ? "f32" : dtype;
      return wasm.upload(bytesOf(values), lower("tensor", [this, dtype, shape ?? found, given]));
    });
  }

  /** A tensor with exactly these stored bits. By default 16 bits are bf16, and 32 bits are f32. */
  fromBits(bits: Uint16Array | Uint32Array, options?: TensorOptions): Tensor {
    const op = "fromBits";
    const width = bits instanceof Uint16Array ? "16" : "32";
    const { shape, dtype = width === "16" ? "bf16" : "f32", ...rest } = optionsOf(op, options ?? {});
    const Type = dtype === "bf16" || dtype === "f16" ? Uint16Array : Uint32Array;
    if (!(bits instanceof Type))
      throw refuse(op, "a Uint16Array for 16-bit types, or else a Uint32Array", bits);
    const upload = () => wasm.upload(bytesOf(bits), lower(op, [this, dtype, shape ?? [bits.length], dtype]));
    return this.#make(op, rest, upload);
  }

  /**
   * A copy of the values in a buffer of {@link gpuDevice}, made on the GPU after all that was submitted before. The
   * buffer needs the usage `COPY_SRC`. It holds `dtype` in row-major order, with two 16-bit values in each word.
   */
  fromGpuBuffer(buffer: Host<"GPUBuffer">, options: BufferOptions): Tensor {
    const op = "fromGpuBuffer";
    const { shape, offset = 0, ...rest } = optionsOf(op, options);
    gpuOf(op, this);
    return this.#make(op, rest, (dtype = this.info.dtype) =>
      this.scope(() => {
        const tensor = this.zeros(shape, { dtype });
        if (tensor.dtype !== dtype) throw refuse(op, "a 32-bit `dtype`, as this GPU failed to pack", dtype);
        copyIn(op, tensor, buffer, offset);
        return wasm.share(lower(op, [tensor]));
      }),
    );
  }

  /**
   * The pixels of an image, a canvas or a video's frame, as `[height, width, channels]` from 0 to 1. On a hardware GPU
   * they do not pass through the host. The source may change or be closed as soon as this returns.
   */
  fromImage(source: ImageSource, options?: ImageOptions): Tensor {
    const op = "fromImage";
    const { dtype = this.info.dtype, channels = 3, ...rest } = optionsOf(op, options ?? {});
    noMoreOptions(op, rest);
    if (![3, 4].includes(channels)) throw refuse(op, "3 or 4 as `channels`", channels);
    if (!["bf16", "f16", "f32"].includes(dtype)) throw refuse(op, "a float type as `dtype`", dtype);
    const size = sizeOf(op, source);
    const shape = [size.height, size.width, channels];
    const gpu = this.gpuDevice;
    if (!gpu || hasPixels(source) || !takesTextures(gpu, size)) {
      return this.tensor(readPixels(source, size, channels), { shape, dtype });
    }
    return this.scope(() => {
      const wide = this.zeros(shape, { dtype: "f32" });
      const values = { buffer: bufferOf(op, wide), size: 4 * wide.numel() };
      fill(op, this, () => readTexture(gpu, source, size, values));
      return wide.to(dtype);
    });
  }

  /**
   * Compiles WGSL that reads and writes tensors of any type. An error in it gives its line, and the CPU back end refuses.
   *
   * For each tensor `x` the code has `x_load(i)`, `x_load4(i)`, `x_load_bits(i)`, `x_len()`, `x_dim()` and
   * `x_shape(axis)`. For each output `y` it also has `y_store(i, value)`, `y_store4(i, values)` and
   * `y_store_bits(i, bits)`. Outside a tensor, a load gives zero and a store is dropped. Outputs start as zeros.
   *
   * @example
   * ```ts
   * const code = "fn each(i: u32) { y_store(i, x_load(i) * params.gain); }";
   * using kernel = await device.compileKernel(code, { inputs: ["x"], outputs: ["y"], params: ["gain"] });
   * const { y } = kernel.run({ x, gain: 0.5 });
   * ```
   */
  async compileKernel<Output extends string, Input extends string = never, Param extends string = never>(
    code: string,
    options: KernelOptions<Input, Output, Param>,
  ): Promise<CustomKernel<Input, Output, Param>> {
    return CustomKernel.compile(this, code, options);
  }

  /** The `GPUDevice`, for the page's own WebGPU code, or `null` on the CPU back end. Errors of the page's harm no tensor. */
  get gpuDevice(): Host<"GPUDevice"> | null {
    return this.info.backend === "webgpu" ? gpuOf("gpuDevice", this) : null;
  }

  /** All zeros. */
  zeros(shape: readonly number[], options?: CreateOptions): Tensor {
    return this.#create("zeros", options, shape);
  }

  /** All ones. */
  ones(shape: readonly number[], options?: CreateOptions): Tensor {
    return this.#create("ones", options, shape);
  }

  /** All `value`. */
  full(shape: readonly number[], value: number, options?: CreateOptions): Tensor {
    return this.#create("full", options, shape, value);
  }

  /**
   * `start`, `start + step`, … up to but without `end`; the default step is 1. Without a `dtype`, it is an error
   * if the device's type cannot hold the values, as bf16 cannot hold 257. With one, they are rounded to it.
   */
  arange(start: number, end: number, step?: number, options?: CreateOptions): Tensor {
    const op = "arange";
    return this.#make(op, options, (dtype) =>
      wasm.create(op, lower(op, [this, dtype, start, end, step ?? 1])),
    );
  }

  /** Uniform random numbers from `low` (by default 0) up to but without `high` (by default 1). */
  uniform(shape: readonly number[], low?: number, high?: number, options?: RandomOptions): Tensor {
    const { seed = randomSeed(), ...rest } = optionsOf("uniform", options ?? {});
    return this.#create("uniform", rest, shape, low ?? 0, high ?? 1, seed);
  }

  /** Normal random numbers, by default with a mean of 0 and a deviation of 1. */
  normal(shape: readonly number[], mean?: number, std?: number, options?: RandomOptions): Tensor {
    const { seed = randomSeed(), ...rest } = optionsOf("normal", options ?? {});
    return this.#create("normal", rest, shape, mean ?? 0, std ?? 1, seed);
  }

  /** The cosines and sines for `rope`, each f32 `[positions, headDim / 2]`, with base `theta` (10,000). */
  ropeTables(positions: ArrayLike<number>, headDim: number, theta?: number): [cos: Tensor, sin: Tensor] {
    const handles = call(() =>
      wasm.ropeTables(lower("ropeTables", [this, positions, headDim, theta ?? 10_000])),
    );
    return Array.from(handles, (handle) => new Tensor(this, handle)) as [Tensor, Tensor];
  }

  /** Every tensor of a safetensors or `.npy` file, by name. `TensorFile` loads just some. */
  async load(source: FileSource): Promise<Record<string, Tensor>> {
    const file = await openFile(source);
    try {
      return await loadFrom(file, this);
    } finally {
      call(() => wasm.release(file));
    }
  }

  /**
   * Runs `work`, then disposes every tensor, gradient and optimiser that it made, on any device, except those
   * that it returns (also inside arrays and objects) or marks with `keep`. It may not be `async`.
   *
   * @example
   * ```ts
   * const total = await device.scope(() => a.mul(b).sum().item());
   * ```
   */
  scope<T>(work: () => T): T {
    return Resource.scope("scope", work);
  }

  /** Waits until all queued work is done. This counts as a read, and reports a bad index that no read has. */
  async synchronize(): Promise<void> {
    return callAsync(() => wasm.synchronize(this.handle("synchronize")));
  }

  /**
   * Finishes tuning for the matrix products that this device has run so far, which can take seconds.
   * Without `autotune` this does nothing.
   */
  async tune(): Promise<void> {
    return callAsync(() => wasm.tune(this.handle("tune")));
  }

  /** The bytes held by live tensors. */
  get liveBytes(): number {
    return this.#status("liveBytes").liveBytes;
  }

  /** The most bytes that were ever allocated at once, idle pooled buffers included. */
  get peakBytes(): number {
    return this.#status("peakBytes").peakBytes;
  }

  /** How many finite results had been rounded to infinity by the latest read. */
  get overflows(): number {
    return this.#status("overflows").overflows;
  }

  /** How many optimiser steps had been skipped by the latest read, for a gradient that was not finite. */
  get skippedSteps(): number {
    return this.#status("skippedSteps").skippedSteps;
  }

  /** Destroys the idle buffers that the device keeps for reuse. */
  emptyCache(): void {
    call(() => {
      wasm.emptyCache(this.handle("emptyCache"));
    });
  }

  /** Gives up the device and its GPU memory now. Ops and reads of its tensors then fail as `device-lost`. */
  override dispose(): void {
    if (this.disposed) return;
    call(() => {
      wasm.destroy(this.handle("dispose"));
    });
    super.dispose();
  }

  #status(op: string): Status {
    return fromJson(call(() => wasm.deviceStatus(this.handle(op)))) as Status;
  }

  #create(op: string, options: CreateOptions | undefined, ...rest: unknown[]): Tensor {
    const create = (dtype: DType = this.info.dtype) => wasm.create(op, lower(op, [this, dtype, ...rest]));
    return this.#make(op, options, create);
  }

  /** `make` gets the `dtype` among the options, if there is one. */
  #make(op: string, options: CreateOptions | undefined, make: (dtype?: DType) => number): Tensor {
    const { dtype, requiresGrad = false, ...rest } = optionsOf(op, options ?? {});
    noMoreOptions(op, rest);
    if (typeof requiresGrad !== "boolean")
      throw refuse(op, "`requiresGrad` to be true or false", requiresGrad);
    const handle = call(() => make(dtype));
    const tensor = new Tensor(this, handle);
    if (!requiresGrad) return tensor;
    try {
      if (tensor.dtype === "u32" || tensor.dtype === "i32") {
        const message = `${op}: expected a float \`dtype\` with \`requiresGrad\`, got ${tensor.dtype}`;
        throw new ArgumentError("dtype", message);
      }
      return tensor.withGrad();
    } finally {
      tensor.dispose();
    }
  }
}
