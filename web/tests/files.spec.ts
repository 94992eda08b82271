import { closeSync, mkdirSync, openSync, readFileSync, writeSync } from "node:fs";
import { expect } from "@playwright/test";
import { error, inRepository, test } from "./page";

test("a file from transformers loads from a URL, a blob and bytes", async ({ page, server }) => {
  const path = "fixtures/llama/tied/model.safetensors";
  const bytes = readFileSync(inRepository(`tests/${path}`));
  const start = 8 + bytes.readUInt32LE();
  const header = JSON.parse(bytes.toString("utf8", 8, start)) as Record<string, { data_offsets: [number] }>;
  const at = start + (header["model.norm.weight"]?.data_offsets[0] ?? NaN);
  const wanted = Array.from({ length: 48 }, (_, i) => bytes.readUInt16LE(at + 2 * i));

  for (server.ranges of [true, false]) {
    const got = await page.evaluate(async (path) => {
      const device = await openDevice();
      const blob = await (await fetch(path)).blob();
      const load = async (source: string | Blob | ArrayBuffer) => [
        ...((await (await device.load(source))["model.norm.weight"]?.toBits()) ?? []),
      ];
      return Promise.all([path, blob, await blob.arrayBuffer()].map(load));
    }, path);
    expect(got).toEqual([wanted, wanted, wanted]);
  }
});

test("tensors past 2 and 4 GiB load without the rest", async ({ page, server }, { outputDir }) => {
  const [first, second] = [2 ** 31, 2 ** 32 + 8];
  const entry = (dtype: string, length: number, from: number, to: number) => ({
    dtype,
    shape: [length],
    data_offsets: [from, to],
  });
  const header = Buffer.from(
    JSON.stringify({
      filler: entry("F32", first / 4, 0, first),
      a: entry("BF16", 3, first, first + 6),
      more: entry("BF16", (second - first - 6) / 2, first + 6, second),
      b: entry("BF16", 3, second, second + 6),
    }),
  );
  mkdirSync((server.mounts["/sparse/"] = outputDir), { recursive: true });
  const file = openSync(`${outputDir}/big.safetensors`, "w");
  writeSync(file, Buffer.concat([new Uint8Array(Uint32Array.of(header.length, 0).buffer), header]));
  writeSync(file, Uint16Array.of(0x3f80, 0x4000, 0x4040), 0, 6, 8 + header.length + first);
  writeSync(file, Uint16Array.of(0x4080, 0x40a0, 0x40c0), 0, 6, 8 + header.length + second);
  closeSync(file);

  const got = await page.evaluate(async () => {
    let memory: WebAssembly.Memory | undefined;
    const instantiate = WebAssembly.instantiate.bind(WebAssembly);
    Reflect.set(WebAssembly, "instantiate", async (bytes: BufferSource, imports: WebAssembly.Imports) => {
      const result = await instantiate(bytes, imports);
      memory = result.instance.exports.memory as WebAssembly.Memory;
      return result;
    });
    const [device, file] = [await openDevice(), await bf.TensorFile.open("/sparse/big.safetensors")];
    const values = await Promise.all(
      ["a", "b"].map(async (name) => (await file.load(device, name)).toArray()),
    );
    return { names: file.names, values, wasmBytes: memory?.buffer.byteLength };
  });
  expect(got).toMatchObject({
    names: ["filler", "a", "more", "b"],
    values: [
      [1, 2, 3],
      [4, 5, 6],
    ],
  });
  expect(got.wasmBytes).toBeLessThan(8 << 20);
});

