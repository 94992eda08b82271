// JavaScript drops the arguments that a function has no parameter for, which would hide a wrong call.

import { refuse } from "../runtime/failure.js";

type Method = (this: unknown, ...given: unknown[]) => unknown;

/**
 * Makes each method of a class refuse arguments past its last parameter. A parameter with a default does not
 * count towards a function's `length`, so these methods mark theirs with `?` and apply the default inside.
 */
export function refuseSurplus({ prototype }: { prototype: object }): void {
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (name === "constructor" || typeof value !== "function") continue;
    const method = value as Method;
    const isAsync = Object.prototype.toString.call(method) === "[object AsyncFunction]";
    const checked: Method = function (...given) {
      const at = given.findIndex((argument, i) => i >= method.length && argument !== undefined);
      if (at < 0) return method.apply(this, given);
      const error = refuse(name, `no argument ${at + 1}, as it takes ${method.length}`, given[at]);
      if (isAsync) return Promise.reject(error);
      throw error;
    };
    Object.defineProperty(prototype, name, {
      value: Object.defineProperty(checked, "name", { value: name }),
    });
  }
}
