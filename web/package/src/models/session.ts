// What the worker does for each request.

import { call, callAsync, fromJson, instantiate } from "../bridge.js";
import { node } from "../environment.js";
import { FileError } from "../errors.js";
import * as wasm from "../generated/models.js";
import type { DeviceInfo } from "../types.js";
import { ModelCache } from "./cache.js";
import { Download } from "./download.js";
import type { Load, Methods, ModelInfo, Notice } from "./protocol.js";
import { fromFiles, fromFolder, type Source } from "./source.js";
import type { Audit, Memory, ModelSpeed, Progress, Score } from "./types.js";

/** Within one file or phase, progress is reported at most this often. */
const PROGRESS_MS = 50;
const NONE = -1;

export class Session implements Methods {
  readonly #notify: (notice: Notice) => void;
  readonly #answers = new Map<number, number>();
  #memory: WebAssembly.Memory | undefined;
  #device = NONE;
  #model = NONE;
  #lastReport = { about: "", time: 0 };

  constructor(notify: (notice: Notice) => void) {
    this.#notify = notify;
  }

  async load({ wasmUrl, place, cache, deviceOptions, modelOptions }: Load): Promise<ModelInfo> {
    this.#memory = (await instantiate(wasm, new URL(wasmUrl))).memory;
    this.#device = await callAsync(() => wasm.openDevice(deviceOptions));
    this.#notify({ device: this.#status().info });

    const report = (done: number, total: number) => this.#report({ phase: "load", done, total });
    const loadFrom = (source: Source) =>
      callAsync<number>(() => wasm.loadModel(this.#device, source, modelOptions, report));
    if ("files" in place) this.#model = await loadFrom(fromFiles(place.files));
    else if (place.folder.startsWith("file:"))
      this.#model = await loadFrom(fromFolder(new URL(place.folder)));
    else this.#model = await this.#download(new URL(place.folder), cache ? place.name : undefined, loadFrom);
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

  /** Frees the GPU's memory now, and not when the browser gets round to collecting the worker. */
  close(): void {
    if (this.#device !== NONE) wasm.destroy(this.#device);
  }

  /** Loads from a server, through the cache if there is a `name` to keep the model under. */
  async #download(folder: URL, name: string | undefined, loadFrom: (source: Source) => Promise<number>) {
    const cache = new ModelCache(name ?? folder.href, (warning) => this.#notify({ warning }));
    const download = new Download(folder, cache, (progress) => this.#report(progress));
    if (name === undefined) return loadFrom(download);
    const unlock = await lock(`brainfloat download ${name}`);
    try {
      await cache.open();
      const model = await loadFrom(download);
      await cache.commit(download.manifest);
      return model;
    } catch (error) {
      await cache.abandon(error instanceof FileError && error.code === "format");
      throw error;
    } finally {
      unlock();
    }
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

/** Waits for other tabs and workers, so that one downloads and the rest find the model in the cache. */
function lock(name: string): Promise<() => void> {
  return new Promise((acquired) => {
    const without = () => acquired(() => undefined);
    if (node() || !("locks" in navigator)) without();
    else navigator.locks.request(name, () => new Promise<void>(acquired)).catch(without);
  });
}
