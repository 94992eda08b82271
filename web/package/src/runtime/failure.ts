// Errors cross from wasm and from the worker as plain data, and get their class here.

import {
  ArgumentError,
  BrainfloatError,
  DeviceError,
  DisposedError,
  type ErrorCode,
  FileError,
  InternalError,
  MemoryError,
  ModelError,
  ShapeError,
} from "./errors.js";

export interface Failure {
  code: ErrorCode;
  message: string;
}

const CLASSES: { [Code in ErrorCode]: new (code: Code, message: string) => Error } = {
  argument: ArgumentError,
  dtype: ArgumentError,
  shape: ShapeError,
  axis: ShapeError,
  index: ShapeError,
  disposed: DisposedError,
  "no-adapter": DeviceError,
  "device-lost": DeviceError,
  gpu: DeviceError,
  "out-of-memory": MemoryError,
  "too-large": MemoryError,
  io: FileError,
  "not-found": FileError,
  format: FileError,
  unsupported: FileError,
  network: FileError,
  context: ModelError,
  overflow: ModelError,
  wasm: InternalError,
  worker: InternalError,
  internal: InternalError,
};

export function camelCase(name: string): string {
  return name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function toError({ code, message }: Failure): Error {
  const Class = CLASSES[code] as new (code: ErrorCode, message: string) => Error;
  const aboutAnOp = Class === ArgumentError || Class === ShapeError;
  return new Class(
    code,
    aboutAnOp ? message.replace(/^[\w, ]+:|`with_grad`|`\w+` to be/g, camelCase) : message,
  );
}

export function toFailure(error: unknown): Failure {
  if (error instanceof BrainfloatError) return { code: error.code as ErrorCode, message: error.message };
  return { code: "internal", message: messageOf(error) };
}

/** The error for an argument that is not what `op` expected. */
export function refuse(op: string, expected: string, got: unknown): ArgumentError {
  return new ArgumentError("argument", `${op}: expected ${expected}, got ${describe(got)}`);
}

function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "number" || typeof value === "bigint" || typeof value === "boolean")
    return String(value);
  if (value === undefined || value === null) return String(value);
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}
