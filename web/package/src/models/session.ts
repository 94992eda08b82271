// What the worker does for each request.

import { call, callAsync, fromJson, instantiate } from "../bridge.js";
import { fromBlob } from "../bytes.js";
import * as wasm from "../generated/models.js";
import type { DeviceInfo } from "../types.js";
import { Loader } from "./loader.js";
import type { Place } from "./place.js";
import type { DataFile, Load, Methods, ModelInfo, Notice, Trained } from "./protocol.js";
import type { Source } from "./source.js";
import type { Audit, Memory, ModelSpeed, Progress, Score, TrainingStep } from "./types.js";

/** Within one file or phase, progress is reported at most this often. */
const PROGRESS_MS = 50;
const NONE = -1;
/** One byte past the limit for training data, which the core then refuses. */
const DATA_BYTES = 2 ** 28 + 1;

export class Session implements Methods {
  readonly #notify: (notice: Notice) => void;
  readonly #answers = new Map<number, number>();
  readonly #runs = new Map<number, number>();
  #memory: WebAssembly.Memory | undefined;
  #device = NONE;
  /** The model without an adapter, and the one in use, which may be the same. */
  #base = NONE;
  #model = NONE;
  #hubId: string | undefined;
  readonly #loader = new Loader({
    report: (progress) => this.#report(progress),
    warn: (warning) => this.#notify({ warning }),
  });
  #cache = false;
  #lastReport = { about: "", time: 0 };

  constructor(notify: (notice: Notice) => void) {
    this.#notify = notify;
  }

  async load({
    wasmUrl,
    place,
    lora,
    cache,
    randomWeights,
    deviceOptions,
    modelOptions,
  }: Load): Promise<ModelInfo> {
    this.#cache = cache;
    this.#memory = (await instantiate(wasm, new URL(wasmUrl))).memory;
    this.#device = await callAsync(() => wasm.openDevice(deviceOptions));
    this.#notify({ device: this.#status().info });

    const report = (done: number, total: number) => this.#report({ phase: "load", done, total });
    const loadFrom = (source: Source) =>
      callAsync<number>(() => wasm.loadModel(this.#device, source, modelOptions, report));
    // An adapter that will be refused is, before the weights are fetched.
    const adapter = lora && (await this.#readAdapter(lora));
    this.#model = this.#base = await this.#loader.load(
      place,
      randomWeights ? "config" : "model",
      cache,
      loadFrom,
    );
    this.#hubId = "url" in place ? place.hubId : undefined;
    await this.#adapt(adapter);
    return fromJson(call(() => wasm.modelInfo(this.#model))) as ModelInfo;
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

  generate(answer: number, prompt: string, options: string): number[] {
    const handle = call(() => wasm.generate(this.#model, prompt, options));
    this.#answers.set(answer, handle);
    return [...call(() => wasm.promptTokens(handle))];
  }

  next(answer: number): ReturnType<Methods["next"]> {
    return report(() => wasm.next(this.#answers.get(answer) ?? NONE));
  }

  end(answer: number): void {
    call(() => wasm.release(this.#answers.get(answer) ?? NONE));
    this.#answers.delete(answer);
  }

  score(text: string): Promise<Score> {
    return report(() => wasm.score(this.#model, text));
  }

  audit(prompt: string, options: string): Promise<Audit> {
    return report(() => wasm.audit(this.#model, prompt, options));
  }

  bench(options: string): Promise<ModelSpeed> {
    return report(() => wasm.benchModel(this.#model, options));
  }

  async setLora(place: Place | undefined): Promise<void> {
    await this.#adapt(place && (await this.#readAdapter(place)));
  }

  async finetune(run: number, files: DataFile[], options: string): Promise<void> {
    const sets: number[] = [];
    try {
      for (const { name, content } of files) {
        const bytes = await fromBlob(name, content).read(0, DATA_BYTES);
        sets.push(call(() => wasm.dataset(name, bytes)));
      }
      const [data = NONE, validation] = sets;
      const training = call(() => wasm.finetune(this.#model, data, validation, options));
      this.#runs.set(run, training);
    } finally {
      for (const set of sets) wasm.release(set);
    }
  }

  step(run: number): Promise<TrainingStep | null> {
    return report(() => wasm.trainStep(this.#runs.get(run) ?? NONE));
  }

  async result(run: number): Promise<Trained> {
    const [json, config, weights] = await callAsync<[string, string, Trained["weights"]]>(() =>
      wasm.trainResult(this.#runs.get(run) ?? NONE, this.#hubId),
    );
    return { report: fromJson(json) as Trained["report"], config, weights };
  }

  stop(run: number): void {
    call(() => wasm.release(this.#runs.get(run) ?? NONE));
    this.#runs.delete(run);
  }

  /** Frees the GPU's memory now, and not when the browser gets round to collecting the worker. */
  async close(): Promise<void> {
    if (this.#device !== NONE) wasm.destroy(this.#device);
    await this.#loader.abort();
  }

  #readAdapter(place: Place): Promise<number> {
    return this.#loader.load(place, "adapter", this.#cache, (source) =>
      callAsync(() => wasm.readAdapter(source)),
    );
  }

  /** Puts the adapter in `files` to use, or none. If it does not fit, the model stays as it was. */
  async #adapt(files: number | undefined): Promise<void> {
    let next = this.#base;
    if (files !== undefined) next = await callAsync<number>(() => wasm.withAdapter(this.#base, files));
    if (this.#model !== this.#base) wasm.release(this.#model);
    this.#model = next;
  }

  #status() {
    return fromJson(call(() => wasm.deviceStatus(this.#device))) as Memory & { info: DeviceInfo };
  }

  #report(progress: Progress): void {
    const [about, time] = ["file" in progress ? progress.file : progress.phase, performance.now()];
    const tooSoon = about === this.#lastReport.about && time < this.#lastReport.time + PROGRESS_MS;
    if (tooSoon && progress.done !== progress.total) return;
    this.#lastReport = { about, time };
    this.#notify({ progress });
  }
}

async function report<T>(work: () => Promise<unknown>): Promise<T> {
  return fromJson(await callAsync(work)) as T;
}
