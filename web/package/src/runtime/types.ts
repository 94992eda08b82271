// Types that both entry points share.

/** How values are stored. Arithmetic is always done in f32. */
export type DType = FloatType | "u32" | "i32";

/** bfloat16 has f32's range and 8 bits of precision; f16 has 11 bits, and stops at 65,504. */
export type FloatType = "bf16" | "f16" | "f32";

/** How to open a device. */
export interface DeviceOptions {
  /**
   * `"auto"`, the default, takes a hardware GPU if there is one that works, and otherwise the CPU.
   * `"gpu"` takes any WebGPU adapter, software ones included, and fails where there is none.
   */
  backend?: "auto" | "gpu" | "cpu";
  /**
   * The storage type of new tensors, and of a model's weights and KV cache. By default new tensors are `"bf16"`,
   * and a model keeps its checkpoint's type.
   */
  dtype?: FloatType;
  /** Ask for no more than WebGPU's default limits, and for no optional feature. */
  defaultLimits?: boolean;
  /** Forces one of `device.kernels`, in place of the choice for the adapter. */
  kernel?: string;
  /**
   * Whether a GPU looks for its fastest matrix kernels as it works, for at most a second, and remembers them.
   * The default is yes on hardware, unless `kernel` is set. Tuning never changes a result's bits.
   */
  autotune?: boolean;
  /** The most bytes to allocate. */
  memoryLimit?: number;
  /** Lowers the size limit of one tensor, to try out a smaller GPU. */
  maxTensorBytes?: number;
  /** Where this entry point's `.wasm` file is, if not beside its JavaScript. */
  wasmUrl?: string | URL;
}

/** What a device runs on, and why. */
export interface DeviceInfo {
  readonly backend: "webgpu" | "cpu";
  /** The GPU's name, where the browser gives it, or the CPU's instruction set. */
  readonly adapter: string;
  /** The storage type of new tensors. */
  readonly dtype: FloatType;
  /** Why the device is not what was asked for, if it is not. Show this to the user. */
  readonly fallback: string | null;
}

/** A device's own limits, as `benchCeilings` measures them. */
export interface Ceilings {
  /** The bytes that a copy reads and writes over its time, in billions. */
  copyGbPerS: number;
  /** The same for a bare read. It caps decoding. */
  readGbPerS: number;
  /** f32 multiplies and adds in registers, in billions a second. It caps prompts and training. */
  gflops: number;
  /** The time of an op on a few values, the host's part included. */
  dispatchSeconds: number;
}
