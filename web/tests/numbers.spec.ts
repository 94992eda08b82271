// Faults that other bf16 libraries have had. Eight hex digits are f32 bits, and four are bf16 bits.

import { expect } from "@playwright/test";
import { error, test } from "./page";

const near = (values: number[], digits: number) => values.map((value) => expect.closeTo(value, digits));

test("narrowing rounds to even and keeps NaN, on the host and on the device", async ({ page }) => {
  const wide = [0x3dcccccd, 0x3f808000, 0x3f818000, 0x3f808001, 0x7f7f7fff, 0x7f7fffff];
  const tiny = [0x00010000, 0x00008000, 0x00018000, 0x007fffff, 0x80000000];
  const results = await page.evaluate(
    async (bits) => {
      const device = await openDevice();
      const words = Uint32Array.from(bits);
      const narrowed = [device.fromBits(words).to("bf16"), device.tensor(new Float32Array(words.buffer))];
      return Promise.all(narrowed.map(async (tensor) => [...(await tensor.toBits())]));
    },
    [...wide, ...tiny, 0x7f800001, 0x7fffffff, 0xffffffff],
  );
  expect(results).toHaveLength(2);
  for (const bits of results) {
    expect(bits.slice(0, 11)).toEqual([
      0x3dcd, 0x3f80, 0x3f82, 0x3f81, 0x7f7f, 0x7f80, 1, 0, 2, 0x80, 0x8000,
    ]);
    expect(bits.slice(11).map((nan) => (nan & 0x7fff) > 0x7f80)).toEqual([true, true, true]);
  }
});

for (const dtype of ["bf16", "f16"] as const) {
  test(`moves keep all 65,536 patterns of ${dtype}`, async ({ page }) => {
    const wrong = await page.evaluate(async (dtype) => {
      const device = await openDevice();
      const all = Uint16Array.from({ length: 65_536 }, (_, i) => i);
      const t = device
        .fromBits(all, { dtype, shape: [256, 256] })
        .transpose(0, 1)
        .contiguous();
      const loaded = await device.load(await bf.save("t.safetensors", { t }));
      const bits = await loaded.t?.toBits();
      return all.filter((i) => bits?.[i] !== (i % 256) * 256 + (i >> 8)).length;
    }, dtype);
    expect(wrong).toBe(0);
  });
}

