import { BF16, F16, F32, FORMATS } from "../../playground/src/formats";
import { randomNumbers } from "../../playground/src/random";
import { decode, encode, neighbour } from "../../playground/src/views/bits/encoding";
import { exactly, parse } from "../../playground/src/views/bits/value";
import { expect, fact, test } from "./site";

const f32Bits = (value: number) => new Uint32Array(Float32Array.of(value).buffer)[0];

test.describe("the arithmetic of Bits", { tag: "@no-webgpu" }, () => {
  test("rounds as IEEE 754 does", () => {
    for (const [typed, ...bits] of [
      ["0.1", 0x3dcd, 0x2e66, 0x3dcccccd],
      [" −1/3 ", 0xbeab, 0xb555, 0xbeaaaaab],
      ["257", 0x4380, 0x5c04, 0x43808000],
      ["259", 0x4382, 0x5c0c, 0x43818000],
      // Through an f64 or an f32, this would be a tie and go down.
      ["257.00000000000000000001", 0x4381, 0x5c04, 0x43808000],
      ["65519.99", 0x4780, 0x7bff, 0x477feffd],
      ["65520", 0x4780, 0x7c00, 0x477ff000],
      ["3.4E38", 0x7f80, 0x7c00, 0x7f7fc99e],
      ["2^-25", 0x3300, 0, 0x33000000],
      ["2^-133", 1, 0, 0x10000],
      ["-0", 0x8000, 0x8000, 0x80000000],
      ["-INF", 0xff80, 0xfc00, 0xff800000],
      ["NaN(0x1)", 0x7fc0, 0x7e00, 0x7f800001],
    ] as const) {
      expect(
        FORMATS.map((format) => encode(format, parse(typed))),
        typed,
      ).toEqual(bits);
    }
    const random = randomNumbers(1);
    const values = Array.from({ length: 5000 }, () => random() * 2 ** (155 * random()));
    expect(values.map((value) => encode(F32, parse(String(value))))).toEqual(values.map(f32Bits));
  });

  test("writes every 16-bit pattern so that it reads back", () => {
    const patterns = Array.from({ length: 1 << 16 }, (_, bits) => bits);
    const written = [BF16, F16].map((format) => patterns.map((bits) => exactly(decode(format, bits))));
    for (const [i, format] of [BF16, F16].entries()) {
      expect(patterns.filter((bits) => encode(format, parse(written[i]?.[bits] ?? "")) !== bits)).toEqual([]);
    }
    const widened = new Float32Array(Uint32Array.from(patterns, (bits) => bits << 16).buffer);
    expect(patterns.filter((bits) => !Object.is(Number(written[0]?.[bits]), widened[bits]))).toEqual([]);
  });

  test("steps across zero, and stops at infinity", () => {
    const around = (bits: number) => [neighbour(BF16, bits, -1), neighbour(BF16, bits, 1)];
    expect([0, 0x8001, 0x7f80, 0x7fc0].map(around)).toEqual([
      [0x8001, 1],
      [0x8002, 0],
      [0x7f7f, undefined],
      [undefined, undefined],
    ]);
  });

  test("refuses what is no number, or too long to work out", () => {
    for (const typed of ["", ".", "1e", "0x10", "1/2/3", "1 000", "--1"])
      expect(() => parse(typed)).toThrow(/Type a number/);
    for (const [typed, advice] of [
      ["1,234", "two things. Write 1234 or 1.234."],
      ["3,14", "Write 3.14."],
      ["-0,125e3", "Write -0.125e3."],
      ["1,234,567.5", "Write 1234567.5."],
      ["1.234,5", "Write 1234.5."],
      ["a,b", "Type a number"],
    ] as const) {
      expect(() => parse(typed)).toThrow(advice);
    }
    expect(() => parse("1/0")).toThrow(/zero/);
    expect(() => parse("1e999999999")).toThrow(/at most 400/);
    expect(() => parse("1".repeat(1e6))).toThrow(/at most 400/);
  });
});

