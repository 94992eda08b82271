// Every op through its JavaScript method, against PyTorch's values and gradients.

import { readdirSync, readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import type { Tensor } from "../package/dist/types/index.js";
import { error, inRepository, test } from "./page";

interface Data {
  shape: number[];
  float: boolean;
  /** `null` stands for minus infinity, and strings for infinity and NaN. */
  values: (number | string | null)[];
}

interface Case {
  op: string;
  args: Record<string, unknown>;
  inputs: Data[];
  output: Data;
  gradients: (Data | null)[];
}

interface Run {
  kind: "sgd" | "adamw";
  options: object;
  start: Data[];
  steps: { rate: number; gradients: Data[] }[];
  end: Data[];
}

const FOLDER = inRepository("tests/fixtures/ops");

function read<T>(file: string): T[] {
  return readFileSync(`${FOLDER}/${file}`, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line) as T);
}

/** Within f32 rounding and a GPU's elementary functions, relative to the largest value. */
function expectClose(
  got: { shape: readonly number[]; values: number[] } | undefined,
  wanted: Data,
  what: string,
) {
  const values = wanted.values.map((value) => Number(value ?? -Infinity));
  const tolerance = 1e-4 * Math.max(1, ...values.map(Math.abs).filter(Number.isFinite));
  const close = (value: number, i: number) =>
    value === values[i] || Math.abs(value - (values[i] ?? NaN)) <= tolerance;
  expect(
    { shape: got?.shape, values: got?.values.map((value, i) => (close(value, i) ? values[i] : value)) },
    what,
  ).toEqual({
    shape: wanted.shape,
    values,
  });
}

for (const file of readdirSync(FOLDER).filter((file) => file !== "optimizers.jsonl")) {
  test(`the ops of ${file}`, async ({ page }) => {
    const cases = read<Case>(file);
    const results = await page.evaluate(async (cases) => {
      const device = await openDevice({ dtype: "f32" });
      const apply = ({ op, args }: Case, x: Tensor, ...rest: Tensor[]) => {
        const [y, z, mask] = rest as [Tensor, Tensor, Tensor?];
        const given = Object.fromEntries(
          Object.entries(args).map(([key, value]) => [key, value ?? undefined]),
        );
        const { size, causal, ...options } = given;
        if (op === "checkpoint") return bf.checkpoint([x, y], (x, w) => x.matmul(w).tanh().mul(x));
        if (op === "stack") return bf.stack([x, y], given.axis as number);
        const running = rest.length > 2 ? rest.slice(2) : undefined;
        const scattered = [given.axis, y, z];
        const unusual: Record<string, unknown[]> = {
          ...{ scatter: scattered, scatter_add: scattered, index_copy: scattered, index_add: scattered },
          slice_scatter: [given.axis, given.start, y],
          conv1d: [y, z, options],
          conv_transpose1d: [y, z, options],
          conv_transpose2d: [y, z, options],
          group_norm: [given.groups, y, z, given.eps],
          batch_norm: [{ weight: y, bias: z, running, ...options }],
          interpolate: [size, options],
          cat: [rest, given.axis],
          index_select: [given.axis, y],
          gather: [given.axis, y],
          layer_norm: [y, z, given.eps],
          conv2d: [y, z, options],
          max_pool2d: [size, options],
          avg_pool2d: [size, options],
          attention: [y, z, { mask, isCausal: causal, ...options }],
        };
        const camelCase = op.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
        const method = Reflect.get(x, op === "attention" ? "scaledDotProductAttention" : camelCase) as (
          ...given: unknown[]
        ) => Tensor | Tensor[] | { values: Tensor };
        const result = method.apply(x, unusual[op] ?? [...rest, ...Object.values(given)]);
        if (Array.isArray(result)) return result.at(-1) ?? x;
        return "values" in result ? result.values : result;
      };
      const read = async (tensor: Tensor) => ({
        shape: tensor.shape,
        values: [...(await tensor.toFloat32Array())],
      });
      const results = [];
      for (const one of cases) {
        const inputs = one.inputs.map(({ shape, float, values }) => {
          const data = values.map((value) => Number(value ?? -Infinity));
          return device.tensor(data, { shape, dtype: float ? "f32" : "u32", requiresGrad: float });
        });
        const output = apply(one, ...(inputs as [Tensor]));
        const upstream = Array.from({ length: output.numel() }, (_, i) => (((i * 7) % 11) - 4.5) / 4);
        const loss = () => output.mul(device.tensor(upstream, { shape: output.shape })).sum();
        const found = one.gradients.some(Boolean) ? loss().backward() : undefined;
        const gradients = inputs.map(async (x, i) =>
          found && one.gradients[i] ? read(found.get(x)) : undefined,
        );
        results.push({ output: await read(output), gradients: await Promise.all(gradients) });
      }
      return results;
    }, cases);

    expect(cases.length).toBeGreaterThan(0);
    for (const [index, { op, args, output, gradients }] of cases.entries()) {
      const what = `${op} ${JSON.stringify(args)}`;
      expectClose(results[index]?.output, output, what);
      for (const [i, gradient] of gradients.entries()) {
        if (gradient) expectClose(results[index]?.gradients[i], gradient, `gradient ${i} of ${what}`);
      }
    }
  });
}