for (const dtype of ["bf16", "f16", "f32"] as const) {
  test(`known answers in ${dtype}`, async ({ page }) => {
    const got = await page.evaluate(async (dtype) => {
      const device = await openDevice({ dtype });
      const t = device.tensor.bind(device);
      const u32 = { dtype: "u32" } as const;
      const slope = (values: number[], op: "tanh" | "silu" | "gelu") => {
        const x = t(values, { requiresGrad: true });
        return (op === "gelu" ? x.gelu("tanh") : x[op]()).sum().backward().get(x);
      };
      const ones = device.ones([1000]);
      const table = device.zeros([2, 1], { requiresGrad: true });
      const q = device.zeros([2, 1], { requiresGrad: true });
      const masked = q.scaledDotProductAttention(q, t([[2], [4]]), {
        mask: t(
          [
            [1, 1],
            [0, 0],
          ],
          u32,
        ),
      });
      const values = device.arange(0, 129).reshape([129, 1]).sub(121);
      const empty = device.zeros([0, 3]);
      const tensors = {
        sums: [ones.sum(), ones.mean(), ones.matmul(ones), device.ones([65_536]).sum()],
        embedding: [
          table
            .embedding(device.ones([1000], u32))
            .sum()
            .backward()
            .get(table),
        ],
        softmax: [
          device.zeros([1024]).softmax(0).slice(0, -1, 1024),
          t([
            [1000, 1000],
            [-1000, -1000],
          ]).softmax(1),
        ],
        large: [t([[512, 512]]).matmul(t([[256], [256]]))],
        tanh: [t([44, 45, 100, -100]).tanh(), slope([44, 45, 100, -100], "tanh")],
        gelu: [t([11, 21, -14]).gelu("tanh"), slope([11, 21, -14], "gelu")],
        silu: [t([100, -100]).silu(), slope([100, -100], "silu")],
        infinite: [device.full([1], -Infinity), t([1, NaN, Infinity]).isfinite()],
        masked: [
          masked,
          masked.sum().backward().get(q).isfinite(),
          device.zeros([1, 1]).scaledDotProductAttention(device.zeros([129, 1]), values, {
            mask: device.arange(0, 129).eq(128),
          }),
        ],
        odd: [t([-3, -2, -1]).max(), t([0, 0, 0]).exp().sum(), device.arange(1, 10).reshape([3, 3]).sum(1)],
        lengths: [1, 3, 257].map((length) => t(Array.from({ length }, (_, i) => i % 7))),
        words: [device.arange(1, 16).reshape([3, 5]).transpose(0, 1), t([1, 2, 3]).cat([t([4, 5])], 0)],
        empty: [empty.add(empty), empty.sum(0), device.zeros([2, 0]).matmul(empty)],
      };
      const read = async ([name, list]: [string, ReturnType<typeof t>[]]) => {
        const arrays = await Promise.all(list.map((tensor) => tensor.toFloat32Array()));
        return [name, arrays.flatMap((array) => [...array])] as const;
      };
      return {
        values: Object.fromEntries(await Promise.all(Object.entries(tensors).map(read))),
        overflows: device.overflows,
        emptyShape: (await device.load(await bf.save("e.npy", { empty }))).e?.shape,
        emptyMax: await caught(() => empty.max()),
      };
    }, dtype);
    const past = (value: number) => (dtype === "f16" ? Infinity : value);
    expect(got).toEqual({
      values: {
        sums: [1000, 1, 1000, past(65_536)],
        embedding: [0, 1000],
        softmax: near([2 ** -10, 0.5, 0.5, 0.5, 0.5], 7),
        large: [past(262_144)],
        tanh: [1, 1, 1, -1, ...near([0, 0, 0, 0], 6)],
        gelu: near([11, 21, 0, 1, 1, 0], 6),
        silu: near([100, 0, 1, 0], 6),
        infinite: [-Infinity, 1, 0, 0],
        masked: [3, 0, 1, 1, 7],
        odd: [-1, 3, 6, 15, 24],
        lengths: [1, 3, 257].flatMap((length) => Array.from({ length }, (_, i) => i % 7)),
        words: [1, 6, 11, 2, 7, 12, 3, 8, 13, 4, 9, 14, 5, 10, 15, 1, 2, 3, 4, 5],
        empty: Array<number>(9).fill(0),
      },
      overflows: dtype === "f16" ? 2 : 0,
      emptyShape: [0, 3],
      emptyMax: error("ShapeError", "shape", /^max/),
    });
  });

  test(`more than 65,535 workgroups in ${dtype}`, async ({ page }) => {
    const got = await page.evaluate(async (dtype) => {
      const device = await openDevice({ dtype, defaultLimits: true });
      const [a, b] = [2, 3].map((value) => device.full([65_537, 1, 1], value, { requiresGrad: true }));
      if (!a || !b) throw new Error("two factors were made");
      const product = a.matmul(b);
      const gradients = product.to("f32").sum().backward();
      const long = device.zeros([dtype === "f32" ? 2 ** 25 : 2 ** 25 + 1]).add(1);
      const tensors = [
        device.zeros([65_537, 2]).softmax(1),
        product,
        gradients.get(a),
        gradients.get(b),
        long,
      ];
      return Promise.all(tensors.map(async (tensor) => (await tensor.toFloat32Array()).at(-1)));
    }, dtype);
    expect(got).toEqual([0.5, 6, 3, 2, 1]);
  });
}

test("the ends of f32 are within each function's domain", async ({ page }) => {
  const sizes = [1e-45, 3e-40, 2 ** -126, 0.5, 1.0001, 88.7, 88.8, 1e4, 2e38, 3.4e38].map(Math.fround);
  const values = sizes.flatMap((size) => [size, -size]);
  const pairs = values.flatMap((a) => values.map((b) => [a, b] as const));
  const exact: Record<string, (a: number, b: number) => number> = {
    log: Math.log,
    sqrt: Math.sqrt,
    rsqrt: (a) => 1 / Math.sqrt(a),
    exp: Math.exp,
    floor: Math.floor,
    tanh: Math.tanh,
    sigmoid: (a) => 1 / (1 + Math.exp(-a)),
    div: (a, b) => a / b,
    pow: Math.pow,
  };
  const results = await page.evaluate(
    async ({ pairs, names }) => {
      const both = (await openDevice({ dtype: "f32" })).tensor(pairs);
      const [a, b] = [both.slice(1, 0, 1), both.slice(1, 1, 2)];
      const run = (name: string) => (name === "div" || name === "pow" ? a[name](b) : a[name as "log"]());
      return Promise.all(names.map(async (name) => [...(await run(name).toFloat32Array())]));
    },
    { pairs, names: Object.keys(exact) },
  );
  const faults = Object.entries(exact).flatMap(([name, of], index) =>
    pairs.flatMap(([a, b], i) => {
      const [got, want] = [results[index]?.[i] ?? 0, Math.fround(of(a, b))];
      const close = Number.isFinite(want) && Math.abs(got - want) <= 1e-4 * Math.abs(want) + 1e-33;
      return close || Object.is(got, want) ? [] : [`${name}(${a}, ${b}) is ${got}, not ${want}`];
    }),
  );
  expect(faults).toEqual([]);
});

