// The KV caches that a worker keeps from one turn of a conversation to the next.

import * as wasm from "../generated/models.js";
import type { Keeper } from "./protocol.js";

/** A cache lives in a generation of the core's, and is known by that one's handle. */
export class Caches {
  readonly #kept = new Map<Keeper, number>();
  /** Who gets each cache that an answer is using. */
  readonly #lent = new Map<number, Keeper>();

  /** The keeper's cache, or else a new one. */
  lend(keeper: Keeper | undefined, make: () => number): number {
    if (keeper === undefined) return make();
    const handle = this.#kept.get(keeper) ?? make();
    this.#kept.delete(keeper);
    this.#lent.set(handle, keeper);
    return handle;
  }

  /** Takes over the handle of a job that has ended, and releases it unless it has a keeper. */
  takeBack(handle: number): void {
    const keeper = this.#lent.get(handle);
    this.#lent.delete(handle);
    if (keeper === undefined) {
      wasm.release(handle);
      return;
    }
    this.#release(keeper);
    this.#kept.set(keeper, handle);
  }

  /** Frees a keeper's cache, or everyone's. One that is in use goes when its answer ends. */
  forget(keeper?: Keeper): void {
    for (const each of keeper === undefined ? this.#kept.keys() : [keeper]) this.#release(each);
    for (const [handle, each] of this.#lent) if ((keeper ?? each) === each) this.#lent.delete(handle);
  }

  #release(keeper: Keeper): void {
    const handle = this.#kept.get(keeper);
    if (handle !== undefined) wasm.release(handle);
    this.#kept.delete(keeper);
  }
}