test("the optimisers follow PyTorch's", async ({ page }) => {
  const runs = read<Run>("optimizers.jsonl");
  const results = await page.evaluate(async (runs) => {
    const device = await openDevice({ dtype: "f32" });
    const tensor = ({ values, shape }: Data) => device.tensor(values as number[], { shape });
    const train = async ({ kind, options, start, steps }: Run) => {
      const weights = start.map((data) => tensor(data).withGrad());
      const optimizer = bf.Optimizer[kind](weights, options);
      const rates = steps.map(({ gradients }) => {
        const rate = optimizer.learningRate;
        const terms = gradients.map((gradient, i) =>
          tensor(gradient)
            .mul(weights[i] ?? NaN)
            .sum(),
        );
        optimizer.step(terms.reduce((a, b) => a.add(b)).backward());
        return rate;
      });
      const read = weights.map(async (w) => ({ shape: w.shape, values: [...(await w.toFloat32Array())] }));
      return { rates, end: await Promise.all(read), skipped: await optimizer.skippedSteps() };
    };
    return Promise.all(runs.map(train));
  }, runs);

  expect(runs.length).toBeGreaterThan(0);
  for (const [index, { options, steps, end }] of runs.entries()) {
    expect(results[index]).toMatchObject({
      rates: steps.map(({ rate }) => expect.closeTo(rate, 9)),
      skipped: 0,
    });
    end.forEach((weight, i) => expectClose(results[index]?.end[i], weight, JSON.stringify(options)));
  }
});

test("tensors are made, described and read", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const f32 = { dtype: "f32", seed: 1 } as const;
    const [uniform, normal] = [device.uniform([4096], 2, 4, f32), device.normal([4096], 1, 3, f32)];
    const w = device.ones([1], { requiresGrad: true });
    const long = Float32Array.from({ length: 2 ** 21 + 3 }, (_, i) => i % 251);
    const back = await device.tensor(long).toFloat32Array();
    return {
      rows: await device.tensor([Float32Array.of(1, 2), Uint8Array.of(3, 4)]).toArray(),
      scalar: await device.tensor(2.5).toArray(),
      index: await device.tensor([2 ** 32 - 1], { dtype: "u32" }).item(),
      view: [...(await device.fromBits(Uint16Array.of(0, 0x3f80, 0x4000).subarray(1)).toFloat32Array())],
      long: back.length === long.length && back.every((value, i) => value === long[i]),
      moments: await Promise.all([uniform.mean(), normal.mean(), normal.var().sqrt()].map((x) => x.item())),
      dropped: await device.ones([4096]).dropout(0.25, 1).eq(0).to("f32").mean().item(),
      graph: [w.neg(), w.detach(), bf.noGrad(() => w.neg())].map((x) => x.requiresGrad),
      text: [String(w), await device.tensor([1, 2.5]).format()],
    };
  });
  expect(got).toEqual({
    rows: [
      [1, 2],
      [3, 4],
    ],
    scalar: 2.5,
    index: 2 ** 32 - 1,
    view: [1, 2],
    long: true,
    moments: [expect.closeTo(3, 1), expect.closeTo(1, 0.5), expect.closeTo(3, 0.5)],
    dropped: expect.closeTo(0.25, 1),
    graph: [true, false, false],
    text: ["tensor(shape=[1], dtype=bf16)", "tensor([1.0, 2.5], shape=[2], dtype=bf16)"],
  });
});

