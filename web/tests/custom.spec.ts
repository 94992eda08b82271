// Users' own kernels.

import { expect } from "@playwright/test";
import { test } from "./example";
import { error } from "./page";

test("a kernel reads and writes packed values, and has a gradient", { tag: "@webgpu" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const scale = await device.compileKernel(
      "fn each(i: u32) { y_store(i, x_load(i) * x_load(i) * params.gain); }",
      {
        inputs: ["x"],
        outputs: ["y"],
        params: ["gain"],
        gradient: ({ y }, { x, gain }) => ({ x: y.mul(x).mul(2 * gain) }),
      },
    );
    const code = `@compute @workgroup_size(1) fn main(@builtin(workgroup_id) at: vec3u) {
      flipped_store(at.x * x_shape(0) + at.y, x_load(at.y * x_shape(1) + at.x));
      flipped_store(at.x + 6, 9);
    }`;
    const flip = await device.compileKernel(code, {
      inputs: ["x"],
      outputs: ["flipped"],
      entryPoint: "main",
    });
    const x = device.tensor(
      [
        [1, 2, 3],
        [4, 5, 300],
      ],
      { requiresGrad: true },
    );
    const before = device.liveBytes;
    const values = await device.scope(() => {
      const { y } = scale.run({ x, gain: 3 });
      const outputs = { flipped: { shape: [3, 2], dtype: "i32" } } as const;
      const { flipped } = flip.run({ x }, { outputs, workgroups: [3, 2] });
      return Promise.all([y, y.sum().backward().get(x), flipped].map((tensor) => tensor.toArray()));
    });
    return { values, leaked: device.liveBytes - before };
  });
  // 270,000 and 1,800 are rounded to bf16.
  expect(got.values.map((rows) => (rows as number[][]).flat())).toEqual([
    [3, 12, 27, 48, 75, 270_336],
    [6, 12, 18, 24, 30, 1800],
    [1, 4, 2, 5, 3, 300],
  ]);
  expect(got.leaked).toBe(0);
});

test(
  "mistakes give the user's line or the argument, and harm nothing",
  { tag: "@webgpu" },
  async ({ page }) => {
    const got = await page.evaluate(async () => {
      const device = await openDevice();
      const names = { inputs: ["x"], outputs: ["y"] };
      const copy = "fn each(i: u32) { y_store(i, x_load(i)); }";
      const kernel = await device.compileKernel(copy, names);
      const throwing = await device.compileKernel(copy, { ...names, gradient: () => ({ x: 1 as never }) });
      const x = device.ones([2], { requiresGrad: true });
      const mistakes = [
        () => device.compileKernel("fn each(i: u32) {\n\n  y_store(i, missing);\n}", names),
        () => device.compileKernel("fn other() {}", names),
        () => device.compileKernel(copy, { ...names, entryPoint: "absent" }),
        () => kernel.run({}),
        () => kernel.run({ x, z: x }),
        () => kernel.run({ x }, { workgroups: 1 }),
        () => kernel.run({ x }).y?.sum().backward(),
        () => throwing.run({ x }).y?.sum().backward(),
      ];
      const messages = [];
      for (const mistake of mistakes) messages.push((await caught(mistake)).message);
      return { messages, afterwards: await kernel.run({ x }).y?.toArray() };
    });
    const causes = [
      "compileKernel: expected valid WGSL, got an error at line 3, column 14",
      "`fn each(i: u32)`",
      "absent",
      "`x`",
      '"z"',
      "`workgroups`",
      "a gradient for each",
      "gradient of `x`",
    ];
    expect(got).toEqual({
      messages: causes.map((cause) => expect.stringContaining(cause)),
      afterwards: [1, 1],
    });
  },
);

test("the CPU back end refuses WGSL", { tag: "@no-webgpu" }, async ({ page }) => {
  const got = await page.evaluate(() =>
    caught(async () => (await openDevice()).compileKernel("", { outputs: ["y"] })),
  );
  expect(got).toEqual(error("ArgumentError", "argument", /CPU back end, which cannot run WGSL/));
});

test("the example draws ripples, or says why it cannot", async ({ page, server, install, webgpu }) => {
  server.mounts["/app/"] = install("kernel");
  await page.goto(`${server.origin}/app/`);
  await expect(page.locator("#status")).toContainText(webgpu ? "Move the pointer" : "no GPU adapter", {
    timeout: 120_000,
  });
  if (!webgpu) return;
  const reds = () =>
    page.locator("canvas").evaluate((canvas: HTMLCanvasElement) => {
      const row = canvas.getContext("2d")?.getImageData(0, 64, 128, 1).data ?? [];
      return [row[0], row[4 * 54] !== row[0], row[4 * 54] === row[4 * 74]];
    });
  // The wave has come ten pixels each way, and not yet to the edge, whose colour is still the water's.
  await expect.poll(reds, { intervals: [10], timeout: 60_000 }).toEqual([26, true, true]);
});
