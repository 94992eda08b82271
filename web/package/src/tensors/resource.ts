// Who owns what lives in wasm: `dispose`, scopes and, as the last resort, a finaliser.

import { release } from "../generated/tensors.js";
import { call } from "../runtime/bridge.js";
import { Owner } from "../runtime/disposable.js";
import { DisposedError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";

const forgotten = new FinalizationRegistry<number>(release);
/** What the innermost running scope will dispose. */
let current: Set<Resource> | undefined;

/** A tensor, gradients, an optimiser or a device. Whoever gets one from a call owns it. */
export abstract class Resource extends Owner {
  readonly #kind: string;
  #handle: number | undefined;
  #scope = current?.add(this);

  /** @internal */
  constructor(kind: string, handle: number) {
    super();
    this.#kind = kind;
    this.#handle = handle;
    forgotten.register(this, handle, this);
  }

  /** Whether this was disposed. */
  get disposed(): boolean {
    return this.#handle === undefined;
  }

  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  get [Symbol.toStringTag](): string {
    return this.#kind;
  }

  /** Frees the memory once no view, graph or pending read needs it. A second call does nothing. */
  dispose(): void {
    const handle = this.#handle;
    if (handle === undefined) return;
    this.#handle = undefined;
    this.keep();
    forgotten.unregister(this);
    call(() => {
      release(handle);
    });
  }

  /** Takes this out of its scope, so that only `dispose` ends it. */
  keep(): this {
    this.#scope?.delete(this);
    this.#scope = undefined;
    return this;
  }

  /** @internal */
  handle(op: string): number {
    if (this.#handle !== undefined) return this.#handle;
    const cause = "by `dispose`, `using` or the end of a scope";
    throw new DisposedError("disposed", `${op}: this ${this.#kind} object was disposed, ${cause}`);
  }

  /** @internal */
  static scope<T>(op: string, work: () => T): T {
    expectSynchronous(op, work);
    const [outer, inner] = [current, new Set<Resource>()];
    current = inner;
    try {
      const result = work();
      for (const resource of within(result)) {
        if (inner.delete(resource)) resource.#scope = outer?.add(resource);
      }
      return result;
    } finally {
      current = outer;
      for (const resource of inner) resource.dispose();
    }
  }
}

/** After an `await`, a callback would run outside whatever was set up for it. */
export function expectSynchronous(op: string, work: unknown): void {
  if (typeof work !== "function" || Object.prototype.toString.call(work).includes("Async")) {
    throw refuse(op, "a function that is not async (it may return a read, such as `toArray()`)", work);
  }
}

/** The resources in a value, and in its arrays, maps, sets and properties. */
function* within(value: unknown, seen = new Set<unknown>()): Generator<Resource> {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value) || seen.has(value)) return;
  seen.add(value);
  if (value instanceof Resource) {
    yield value;
    return;
  }
  const items = value instanceof Map || value instanceof Set ? value.values() : Object.values(value);
  for (const item of items) yield* within(item, seen);
}

/** Arguments as wasm reads them: it never sees a caller's own object, whose getters could throw. */
export function lower(op: string, values: readonly unknown[], depth = 0): unknown[] {
  return Array.from(values, (value): unknown => {
    if (value instanceof Resource) return { handle: value.handle(op) };
    const isList = Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
    if (isList && depth < 2) return lower(op, value as unknown[], depth + 1);
    return Object(value) === value ? {} : value;
  });
}