test("a number shows in three formats, and its bits flip", { tag: "@once" }, async ({ site, page }) => {
  await site.open({ view: "bits" });
  const [bf16, f16, number] = [site.region("bf16"), site.region("fp16"), page.getByLabel("Your number")];
  await expect(bf16.locator("dd")).toHaveText([
    "0.10009765625",
    "+9.77e-5 (0.098%)",
    "0.099609375",
    "0.100585938",
  ]);
  await expect(fact(site.region("fp32"), "Exact value")).toHaveText("0.100000001490116119384765625");
  await expect(page.locator(".ranges")).toContainText("5.96e-8 to 65,504");
  await site.expectUsable();

  await number.fill("1");
  await bf16.getByRole("button", { name: "Bit 15" }).press("Space");
  await expect(number).toHaveValue("-1");
  for (const key of ["End", "ArrowLeft", "Space"]) await page.keyboard.press(key);
  await expect(bf16.getByRole("toolbar")).toHaveText("1011111110000010");
  await expect(page).toHaveURL(/number=-1\.015625$/);

  await site.button("65520").click();
  await expect(f16).toContainText("Overflowed");
  await fact(f16, "Next below").getByRole("button").click();
  await expect(number).toHaveValue("65504");
  await number.fill("1e-400");
  await expect(fact(bf16, "Rounding error")).toHaveText("−1e-400 (100%)");
  await number.fill(`1.${"0".repeat(349)}1`);
  await expect(fact(bf16, "Rounding error")).toHaveText("−1e-350 (1e-348%)");
});

test(
  "what is no number leaves the last one in sight, faded",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "bits", second: "abc" });
    const [number, stale] = [page.getByLabel("Your number", { exact: true }), page.locator("main [inert]")];
    await expect(page.getByLabel("Second number")).toHaveAccessibleDescription(/faded is for -2\.5\.$/);
    await expect(stale).toHaveText([/0xC0203DCDu/, /12 bits/]);
    await page.getByLabel("Second number").fill("1");
    await expect(stale).toHaveCount(0);
    await number.fill("");
    await number.pressSequentially("3,14");
    await expect(number).toHaveAccessibleDescription(/Write 3\.14\. What is faded is for 3\.$/);
    await expect(stale).toHaveCount(6);
    await expect(stale.first()).toHaveCSS("opacity", "0.3");
    await site.expectUsable();
  },
);

test(
  "a bit is wide enough for a finger, and stays where it is",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "bits" });
    for (const width of [360, 768, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      for (const place of [30, 29, 28, 31]) {
        const bit = site.region("fp32").getByRole("button", { name: `Bit ${place},` });
        await bit.scrollIntoViewIfNeeded();
        const where = async () => [await bit.boundingBox(), await page.evaluate(() => scrollY)] as const;
        const before = await where();
        await bit.click();
        expect(await where()).toEqual(before);
        if (width === 360) expect(before[0]?.width).toBeGreaterThan(30);
      }
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
    }
  },
);

test("the WGSL that is shown unpacks both numbers", { tag: "@webgpu" }, async ({ site, page }) => {
  await site.open({ view: "bits", number: "0.1", second: "-2.5" });
  const shown = page.getByRole("group", { name: "WGSL" });
  await expect(shown).toContainText("0xC0203DCDu");
  const unpacked = await page.evaluate(
    async (statements) => {
      const device = (await (await navigator.gpu.requestAdapter())?.requestDevice()) as GPUDevice;
      const code = `@group(0) @binding(0) var<storage, read_write> both: vec2f;
        @compute @workgroup_size(1) fn main() { ${statements}\n both = vec2f(low, high); }`;
      const pipeline = device.createComputePipeline({
        layout: "auto",
        compute: { module: device.createShaderModule({ code }) },
      });
      const [MAP_READ, COPY_SRC, COPY_DST, STORAGE] = [1, 4, 8, 128];
      const buffer = device.createBuffer({ size: 8, usage: STORAGE | COPY_SRC });
      const copy = device.createBuffer({ size: 8, usage: MAP_READ | COPY_DST });
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(
        0,
        device.createBindGroup({
          layout: pipeline.getBindGroupLayout(0),
          entries: [{ binding: 0, resource: { buffer } }],
        }),
      );
      pass.dispatchWorkgroups(1);
      pass.end();
      encoder.copyBufferToBuffer(buffer, 0, copy, 0, 8);
      device.queue.submit([encoder.finish()]);
      await copy.mapAsync(MAP_READ);
      return Array.from(new Float32Array(copy.getMappedRange()));
    },
    await shown.innerText(),
  );
  expect(unpacked).toEqual([0.10009765625, -2.5]);
  await expect(shown.locator(".comment")).toHaveText(unpacked.map((value) => `// ${value}`));
});

test(
  "a number has a code of 12 bits, unless it is far below its row",
  { tag: "@once" },
  async ({ site, page }) => {
    await site.open({ view: "bits" });
    // 0.1 is 0 01111011 1001101, and the exponent of −2.5 is 128.
    await expect(page.getByRole("img", { name: "010101001101", exact: true })).toBeVisible();
    await expect(page.getByText("the base 113 once, and the code adds 10")).toBeVisible();
    await page.getByLabel("Your number", { exact: true }).fill("1e-10");
    await expect(page.getByText("a short list of exceptions")).toBeVisible();
    await site.expectUsable();
  },
);
