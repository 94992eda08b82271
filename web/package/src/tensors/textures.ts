// Pixels on their way between the browser and an f32 tensor `[height, width, channels]`, within the GPU.

import type { Size } from "./pixels.js";

const READ = `
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var<storage, read_write> values: array<f32>;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) at: vec3u) {
  let size = textureDimensions(image);
  if any(at.xy >= size) { return; }
  let pixel = textureLoad(image, at.xy, 0);
  let channels = arrayLength(&values) / (size.x * size.y);
  for (var i = 0u; i < channels; i++) { values[(at.y * size.x + at.x) * channels + i] = pixel[i]; }
}`;

// One triangle covers the canvas. Its instance's number carries the width and the channels. NaN is drawn as 0.
const DRAW = `
@group(0) @binding(0) var<storage> values: array<u32>;
struct Corner { @builtin(position) at: vec4f, @location(0) @interpolate(flat) sizes: u32 }
@vertex fn corner(@builtin(vertex_index) i: u32, @builtin(instance_index) sizes: u32) -> Corner {
  return Corner(vec4f(vec2f(vec2u(i & 1u, i >> 1u)) * 4 - 1, 0, 1), sizes);
}
fn value(i: u32) -> f32 { return select(0, min(bitcast<f32>(values[i]), 1), values[i] <= 0x7f800000u); }
@fragment fn pixel(corner: Corner) -> @location(0) vec4f {
  let channels = corner.sizes % 8u;
  let i = (u32(corner.at.y) * (corner.sizes / 8u) + u32(corner.at.x)) * channels;
  let next = u32(channels > 1u);
  return vec4f(value(i), value(i + next), value(i + 2u * next), 1) * select(1, value(i + 3u), channels == 4u);
}`;

const FORMAT = "rgba8unorm";
/** COPY_DST, TEXTURE_BINDING and RENDER_ATTACHMENT. */
const USAGE = 2 | 4 | 16;

const readers = new WeakMap<GPUDevice, GPUComputePipeline>();
const painters = new WeakMap<GPUDevice, { pipeline: GPURenderPipeline; context: GPUCanvasContext }>();

function bind(gpu: GPUDevice, pipeline: GPUPipelineBase, ...resources: GPUBindingResource[]): GPUBindGroup {
  const entries = resources.map((resource, binding) => ({ binding, resource }));
  return gpu.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
}

/**
 * Whether an image of this size should stay on the GPU. A software adapter would gain nothing, and Chromium loses such
 * a device when it meets a canvas or a video.
 * @internal
 */
export function takesTextures(gpu: GPUDevice, { width, height }: Size): boolean {
  const isSoftware = (gpu as Partial<GPUDevice>).adapterInfo?.isFallbackAdapter;
  return !isSoftware && Math.max(width, height) <= gpu.limits.maxTextureDimension2D;
}

/**
 * Submits the work that fills `values` from `source`.
 * @internal
 */
export function readTexture(
  gpu: GPUDevice,
  source: GPUCopyExternalImageSource,
  size: Size,
  values: GPUBufferBinding,
): void {
  const pipeline =
    readers.get(gpu) ??
    gpu.createComputePipeline({
      layout: "auto",
      compute: { module: gpu.createShaderModule({ code: READ }) },
    });
  readers.set(gpu, pipeline);
  const texture = gpu.createTexture({ size, format: FORMAT, usage: USAGE });
  try {
    gpu.queue.copyExternalImageToTexture({ source }, { texture }, size);
    const encoder = gpu.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, bind(gpu, pipeline, texture.createView(), values));
    pass.dispatchWorkgroups(Math.ceil(size.width / 8), Math.ceil(size.height / 8));
    pass.end();
    gpu.queue.submit([encoder.finish()]);
  } finally {
    texture.destroy();
  }
}

/**
 * Draws `values` to a canvas of our own, which the next call draws over.
 * @internal
 */
export function paint(gpu: GPUDevice, values: GPUBuffer, size: Size, channels: number): OffscreenCanvas {
  const { pipeline, context } = painters.get(gpu) ?? newPainter(gpu);
  painters.set(gpu, { pipeline, context });
  Object.assign(context.canvas, size);
  const view = context.getCurrentTexture().createView();
  const encoder = gpu.createCommandEncoder();
  const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, bind(gpu, pipeline, { buffer: values }));
  pass.draw(3, 1, 0, 8 * size.width + channels);
  pass.end();
  gpu.queue.submit([encoder.finish()]);
  return context.canvas as OffscreenCanvas;
}

function newPainter(gpu: GPUDevice) {
  const module = gpu.createShaderModule({ code: DRAW });
  const fragment = { module, targets: [{ format: FORMAT } as const] };
  const context = new OffscreenCanvas(1, 1).getContext("webgpu") as GPUCanvasContext;
  context.configure({ device: gpu, format: FORMAT, alphaMode: "premultiplied" });
  return { pipeline: gpu.createRenderPipeline({ layout: "auto", vertex: { module }, fragment }), context };
}
