import type { Locator } from "@playwright/test";
import { exact, inputs } from "../../playground/src/views/compare/inputs";
import { expect, fact, numberIn, PATH, test } from "./site";

const SIZE = 64;

/** How many of the product's values are above `limit` in f64. */
function above(limit: number, magnitude: number): number {
  const matrices = inputs(SIZE, magnitude);
  const values = Array.from({ length: SIZE ** 2 }, (_, i) =>
    exact(matrices, SIZE, Math.floor(i / SIZE), i % SIZE),
  );
  return values.filter((value) => Math.abs(value) > limit).length;
}

function redPixels(panel: Locator): Promise<number> {
  return panel.locator("canvas").evaluate((canvas: HTMLCanvasElement) => {
    const data = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    return Array.from(data).filter((red, i) => i % 4 === 0 && red > (data[i + 2] ?? 0) + 100).length;
  });
}

test(
  "the first result needs no model runtime, and fits a laptop's screen",
  { tag: "@once" },
  async ({ site, page }) => {
    await page.setViewportSize({ width: 1280, height: 800 });
    await site.open();
    await expect(site.region("fp16")).toContainText("% overflowed");
    const wasm = site.server.downloads.filter((path) => path.endsWith(".wasm"));
    expect(wasm).toEqual([expect.stringContaining("tensors")]);
    await expect(fact(site.region("fp32"), "Overflowed")).toBeInViewport({ ratio: 1 });
  },
);

test("the size that the device chose is in the link", { tag: "@no-webgpu" }, async ({ site, page }) => {
  await site.open();
  await page.getByLabel("Magnitude").press("End");
  await expect(page.locator(".finding")).toContainText("into infinity");
  const size = Number.parseInt((await page.getByLabel("Size").getAttribute("aria-valuetext")) ?? "");
  await expect(page).toHaveURL(
    ({ searchParams }) => searchParams.get("size") === String(size) && searchParams.has("magnitude"),
  );
});

test("each format's figures are those of its bits", async ({ site, page }) => {
  await site.open({ size: SIZE });
  const [bf16, f16, f32] = [site.region("bf16"), site.region("fp16"), site.region("fp32")];
  // Three matrices of 4,096 values.
  for (const [panel, memory, fractionBits] of [
    [bf16, 24.6, 7],
    [f16, 24.6, 10],
    [f32, 49.2, 23],
  ] as const) {
    await expect(fact(panel, "Memory")).toHaveText(`${memory} kB`);
    expect(await numberIn(fact(panel, "Time"))).toBeGreaterThan(0);
    const steps = (await numberIn(fact(panel, "Median error"))) / 100 / 2 ** -fractionBits;
    expect(steps).toBeGreaterThan(0.1);
    expect(steps).toBeLessThan(panel === f32 ? 4 : 0.5);
  }
  // Rounding the inputs moves a result by less than this margin.
  const overflowed = await numberIn(fact(f16, "Overflowed"));
  expect(overflowed).toBeGreaterThanOrEqual(above(66_000, 1e6));
  expect(overflowed).toBeLessThanOrEqual(above(65_000, 1e6));
  expect([await redPixels(bf16), await redPixels(f16), await redPixels(f32)]).toEqual([0, overflowed, 0]);
  await expect(fact(bf16, "Overflowed")).toHaveText("0");
  await expect(page.locator(".badge span")).toHaveText(site.webgpu ? /^(?!.*adapter$)\w/ : /simd128/);
  await expect(page.locator(".banner")).toHaveText(site.webgpu ? "" : /CPU.*offers no adapter/);
  await site.expectUsable();
});

test(
  "the sliders work by keyboard, and their link reproduces them",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ size: 70, magnitude: "nonsense" });
    await page.getByLabel("Magnitude").press("Home");
    await expect(site.region("fp16")).toContainText("became zero");
    await expect(site.region("bf16")).toContainText("In range");
    for (let i = 0; i < 8; i++) await page.keyboard.press("ArrowRight");
    await page.getByLabel("Size").press("ArrowRight");
    await expect(page).toHaveURL(/size=128&magnitude=100$/);
    await page.reload();
    await expect(fact(site.region("fp32"), "Memory")).toHaveText("197 kB");
    await expect(page.locator(".finding")).toContainText("everything fits");
  },
);

test("stale results are faded, and a slow size gives way", { tag: "@no-webgpu" }, async ({ site, page }) => {
  await site.open({ size: 128 });
  await expect(site.region("fp16")).toContainText("% overflowed");
  await page.getByLabel("Size").press("End");
  await expect(page.locator(".finding")).toHaveText("Computing…");
  await expect(page.locator(".compare")).toHaveCSS("opacity", "0.3");
  await page.getByLabel("Size").press("Home");
  await expect(fact(site.region("fp32"), "Memory")).toHaveText("49.2 kB");
  await expect(page.locator(".compare")).toHaveCSS("opacity", "1");
});

test("a lost device gives a message, and another try works", { tag: "@webgpu" }, async ({ site, page }) => {
  await site.open({ size: SIZE });
  await expect(site.region("fp16")).toContainText("% overflowed");
  await site.loseDevices();
  await page.getByLabel("Magnitude").press("Home");
  await expect(page.getByRole("alert")).toContainText("lost");
  await site.button("Try again").click();
  await expect(site.region("fp16")).toContainText("became zero");
  await expect(page.getByRole("alert")).toHaveCount(0);
});

test("asking for a GPU where there is none offers the CPU", { tag: "@no-webgpu" }, async ({ site, page }) => {
  await page.goto(`${site.server.origin}${PATH}?backend=gpu`);
  await expect(page.getByRole("alert")).toContainText("offers no adapter");
  await site.button("Use the CPU").click();
  await expect(site.region("fp16")).toContainText("% overflowed");
  await expect(page.locator(".badge strong")).toHaveText("CPU");
});
