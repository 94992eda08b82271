import { expect, type JSHandle, type Page } from "@playwright/test";
import { test } from "./page";

type Backend = "auto" | "gpu" | "cpu";
type Shape = readonly [m: number, k: number, n: number];

/** What examples/browser_check.rs exports. */
interface Wasm {
  default(): Promise<unknown>;
  kernels(): string[];
  matmul(
    backend: Backend,
    kernel: string | undefined,
    ...rest: [...Shape, a: Float32Array, b: Float32Array]
  ): Promise<string>;
}

interface Product {
  device: { backend: string; adapter: string; dtype: string; fallback: string | null };
  values: number[];
}

const SHAPES: Shape[] = [
  [1, 3, 1],
  [1, 64, 40],
  [45, 65, 33],
  [64, 128, 48],
];

function load(page: Page): Promise<JSHandle<Wasm>> {
  return page.evaluateHandle(async (url) => {
    const wasm = (await import(url)) as Wasm;
    await wasm.default();
    return wasm;
  }, "/browser/browser_check.js");
}

/** Multiples of 1/64 in [-2, 2): exact in bf16, and their sums of products are exact in fp32. */
function seeded(length: number, seed: number): number[] {
  return Array.from({ length }, () => {
    seed = (Math.imul(seed, 1664525) + 1013904223) | 0;
    return (seed >> 24) / 64;
  });
}

function bf16Step(value: number): number {
  return 2 ** (Math.floor(Math.log2(Math.abs(value))) - 7);
}

/** Multiplies in the page, compares with f64 and returns the device that did it. */
async function checkMatmul(wasm: JSHandle<Wasm>, backend: Backend, shape: Shape, kernel?: string) {
  const [m, k, n] = shape;
  const a = seeded(m * k, 1);
  const b = seeded(k * n, 0x5eed_cafe);
  const json = await wasm.evaluate(
    (wasm, { backend, kernel, shape, a, b }) =>
      wasm.matmul(backend, kernel, ...shape, new Float32Array(a), new Float32Array(b)),
    { backend, kernel, shape, a, b },
  );
  const { device, values } = JSON.parse(json) as Product;
  expect(device.dtype).toBe("bf16");
  expect(values).toHaveLength(m * n);

  const wrong = values.flatMap((value, index) => {
    const [row, column] = [Math.floor(index / n), index % n];
    const exact = a
      .slice(row * k, (row + 1) * k)
      .reduce((sum, x, i) => sum + x * (b[i * n + column] ?? NaN), 0);
    return Math.abs(value - exact) <= bf16Step(exact) ? [] : [{ row, column, value, exact }];
  });
  expect(wrong.slice(0, 5), `${kernel ?? "default kernel"}, ${shape.join("×")}`).toEqual([]);
  return device;
}

test("every matmul kernel agrees with f64 on WebGPU", async ({ page }) => {
  const wasm = await load(page);
  const kernels = await wasm.evaluate((wasm) => wasm.kernels());
  expect(kernels.length).toBeGreaterThan(0);
  for (const kernel of [undefined, ...kernels]) {
    for (const shape of SHAPES) {
      const device = await checkMatmul(wasm, "gpu", shape, kernel);
      expect(device).toMatchObject({ backend: "webgpu", fallback: null });
    }
  }
});

test.describe("with no adapter", { tag: "@no-webgpu" }, () => {
  test.beforeEach(async ({ page }) => {
    expect(await page.evaluate(() => navigator.gpu.requestAdapter())).toBeNull();
  });

  test("auto computes on the CPU and says why", async ({ page }) => {
    const wasm = await load(page);
    for (const shape of SHAPES) {
      const device = await checkMatmul(wasm, "auto", shape);
      expect(device.backend).toBe("cpu");
      expect(device.fallback).toMatch(/\w/);
    }
  });

  test("gpu is an error", async ({ page }) => {
    const wasm = await load(page);
    const product = wasm.evaluate((wasm) =>
      wasm.matmul("gpu", undefined, 1, 1, 1, Float32Array.of(1), Float32Array.of(1)),
    );
    await expect(product).rejects.toThrow(/adapter|GPU/i);
  });
});