test("files are saved, inspected and converted", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const w = device.tensor([-2, 131_072, NaN, 2 ** -30]);
    const file = await bf.save("w.safetensors", new Map([["my_w", w]]), { made_by: "test" });
    const small = await bf.save("w.safetensors", { w: w.minimum(4) }, { made_by: "test" });
    const { file: npy, ...conversion } = await bf.convert(small, "w.npy", "f16");
    return {
      inspection: await bf.inspect(file),
      conversion,
      overflow: await caught(() => bf.convert(file, "w.npy", "f16")),
      scaled: await caught(() =>
        bf.convert("/fixtures/files/scaled/weight_scale.safetensors", "w.safetensors", "bf16"),
      ),
      wide: Object.values(await device.load("/fixtures/files/arrays/f64_big_endian.npy")).map((x) => x.dtype),
      npy: [npy.name, await npy.slice(1, 6).text(), await (await device.load(npy)).w?.toArray()],
    };
  });
  expect(got).toEqual({
    inspection: {
      tensors: [
        {
          name: "my_w",
          dtype: "bf16",
          shape: [4],
          min: -2,
          max: 131_072,
          nan: 1,
          inf: 0,
          overF16: 1,
          underF16: 1,
        },
      ],
      metadata: expect.objectContaining({ made_by: "test" }),
    },
    conversion: { converted: 1, kept: 0, overflowed: 0, flushedToZero: 1, metadataDropped: true },
    overflow: error("ModelError", "overflow", /^w\.safetensors: .*"my_w".*overflows f16/),
    scaled: error("FileError", "unsupported", /"up\.weight" is scaled by "up\.weight_scale"/),
    wide: ["f32"],
    npy: ["w.npy", "NUMPY", [-2, 4, NaN, 0]],
  });
});

test("a saved file is of one moment while steps go on, and a state keeps its rate", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice({ dtype: "f32" });
    // The first is read in two slices.
    const [a, b] = [device.zeros([2 ** 20 + 1]).withGrad(), device.zeros([2]).withGrad()];
    const optimizer = bf.Optimizer.sgd([a, b]);
    const step = () => device.scope(() => optimizer.step(a.sum().add(b.sum()).backward()));
    optimizer.setLearningRate(1);
    step();
    const saving = Promise.all([
      bf.save("w.safetensors", { a, b, view: b.detach().slice(0, 1, 2) }),
      bf.save("state.safetensors", optimizer.state()),
    ]);
    step();
    const [weights, state] = await saving;
    const later = await b.toArray();
    const resumed = bf.Optimizer.sgd([a, b]);
    await resumed.loadState(await device.load(state));
    const ranges = (await bf.inspect(weights)).tensors.map(({ min, max }) => [min, max]);
    return { ranges, later, restored: await b.toArray(), rate: resumed.learningRate };
  });
  expect(got).toEqual({ ranges: Array(3).fill([-1, -1]), later: [-2, -2], restored: [-1, -1], rate: 1 });
});

test("an array at a signed address keeps its name", { tag: "@once" }, async ({ page, server }) => {
  const bytes = await page.evaluate(async () => {
    const file = await bf.save("w.npy", { w: (await openDevice()).ones([1], { dtype: "f32" }) });
    return [...new Uint8Array(await file.arrayBuffer())];
  });
  server.intercept = (path, response) => path === "/w.npy" && !!response.end(Buffer.from(bytes));
  const names = await page.evaluate(async () =>
    Object.keys(await (await openDevice()).load("/w.npy?v=1.2/3")),
  );
  expect(names).toEqual(["w"]);
});

test("a file that is absent or something else is named", { tag: "@once" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const sources = [
      "/absent.safetensors",
      "/blank.html",
      new File(["version https://git-lfs"], "w.safetensors"),
      1,
    ];
    return Promise.all([
      ...sources.map((source) => caught(() => device.load(source as never))),
      caught(() => bf.save("w.txt", { w: device.ones([1]) })),
    ]);
  });
  expect(got).toEqual([
    error("FileError", "not-found", /absent\.safetensors: no such file \(HTTP 404\)/),
    error("FileError", "format", /blank\.html: .*HTML page/),
    error("FileError", "format", /^w\.safetensors: .*Git LFS/),
    error("ArgumentError", "argument", /got 1/),
    error("FileError", "unsupported", /^w\.txt/),
  ]);
});
