import * as wasm from "../generated/tensors.js";
import { checkCallback } from "../runtime/abort.js";
import { call, callAsync } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import { fromJson, noMoreOptions, optionsOf, toJson } from "../runtime/json.js";
import type { FloatType } from "../runtime/types.js";
import type { Device } from "./device.js";
import { type NamedTensors, splitNamed } from "./named.js";
import { type FileSource, loadFrom, openFile } from "./reading.js";
import { lower, Resource } from "./resource.js";
import { start, started } from "./start.js";
import type { Tensor } from "./tensor.js";

/** What a tensor file holds. */
export interface Inspection {
  /** Every tensor, in the file's order. */
  tensors: TensorSummary[];
  /** The text that a safetensors file keeps beside its tensors. */
  metadata: Record<string, string>;
}

/** One tensor of a file. Complex numbers and floats of under 8 bits are not decoded, and have no figures. */
export interface TensorSummary {
  name: string;
  /** The type's safetensors name in lower case, such as `bf16`, `i64` or `f8_e4m3`. */
  dtype: string;
  shape: number[];
  /** The least finite value, if there is one. */
  min: number | null;
  /** The greatest finite value, if there is one. */
  max: number | null;
  /** How many values are NaN. */
  nan: number | null;
  /** How many values are infinite. */
  inf: number | null;
  /** How many finite values fp16 would turn to infinity. Integers are never converted, so they have none. */
  overF16: number | null;
  /** How many values that are not zero fp16 would turn to zero. */
  underF16: number | null;
}

/** How to inspect a file. */
export interface InspectOptions {
  /** Hears how many bytes have been read. If it throws, the call ends with what it threw. */
  onProgress?: (progress: { done: number; total: number }) => void;
}

/** What a conversion made, and what it lost. */
export interface Conversion {
  file: File;
  /** How many tensors changed their type. */
  converted: number;
  /** How many tensors kept their type and every bit. */
  kept: number;
  /** Zero, since a value that would become infinite is an `overflow` error. */
  overflowed: number;
  /** How many values that were not zero became zero. */
  flushedToZero: number;
  /** Whether the input had metadata and the output is an npy, which holds none. */
  metadataDropped: boolean;
}

/** An open file, from which tensors load one at a time. */
export class TensorFile extends Resource {
  /** The tensors' names, in the file's order. The one tensor of `weight.npy` is named `weight`. */
  readonly names: readonly string[];
  /** The text that a safetensors file keeps beside its tensors. */
  readonly metadata: Readonly<Record<string, string>>;

  private constructor(handle: number) {
    super("TensorFile", handle);
    const header = call(() => wasm.fileHeader(handle));
    [this.names, this.metadata] = JSON.parse(header) as [string[], Record<string, string>];
  }

  /** Reads and checks the header. */
  static async open(source: FileSource): Promise<TensorFile> {
    return new TensorFile(await openFile(source));
  }

  /**
   * Loads one tensor, and reads nothing of the others. bf16, f16, f32 and u32 keep every bit; f64 becomes
   * f32, 8-bit floats bf16, and other integers u32. A value that does not fit is an error.
   */
  async load(device: Device, name: string): Promise<Tensor> {
    if (typeof name !== "string") throw refuse("load", "a tensor's name", name);
    return (await this.#load(device, name))[name] as Tensor;
  }

  /** Loads every tensor, by name. */
  loadAll(device: Device): Promise<Record<string, Tensor>> {
    return this.#load(device);
  }

  async #load(device: Device, name?: string): Promise<Record<string, Tensor>> {
    if (!(device instanceof Resource)) throw refuse("load", "a device", device);
    return loadFrom(this.handle("load"), device, name);
  }
}

/**
 * Saves named tensors with every bit, as safetensors or `.npy` by the extension of `name`. An npy holds
 * exactly one tensor and no metadata. The file has the values at the call, even if an optimiser goes on.
 */
export async function save(
  name: string,
  tensors: NamedTensors,
  metadata: Readonly<Record<string, string>> = {},
): Promise<File> {
  const output = new Output("save", name);
  const [names, lowered] = splitNamed("save", tensors);
  if (!started()) await start("save");
  await callAsync(() => wasm.save(name, output.put, names, [...lowered, toJson("save", metadata)]));
  return output.file();
}

/** Finds the range of each tensor in a file. It needs no device. */
export async function inspect(source: FileSource, options: InspectOptions = {}): Promise<Inspection> {
  // As the callback of `map`, it is given an index.
  const { onProgress, ...rest } = typeof options === "number" ? {} : optionsOf("inspect", options);
  noMoreOptions("inspect", rest);
  checkCallback("inspect", "onProgress", onProgress);
  const onRead = (done: number, total: number) => onProgress?.({ done, total });
  return (await report(source, (file) => wasm.inspect(file, onRead))) as Inspection;
}

/**
 * Copies a file into the format of the extension of `name`, rounding each float once to `dtype` if there is
 * one. A value that overflows is an error, and so are fp8 weights that have scale tensors. It needs no device.
 */
export async function convert(source: FileSource, name: string, dtype?: FloatType): Promise<Conversion> {
  const output = new Output("convert", name);
  const counts = await report(source, (file) =>
    wasm.convert(file, name, output.put, lower("convert", [dtype])),
  );
  return { ...(counts as Omit<Conversion, "file">), file: output.file() };
}

async function report(source: FileSource, make: (file: number) => Promise<unknown>): Promise<unknown> {
  const file = await TensorFile.open(source);
  try {
    return fromJson(await callAsync(() => make(file.handle("open"))));
  } finally {
    file.dispose();
  }
}

/** Collects a file's pieces as blobs, which a browser can move out of memory. */
class Output {
  readonly #name: string;
  readonly #pieces: [offset: number, Blob][] = [];

  constructor(op: string, name: string) {
    if (typeof name !== "string") throw refuse(op, "a name that ends in .safetensors or .npy", name);
    this.#name = name;
  }

  readonly put = (offset: number, bytes: Uint8Array<ArrayBuffer>) =>
    this.#pieces.push([offset, new Blob([bytes])]);

  file(): File {
    const blobs = this.#pieces.sort(([a], [b]) => a - b).map(([, blob]) => blob);
    return new File(blobs, this.#name, { type: "application/octet-stream" });
  }
}
