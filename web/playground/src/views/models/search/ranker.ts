// Ranks passages by how near their vectors are to a query's.

import type { Model } from "brainfloat/models";
import { codeOf } from "../../../ui/notice";

export interface Match {
  passage: string;
  /** The cosine of its vector and the query's. */
  similarity: number;
}

/** A search that is stopped loses the work on at most this many passages. */
const BATCH = 32;

const dot = (a: Float32Array, b: Float32Array) => a.reduce((sum, value, i) => sum + value * (b[i] ?? 0), 0);

export class Ranker {
  readonly #model: Model;
  /** Those of the last search's passages, so that the next embeds only what has changed. */
  #vectors = new Map<string, Float32Array>();

  constructor(model: Model) {
    this.#model = model;
  }

  /** The best match comes first. `onProgress` hears how many passages have their vector. */
  async rank(
    query: string,
    passages: string[],
    signal: AbortSignal,
    onProgress: (done: number) => void,
  ): Promise<Match[]> {
    const wanted = new Set(passages);
    this.#vectors = new Map([...this.#vectors].filter(([passage]) => wanted.has(passage)));
    const missing = passages.filter((passage) => !this.#vectors.has(passage));
    while (missing.length > 0) {
      onProgress(this.#vectors.size);
      const batch = missing.splice(0, BATCH);
      const vectors = await this.#embed(batch, "document", signal);
      vectors.forEach((vector, i) => this.#vectors.set(batch[i] ?? "", vector));
    }
    const [asked = new Float32Array()] = await this.#embed([query], "query", signal);
    const matches = Array.from(this.#vectors, ([passage, vector]) => ({
      passage,
      similarity: dot(asked, vector),
    }));
    return matches.sort((a, b) => b.similarity - a.similarity);
  }

  dispose(): void {
    this.#model.dispose();
  }

  /** Vectors of length 1. Some models want a prompt before each kind of text, and the others refuse its name. */
  async #embed(texts: string[], promptName: string, signal: AbortSignal): Promise<Float32Array[]> {
    const options = { truncate: true, signal };
    const vectors = await this.#model.embed(texts, { ...options, promptName }).catch((error: unknown) => {
      if (codeOf(error) !== "argument") throw error;
      return this.#model.embed(texts, options);
    });
    return vectors.map((vector) => {
      const length = Math.sqrt(dot(vector, vector)) || 1;
      return vector.map((value) => value / length);
    });
  }
}
