// The package on Firefox's WebGPU, whose shader compiler and timing are not Chromium's.

import { expect } from "@playwright/test";
import { test as base, defineGlobals } from "../page";
import { launchFirefox } from "./firefox";
import { checkChat, checkTensors, type Evaluate } from "./portable";

/** On Linux WebGPU is off by default, and a software adapter is on the blocklist. */
const WEBGPU = { "dom.webgpu.enabled": true, "gfx.webgpu.ignore-blocklist": true };

const test = base.extend<{ evaluate: Evaluate }>({
  evaluate: async ({ server }, use) => {
    const browser = await launchFirefox(WEBGPU);
    try {
      const page = await browser.newPage();
      const errors: string[] = [];
      page.on("pageerror", (error) => errors.push(String(error)));
      await page.goto(`${server.origin}/blank.html`);
      await page.evaluate(defineGlobals, { webgpu: true, dist: "/dist" });
      await use(page.evaluate.bind(page) as Evaluate);
      expect(errors).toEqual([]);
    } finally {
      await browser.close();
    }
  },
});

test.describe("Firefox's WebGPU", { tag: "@webgpu" }, () => {
  for (const kernel of ["software", "hardware"]) {
    test(`runs tensors and a model with the ${kernel} kernels`, async ({ evaluate }) => {
      await checkTensors(evaluate, { kernel });
      await checkChat(evaluate, { kernel });
    });
  }

  test("a read does not wait for its timer of 100 ms", async ({ evaluate }) => {
    const { hurried, plain } = await evaluate(async () => {
      const x = (await openDevice()).ones([]);
      const medianMs = async () => {
        const times = [];
        while (times.length < 21) {
          const start = performance.now();
          await x.add(1).item();
          times.push(performance.now() - start);
        }
        return times.sort((a, b) => a - b)[10];
      };
      const hurried = await medianMs();
      const submit = Reflect.get(GPUQueue.prototype, "submit");
      GPUQueue.prototype.submit = function (commands) {
        if ([...commands].length > 0) submit.call(this, commands);
      };
      return { hurried, plain: await medianMs() };
    }, null);
    console.log(
      `A read in Firefox takes ${hurried?.toFixed(1)} ms, and ${plain?.toFixed(1)} ms without empty lists.`,
    );
    expect(hurried).toBeLessThan(50);
  });
});
