import { expect } from "@playwright/test";
import { test } from "./page";

test("compare shows fp16 overflowing where bf16 does not", async ({ page }) => {
  const rows = await page.evaluate(async () => bf.compare(await openDevice(), { size: 64 }));
  const network = rows.filter(({ computation }) => computation === "residual network");
  const overflowed = Object.fromEntries(network.map(({ dtype, overflows }) => [dtype, overflows > 0]));
  expect(overflowed).toEqual({ bf16: false, f16: true, f32: false });
});

test("a matmul of 250 ms has the known rates", { tag: "@no-webgpu" }, async ({ page }) => {
  const speeds = await page.evaluate(async () => {
    const narrow = await openDevice();
    const wide = await openDevice({ dtype: "f32" });
    // On this clock one run is long enough to be timed by itself, and takes 250 ms.
    let now = Math.ceil(performance.now());
    performance.now = () => (now += 250);
    return [await bf.benchMatmul(narrow, [10, 50, 20]), await bf.benchMatmul(wide, [10, 50, 20])];
  });
  // Each of the 200 results takes 50 multiplications and 50 additions. The three matrices hold 1,700 values.
  expect(speeds).toMatchObject([
    { size: [10, 50, 20], seconds: 0.25, gflops: 8e-5, gbPerS: 1.36e-5 },
    { size: [10, 50, 20], seconds: 0.25, gflops: 8e-5, gbPerS: 2.72e-5 },
  ]);
});

test("a matmul's time is that of one run, and grows with its size", async ({ page }) => {
  const { small, large, elapsed } = await page.evaluate(async () => {
    const device = await openDevice();
    const small = await bf.benchMatmul(device, [8, 32, 16]);
    const start = performance.now();
    const large = await bf.benchMatmul(device, [256, 256, 256]);
    return { small, large, elapsed: (performance.now() - start) / 1000 };
  });
  expect(small.seconds).toBeGreaterThan(0);
  expect(large.seconds).toBeGreaterThan(small.seconds);
  // It is the best of at least three runs.
  expect(large.seconds).toBeLessThan(elapsed / 3);
});

test("the ceilings are measured", async ({ page }) => {
  const ceilings = await page.evaluate(async () =>
    bf.benchCeilings(await openDevice({ maxTensorBytes: 1 << 20 })),
  );
  expect(Object.keys(ceilings)).toEqual(["copyGbPerS", "readGbPerS", "gflops", "dispatchSeconds"]);
  for (const value of Object.values(ceilings)) expect(value).toBeGreaterThan(0);
});

test(
  "tuning is kept in the browser, and done again if that is damaged",
  { tag: "@webgpu" },
  async ({ page }) => {
    const runs = await page.evaluate(async () => {
      // Each tuner opens a WebGPU device of its own for its trials.
      let devices = 0;
      const open = Reflect.get(GPUAdapter.prototype, "requestDevice");
      GPUAdapter.prototype.requestDevice = function (descriptor) {
        devices++;
        return open.call(this, descriptor);
      };
      const run = async () => {
        devices = 0;
        const device = await openDevice({ autotune: true, defaultLimits: true });
        const product = () =>
          device
            .ones([1, 200])
            .linear(device.ones([200, 200]))
            .sum()
            .toArray();
        await product();
        await device.tune();
        return { sum: await product(), tuned: devices > 1 };
      };
      const first = await run();
      const second = await run();
      const cache = await caches.open("brainfloat-tuning");
      for (const key of await cache.keys()) await cache.put(key, new Response("<html>"));
      return [first, second, await run()];
    });
    // 40,000, rounded to bf16.
    expect(runs).toEqual([true, false, true].map((tuned) => ({ sum: 39_936, tuned })));
  },
);

test("doctor reports the adapter, or why there is none", async ({ page, webgpu }) => {
  const report = await page.evaluate((webgpu) => bf.doctor({ backend: webgpu ? "gpu" : "auto" }), webgpu);
  expect(report).toMatchObject({ selfTest: "passed", device: { backend: webgpu ? "webgpu" : "cpu" } });
  expect(report.adapters).toHaveLength(webgpu ? 1 : 0);
  expect(report.readGbPerS).toBeGreaterThan(0);
});
