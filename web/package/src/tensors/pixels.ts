// Pixels on their way between the browser and an f32 tensor `[height, width, channels]`, through the host.

import { ArgumentError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import type { Host } from "../runtime/host.js";

/** Whatever a browser can draw, or pixels as `ImageData` has them. */
export type ImageSource =
  | Host<"ImageBitmap">
  | Host<"HTMLImageElement">
  | Host<"HTMLVideoElement">
  | Host<"VideoFrame">
  | Canvas
  | Pixels;

/** A canvas, on the page or off it. */
export type Canvas = Host<"HTMLCanvasElement"> | Host<"OffscreenCanvas">;

/** Four bytes for each pixel: red, green, blue and alpha. */
export interface Pixels {
  readonly data: Uint8ClampedArray | Uint8Array;
  readonly width: number;
  readonly height: number;
}

/** @internal */
export interface Size {
  width: number;
  height: number;
}

const SOURCES = [
  "ImageBitmap",
  "HTMLImageElement",
  "HTMLVideoElement",
  "VideoFrame",
  "HTMLCanvasElement",
  "OffscreenCanvas",
];

/** The name of an object's class, which holds for one from another frame too. */
function classOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** @internal */
export function hasPixels(source: ImageSource): source is Pixels {
  return ["Uint8ClampedArray", "Uint8Array"].includes(classOf((Object(source) as Partial<Pixels>).data));
}

/**
 * The source's own size, whatever size the page shows it at.
 * @internal
 */
export function sizeOf(op: string, source: ImageSource): Size {
  if (!hasPixels(source) && !SOURCES.includes(classOf(source))) {
    throw refuse(op, "an image, a video, a frame, a canvas or ImageData as `source`", source);
  }
  const sizes = source as Partial<
    HTMLImageElement & Pick<HTMLVideoElement, `video${"Width" | "Height"}`> & VideoFrame
  >;
  const width = sizes.naturalWidth ?? sizes.videoWidth ?? sizes.displayWidth ?? sizes.width;
  const height = sizes.naturalHeight ?? sizes.videoHeight ?? sizes.displayHeight ?? sizes.height;
  const isLoading = sizes.complete === false || (source as Partial<HTMLVideoElement>).readyState === 1;
  if (!width || !height || isLoading) {
    throw new ArgumentError(
      "argument",
      `${op}: \`source\` has no pixels; wait until it has loaded, and do not close it`,
    );
  }
  if (hasPixels(source) && source.data.length !== 4 * width * height) {
    throw refuse(op, `${4 * width * height} bytes as \`source.data\``, source.data.length);
  }
  return { width, height };
}

/**
 * The first `channels` of each pixel, from 0 to 1.
 * @internal
 */
export function readPixels(source: ImageSource, { width, height }: Size, channels: number): Float32Array {
  let data: Pixels["data"];
  if (hasPixels(source)) {
    data = source.data;
  } else {
    const context = contextOf("fromImage", new OffscreenCanvas(width, height));
    context.drawImage(source, 0, 0, width, height);
    data = context.getImageData(0, 0, width, height).data;
  }
  const values = new Float32Array(width * height * channels);
  for (let from = 0, to = 0; from < data.length; from += 4) {
    for (let channel = 0; channel < channels; channel++) values[to++] = (data[from + channel] ?? 0) / 255;
  }
  return values;
}

/**
 * One channel is grey, and without a fourth a pixel is opaque.
 * @internal
 */
export function toImageData(values: Float32Array, { width, height }: Size, channels: number): ImageData {
  const image = new ImageData(width, height);
  const step = channels === 1 ? 0 : 1;
  image.data.fill(255);
  for (let from = 0, to = 0; from < values.length; from += channels, to += 4) {
    for (let channel = 0; channel < Math.max(channels, 3); channel++) {
      image.data[to + channel] = 255 * (values[from + channel * step] ?? 0);
    }
  }
  return image;
}

/** @internal */
export function contextOf(op: string, canvas: Canvas) {
  if (!classOf(canvas).includes("Canvas") || !("getContext" in canvas))
    throw refuse(op, "a canvas as `canvas`", canvas);
  const context = (canvas as OffscreenCanvas).getContext("2d");
  if (context) return context;
  throw new ArgumentError(
    "argument",
    `${op}: \`canvas\` has a context that is not 2D; see \`copyToGpuBuffer\``,
  );
}
