import { expect, fact, MARKUP, type Site, test } from "./site";

/** Plain numbers are f32. */
type Vector = number[] | { dtype: string; values: Float64Array | Float32Array | Int32Array | BigInt64Array };

function safetensors(tensors: Record<string, Vector>, metadata: Record<string, string> = {}): Buffer {
  const entries: Record<string, object> = { __metadata__: metadata };
  const data: Buffer[] = [];
  let offset = 0;
  for (const [name, vector] of Object.entries(tensors)) {
    const { dtype, values } = Array.isArray(vector)
      ? { dtype: "F32", values: Float32Array.from(vector) }
      : vector;
    entries[name] = { dtype, shape: [values.length], data_offsets: [offset, (offset += values.byteLength)] };
    data.push(Buffer.from(values.buffer));
  }
  const header = Buffer.from(JSON.stringify(entries));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer), header, ...data]);
}

const verdict = ({ page }: Site) => page.locator(".file-summary .notice");
const cells = ({ page }: Site, row: number) => page.getByRole("row").nth(row).getByRole("cell");

/** What a histogram's columns say of themselves, without the empty ones. */
function columns(site: Site, name: RegExp): Promise<string[]> {
  const all = site.page.getByRole("img", { name }).locator(".some");
  return all.evaluateAll((found) => found.map((column) => column.getAttribute("title") ?? ""));
}

test("a dropped file shows its tensors and their histograms, as text", async ({ site, page }) => {
  await site.open({ view: "bits" });
  const tensors = { small: [-1, -1, 0.5, 47], [MARKUP]: [0, 1, 1.5, 65_519, 65_520, 96_000, NaN, -Infinity] };
  await site.drop([`${MARKUP}.safetensors`, safetensors(tensors, { note: MARKUP })]);
  await expect(cells(site, 1)).toHaveText(["f32", "[8]", "0", "96,000", "1", "1", "2", "0"]);
  await expect(cells(site, 2)).toHaveText(["f32", "[4]", "−1", "47", "0", "0", "0", "0"]);
  await expect(verdict(site)).toHaveText(
    "Not safe in fp16. 2 values in 1 tensor would become infinite. The file already has 2 NaN or infinite values.",
  );
  await expect(fact(page, "Values")).toHaveText("12");

  // The tensor that overflows is shown first.
  await expect
    .poll(() => columns(site, /^By magnitude.*without 1 zero$/))
    .toEqual(["1 to 2: 2 values", "32,768 to 65,520: 1 value", "65,520 to 131,072: 2 values, 2 too large"]);
  expect(await columns(site, /^By value/)).toContain("64,000 to 66,000: 2 values, 1 too large");
  await site.expectUsable();
  await site.button("small").click();
  await expect
    .poll(() => columns(site, /^By value/))
    .toEqual(["−1 to 0: 2 values", "0 to 1: 1 value", "46 to 47: 1 value"]);

  await page.getByLabel("Filter by name").fill("IMG");
  await expect(page.getByRole("rowheader")).toHaveText([MARKUP]);
  await expect(page.getByRole("group", { name: "Metadata" })).toHaveText(`note: ${MARKUP}`);
  await expect(page.locator("#injected")).toHaveCount(0);
});

test(
  "a wrong file gives a message, and the next one opens",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "file" });
    await site.expectUsable();
    await site.drop(["cut.safetensors", safetensors({ a: [1, 2] }).subarray(0, -1)]);
    await expect(page.getByRole("alert")).toContainText("cut.safetensors");
    await site.drop("tests/fixtures/files/archive.npz");
    await expect(page.getByRole("alert")).toContainText("archive.npz");
    for (const [name, content, cause] of [
      ["table.npy", "a,b\n1,2\n3,4\n", /table\.npy is 12\sB of text, not a tensor file/],
      ["short.safetensors", "hello", /is 5\sB of text/],
      ["wide.npy", Buffer.from("\ufeffa;é\r\n", "utf16le"), /of text/],
      ["empty.npy", "", /is empty/],
      [
        "picture.npy",
        Buffer.from("89504e470d0a1a0a0000000d", "hex"),
        /neither a safetensors nor an npy file/,
      ],
      ["pointer.safetensors", "version https://git-lfs.github.com/spec/v1\n", /Git LFS pointer/],
    ] as const) {
      await site.drop([name, content]);
      await expect(page.getByRole("alert")).toContainText(cause);
    }

    await site.drop("tests/fixtures/files/arrays/bf16.npy");
    await expect(page.getByRole("row").nth(1)).toContainText("bf16[2, 3]");
    await expect(page.getByRole("img", { name: "By value" })).toBeVisible();
    await site.drop("tests/fixtures/files/arrays/f32_empty.npy");
    await expect(page.getByText("no finite values")).toBeVisible();
  },
);

