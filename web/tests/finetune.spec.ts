import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { BINARY, chat, error, inRepository, test, TINY } from "./page";

const fixture = (path: string) => readFileSync(inRepository(`tests/fixtures/${path}`), "utf8");
const EXAMPLES = [{ text: "Ahoy!" }, { prompt: "Hi", completion: "Ho" }];

test("training gives PEFT's losses, from an adapter of PEFT's", async ({ page }) => {
  const expected = JSON.parse(fixture("lora/gemma3/expected.json")) as Record<string, number[]>;
  const got = await page.evaluate(async (data) => {
    const paths = ["families/gemma3/config.json", "families/gemma3/model.safetensors"];
    const file = async (path: string) =>
      new File([await (await fetch(`/fixtures/${path}`)).blob()], path.replace(/.*\//, ""));
    const files = await Promise.all(
      [...paths, "lora/tokenizer.json", "lora/tokenizer_config.json"].map(file),
    );
    const model = await openModel(files, { lora: "/fixtures/lora/gemma3", dtype: "f32" });
    const heard: (number | null)[][] = [];
    const result = await model.finetune(new Blob(["\uFEFF", data.replaceAll("\n", "\r\n")]), {
      ...{ steps: 20, batchSize: 3, maxLength: 96, shuffle: false, validation: data, validateEvery: 20 },
      ...{ learningRate: 0.01, warmup: 3, weightDecay: 0.1, maxGradNorm: 0.5 },
      onStep: ({ step, steps, loss, validationLoss }) => heard.push([step, steps, loss, validationLoss]),
    });
    return { ...result, files: result.files.map(({ name }) => name), heard };
  }, fixture("lora/data.jsonl"));

  const near = (values: number[] = []) => values.map((value) => expect.closeTo(value, 3));
  expect(got.losses).toEqual(near(expected.losses));
  expect(got.validationLosses.map(({ loss }) => loss)).toEqual(near(expected.validation));
  const last = got.validationLosses[1]?.loss;
  expect(got.heard).toEqual(got.losses.map((loss, i) => [i + 1, 20, loss, i === 19 ? last : null]));
  expect(got).toMatchObject({
    examples: 8,
    skipped: 2,
    files: ["adapter_config.json", "adapter_model.safetensors"],
  });
  expect(Math.min(got.tokensPerS, got.peakDeviceBytes)).toBeGreaterThan(0);
});

test("a trained adapter loads again, here and natively", async ({ page }, { outputDir }) => {
  const got = await page.evaluate(
    async ({ source, examples, ids }) => {
      const model = await openModel(source, { dtype: "f32" });
      const score = async (scorer = model) => (await scorer.score(ids)).perplexity;
      const before = await score();
      const { files } = await model.finetune(examples, { steps: 6, learningRate: 0.01, targets: ["v_proj"] });
      const unchanged = await score();
      await model.setLora(files);
      const refused = await caught(() => model.setLora("/fixtures/lora/odd"));
      const [swapped, loaded] = [
        await score(),
        await score(await openModel(source, { dtype: "f32", lora: files })),
      ];
      await model.setLora(null);
      const contents = files.map(async (file) => [file.name, [...(await file.bytes())]] as const);
      return {
        before,
        unchanged,
        refused,
        swapped,
        loaded,
        removed: await score(),
        files: await Promise.all(contents),
      };
    },
    { source: TINY, examples: EXAMPLES, ids: chat.prompt_tokens },
  );
  const { before, swapped } = got;
  expect(got).toMatchObject({ unchanged: before, removed: before, loaded: swapped });
  expect(got.refused).toEqual(error("FileError", "format", /another model's/));
  expect(Math.abs(Number(swapped) / Number(before) - 1)).toBeGreaterThan(0.01);

  mkdirSync(outputDir, { recursive: true });
  for (const [name, bytes] of got.files) writeFileSync(`${outputDir}/${name}`, Uint8Array.from(bytes));
  const model = [
    "--model",
    inRepository(`tests${TINY}`),
    "--lora",
    outputDir,
    "--dtype",
    "f32",
    "--backend",
    "cpu",
  ];
  const native = execFileSync(BINARY, ["score", ...model, "--ids", chat.prompt_tokens.join(), "--json"]);
  const { perplexity } = JSON.parse(native.toString()) as { perplexity: number };
  expect(perplexity / Number(swapped)).toBeCloseTo(1, 3);
});

test("a run that is cancelled or fails frees its memory, and a long one keeps it flat", async ({ page }) => {
  const got = await page.evaluate(
    async ({ source, examples, steps }) => {
      const model = await openModel(source);
      const live = async () => (await model.memory()).liveBytes;
      const idle = await live();
      const [controller, during] = [new AbortController(), [] as Promise<number>[]];
      const cancelled = await caught(() =>
        model.finetune([{ text: "a" }], {
          ...{ steps: 1e6, targets: ["1.mlp.up_proj"], signal: controller.signal },
          onStep: ({ step }) => (step === steps ? controller.abort("enough") : during.push(live())),
        }),
      );
      const fail = () => {
        throw new RangeError("mine");
      };
      const failures = {
        callback: await caught(() => model.finetune(examples, { onStep: fail })),
        diverged: await caught(() => model.finetune(examples, { steps: 3, learningRate: 1e30 })),
        rescued: await model.finetune(examples, { steps: 3, learningRate: 1e30 }).then(
          () => [],
          (failure: unknown) => (failure as { files: File[] }).files.map(({ name }) => name),
        ),
        record: await caught(() => model.finetune([...examples, { txt: "a" }])),
        file: await caught(() => model.finetune(examples, { validation: new File(["\n{"], "mine.jsonl") })),
        option: await caught(() => model.finetune(examples, { epochs: 1 } as never)),
        data: await caught(() => model.finetune(7 as never)),
      };
      const sizes = await Promise.all(during);
      return {
        cancelled,
        ...failures,
        heard: sizes.length,
        sizes: new Set(sizes).size,
        left: (await live()) - idle,
      };
    },
    { source: TINY, examples: EXAMPLES, steps: 200 },
  );
  expect(got).toEqual({
    cancelled: { name: "enough" },
    callback: { name: "RangeError: mine" },
    diverged: error("ModelError", "overflow", /not finite/),
    rescued: ["adapter_config.json", "adapter_model.safetensors"],
    record: error("FileError", "format", /^data: line 3: /),
    file: error("FileError", "format", /^mine\.jsonl: line 2: /),
    option: error("ArgumentError", "argument", /epochs/),
    data: error("ArgumentError", "argument", /a Blob or an array/),
    heard: 199,
    sizes: 1,
    left: 0,
  });
});

test(
  "a cancelled run gives its reason, with the adapter of its last step",
  { tag: "@once" },
  async ({ page }) => {
    const got = await page.evaluate(
      async ({ source, examples }) => {
        const model = await openModel(`${source}?signature=secret`);
        const settings = { schedule: "constant", learningRate: 0.01, targets: ["v_proj"] } as const;
        const contents = (files: File[] = []) =>
          Promise.all(files.map(async (file) => (await file.bytes()).join()));
        const cancel = async (at: number, reason?: unknown) => {
          const controller = new AbortController();
          const { signal } = controller;
          const onStep = ({ step }: { step: number }) => step === at && controller.abort(reason);
          const run = model.finetune(examples, { ...settings, steps: 50, signal, onStep });
          if (at === 0) controller.abort(reason);
          const thrown = await run.catch((error: unknown) => error);
          const { files } = Object(thrown) as { files?: File[] };
          return {
            isReason: thrown === signal.reason,
            files: await contents(files),
            last: await contents(model.lastAdapter),
          };
        };
        const early = await cancel(0);
        const [plain, text] = [await cancel(2), await cancel(3, "enough")];
        const finish = async (steps: number) =>
          (await model.finetune(examples, { ...settings, steps })).files;
        const [two, three] = [await finish(2), await finish(3)];
        return {
          early,
          plain,
          text,
          two: await contents(two),
          three: await contents(three),
          config: await two[0]?.text(),
        };
      },
      { source: TINY, examples: EXAMPLES },
    );
    expect(got.two).not.toEqual(got.three);
    expect(got.early).toEqual({ isReason: true, files: [], last: [] });
    expect(got.plain).toEqual({ isReason: true, files: got.two, last: got.two });
    expect(got.text).toEqual({ isReason: true, files: [], last: got.three });
    expect(got.config).not.toContain("secret");
  },
);
