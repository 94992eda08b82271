import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { inRepository, test } from "../page";

interface Shader {
  name: string;
  source: string;
}

test(
  "every shader variant makes a pipeline within the default limits",
  { tag: "@webgpu" },
  async ({ page }) => {
    const shaders = JSON.parse(readFileSync(inRepository("target/shaders.json"), "utf8")) as Shader[];
    expect(shaders.length).toBeGreaterThan(0);

    const failures = await page.evaluate(async (shaders) => {
      const adapter = await navigator.gpu.requestAdapter();
      if (!adapter) throw new Error("this browser has no WebGPU adapter");
      if (!adapter.features.has("subgroups")) throw new Error("the adapter lacks subgroups");
      const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });

      const failures: string[] = [];
      for (const { name, source } of shaders) {
        const module = device.createShaderModule({ code: source });
        const compute = { module, entryPoint: "main" };
        try {
          await device.createComputePipelineAsync({ layout: "auto", compute });
        } catch (error) {
          const { messages } = await module.getCompilationInfo();
          const lines = messages.map((m) => `line ${m.lineNum}: ${m.message}`);
          failures.push(`${name}: ${lines.join("; ")} (${String(error)})`);
        }
      }
      // A lost device accepts every pipeline, but cannot map a buffer.
      const MAP_READ = 1; // both the usage and the mode
      await device.createBuffer({ size: 4, usage: MAP_READ }).mapAsync(MAP_READ);
      return failures;
    }, shaders);
    expect(failures).toEqual([]);
  },
);
