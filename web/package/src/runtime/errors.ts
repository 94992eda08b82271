/** What went wrong. Messages may be reworded; codes stay. */
export type ErrorCode =
  | ArgumentError["code"]
  | ShapeError["code"]
  | DisposedError["code"]
  | DeviceError["code"]
  | MemoryError["code"]
  | FileError["code"]
  | ModelError["code"]
  | InternalError["code"];

/** The base of every error that this package makes. Its message names the cause. */
export class BrainfloatError<Code extends string = ErrorCode> extends Error {
  override name = "BrainfloatError";
  /** The kind of error, for programs to test. */
  readonly code: Code;

  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** An argument or option is invalid, or a tensor has the wrong storage type. */
export class ArgumentError extends BrainfloatError<"argument" | "dtype"> {
  override name = "ArgumentError";
}

/** A shape, an axis or an index does not fit. An index is noticed when its result is read. */
export class ShapeError extends BrainfloatError<"shape" | "axis" | "index"> {
  override name = "ShapeError";
}

/** Something was used after its `dispose`, or after the end of its scope. */
export class DisposedError extends BrainfloatError<"disposed"> {
  override name = "DisposedError";
}

/** There is no GPU, it was lost, or its driver failed. A new device may work, and the CPU will. */
export class DeviceError extends BrainfloatError<"no-adapter" | "device-lost" | "gpu"> {
  override name = "DeviceError";
}

/** Memory ran out, or one tensor is past the device's limit. */
export class MemoryError extends BrainfloatError<"out-of-memory" | "too-large"> {
  override name = "MemoryError";
}

/** A file is unreadable, absent, damaged or of a kind that is not implemented, or its download failed. */
export class FileError extends BrainfloatError<"io" | "not-found" | "format" | "unsupported" | "network"> {
  override name = "FileError";
}

/** The text does not fit in a model's context, values left the range of their type, or an optimiser stalled. */
export class ModelError extends BrainfloatError<"context" | "overflow"> {
  override name = "ModelError";
}

/** The package could not start its wasm or its worker, its worker died, or it has a bug. */
export class InternalError extends BrainfloatError<"wasm" | "worker" | "internal"> {
  override name = "InternalError";
}
