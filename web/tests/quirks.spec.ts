// What the package does for other browsers' WebGPU, with Chromium acting their part.

import { expect } from "@playwright/test";
import { test } from "./page";

test.describe("WebGPU", { tag: "@webgpu" }, () => {
  test("a limit that the adapter does not list is not asked for", async ({ page }) => {
    const { asked, one, isRestored } = await page.evaluate(async () => {
      // As in Firefox before version 151.
      for (const name of Object.keys(GPUSupportedLimits.prototype)) {
        if (/In(Vertex|Fragment)Stage$/.test(name))
          Reflect.deleteProperty(GPUSupportedLimits.prototype, name);
      }
      const asked: string[] = [];
      const request = Reflect.get(GPUAdapter.prototype, "requestDevice");
      function spy(this: GPUAdapter, descriptor?: GPUDeviceDescriptor) {
        asked.push(...Object.keys(descriptor?.requiredLimits ?? {}));
        return request.call(this, descriptor);
      }
      GPUAdapter.prototype.requestDevice = spy;
      const one = await (await openDevice()).ones([]).item();
      return { asked, one, isRestored: GPUAdapter.prototype.requestDevice === spy };
    });
    expect(asked).toContain("maxStorageBufferBindingSize");
    expect(asked.filter((name) => name.endsWith("Stage") && !name.endsWith("PerShaderStage"))).toEqual([]);
    expect({ one, isRestored }).toEqual({ one: 1, isRestored: true });
  });

  test("empty lists are submitted while a read waits, and only then", async ({ page }) => {
    const result = await page.evaluate(async () => {
      const device = await openDevice();
      const pause = () => new Promise((resolve) => setTimeout(resolve, 200));
      let empty = 0;
      const submit = Reflect.get(GPUQueue.prototype, "submit");
      GPUQueue.prototype.submit = function (commands) {
        if ([...commands].length === 0) empty++;
        submit.call(this, commands);
      };
      const counted = async (work: () => Promise<unknown>) => {
        const before = empty;
        await work();
        return empty - before;
      };
      // A shader that is new to a software adapter takes it many times as long as the timer.
      const waiting = await counted(() => device.ones([256, 256]).exp().softmax(1).sum().item());
      const afterwards = await counted(pause);
      const abandoned = caught(() => device.ones([256, 256]).sin().sum().item());
      device.dispose();
      await abandoned;
      return { waiting, afterwards, afterDisposal: await counted(pause) };
    });
    expect(result.waiting).toBeGreaterThan(0);
    expect(result).toMatchObject({ afterwards: 0, afterDisposal: 0 });
  });
});
