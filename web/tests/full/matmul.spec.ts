import { expect } from "@playwright/test";
import { FULL } from "../mode";
import { test } from "../page";

const SHAPES = [
  [1, 3, 1],
  [2, 67, 40],
  [45, 65, 33],
  FULL ? ([535, 104, 208] as const) : ([130, 24, 68] as const),
] as const;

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

test("every kernel agrees with f64, and passes fp16's limit", async ({ page }) => {
  const cases = SHAPES.map(([m, k, n]) => ({ m, k, n, a: seeded(m * k, 1), b: seeded(k * n, 0x5eed_cafe) }));
  const runs = await page.evaluate(async (cases) => {
    const runs = [];
    for (const kernel of [undefined, ...(await openDevice()).kernels]) {
      const device = await openDevice({ kernel });
      const products = [];
      for (const { m, k, n, a, b } of cases) {
        const product = device.tensor(a, { shape: [m, k] }).matmul(device.tensor(b, { shape: [k, n] }));
        products.push(await product.toFloat32Array());
      }
      const [large] = await device
        .tensor([[512, 512]])
        .matmul(device.tensor([[256], [256]]))
        .toBits();
      runs.push({ kernel, products, large });
      device.dispose();
    }
    return runs;
  }, cases);

  expect(runs.length).toBeGreaterThan(1);
  for (const [index, { m, k, n, a, b }] of cases.entries()) {
    const exact = Array.from({ length: m * n }, (_, at) => {
      const row = a.slice(Math.floor(at / n) * k, Math.floor(at / n) * k + k);
      return row.reduce((sum, x, i) => sum + x * (b[i * n + (at % n)] ?? NaN), 0);
    });
    for (const { kernel, products, large } of runs) {
      const wrong = exact.filter((x, at) => !(Math.abs((products[index]?.[at] ?? NaN) - x) <= bf16Step(x)));
      expect(wrong.length, `${kernel ?? "the default kernel"}, ${m}×${k}×${n}`).toBe(0);
      expect(large).toBe(0x4880);
    }
  }
});
