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
    fraction: error("ArgumentError", "argument", /^sum: .*integer, got 0.5/),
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

test("what a callback throws arrives unchanged, and the state is restored", async ({ page }) => {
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
});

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