test("f16 keeps every value through long rows, columns and products", async ({ page }) => {
  const [rows, columns] = [70, 1101];
  // Multiples of 2^-24 up to 2^-22 are subnormal in f16, and every sum of them here is exact.
  const counts = Array.from({ length: rows * columns }, (_, i) => ((i * 7919) % 9) - 4);
  const got = await page.evaluate(
    async ({ counts, shape }) => {
      const device = await openDevice({ dtype: "f16" });
      const x = device.tensor(counts, { shape }).mul(2 ** -24);
      const ones = device.ones([1, shape[1] ?? 0], { dtype: "f32" });
      const results = [
        x.sum(0),
        x.sum(1),
        ones.linear(x),
        ones
          .mul(2 ** 20)
          .linear(x)
          .div(2 ** 20),
      ];
      const infinite = ones.linear(x.maskedFill(x.eq(2 ** -22), Infinity));
      const read = async (y: typeof x) => [...(await y.toFloat32Array())].map((value) => value * 2 ** 24 + 0);
      return Promise.all([...results, infinite].map(read));
    },
    { counts, shape: [rows, columns] },
  );
  const sum = (first: number, step: number, length: number) =>
    Array.from({ length }, (_, i) => counts[first + i * step] ?? NaN).reduce((a, b) => a + b);
  const byRow = Array.from({ length: rows }, (_, row) => sum(row * columns, 1, columns));
  const byColumn = Array.from({ length: columns }, (_, column) => sum(column, columns, rows));
  expect(got).toEqual([byColumn, byRow, byRow, byRow, Array(rows).fill(Infinity)]);
});

test("the largest of huge negative values is one of them", async ({ page }) => {
  const [max, second] = await page.evaluate(async () => {
    const x = (await openDevice()).tensor([-3e38, -2e38]);
    return [await x.max().item(), (await x.toFloat32Array())[1]];
  });
  expect(max).toBe(second);
  expect(Math.abs(max / -2e38 - 1)).toBeLessThan(2 ** -8);
});

test("rotary angles never pass through bf16", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const x = device.tensor([1, 1, 0, 0], { dtype: "f32" }).expand([4, 4]);
    // A head of four has the frequencies 1 and 0.01.
    return (await x.rope(...device.ropeTables([256, 257, 100_000, 4095], 4)).toArray()) as number[][];
  });
  const turned = got.slice(0, 3).flatMap(([cos, , sin]) => [cos, sin]);
  expect(turned).toEqual(near([-0.03979, -0.99921, 0.81931, -0.57336, -0.99936, 0.03575], 4));
  expect(got[3]?.[1]).toBeCloseTo(-0.99403, 4);
});

test("a shader that the browser refuses is an error, never zeros", { tag: "@webgpu" }, async ({ page }) => {
  const failure = await page.evaluate(async () => {
    const device = await openDevice();
    const create = Reflect.get(GPUDevice.prototype, "createShaderModule");
    GPUDevice.prototype.createShaderModule = function () {
      return create.call(this, { code: "not WGSL" });
    };
    return caught(() => device.tensor([1]).sin().toArray());
  });
  expect(failure).toEqual(error("DeviceError", "gpu", /the GPU failed/));
});

test("small updates survive in bf16, across saving and resuming", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const train = async (kind: "sgd" | "adamw", slope: number, options: object) => {
      let saved: File | undefined;
      for (let half = 0; ; half++) {
        const w = device.ones([1], { requiresGrad: true });
        const optimizer = bf.Optimizer[kind]([w], { learningRate: 0.001, ...options });
        if (saved) await optimizer.loadState(await device.load(saved));
        if (half === 2) return [await w.item(), await optimizer.state()["0.master"]?.item()];
        for (let step = 0; step < 50; step++)
          device.scope(() => optimizer.step(w.mul(slope).sum().backward()));
        saved = await bf.save("state.safetensors", optimizer.state());
      }
    };
    return {
      master: await train("sgd", 1, {}),
      nearest: await train("sgd", 1, { rounding: "nearest" }),
      decay: (await train("adamw", 0, { weightDecay: 0.1 }))[1],
    };
  });
  expect(got).toEqual({
    master: [0.8984375, expect.closeTo(0.9, 4)],
    nearest: [1, undefined],
    decay: expect.closeTo(0.99005, 4),
  });
});
