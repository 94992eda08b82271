import { expect } from "@playwright/test";
import { error, test } from "./page";

test("errors have a class and a code, and name the cause", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice({ maxTensorBytes: 1024 });
    const [x, gone] = [device.ones([2, 3]), device.ones([1])];
    gone.dispose();
    return {
      shape: await caught(() => x.matmul(x)),
      axis: await caught(() => x.logSoftmax(2)),
      index: await caught(() => x.embedding(device.tensor([7], { dtype: "u32" })).toArray()),
      dtype: await caught(() => x.embedding(x)),
      disposed: await caught(() => x.add(gone)),
      disposedRead: await caught(() => gone.toArray()),
      fraction: await caught(() => x.sum(0.5)),
      operand: await caught(() => x.add("1" as never)),
      ragged: await caught(() => device.tensor([[1, 2], [3]])),
      count: await caught(() => device.tensor([1, 2, 3], { shape: [2, 2] })),
      bits: await caught(() => device.fromBits(Uint16Array.of(1), { dtype: "f32" })),
      large: await caught(() => device.zeros([1000])),
      option: await caught(() => device.ones([1], { dtpye: "f32" } as never)),
      unknown: await caught(() => bf.createDevice({ backned: "cpu" } as never)),
      value: await caught(() => bf.createDevice({ dtype: "bf16", backend: "cuda" as never })),
      circle: await caught(() => {
        const options = { dtype: {} };
        return bf.createDevice((options.dtype = options) as never);
      }),
      async: await caught(() => device.scope(async () => x.item())),
      afterwards: await x.sum().item(),
    };
  });
  expect(got).toEqual({
    shape: error("ShapeError", "shape", /^matmul: .*\[2, 3\]/),
    axis: error("ShapeError", "axis", /^logSoftmax: .*got 2/),
    index: error("ShapeError", "index", /below 2, got 7/),
    dtype: error("ArgumentError", "dtype", /u32/),
    disposed: error("DisposedError", "disposed", /^add: this Tensor/),
    disposedRead: error("DisposedError", "disposed", /^toArray/),
    fraction: error("ArgumentError", "argument", /^sum: .*integer, .* got 0.5/),
    operand: error("ArgumentError", "argument", /a tensor or a number, got "1"/),
    ragged: error("ShapeError", "shape", /ragged/),
    count: error("ShapeError", "shape", /4 values/),
    bits: error("ArgumentError", "argument", /Uint32Array/),
    large: error("MemoryError", "too-large", /1024 bytes/),
    option: error("ArgumentError", "argument", /dtpye/),
    unknown: error("ArgumentError", "argument", /backned/),
    value: error("ArgumentError", "argument", /`backend`.*cuda/),
    circle: error("ArgumentError", "argument", /plain data/),
    async: error("ArgumentError", "argument", /not async/),
    afterwards: 6,
  });
});

test("a missing, wrong or surplus argument is named", { tag: "@once" }, async ({ page }) => {
  const messages = await page.evaluate(async () => {
    const device = await openDevice();
    const x = device.ones([2, 3]);
    const calls: [object, string, ...unknown[]][] = [
      [x, "slice", 1, 1],
      [x, "sum", 1, 1],
      [x, "sum", 1, { keepDims: true }],
      [x, "mean", "0"],
      [x, "var", 1, "1"],
      [x, "leakyRelu", true],
      [device, "arange", 5],
      [device, "arange", 0, 5, { dtype: "f32" }],
      [device, "ones", [1], { requiresGrad: 1 }],
      [x, "slice", 1, 0, 3, 2],
      [x, "reshape", [6], 1],
      [x, "relu", true],
      [x, "toArray", 0],
      [device, "zeros", [2], {}, 3],
    ];
    const failures = calls.map(([subject, name, ...rest]) =>
      caught(() => Reflect.apply(Reflect.get(subject, name) as () => unknown, subject, rest)),
    );
    return (await Promise.all(failures)).map(({ message }) => message);
  });
  expect(messages).toEqual([
    "slice: expected `end` to be an integer or an infinity, got undefined",
    "sum: expected `keepdim` to be true or false, got 1",
    'sum: expected known options, got "keepDims"',
    'mean: expected `axis` to be a 32-bit integer, or an array of them, got "0"',
    'var: expected `correction` to be a 32-bit integer from 0 on, got "1"',
    "leakyRelu: expected `negativeSlope` to be a number, got true",
    "arange: expected `end` to be a number, got undefined",
    "arange: expected `step` to be a number, got object",
    "ones: expected `requiresGrad` to be true or false, got 1",
    "slice: expected no argument 4, as it takes 3, got 2",
    "reshape: expected no argument 2, as it takes 1, got 1",
    "relu: expected no argument 1, as it takes 0, got true",
    "toArray: expected no argument 1, as it takes 0, got 0",
    "zeros: expected no argument 3, as it takes 2, got 3",
  ]);
});

test("a bad index fails every read of what came from it, and no other", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const table = device.tensor([[5], [7]]);
    const lookUp = (index: number) => table.embedding(device.tensor(Uint32Array.of(index)));
    const [bad, good, worse] = [lookUp(2), lookUp(1), lookUp(9)];
    // The first reads are all under way at once.
    const reads = () => Promise.all([bad, worse, bad.add(good)].map((x) => caught(() => x.item())));
    const [first, unrelated] = await Promise.all([reads(), good.item()]);
    return {
      failures: [first, await reads()],
      saved: await caught(() => bf.save("bad.npy", { bad })),
      unrelated: [unrelated, await good.mul(2).item()],
    };
  });
  const failure = (index: number) => error("ShapeError", "index", new RegExp(`below 2, got ${index}$`));
  expect(got).toEqual({
    failures: Array(2).fill([failure(2), failure(9), failure(2)]),
    saved: failure(2),
    unrelated: [7, 14],
  });
});

