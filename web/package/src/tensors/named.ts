// Tensors by name, to and from wasm.

import { refuse } from "../runtime/failure.js";
import { lower, type Resource } from "./resource.js";
import { Tensor } from "./tensor.js";

/** Tensors by name. */
export type NamedTensors = Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>;

/** @internal */
export function takeNamed(device: Resource, pairs: unknown[]): Record<string, Tensor> {
  const handles = pairs as [string, number][];
  return Object.fromEntries(handles.map(([name, handle]) => [name, new Tensor(device, handle)]));
}

/** @internal */
export function splitNamed(op: string, tensors: NamedTensors): [names: string[], lowered: unknown[]] {
  if (!(tensors instanceof Map) && Object.prototype.toString.call(tensors) !== "[object Object]") {
    throw refuse(op, "an object or a Map of tensors by name", tensors);
  }
  const map: Map<unknown, unknown> = tensors instanceof Map ? tensors : new Map(Object.entries(tensors));
  return [Array.from(map.keys(), String), lower(op, [[...map.values()]])];
}
