// What the worker does for each request.

import * as wasm from "../generated/models.js";
import { instantiate } from "../io/wasm.js";
import { call, callAsync } from "../runtime/bridge.js";
import { toError, toFailure } from "../runtime/failure.js";
import { fromJson } from "../runtime/json.js";
import type { DeviceInfo } from "../runtime/types.js";
import { Caches } from "./caches.js";
import { validationIn, withDatasets } from "./datasets.js";
import { Loader } from "./loader.js";
import type { Place } from "./place.js";
import type { Data, Load, Methods, ModelInfo, Notice, Question, Run, Trained } from "./protocol.js";
import type { Source } from "./source.js";
import type {
  Audit,
  Evaluation,
  KernelCheck,
  Memory,
  ModelSpeed,
  Preview,
  Progress,
  Score,
  TrainingStep,
} from "./types.js";

/** Within one file or phase, progress is reported at most this often. */
const PROGRESS_MS = 50;
const NONE = -1;
/** The examples that a preview shows. */
const PREVIEWED = 3;

export class Session implements Methods {
  readonly #notify: (notice: Notice) => void;
  /** The handle of each answer, run and evaluation, by the page's number for it. */
  readonly #jobs = new Map<number, number>();
  readonly #caches = new Caches();
  #memory: WebAssembly.Memory | undefined;
  #device = NONE;
  /** The model without an adapter, and the one in use, which may be the same. */
  #base = NONE;
  #model = NONE;
  #tokenizer = NONE;
  #hubId: string | undefined;
  readonly #loader = new Loader({
    report: (progress) => this.#report(progress),
    warn: (warning) => this.#notify({ warning }),
  });
  #cache = false;
  #lastReport = { about: "", time: 0 };
  #lateReport: ReturnType<typeof setTimeout> | undefined;

  constructor(notify: (notice: Notice) => void) {
    this.#notify = notify;
  }

  async load({
    wasmUrl,
    place,
    lora,
    token,
    cache,
    randomWeights,
    deviceOptions,
    modelOptions,
  }: Load): Promise<ModelInfo> {
    this.#cache = cache;
    this.#loader.token = token;
    this.#memory = (await instantiate(wasm, new URL(wasmUrl))).memory;
    this.#device = await callAsync(() => wasm.openDevice(deviceOptions));
    const opened = this.#status().info;
    this.#notify({ device: opened });

    const report = (done: number, total: number) => this.#report({ phase: "load", done, total });
    const loadFrom = (source: Source) =>
      callAsync<number>(() => wasm.loadModel(this.#device, source, modelOptions, report));
    // The adapter is read first, so that a bad one is refused before the weights are fetched.
    const adapter = lora && (await this.#readAdapter(lora));
    this.#model = this.#base = await this.#loader.load(
      place,
      randomWeights ? "config" : "model",
      cache,
      loadFrom,
    );
    this.#hubId = "url" in place ? place.hubId : undefined;
    // Loading checks the model's kernels, which can change the variants or even the device.
    wasm.release(this.#device);
    this.#device = wasm.modelDevice(this.#base);
    const { fallback } = this.#status().info;
    if (fallback && fallback !== opened.fallback) this.#notify({ warning: fallback });
    return this.#adapt(adapter);
  }

  async checkKernels(wasmUrl: string, deviceOptions: string): Promise<KernelCheck[]> {
    await instantiate(wasm, new URL(wasmUrl));
    const onResult = (json: string) => this.#notify({ check: fromJson(json) as KernelCheck });
    return report(() => wasm.checkKernels(deviceOptions, onResult));
  }

  async loadTokenizer({
    wasmUrl,
    place,
    token,
    cache,
  }: Parameters<Methods["loadTokenizer"]>[0]): Promise<number> {
    await instantiate(wasm, new URL(wasmUrl));
    this.#loader.token = token;
    this.#tokenizer = await this.#loader.load(place, "config", cache, (source) =>
      callAsync(() => wasm.loadTokenizer(source)),
    );
    return call(() => wasm.vocabularySize(this.#tokenizer));
  }

  tokenize(text: string): number[] {
    return [...call(() => wasm.tokenize(this.#tokenizer, text))];
  }

  detokenize(tokens: string): string {
    return call(() => wasm.detokenize(this.#tokenizer, tokens));
  }

  /** Lets the device tune itself until its next work, unless an answer or a run is open. */
  rest(): void {
    if (this.#model === NONE || this.#jobs.size > 0) return;
    // If tuning fails, the device keeps the tiles that it has.
    wasm.tuneWhileIdle(this.#device).catch(() => undefined);
  }

  memory(): Memory {
    const { liveBytes, peakBytes } = this.#status();
    return { liveBytes, peakBytes, wasmBytes: this.#memory?.buffer.byteLength ?? 0 };
  }

  encode(text: string): number[] {
    return [...call(() => wasm.encode(this.#model, text))];
  }

  decode(tokens: string): string {
    return call(() => wasm.decode(this.#model, tokens));
  }

  generate(job: number, { prompt, options, keeper }: Question): ReturnType<Methods["generate"]> {
    if (keeper === undefined) this.#caches.forget("model");
    const handle = this.#caches.lend(keeper, () => call(() => wasm.newGeneration(this.#model)));
    this.#jobs.set(job, handle);
    const started = call(() => wasm.generate(handle, prompt, options, typeof keeper === "number"));
    return fromJson(started) as ReturnType<Methods["generate"]>;
  }

  forget(chat: number): void {
    this.#caches.forget(chat);
  }

  readPrompt(job: number): ReturnType<Methods["readPrompt"]> {
    return report(() => wasm.readPrompt(this.#handle(job)));
  }

  next(job: number): ReturnType<Methods["next"]> {
    return report(() => wasm.next(this.#handle(job)));
  }

  startBatch(job: number, prompts: string[], options: string): void {
    this.#caches.forget("model");
    const handle = call(() => wasm.startBatch(this.#model, options));
    this.#jobs.set(job, handle);
    for (const [index, prompt] of prompts.entries()) {
      try {
        call(() => wasm.addToBatch(handle, prompt));
      } catch (error) {
        const { code, message } = toFailure(error);
        throw toError({ code, message: `prompts[${index}]: ${message}` });
      }
    }
  }

  stepBatch(job: number): ReturnType<Methods["stepBatch"]> {
    return report(() => wasm.stepBatch(this.#handle(job)));
  }

  startEmbedding(job: number, query: string | undefined, texts: string[], options: string): void {
    const handle = call(() => wasm.startEmbedding(this.#model, query, texts, options));
    this.#jobs.set(job, handle);
  }

  stepEmbedding(job: number): ReturnType<Methods["stepEmbedding"]> {
    return callAsync(() => wasm.stepEmbedding(this.#handle(job)));
  }

  end(job: number): void {
    call(() => this.#caches.takeBack(this.#handle(job)));
    this.#jobs.delete(job);
  }

  score(text: string): Promise<Score> {
    return report(() => wasm.score(this.#model, text));
  }

  audit(prompt: string, options: string): Promise<Audit> {
    return report(() => wasm.audit(this.#model, prompt, options));
  }

  bench(options: string): Promise<ModelSpeed> {
    this.#caches.forget("model");
    return report(() => wasm.benchModel(this.#model, options));
  }

  async setLora(place: Place | undefined): Promise<ModelInfo> {
    return this.#adapt(place && (await this.#readAdapter(place)));
  }

  finetune(job: number, { data, validation = validationIn(data), options }: Run): Promise<void> {
    this.#caches.forget();
    return withDatasets(async (read) => {
      const examples = await read(data, "train");
      const heldOut = validation && (await read(validation, "validation"));
      this.#jobs.set(
        job,
        call(() => wasm.finetune(this.#model, examples, heldOut, options)),
      );
    });
  }

  preview(job: number): Preview {
    return fromJson(call(() => wasm.preview(this.#handle(job), PREVIEWED))) as Preview;
  }

  step(job: number): Promise<TrainingStep | null> {
    return report(() => wasm.trainStep(this.#handle(job)));
  }

  async result(job: number): Promise<Trained> {
    const [json, texts, weights] = await callAsync<[string, string, Trained["weights"]]>(() =>
      wasm.trainResult(this.#handle(job), this.#hubId),
    );
    return {
      report: fromJson(json) as Trained["report"],
      texts: fromJson(texts) as Trained["texts"],
      weights,
    };
  }

  evaluate(job: number, data: Data, options: string): Promise<number> {
    return withDatasets(async (read) => {
      const examples = await read(data, "test");
      const handle = call(() => wasm.evaluate(this.#model, examples, options));
      this.#jobs.set(job, handle);
      return call(() => wasm.questions(handle));
    });
  }

  answer(job: number): Promise<void> {
    return callAsync(() => wasm.answer(this.#handle(job)));
  }

  evaluation(job: number): Promise<Evaluation> {
    return report(() => wasm.evaluationReport(this.#handle(job)));
  }

  /** Frees the GPU's memory now, and not when the browser gets round to collecting the worker. */
  async close(): Promise<void> {
    if (this.#device !== NONE) wasm.destroy(this.#device);
    await this.#loader.abort();
  }

  #handle(job: number): number {
    return this.#jobs.get(job) ?? NONE;
  }

  #readAdapter(place: Place): Promise<number> {
    return this.#loader.load(place, "adapter", this.#cache, (source) =>
      callAsync(() => wasm.readAdapter(source)),
    );
  }

  /** Puts the adapter in `files` to use, or none. If it does not fit, the model stays as it was. */
  async #adapt(files: number | undefined): Promise<ModelInfo> {
    let next = this.#base;
    if (files !== undefined) next = await callAsync<number>(() => wasm.withAdapter(this.#base, files));
    if (this.#model !== this.#base) wasm.release(this.#model);
    this.#model = next;
    this.#caches.forget();
    return fromJson(call(() => wasm.modelInfo(next))) as ModelInfo;
  }

  #status() {
    return fromJson(call(() => wasm.deviceStatus(this.#device))) as Memory & { info: DeviceInfo };
  }

  #report(progress: Progress): void {
    const [about, time] = ["file" in progress ? progress.file : progress.phase, performance.now()];
    const tooSoon = about === this.#lastReport.about && time < this.#lastReport.time + PROGRESS_MS;
    clearTimeout(this.#lateReport);
    if (tooSoon && progress.done !== progress.total) {
      // If a download stalls now, no later report would take this one's place.
      this.#lateReport = setTimeout(() => this.#report(progress), PROGRESS_MS);
      return;
    }
    this.#lastReport = { about, time };
    this.#notify({ progress });
  }
}

async function report<T>(work: () => Promise<unknown>): Promise<T> {
  return fromJson(await callAsync(work)) as T;
}