test(
  "the verdict, the table and the charts agree on any type",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "file" });
    const drop = (tensors: Record<string, Vector>) => site.drop(["a.safetensors", safetensors(tensors)]);
    const expectColumns = (name: RegExp, titles: string[]) =>
      expect.poll(() => columns(site, name)).toEqual(titles);

    await drop({ tiny: Array.from({ length: 10_000 }, () => 1e-9) });
    await expect(verdict(site)).toHaveText("Not safe in fp16. 10,000 values in 1 tensor would become zero.");
    await expect(fact(page, "Too small for fp16")).toHaveText("10,000");

    await drop({ weight: [2 ** -25, 1.01 * 2 ** -25, ...Array.from({ length: 200 }, () => 1)] });
    await expect(verdict(site)).toHaveText(
      /^Safe to store in fp16\. 1 value in 1 tensor would become zero, /,
    );
    await expectColumns(/^By magnitude/, [
      "1.49e-8 to 2.98e-8: 1 value, 1 too small",
      "2.98e-8 to 5.96e-8: 1 value",
      "1 to 2: 200 values",
    ]);

    await drop({
      ids: { dtype: "I64", values: BigInt64Array.of(-48n * 10n ** 12n, 0n) },
      steps: { dtype: "I32", values: Int32Array.of(2 ** 30, 2 ** 30 + 48) },
      weight: [0.5, 1],
    });
    await expect(verdict(site)).toHaveText(/^Safe to store in fp16\..*Integers are not converted/);
    await expect(page.locator(".bad")).toHaveCount(0);
    await expect(site.region("Histograms").getByRole("heading")).toHaveText("weight");
    await site.button("ids").click();
    await expectColumns(/^By value/, ["−4.8e13 to −4.7e13: 1 value", "−1e12 to 0: 1 value"]);
    await site.button("steps").click();
    await expectColumns(/^By value/, [
      "1.073741824e9 to 1.073741825e9: 1 value",
      "1.073741871e9 to 1.073741872e9: 1 value",
    ]);

    await drop({ wide: { dtype: "F64", values: Float64Array.of(0, 1e-50, 65_519.9999, 1e300) } });
    await expectColumns(/^By magnitude.*without 1 zero$/, [
      "0 to 9.09e-13: 1 value, 1 too small",
      "32,768 to 65,520: 1 value",
      "4.29e9 to 1e300: 1 value, 1 too large",
    ]);
    await expect(cells(site, 1)).toHaveText(["f64", "[4]", "0", "1e300", "0", "0", "1", "1"]);

    await site.drop("tests/fixtures/files/arrays/f64_big_endian.npy");
    await expect(site.region("Histograms").getByRole("heading")).toHaveText("f64_big_endian");
    await expectColumns(/^By magnitude/, ["1 to 2: 1 value", "2 to 4: 2 values", "4 to 8: 3 values"]);

    await site.drop("tests/fixtures/files/complex.npy");
    await expect(verdict(site)).toHaveText(/^It is not known .* Not checked: 1 tensor .*\(c64\)\.$/);
    await expect(fact(page, "Too large for fp16")).toHaveText("–");
    await expect(cells(site, 1).last()).toHaveText("unknown");
  },
);

test(
  "a large file shows its progress, and its trouble first",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await page.setViewportSize({ width: 360, height: 740 });
    await site.open({ view: "file" });
    const shares = await page.locator("main").evaluateHandle((main) => {
      const seen: number[] = [];
      const note = () =>
        seen.push(main.querySelector<HTMLProgressElement>("[aria-label^=Reading]")?.value ?? 0);
      new MutationObserver(note).observe(main, { childList: true, subtree: true });
      return seen;
    });
    const name = (i: number) => `model.language_model.layers.${i}.self_attn.q_proj.weight`;
    const many = Array.from({ length: 900 }, (_, i): [string, Vector] => [
      name(i),
      [i % 200 === 99 && i > 400 ? 1e5 + i : i],
    ]);
    await site.drop(["many.safetensors", safetensors(Object.fromEntries(many))]);
    await expect(page.getByText("The first 400 of 900.")).toBeVisible();
    expect(await shares.jsonValue()).toEqual(expect.arrayContaining([0.25, 0.5, 1]));
    await expect(verdict(site)).toBeInViewport({ ratio: 1 });

    const names = page.locator(".tensor-name");
    const firstNames = async () => (await names.allTextContents()).slice(0, 4);
    expect(await firstNames()).toEqual([499, 699, 899, 0].map(name));
    await page.getByLabel("Order").selectOption("Largest magnitude");
    expect(await firstNames()).toEqual([899, 699, 499, 898].map(name));
    // Neither a name nor a figure is cut off.
    for (const element of [names.first(), page.getByRole("group", { name: "Tensors" })]) {
      expect(await element.evaluate(({ scrollWidth, clientWidth }) => scrollWidth - clientWidth)).toBe(0);
    }
  },
);
