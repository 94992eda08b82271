// One tensor's values, a piece at a time, each as exact as `inspect` saw it.

import { type Device, TensorFile, type TensorSummary } from "brainfloat";
import { isInteger, lengthOf } from "./fates";

const PIECE = 1 << 20;

type Reader = (bytes: DataView, offset: number, isLittleEndian: boolean) => number;

/** A device has no types of 64 bits, and would round or refuse their values. So these are read from the file. */
const WIDE: Record<string, Reader> = {
  f64: (bytes, ...at) => bytes.getFloat64(...at),
  i64: (bytes, ...at) => Number(bytes.getBigInt64(...at)),
  u64: (bytes, ...at) => Number(bytes.getBigUint64(...at)),
};

/** Where a wide tensor lies, in a file whose header `inspect` has found to be sound. */
async function locate(
  file: File,
  tensor: TensorSummary,
): Promise<{ start: number; isLittleEndian: boolean }> {
  if ((await file.slice(1, 6).text()) === "NUMPY") {
    const start = file.size - 8 * lengthOf(tensor);
    return { start, isLittleEndian: !/['"]>/.test(await file.slice(10, start).text()) };
  }
  const end = 8 + new DataView(await file.slice(0, 8).arrayBuffer()).getUint32(0, true);
  const header = JSON.parse(await file.slice(8, end).text()) as Record<string, { data_offsets: [number] }>;
  return { start: end + (header[tensor.name]?.data_offsets[0] ?? 0), isLittleEndian: true };
}

async function* fromFile(file: File, tensor: TensorSummary, read: Reader): AsyncGenerator<Float64Array> {
  const { start, isLittleEndian } = await locate(file, tensor);
  const data = file.slice(start, start + 8 * lengthOf(tensor));
  for (let at = 0; at < data.size; at += 8 * PIECE) {
    const bytes = new DataView(await data.slice(at, at + 8 * PIECE).arrayBuffer());
    yield new Float64Array(bytes.byteLength / 8).map((_, i) => read(bytes, 8 * i, isLittleEndian));
  }
}

async function* fromDevice(
  device: Device,
  file: File,
  tensor: TensorSummary,
): AsyncGenerator<ArrayLike<number>> {
  using open = await TensorFile.open(file);
  using loaded = await open.load(device, tensor.name);
  using flat = loaded.reshape([-1]);
  for (let start = 0; start < flat.numel(); start += PIECE) {
    using piece = flat.slice(0, start, Math.min(start + PIECE, flat.numel()));
    yield isInteger(tensor) ? ((await piece.toArray()) as number[]) : await piece.toFloat32Array();
  }
}

export function valuesOf(
  device: Device,
  file: File,
  tensor: TensorSummary,
): AsyncGenerator<ArrayLike<number>> {
  const read = WIDE[tensor.dtype];
  return read ? fromFile(file, tensor, read) : fromDevice(device, file, tensor);
}
