// The checks that run in Firefox and in WebKit, through whatever drives that browser.

import { expect } from "@playwright/test";
import type { DeviceOptions } from "../../package/dist/types/index.js";
import { chat, TINY } from "../page";

/** Runs `work` in a page that has the tests' globals. Its argument and its result must be JSON. */
export type Evaluate = <Argument, Result>(
  work: (argument: Argument) => Promise<Result>,
  argument: Argument,
) => Promise<Result>;

type Kernel = Pick<DeviceOptions, "kernel">;

export async function checkTensors(evaluate: Evaluate, options: Kernel = {}): Promise<void> {
  // Whole numbers, so that f32 holds every sum exactly, in a shape that fills no tile.
  const matrix = (rows: number, columns: number) =>
    Array.from({ length: rows }, (_, i) =>
      Array.from({ length: columns }, (_, j) => ((7 * i + 3 * j) % 11) - 5),
    );
  const [a, b] = [matrix(37, 70), matrix(45, 70)];
  const product = a.map((x) => b.map((y) => x.reduce((sum, value, k) => sum + value * (y[k] ?? NaN), 0)));

  const got = await evaluate(
    async ({ a, b, options }) => {
      const device = await openDevice(options);
      const linear = (rows: number[][]) =>
        device
          .tensor(rows, { dtype: "f32" })
          .linear(device.tensor(b, { dtype: "f32" }))
          .toArray();
      const wide = device.tensor([0.1, 70_000, 257, 259], { dtype: "f32" });
      return {
        matmul: await linear(a),
        matvec: await linear(a.slice(0, 1)),
        bf16: await wide.to("bf16").toArray(),
        f16: String(await wide.to("f16").toArray()),
        softmax: await device.tensor([1000, 1000, 1000, 1000]).softmax(0).toArray(),
        sum: await device.ones([4096]).sum().item(),
      };
    },
    { a, b, options },
  );
  expect(got).toEqual({
    matmul: product,
    matvec: product.slice(0, 1),
    bf16: [0.10009765625, 70_144, 256, 260],
    f16: "0.0999755859375,Infinity,257,259",
    softmax: [0.25, 0.25, 0.25, 0.25],
    sum: 4096,
  });
}

/** The greedy answer of the tiny model at `source` is transformers'. So is one that is drawn from a single token. */
export async function checkChat(evaluate: Evaluate, options: Kernel = {}, source = TINY): Promise<void> {
  const got = await evaluate(
    async ({ source, prompt, options }) => {
      const warnings: string[] = [];
      const model = await openModel(source, { ...options, onWarning: (text) => warnings.push(text) });
      const greedy = await model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish();
      const drawn = await model
        .generate(prompt, { maxTokens: 12, temperature: 1, topK: 8, topP: 1e-6 })
        .finish();
      model.dispose();
      return { greedy, drawn, warnings };
    },
    { source, prompt: chat.prompt, options },
  );
  expect(got).toEqual({ greedy: chat.text, drawn: chat.text, warnings: [] });
}
