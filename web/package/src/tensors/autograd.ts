import * as wasm from "../generated/tensors.js";
import { call } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import { expectSynchronous, lower, Resource } from "./resource.js";
import { started } from "./start.js";
import { Tensor } from "./tensor.js";

let checkpoints = 0;

/**
 * Whether the `forward` of a checkpoint is running.
 * @internal
 */
export function isInCheckpoint(): boolean {
  return checkpoints > 0;
}

/** Runs `work` without recording gradients. */
export function noGrad<T>(work: () => T): T {
  expectSynchronous("noGrad", work);
  return started() ? (call(() => wasm.noGrad(work) as unknown) as T) : work();
}

/**
 * Runs `forward` without keeping what it computes on the way, and runs it again when its gradient is needed.
 *
 * `forward` runs in a scope of its own. It must be repeatable, and must get every tensor that needs a
 * gradient through `inputs`.
 */
export function checkpoint<const Inputs extends readonly [Tensor, ...Tensor[]]>(
  inputs: Inputs,
  forward: (...inputs: Inputs) => Tensor,
): Tensor {
  const op = "checkpoint";
  expectSynchronous(op, forward);
  const first: unknown = Array.isArray(inputs) ? inputs[0] : undefined;
  if (!(first instanceof Tensor)) throw refuse(op, "an array of tensors", inputs);
  const { device } = first;
  const run = (handles: number[]) =>
    Resource.scope(op, () => {
      const tensors = handles.map((handle) => new Tensor(device, handle)) as readonly Tensor[] as Inputs;
      checkpoints++;
      try {
        const output = forward(...tensors);
        return call(() => wasm.share(lower(op, [output])));
      } finally {
        checkpoints--;
      }
    });
  const handle = call(() => wasm.checkpoint(run, lower(op, [inputs])));
  return new Tensor(device, handle);
}
