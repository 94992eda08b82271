import { expect } from "@playwright/test";
import { error, test } from "./page";

test("dispose, using, scopes and the finaliser each free a tensor", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const make = () => device.ones([1024]);
    const live = [];
    const [first, second] = [make(), make()];
    live.push(device.liveBytes);
    first.dispose();
    first.dispose();
    second[Symbol.dispose]();
    live.push(device.liveBytes);

    let kept = first;
    const { list } = device.scope(() => {
      kept = make().keep();
      device.scope(make);
      return { list: [device.scope(() => make().add(1))] };
    });
    live.push(device.liveBytes);
    for (const tensor of [kept, ...list]) tensor.dispose();
    const thrown = await caught(() => device.scope(() => make().reshape([3])));
    const read = await device.scope(() => make().sum().item());
    live.push(device.liveBytes);

    make();
    live.push(device.liveBytes);
    await collect(() => device.liveBytes === 0);
    return { live: [...live, device.liveBytes], thrown: thrown.code, read };
  });
  expect(got).toEqual({ live: [4096, 0, 4096, 0, 2048, 0], thrown: "shape", read: 1024 });
});

test("a read sees the values at its call, whatever follows", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    const w = device.ones([3], { requiresGrad: true });
    const optimizer = bf.Optimizer.sgd([w], { learningRate: 0.5 });
    const before = w.toArray();
    device.scope(() => optimizer.step(w.sum().backward()));
    const after = w.toArray();
    w.dispose();
    optimizer.dispose();
    device.scope(() => device.full([3], 9).dim());
    return [await before, await after, device.liveBytes];
  });
  expect(got).toEqual([[1, 1, 1], [0.5, 0.5, 0.5], 0]);
});

test("so does a read of a parameter's view that takes several slices", async ({ page }) => {
  const ends = await page.evaluate(async () => {
    const device = await openDevice();
    const w = device.ones([2 ** 20 + 4], { requiresGrad: true });
    const before = w.detach().toFloat32Array();
    bf.Optimizer.sgd([w], { learningRate: 0.5 }).step(w.sum().backward());
    return [await before, await w.toFloat32Array()].map((values) => [values[0], values.at(-1)]);
  });
  expect(ends).toEqual([
    [1, 1],
    [0.5, 0.5],
  ]);
});

test(
  "filling wasm's memory is an error that the device survives",
  { tag: "@no-webgpu" },
  async ({ page }) => {
    const got = await page.evaluate(async () => {
      const device = await openDevice({ memoryLimit: 8e9 });
      const kept = [device.ones([2 ** 21])];
      const failure = await caught(() => {
        for (;;) kept.push(device.ones([2 ** 21]));
      });
      const last = (await kept.at(-1)?.reshape([2, -1]).toFloat32Array())?.at(-1);
      return { failure, last, gibibytes: device.liveBytes / 2 ** 30 };
    });
    expect(got).toEqual({
      failure: error("MemoryError", "out-of-memory", /MB is left/),
      last: 1,
      gibibytes: 3.75,
    });
  },
);

test("live bytes are flat over 200 training steps", async ({ page }) => {
  const { live, slope } = await page.evaluate(async () => {
    const device = await openDevice();
    const [x, w] = [device.tensor([[1], [2], [3]]), device.zeros([1, 1], { requiresGrad: true })];
    const optimizer = bf.Optimizer.adamw([w], { learningRate: 0.05, weightDecay: 0 });
    const live = new Set<number>();
    for (let step = 0; step < 200; step++) {
      device.scope(() => optimizer.step(x.matmul(w).sub(x.mul(2)).pow(2).mean().backward()));
      live.add(device.liveBytes);
    }
    return { live: live.size, slope: await w.item() };
  });
  expect(live).toBe(1);
  expect(slope).toBeCloseTo(2, 1);
});

test("GPU buffers are destroyed, and not left to the collector", { tag: "@webgpu" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const device = await openDevice();
    let destroyed = 0;
    const destroy = Reflect.get(GPUBuffer.prototype, "destroy");
    GPUBuffer.prototype.destroy = function () {
      destroyed += this.size;
      destroy.call(this);
    };
    device.scope(() =>
      device
        .ones([1 << 20])
        .neg()
        .dim(),
    );
    device.emptyCache();
    return destroyed;
  });
  expect(got).toBe(4 << 20);
});

test("a lost device fails what is pending, and a new one works", { tag: "@webgpu" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const opened: GPUDevice[] = [];
    const request = Reflect.get(GPUAdapter.prototype, "requestDevice");
    GPUAdapter.prototype.requestDevice = async function (descriptor) {
      const device = await request.call(this, descriptor);
      opened.push(device);
      return device;
    };
    const x = (await openDevice()).ones([64, 64]);
    const pending = x.matmul(x).toArray();
    for (const device of opened) device.destroy();
    return [
      await caught(() => pending),
      await caught(() => x.neg().toArray()),
      await (await openDevice()).ones([]).item(),
    ];
  });
  const lost = error("DeviceError", "device-lost", /the device was lost/);
  expect(got).toEqual([lost, lost, 1]);
});

test("a disposed device fails its tensors, and leaves other devices alone", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const [device, other] = [await openDevice(), await openDevice()];
    const x = device.ones([2]);
    const mixed = await caught(() => x.add(other.ones([2])));
    device.dispose();
    return [
      mixed,
      await caught(() => x.toArray()),
      await caught(() => device.ones([1])),
      await other.ones([]).item(),
    ];
  });
  expect(got).toEqual([
    error("ArgumentError", "argument", /one device/),
    error("DeviceError", "device-lost", /destroyed/),
    error("DisposedError", "disposed", /^ones: this Device/),
    1,
  ]);
});