test("an optimiser that skips twenty steps in a row fails, however the loop waits", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const train = async (steps: number, wait?: (read: () => Promise<number>) => Promise<unknown>) => {
      const w = device.ones([1], { requiresGrad: true });
      const optimizer = bf.Optimizer.sgd([w]);
      const failure = await caught(async () => {
        for (let step = 0; step < steps; step++) {
          device.scope(() => optimizer.step(w.mul(NaN).sum().backward()));
          if (wait) await wait(() => w.item());
        }
        // A loop that lets the page run needs no read.
        if (!wait) await w.item();
      });
      // A busy GPU may be twenty more steps behind when the error comes, and those are an error of their own.
      if (steps > 20) await caught(() => device.synchronize());
      return [failure, await w.item()];
    };
    return [
      await train(19),
      await train(20),
      await train(20, (read) => read()),
      await train(5000, () => new Promise((resolve) => setTimeout(resolve))),
    ];
  });
  const stalled = [error("ModelError", "overflow", /skipped 20 steps in a row/), 1];
  expect(got).toEqual([[{ name: "nothing was thrown" }, 1], stalled, stalled, stalled]);
});

test("a graph that holds a detached weight is refused after a step", async ({ page }) => {
  const failure = await page.evaluate(async () => {
    const device = await openDevice();
    const [w, x] = [device.ones([], { requiresGrad: true }), device.ones([], { requiresGrad: true })];
    const loss = x.mul(w.detach());
    bf.Optimizer.sgd([w]).step(w.neg().backward());
    return caught(() => loss.backward());
  });
  expect(failure).toEqual(error("ArgumentError", "argument", /before an optimiser's step/));
});

test(
  "what a callback throws arrives unchanged, and the state is restored",
  { tag: "@once" },
  async ({ page }) => {
    const got = await page.evaluate(async () => {
      const w = (await openDevice()).ones([], { requiresGrad: true });
      const fail = () => {
        throw new RangeError("mine");
      };
      let calls = 0;
      const second = bf.checkpoint([w], (w) => (calls++ ? fail() : w.neg()));
      const failures = [() => bf.noGrad(fail), () => bf.checkpoint([w], fail), () => second.backward()];
      const thrown = await Promise.all(failures.map(caught));
      return [...thrown.map(({ name }) => name), await w.mul(3).backward().get(w).item()];
    });
    expect(got).toEqual(["RangeError: mine", "RangeError: mine", "RangeError: mine", 3]);
  },
);

test("no argument of any method breaks the instance", async ({ page }) => {
  const { calls, faults, live, afterwards } = await page.evaluate(async () => {
    const device = await openDevice({ memoryLimit: 1 << 20 });
    const gone = device.ones([1]);
    gone.dispose();
    const [x, image] = [device.ones([2, 2], { requiresGrad: true }), device.ones([1, 1, 2, 2])];
    const cycle: unknown[] = [];
    cycle.push(cycle);
    const edge = 2 ** 31;
    const numbers = [0, 1, -1, 0.5, NaN, Infinity, edge - 1, -edge, 2 * edge - 2, 2 ** 53];
    const options = [
      { padding: edge },
      { stride: 0 },
      { stride: 2 * edge - 1, dilation: edge },
      { shape: [edge, 2] },
    ];
    const others = [
      undefined,
      null,
      "",
      "f32",
      1n,
      Symbol(),
      [],
      [1],
      [0, edge],
      [edge / 2, 4],
      cycle,
      {},
      () => 0,
    ];
    const values: unknown[] = [
      ...numbers,
      ...options,
      ...others,
      x,
      image,
      [x],
      gone,
      device,
      device.zeros([0]),
    ];
    const subjects = [x, image, device, x.sum().keep().backward(), bf.Optimizer.sgd([x])];

    let [calls, seed] = [0, 1];
    const pick = () => values[((seed = Math.imul(seed, 1664525) + 1013904223) >>> 8) % values.length];
    const faults = new Set<string>();
    for (const subject of subjects) {
      const prototype = Object.getPrototypeOf(subject) as object;
      for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
        if (typeof value !== "function" || ["constructor", "dispose", "load"].includes(name)) continue;
        const lists = values.flatMap((a) => [[a], [a, pick()], [a, pick(), pick()], [a, undefined, pick()]]);
        for (const list of lists) {
          const result = await caught(() =>
            device.scope(() => {
              const result: unknown = Reflect.apply(value as () => unknown, subject, list);
              return result instanceof Promise ? result : undefined;
            }),
          );
          const expected =
            result.name === "nothing was thrown" || (result.code && result.code !== "internal");
          if (!expected) faults.add(`${name}: ${result.message ?? result.name}`);
          calls++;
        }
      }
    }
    await caught(() => device.synchronize());
    return { calls, faults: [...faults], live: device.liveBytes, afterwards: await image.sum().item() };
  });
  expect(faults).toEqual([]);
  expect(calls).toBeGreaterThan(10_000);
  expect(live).toBeLessThan(4096);
  expect(afterwards).toBe(4);
});