test("integers are never rounded unasked", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const read = async (tensor: Tensor) => [tensor.dtype, await tensor.toArray()];
    const wide = [Int16Array, Uint16Array, Int32Array, Uint32Array].map((Type) => new Type([257, 1001]));
    const narrow = [Int8Array, Uint8Array, Uint8ClampedArray].map((Type) => new Type([3]));
    const big = [BigInt64Array, BigUint64Array].map((Type) => new Type([2n ** 32n - 1n]));
    return {
      wide: await Promise.all(wide.map((data) => read(device.tensor(data)))),
      narrow: await Promise.all(narrow.map((data) => read(device.tensor(data)))),
      big: await Promise.all(big.map((data) => read(device.tensor(data)))),
      rows: await read(device.tensor([Int32Array.of(257), Uint8Array.of(1)])),
      asked: await read(device.tensor(Int32Array.of(-1, 257), { dtype: "bf16" })),
      negative: await read(device.tensor(Int32Array.of(2 ** 24 + 1, -1)).mul(3)),
      unsigned: await caught(() => device.tensor([-1], { dtype: "u32" })),
      wrapped: await caught(() =>
        device
          .tensor(Int32Array.of(2 ** 30, -1))
          .mul(2)
          .toArray(),
      ),
      large: await caught(() => device.tensor(BigInt64Array.of(2n ** 32n))),
      leaf: await caught(() => device.tensor(Int32Array.of(1), { requiresGrad: true })),
      held: await read(device.arange(254, 257)),
      range: await caught(() => device.arange(0, 1000)),
      halfRange: await caught(async () => (await openDevice({ dtype: "f16" })).arange(0, 3000)),
      askedRange: await read(device.arange(256, 260, 1, { dtype: "bf16" })),
    };
  });
  expect(got).toEqual({
    wide: Array(4).fill(["u32", [257, 1001]]),
    narrow: Array(3).fill(["u32", [3]]),
    big: Array(2).fill(["u32", [2 ** 32 - 1]]),
    rows: ["u32", [[257], [1]]],
    asked: ["bf16", [-1, 256]],
    negative: ["i32", [3 * (2 ** 24 + 1), -3]],
    unsigned: error("ArgumentError", "argument", /`dtype`.*got -1$/),
    wrapped: expect.objectContaining({ code: "overflow" }),
    large: error("ArgumentError", "argument", /`dtype`.*got 4294967296$/),
    leaf: error("ArgumentError", "dtype", /`dtype`/),
    held: ["bf16", [254, 255, 256]],
    range: error("ArgumentError", "dtype", /^arange: .*bf16.*`dtype`/),
    halfRange: error("ArgumentError", "dtype", /^arange: .* f16.*`dtype`/),
    askedRange: ["bf16", [256, 256, 258, 260]],
  });
});

test("every reduction keeps its axes when asked", async ({ page }) => {
  // PyTorch's results for the rows [1, 2, 6] and [7, 3, 2].
  const wanted = {
    sum: [9, 12],
    mean: [3, 4],
    var: [7, 7],
    max: [6, 7],
    min: [1, 2],
    argmax: [2, 0],
    argmin: [0, 2],
  };
  const got = await page.evaluate(
    async (names) => {
      const x = (await openDevice()).tensor([1, 2, 6, 7, 3, 2], { shape: [2, 3] });
      const reduce = async (name: "sum") => ({
        kept: await Promise.all([x[name](1, true).toArray(), x[name](-1, { keepdim: true }).toArray()]),
        shapes: [x[name](0, true), x[name](undefined, true), x[name](1, false), x[name](1, {})].map(
          (y) => y.shape,
        ),
      });
      const corrected = [x.var(1, 2, true), x.var(1, { correction: 2, keepdim: true })];
      return {
        reductions: await Promise.all(names.map(reduce)),
        corrected: await Promise.all(corrected.map((y) => y.toArray())),
        tail: await x.slice(1, 2, Infinity).toArray(),
      };
    },
    Object.keys(wanted) as "sum"[],
  );
  expect(got).toEqual({
    reductions: Object.values(wanted).map((values) => ({
      kept: Array(2).fill(values.map((value) => [value])),
      shapes: [[1, 3], [1, 1], [2], [2]],
    })),
    corrected: Array(2).fill([[14], [14]]),
    tail: [[6], [2]],
  });
});

test("a write through a view reaches its tensor, and sorting gives places", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const x = device.tensor([5, 1, 4, 2, 3]);
    x.slice(0, 1, 3).copyFrom(device.tensor(9));
    const results = [x, x.sort().indices, x.topk(3).indices, ...x.split(3)];
    return Promise.all(results.map((y) => y.toArray()));
  });
  expect(got).toEqual([
    [5, 9, 9, 2, 3],
    [3, 4, 0, 1, 2],
    [1, 2, 0],
    [5, 9, 9],
    [2, 3],
  ]);
});
