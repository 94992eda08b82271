// Tells when a program has nothing left to wait for. JavaScript has no event for that, so this counts the timers, and
// the promises that the package and the browser have made.

import type { Message } from "../protocol";

type Callable = (this: unknown, ...parameters: unknown[]) => unknown;

/** The browser's classes whose methods make promises. */
const AWAITED = [
  "Blob",
  "Response",
  "ReadableStreamDefaultReader",
  "SubtleCrypto",
  "GPU",
  "GPUAdapter",
  "GPUBuffer",
];

const later = setTimeout.bind(self);
/** Promises, and the numbers of timers. */
const pending = new Set<unknown>();
let startedAt: number | undefined;
let isRunning = false;
let hasWoken = false;
let isWatching = false;

/** Notes that the program is at work. */
export function wake(): void {
  startedAt ??= performance.now();
  if (!isRunning) postMessage({ kind: "running" } satisfies Message);
  if (!isWatching) later(watch);
  isRunning = isWatching = hasWoken = true;
}

/** It waits for one quiet turn of the event loop, in which the browser reports a rejection that nothing handled. */
function watch(): void {
  [isWatching, hasWoken] = [hasWoken, false];
  if (isWatching) later(watch);
  if (isWatching || pending.size > 0) return;
  isRunning = false;
  postMessage({ kind: "finished", seconds: (performance.now() - (startedAt ?? 0)) / 1000 } satisfies Message);
}

function hold(work: unknown): void {
  pending.add(work);
  wake();
}

function release(work: unknown): void {
  if (pending.delete(work)) wake();
}

/** Gives a promise in its place, so that a rejection which the program does not handle is still reported. */
export function track<T>(promise: Promise<T>): Promise<T> {
  hold(promise);
  return promise.finally(() => release(promise));
}

/** `work`, with the promises that it gives being tracked. */
export function tracked<Work extends object>(work: Work): Work {
  return new Proxy(work, {
    apply(target, self, parameters) {
      const result: unknown = Reflect.apply(target as Callable, self, parameters);
      return result instanceof Promise ? track(result) : result;
    },
  });
}

const trackedClasses = new Set<unknown>([Function.prototype, Error]);

/** Tracks the promises that a class's methods give, its static and inherited ones too. */
export function trackMethods(type: { prototype: object }): void {
  if (trackedClasses.has(type)) return;
  trackedClasses.add(type);
  trackMethods(Object.getPrototypeOf(type) as typeof type);
  for (const owner of [type, type.prototype]) {
    for (const [name, { value, writable }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (typeof value === "function" && writable && name !== "constructor") {
        Reflect.set(owner, name, tracked(value as Callable));
      }
    }
  }
}

function trackedTimer(set: (callback: () => void, delay?: number) => unknown, repeats: boolean) {
  return (callback: Callable, delay?: number, ...parameters: unknown[]) => {
    const timer = set(() => {
      if (!repeats) release(timer);
      callback.apply(self, parameters);
    }, delay);
    hold(timer);
    return timer;
  };
}

export function trackBrowser(): void {
  const clearTimer = clearTimeout.bind(self);
  const clear = (timer: number) => {
    clearTimer(timer);
    release(timer);
  };
  Object.assign(self, {
    setTimeout: trackedTimer(setTimeout, false),
    setInterval: trackedTimer(setInterval, true),
    clearTimeout: clear,
    clearInterval: clear,
    fetch: tracked(fetch),
  });
  for (const name of AWAITED) {
    if (name in self) trackMethods(Reflect.get(self, name) as { prototype: object });
  }
}
