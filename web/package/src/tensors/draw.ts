// Draws a tensor to a canvas.

import { ShapeError } from "../runtime/errors.js";
import type { DType } from "../runtime/types.js";
import { bufferOf } from "./buffers.js";
import { type Canvas, contextOf, toImageData } from "./pixels.js";
import { Resource } from "./resource.js";
import { takesTextures, paint } from "./textures.js";

/** What this file needs of a tensor. */
interface Drawable extends Resource {
  readonly shape: readonly number[];
  readonly device: { readonly gpuDevice: GPUDevice | null };
  to(dtype: DType): { contiguous(): Resource };
  toFloat32Array(): Promise<Float32Array>;
}

/** @internal */
export async function draw(tensor: Drawable, canvas: Canvas): Promise<void> {
  const op = "draw";
  const [height, width, channels = 1, ...others] = tensor.shape;
  if (!height || !width || ![1, 3, 4].includes(channels) || others.length > 0) {
    const expected = "[height, width] or [height, width, 1, 3 or 4], with a pixel or more";
    throw new ShapeError("shape", `${op}: expected ${expected}, got [${tensor.shape.join(", ")}]`);
  }
  const size = { width, height };
  const context = contextOf(op, canvas);
  const gpu = tensor.device.gpuDevice;
  // Setting a canvas's size also clears it, and resets its context.
  if (gpu && takesTextures(gpu, size)) {
    const painted = Resource.scope(op, () =>
      paint(gpu, bufferOf(op, tensor.to("f32").contiguous()), size, channels),
    );
    Object.assign(canvas, size);
    context.drawImage(painted, 0, 0);
  } else {
    const image = toImageData(await tensor.toFloat32Array(), size, channels);
    Object.assign(canvas, size);
    context.putImageData(image, 0, 0);
  }
}
