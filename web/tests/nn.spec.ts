import { expect } from "@playwright/test";
import type { Tensor } from "../package/dist/types/index.js";
import { run, test } from "./example";

test("a network loads, trains and saves as in PyTorch", async ({ page }) => {
  const got = await page.evaluate(async () => {
    const { nn } = bf;
    const device = await openDevice({ dtype: "f32" });
    class Network extends nn.Module {
      embed = new nn.Embedding(device, 11, 6);
      conv = new nn.Conv1d(device, 6, 4, 3, { padding: 1, groups: 2 });
      image = new nn.Sequential(
        new nn.Conv2d(device, 1, 4, [2, 3], { stride: [1, 2], bias: false }),
        new nn.BatchNorm(device, 4),
        (x) => x.tanh(),
        new nn.GroupNorm(device, 2, 4),
      );
      blocks = [
        new nn.Linear(device, 24, 6),
        new nn.LayerNorm(device, 6),
        new nn.RmsNorm(device, 6, { eps: 1e-6 }),
      ];
      head = { weight: this.embed.weight, owner: this };

      forward(ids: Tensor) {
        const x = this.conv.forward(this.embed.forward(ids).transpose(1, 2)).unsqueeze(1);
        const hidden = this.blocks.reduce((x, block) => block.forward(x), this.image.forward(x).flatten(1));
        return hidden.linear(this.head.weight);
      }
    }
    const recorded = (name: string) => device.load(`/fixtures/nn/${name}.safetensors`);
    const [before, after] = [await recorded("before"), await recorded("after")];
    const { ids, labels, logits } = (await recorded("run")) as Record<"ids" | "labels" | "logits", Tensor>;
    const network = new Network();
    const groups = [
      { params: network.parameters().filter((p) => p.dim() > 1) },
      { params: network.parameters().filter((p) => p.dim() === 1), learningRate: 0.03, weightDecay: 0 },
    ];
    const optimizer = bf.Optimizer.adamw(groups, { learningRate: 0.01, weightDecay: 0.5, eps: 1e-3 });
    network.loadStateDict(before);
    const refusals = [{ ...after, x: ids }, { ...after, "conv.bias": ids }, {}];
    const messages = [];
    for (const state of refusals) messages.push((await caught(() => network.loadStateDict(state))).message);
    for (let step = 0; step < 3; step++) {
      device.scope(() => optimizer.step(network.forward(ids).crossEntropy(labels).backward()));
    }
    const saved = await device.load(await bf.save("network.safetensors", network.stateDict()));
    const pairs = Object.entries(after).map(([name, wanted]) => [saved[name], wanted] as [Tensor, Tensor]);
    pairs.push([network.eval().forward(ids), logits]);
    const errors = pairs.map(([a, b]) => a.to("f32").sub(b.to("f32")).abs().max().item());
    return {
      names: [saved, after].map((state) => Object.keys(state).sort()),
      worst: Math.max(...(await Promise.all(errors))),
      messages,
    };
  });
  expect(got.names[0]).toEqual(got.names[1]);
  expect(got.worst).toBeLessThan(1e-4);
  expect(got.messages).toEqual(
    [/only the module's names, got "x"/, /\[4\] for "conv.bias"/, /"embed.weight", got none/].map((cause) =>
      expect.stringMatching(cause),
    ),
  );
});

test("dropout follows the mode, and wrong arguments are named", { tag: "@once" }, async ({ page }) => {
  const got = await page.evaluate(async () => {
    const { nn } = bf;
    const device = await openDevice();
    const network = new nn.Sequential(new nn.Dropout(0.5));
    const x = device.ones([64], { requiresGrad: true });
    const dropped = async () => (await network.forward(x).toFloat32Array()).join("");
    const mistakes = [
      () => bf.checkpoint([x], (x) => network.forward(x)),
      () => new nn.Linear(4 as never, 4, 4),
      () => new nn.Linear(device, 4, 0.5),
      () => new nn.Linear(device, 4, 4, { biases: true } as never),
      () => new nn.Conv2d(device, 4, 4, 3, { groups: 3 }),
      () => bf.Optimizer.sgd([{ params: [x], lr: 1 } as never]),
    ];
    const messages = [];
    for (const mistake of mistakes) messages.push((await caught(mistake)).message);
    const training = [await dropped(), await dropped()];
    network.eval();
    const bytes = device.liveBytes;
    new nn.BatchNorm(device, 3).dispose();
    return { messages, training, leaked: device.liveBytes - bytes, evaluating: await dropped() };
  });
  expect(got.training.join("")).toMatch(/^[02]{128}$/);
  expect([new Set(got.training).size, got.evaluating, got.leaked]).toEqual([2, "1".repeat(64), 0]);
  const causes = ["fixed seed", "`device`", "`outputs`", "biases", "`groups`", "lr"];
  expect(got.messages).toEqual(causes.map((cause) => expect.stringContaining(cause)));
});

test(
  "the GPT example learns its sentence, and writes it after loading",
  { tag: "@no-webgpu" },
  ({ install }) => {
    const sentence = "a float of sixteen bits keeps the range and gives up the digits. ";
    expect(run(install("gpt"), "node", "main.js").split("\n").at(-2)).toBe(sentence);
  },
);
