// Tensors and the page's own buffers, images and canvases.

import { expect, type Page } from "@playwright/test";
import { chromium } from "../playwright.config";
import { error, test, visit } from "./page";

const [MAP_READ, COPY_SRC, COPY_DST, STORAGE] = [1, 4, 8, 128];

test("buffers pass both ways, in order with the page's own work", { tag: "@webgpu" }, async ({ page }) => {
  const got = await page.evaluate(
    async ({ usage, readable }) => {
      const device = await openDevice();
      const gpu = device.gpuDevice as GPUDevice;
      const buffer = gpu.createBuffer({ size: 16, usage });
      device
        .tensor([
          [1, 9],
          [2, 9],
          [3, 9],
        ])
        .mul(2)
        .slice(1, 0, 1)
        .copyToGpuBuffer(buffer, { offset: 4 });
      // The page's own shader doubles the first value, by its exponent.
      const code = `@group(0) @binding(0) var<storage, read_write> words: array<u32>;
        @compute @workgroup_size(1) fn main() { words[1] += 0x80; }`;
      const pipeline = gpu.createComputePipeline({
        layout: "auto",
        compute: { module: gpu.createShaderModule({ code }) },
      });
      const encoder = gpu.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      const entries = [{ binding: 0, resource: { buffer } }];
      pass.setBindGroup(0, gpu.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(1);
      pass.end();
      const staging = gpu.createBuffer({ size: 16, usage: readable });
      encoder.copyBufferToBuffer(buffer, 0, staging, 0, 16);
      gpu.queue.submit([encoder.finish()]);
      const back = device.fromGpuBuffer(buffer, { shape: [3], offset: 4 });
      gpu.queue.writeBuffer(buffer, 0, new Float32Array([1.5, 2.5, 3.5, 4.5]));
      const wide = device.fromGpuBuffer(buffer, { shape: [2, 2], dtype: "f32" });
      await staging.mapAsync(1);

      // A mistake of the page's is its own affair.
      const reported = new Promise((resolve) => gpu.addEventListener("uncapturederror", resolve));
      gpu.createBuffer({ size: 4, usage: 0 });
      gpu.queue.submit([]);
      await reported;
      const mistakes = [
        () => device.fromGpuBuffer(buffer, { shape: [9] }),
        () => device.fromGpuBuffer(staging, { shape: [1] }),
        () => back.copyToGpuBuffer(buffer, { offset: 2 }),
        () => back.copyToGpuBuffer({} as never),
      ];
      const messages = [];
      for (const mistake of mistakes) messages.push((await caught(mistake)).message);
      const values = [await back.add(1).toArray(), await wide.toArray()];
      buffer.destroy();
      const stale = await caught(() =>
        device
          .fromGpuBuffer(buffer, { shape: [2] })
          .add(1)
          .toArray(),
      );
      return { bits: [...new Uint16Array(staging.getMappedRange())], values, messages, stale };
    },
    { usage: STORAGE | COPY_SRC | COPY_DST, readable: MAP_READ | COPY_DST },
  );
  expect(got.bits).toEqual([0, 0, 0x4080, 0x4080, 0x40c0, 0, 0, 0]);
  expect(got.values).toEqual([
    [5, 5, 7],
    [
      [1.5, 2.5],
      [3.5, 4.5],
    ],
  ]);
  expect(got.messages).toEqual(
    ["20 bytes", "COPY_SRC", "`offset`", "GPUBuffer"].map((cause) => expect.stringContaining(cause)),
  );
  expect(got.stale).toEqual(error("DeviceError", "device-lost", /fromGpuBuffer was refused.*destroyed/));
});

test("the CPU back end has no GPUDevice, and says so", { tag: "@no-webgpu" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const copies = [
      () => device.fromGpuBuffer({} as never, { shape: [1] }),
      () => device.ones([1]).copyToGpuBuffer({} as never),
    ];
    return [device.gpuDevice, ...(await Promise.all(copies.map(caught)))];
  });
  const refusal = error("ArgumentError", "argument", /CPU back end/);
  expect(got).toEqual([null, refusal, refusal]);
});

test("images, canvases and video frames become tensors, and tensors are drawn", ({ page }) =>
  checkImages(page));

test("the same holds within the GPU, as on hardware", { tag: "@webgpu" }, async ({ playwright, server }) => {
  // With these, Chromium's canvases and videos live on the same software adapter.
  const flags = [
    "--enable-features=Vulkan",
    ...["vulkan", "webgpu-adapter", "angle"].map((part) => `--use-${part}=swiftshader`),
  ];
  const { channel, launchOptions } = chromium("--enable-unsafe-webgpu", ...flags);
  const browser = await playwright.chromium.launch({ channel, ...launchOptions });
  try {
    const page = await browser.newPage();
    await visit(page, server, true);
    await page.evaluate(() => {
      Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
      // The host's way would need this.
      Reflect.deleteProperty(OffscreenCanvasRenderingContext2D.prototype, "getImageData");
    });
    await checkImages(page);
  } finally {
    await browser.close();
  }
});

async function checkImages(page: Page): Promise<void> {
  const bytes = Array.from({ length: 3 * 5 * 4 }, (_, i) => (i % 4 === 3 ? 255 : (i * 37) % 256));
  const got = await page.evaluate(async (bytes) => {
    const device = await openDevice();
    const pixels = new ImageData(new Uint8ClampedArray(bytes), 5, 3);
    const canvas = Object.assign(document.createElement("canvas"), { width: 5, height: 3 });
    canvas.getContext("2d")?.putImageData(pixels, 0, 0);
    // It is shown at another size than its own.
    const image = Object.assign(new Image(50, 50), { src: canvas.toDataURL() });
    await image.decode();
    const frame = new VideoFrame(pixels.data, {
      format: "RGBA",
      codedWidth: 5,
      codedHeight: 3,
      timestamp: 0,
    });
    const sources = [pixels, canvas, image, await createImageBitmap(pixels), frame];
    const tensors = sources.map((source) => device.fromImage(source, { dtype: "f32", channels: 4 }));
    frame.close();
    const read = await Promise.all(
      tensors.map(async (x) => [x.shape, [...(await x.mul(255).round().toFloat32Array())]]),
    );

    const drawn = [];
    const grey = device.tensor([[-1, 0.25, 2, NaN]]);
    for (const x of [device.fromImage(image, { dtype: "f16" }), grey, device.tensor([[[1, 0, 0, 0.25]]])]) {
      const target = document.createElement("canvas");
      await x.draw(target);
      drawn.push([...(target.getContext("2d")?.getImageData(0, 0, target.width, target.height).data ?? [])]);
    }
    const taken = document.createElement("canvas");
    taken.getContext("bitmaprenderer");
    const mistakes = [
      () => device.fromImage(new Image()),
      () => device.fromImage(frame),
      () => device.fromImage("cat.png" as never),
      () => device.ones([3, 5, 5]).draw(canvas),
      () => grey.draw(taken),
    ];
    return { read, drawn, messages: (await Promise.all(mistakes.map(caught))).map(({ message }) => message) };
  }, bytes);
  expect(got.read).toEqual(Array(5).fill([[3, 5, 4], bytes]));
  expect(got.drawn).toEqual([
    bytes,
    [0, 64, 255, 0].flatMap((grey) => [grey, grey, grey, 255]),
    [255, 0, 0, 64],
  ]);
  const causes = ["no pixels", "no pixels", "`source`", "[3, 5, 5]", "not 2D"];
  expect(got.messages).toEqual(causes.map((cause) => expect.stringContaining(cause)));
}
