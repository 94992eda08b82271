// The contenders at embedding, as they run in the page.

import { env, pipeline } from "@huggingface/transformers";

const FILES = [
  "config.json",
  "model.safetensors",
  "modules.json",
  "sentence_bert_config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "1_Pooling/config.json",
];
const BATCH = 32;

Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/models/" });
Object.assign(env, { useBrowserCache: false, useWasmCache: false });
Object.assign(env.backends.onnx.wasm, { numThreads: 1, wasmPaths: "/onnxruntime/" });

async function ours(backend) {
  const { loadModel } = await import("/dist/models.js");
  const fetched = async (name) => new File([await (await fetch(`/models/original/${name}`)).blob()], name);
  const model = await loadModel(await Promise.all(FILES.map(fetched)), { backend, dtype: "bf16" });
  return { embed: (texts) => model.embed(texts), dispose: () => model.dispose() };
}

async function theirs(backend) {
  const device = backend === "gpu" ? "webgpu" : "wasm";
  const extract = await pipeline("feature-extraction", "onnx", { device, dtype: "fp32" });
  async function embed(texts) {
    const vectors = [];
    for (let first = 0; first < texts.length; first += BATCH) {
      const batch = await extract(texts.slice(first, first + BATCH), { pooling: "mean", normalize: true });
      vectors.push(...batch.tolist());
    }
    return vectors;
  }
  return { embed, dispose: () => extract.dispose() };
}

/** The median sentences a second of brainfloat and of transformers.js, over interleaved rounds. */
export async function measure(backend, unsorted, rounds) {
  // In this order the peer pads least.
  const texts = unsorted.toSorted((a, b) => a.length - b.length);
  const contenders = [await ours(backend), await theirs(backend)];
  const firsts = [];
  for (const { embed } of contenders) firsts.push((await embed(texts.slice(0, BATCH)))[0]);
  const cosine = firsts[1].reduce((sum, value, i) => sum + value * firsts[0][i], 0);
  if (!(cosine > 0.9995)) throw new Error(`the two disagree, with a cosine of ${cosine}`);

  const speeds = [[], []];
  for (let round = 0; round < rounds; round++) {
    for (const [side, { embed }] of contenders.entries()) {
      const start = performance.now();
      await embed(texts);
      speeds[side].push((1000 * texts.length) / (performance.now() - start));
    }
  }
  for (const { dispose } of contenders) await dispose();
  return speeds.map((all) => all.sort((a, b) => a - b)[rounds >> 1]);
}
