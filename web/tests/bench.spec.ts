import { expect } from "@playwright/test";
import { test } from "./page";

test("compare shows fp16 overflowing where bf16 does not", async ({ page }) => {
  const rows = await page.evaluate(async () => bf.compare(await openDevice(), { size: 64 }));
  const network = rows.filter(({ computation }) => computation === "residual network");
  const overflowed = Object.fromEntries(network.map(({ dtype, overflows }) => [dtype, overflows > 0]));
  expect(overflowed).toEqual({ bf16: false, f16: true, f32: false });
});

test("a matmul's figures agree with each other", async ({ page }) => {
  const speed = await page.evaluate(async () => bf.benchMatmul(await openDevice(), [8, 32, 16]));
  expect(speed.size).toEqual([8, 32, 16]);
  expect(speed.gflops * speed.seconds * 1e9).toBeCloseTo(2 * 8 * 32 * 16);
  expect(speed.gbPerS * speed.seconds * 1e9).toBeCloseTo(2 * (8 * 32 + 32 * 16 + 8 * 16));
});

test("doctor reports the adapter, or why there is none", async ({ page, webgpu }) => {
  const report = await page.evaluate((webgpu) => bf.doctor({ backend: webgpu ? "gpu" : "auto" }), webgpu);
  expect(report).toMatchObject({ selfTest: "passed", device: { backend: webgpu ? "webgpu" : "cpu" } });
  expect(report.adapters).toHaveLength(webgpu ? 1 : 0);
  expect(report.readGbPerS).toBeGreaterThan(0);
});
