import { expect } from "@playwright/test";
import { error, test } from "./page";

const STATES = {
  "an insecure page": /HTTPS or from localhost/,
  "no WebGPU": /there is no WebGPU here/,
  "a WebGPU that is too old": /too old a one.*Chrome 127/,
  "no adapter": /offers no adapter/,
};

for (const [state, reason] of Object.entries(STATES)) {
  test(`${state} gives the CPU, and is named`, { tag: "@no-webgpu" }, async ({ page }) => {
    const { info, sum, gpu } = await page.evaluate(async (state) => {
      if (state === "a WebGPU that is too old") Reflect.deleteProperty(GPUAdapter.prototype, "info");
      else if (state !== "no adapter") Reflect.deleteProperty(Navigator.prototype, "gpu");
      if (state === "an insecure page")
        Object.defineProperty(globalThis, "isSecureContext", { value: false });
      const device = await bf.createDevice();
      const sum = await device
        .tensor([1, 2])
        .add(device.tensor([3, 4]))
        .toArray();
      return { info: device.info, sum, gpu: await caught(() => bf.createDevice({ backend: "gpu" })) };
    }, state);
    expect(info).toMatchObject({ backend: "cpu", dtype: "bf16", fallback: expect.stringMatching(reason) });
    expect(sum).toEqual([4, 6]);
    expect(gpu).toEqual(error("DeviceError", "no-adapter", reason));
  });
}

test("a model's GPU is refused before any download", { tag: "@no-webgpu" }, async ({ page, server }) => {
  const failure = await page.evaluate(() =>
    caught(() => models.loadModel("/fixtures/llama/tied", { backend: "gpu" })),
  );
  expect(failure).toEqual(error("DeviceError", "no-adapter", /offers no adapter/));
  expect(server.requests.filter((path) => path.startsWith("/fixtures"))).toEqual([]);
});

test(
  "a model runs on an insecure page, without a cache",
  { tag: "@webgpu" },
  async ({ page, context, server }) => {
    // Answered from the loopback server: only the page's idea of its origin changes.
    await context.route("http://insecure.test/**", async (route) => {
      const url = route.request().url().replace("http://insecure.test", server.origin);
      await route.fulfill({ response: await route.fetch({ url }) });
    });
    await page.goto("http://insecure.test/blank.html");
    const result = await page.evaluate(async (url) => {
      const { loadModel, listCache } = (await import(url)) as typeof models;
      const warnings: string[] = [];
      const model = await loadModel("/fixtures/llama/tied", { onWarning: (text) => warnings.push(text) });
      const answer = model.generate("Hi", { maxTokens: 2, temperature: 0 });
      await answer.finish();
      return { device: model.device, warnings, stopReason: answer.stopReason, cached: await listCache() };
    }, "/dist/models.js");
    expect(result).toMatchObject({
      device: { backend: "cpu", fallback: expect.stringMatching(/HTTPS/) },
      warnings: [expect.stringMatching(/not cached.*HTTPS/)],
      stopReason: "length",
      cached: [],
    });
  },
);

test("the CPU is no fallback when it is asked for", async ({ page }) => {
  const info = await page.evaluate(async () => (await bf.createDevice({ backend: "cpu" })).info);
  expect(info).toMatchObject({ backend: "cpu", fallback: null });
});

test("a missing wasm file is named, and another address then works", { tag: "@once" }, async ({ page }) => {
  const result = await page.evaluate(async () => ({
    absent: await caught(() => bf.createDevice({ wasmUrl: "/absent.wasm" })),
    page: await caught(() => bf.createDevice({ wasmUrl: "/blank.html" })),
    model: await caught(() => models.loadModel("/fixtures/llama/tied", { wasmUrl: "/blank.html" })),
    one: await (await openDevice({ wasmUrl: "/dist/tensors.wasm?v=1" })).ones([]).item(),
  }));
  expect(result).toEqual({
    absent: error("InternalError", "wasm", /absent\.wasm \(HTTP 404\)/),
    page: error("InternalError", "wasm", /HTML page/),
    model: error("InternalError", "wasm", /HTML page/),
    one: 1,
  });
});

test("a wasm file or a worker that stalls is an error", { tag: "@no-webgpu" }, async ({ page, server }) => {
  server.intercept = (path, response) => {
    if (!path.startsWith("/stalls")) return false;
    response.writeHead(200, { "content-type": "text/javascript" }).write(" ");
    return true;
  };
  await page.clock.install();
  const failures = page.evaluate(() =>
    Promise.all([
      caught(() => bf.createDevice({ wasmUrl: "/stalls.wasm" })),
      caught(() => models.loadModel("/fixtures/llama/tied", { workerUrl: "/stalls.js" })),
    ]),
  );
  await page.waitForResponse("**/stalls.wasm");
  let settled = false;
  void failures.finally(() => (settled = true));
  await expect.poll(() => page.clock.fastForward(61_000).then(() => settled)).toBe(true);
  expect(await failures).toEqual([
    error("InternalError", "wasm", /stalls\.wasm.*download failed/),
    error("InternalError", "worker", /stalls\.js did not start in 60 s/),
  ]);
  expect(await page.evaluate(async () => (await openDevice()).ones([]).item())).toBe(1);
});

test(
  "a page that uses only tensors never loads the larger build",
  { tag: "@once" },
  async ({ page, server }) => {
    await page.evaluate(() => openDevice().then(() => undefined));
    expect(server.requests.filter((path) => /wasm|worker/.test(path))).toEqual(["/dist/tensors.wasm"]);
  },
);
