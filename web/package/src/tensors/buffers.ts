// Copies between tensors and a page's own `GPUBuffer`s, without the host.

import * as wasm from "../generated/tensors.js";
import { call } from "../runtime/bridge.js";
import { ArgumentError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import type { DType } from "../runtime/types.js";
import type { Resource } from "./resource.js";

const USAGES = { COPY_SRC: 4, COPY_DST: 8 };

/** What this file needs of a contiguous tensor. */
type Values = Resource & { readonly device: Resource; readonly dtype: DType; numel(): number };

/**
 * The device's `GPUDevice`, or an error on the CPU back end.
 * @internal
 */
export function gpuOf(op: string, device: Resource): GPUDevice {
  const gpu = call(() => wasm.gpuDevice(device.handle(op)) as GPUDevice | undefined);
  if (gpu) return gpu;
  throw new ArgumentError("argument", `${op}: this device is on the CPU back end, which has no GPU buffers`);
}

/**
 * A contiguous tensor's own buffer, for work that is submitted before the next call on its device.
 * @internal
 */
export function bufferOf(op: string, tensor: Resource): GPUBuffer {
  return call(() => wasm.gpuBuffer(tensor.handle(op)) as GPUBuffer);
}

/**
 * Has `work` submit what fills a tensor. A browser tells only later if it refused that, when other results may
 * depend on the tensor already. So the device then fails.
 * @internal
 */
export function fill(op: string, device: Resource, work: (gpu: GPUDevice) => void): void {
  const gpu = gpuOf(op, device);
  const fail = (error: GPUError | null) => {
    if (!error || device.disposed) return;
    wasm.failDevice(device.handle(op), `${op} was refused: ${error.message.split("\n")[0]}`);
  };
  gpu.pushErrorScope("validation");
  try {
    work(gpu);
  } finally {
    gpu.popErrorScope().then(fail, () => undefined); // a device that is gone fails by itself
  }
}

/** @internal */
export function copyIn(op: string, tensor: Values, buffer: GPUBuffer, offset: number): void {
  fill(op, tensor.device, (gpu) => {
    const bytes = checkBuffer(op, buffer, "COPY_SRC", offset, tensor);
    copy(gpu, [buffer, offset], [bufferOf(op, tensor), 0], bytes);
  });
}

/** @internal */
export function copyOut(op: string, tensor: Values, buffer: GPUBuffer, offset: number): void {
  const gpu = gpuOf(op, tensor.device);
  const bytes = checkBuffer(op, buffer, "COPY_DST", offset, tensor);
  copy(gpu, [bufferOf(op, tensor), 0], [buffer, offset], bytes);
}

function copy(gpu: GPUDevice, from: [GPUBuffer, number], to: [GPUBuffer, number], bytes: number): void {
  const encoder = gpu.createCommandEncoder();
  encoder.copyBufferToBuffer(...from, ...to, bytes);
  gpu.queue.submit([encoder.finish()]);
}

/** Gives the bytes to copy, which are whole words. */
function checkBuffer(
  op: string,
  buffer: GPUBuffer,
  usage: "COPY_SRC" | "COPY_DST",
  offset: number,
  tensor: Values,
): number {
  if (!(buffer instanceof GPUBuffer)) throw refuse(op, "a GPUBuffer as `buffer`", buffer);
  if (!(buffer.usage & USAGES[usage])) throw refuse(op, `a \`buffer\` with the usage ${usage}`, buffer.usage);
  if (buffer.mapState !== "unmapped") throw refuse(op, "an unmapped `buffer`", buffer.mapState);
  if (!Number.isInteger(offset) || offset < 0 || offset % 4)
    throw refuse(op, "a multiple of 4 as `offset`", offset);
  const bytes = 4 * (tensor.dtype.endsWith("16") ? Math.ceil(tensor.numel() / 2) : tensor.numel());
  if (buffer.size < offset + bytes)
    throw refuse(op, `a \`buffer\` of at least ${offset + bytes} bytes`, buffer.size);
  return bytes;
}
