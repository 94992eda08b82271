import * as wasm from "../generated/tensors.js";
import { call, callAsync } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import { toJson } from "../runtime/json.js";
import { refuseSurplus } from "./arity.js";
import type { Device } from "./device.js";
import { type NamedTensors, splitNamed, takeNamed } from "./named.js";
import { lower, Resource } from "./resource.js";
import { Gradients, Tensor } from "./tensor.js";

/** The learning rate rises in a line from zero over `warmup` steps, then stays or falls to zero at `total`. */
export type Schedule =
  { kind: "constant"; warmup: number } | { kind: "linear" | "cosine"; warmup: number; total: number };

/** What both optimisers take. The defaults are PyTorch's. */
export interface OptimizerOptions {
  /** The default is 0.001. */
  learningRate?: number;
  /** The default is none for SGD, and 0.01 for AdamW. */
  weightDecay?: number;
  /** Scales all gradients down together to at most this norm. The default, 0, turns it off. */
  maxGradNorm?: number;
  /** The default is constant. */
  schedule?: Schedule;
  /**
   * How an update reaches a 16-bit weight. `"master"`, the default, updates an f32 copy. `"stochastic"`
   * rounds up or down at random, and costs no memory. `"nearest"` loses small updates.
   */
  rounding?: "master" | "stochastic" | "nearest";
  /** For stochastic rounding. */
  seed?: number;
}

/**
 * Parameters with settings of their own. What is left out is the optimiser's. The schedule scales a group's learning rate
 * too, and `setLearningRate` changes it in proportion.
 */
export interface ParameterGroup extends Pick<OptimizerOptions, "learningRate" | "weightDecay"> {
  params: readonly Tensor[];
}

/** What an optimiser updates. */
export type Optimized = readonly (Tensor | ParameterGroup)[];

/** The settings of {@link Optimizer.sgd}. */
export interface SgdOptions extends OptimizerOptions {
  /** The default is none. */
  momentum?: number;
}

/** The settings of {@link Optimizer.adamw}. */
export interface AdamWOptions extends OptimizerOptions {
  /** How slowly the two moments change. The default is 0.9 and 0.999. */
  betas?: readonly [number, number];
  /** Added to the second moment's root. The default is 1e-8. */
  eps?: number;
}

/**
 * Updates tensors that require a gradient in place. A step never waits for the device; one whose gradients
 * are not all finite is skipped there, and counted. Twenty such steps in a row are an `overflow` error. It comes
 * from `step`, or on WebGPU from the next read of what was computed from the parameters, if that is sooner.
 *
 * @example
 * ```ts
 * using optimizer = Optimizer.adamw([w], { learningRate: 0.01 });
 * device.scope(() => optimizer.step(x.matmul(w).sub(y).pow(2).mean().backward()));
 * ```
 */
export class Optimizer extends Resource {
  static {
    refuseSurplus(this);
  }

  readonly #device: Device;

  private constructor(op: "sgd" | "adamw", parameters: Optimized, options: object) {
    const items: readonly unknown[] = Array.isArray(parameters) ? parameters : [];
    const all = items.flatMap((item) => (isGroup(item) ? item.params : item));
    const [first] = all;
    if (!(first instanceof Tensor))
      throw refuse(op, "an array of one tensor or more, or of groups with `params`", parameters);
    const groups = items.filter(isGroup).map(({ params, ...own }) => [params, toJson(op, own)]);
    const rest = lower(op, [all, toJson(op, options), ...groups.flat()]);
    const handle = call(() => wasm.optimizer(op === "adamw", groups.length, rest));
    super("Optimizer", handle);
    this.#device = first.device;
  }

  /** Stochastic gradient descent. */
  static sgd(parameters: Optimized, options: SgdOptions = {}): Optimizer {
    return new Optimizer("sgd", parameters, options);
  }

  /** Adam with decoupled weight decay. Both moments are kept in f32. */
  static adamw(parameters: Optimized, options: AdamWOptions = {}): Optimizer {
    return new Optimizer("adamw", parameters, options);
  }

  /** Queues one update of every parameter. A parameter without a gradient is an error, and then none changes. */
  step(gradients: Gradients): void {
    if (!(gradients instanceof Gradients)) throw refuse("step", "the result of `backward`", gradients);
    call(() => {
      wasm.step(this.handle("step"), gradients.handle("step"));
    });
  }

  /** The rate of the next step, after the schedule. */
  get learningRate(): number {
    return call(() => wasm.learningRate(this.handle("learningRate")));
  }

  /** Sets the rate that the schedule scales. It becomes a part of the `state`. */
  setLearningRate(rate: number): void {
    const op = "setLearningRate";
    call(() => {
      wasm.setLearningRate(this.handle(op), lower(op, [rate]));
    });
  }

  /** How many of this optimiser's steps were skipped. This waits for the device. */
  async skippedSteps(): Promise<number> {
    return callAsync(() => wasm.skippedSteps(this.handle("skippedSteps")));
  }

  /** A copy of all that a run needs to go on, the parameters included, for `save`. The caller owns it. */
  state(): Record<string, Tensor> {
    const pairs = call<unknown[]>(() => wasm.optimizerState(this.handle("state")));
    return takeNamed(this.#device, pairs);
  }

  /** Restores the parameters and the optimiser from the `state` of one that was made alike. */
  async loadState(state: NamedTensors): Promise<void> {
    return callAsync(() => wasm.loadState(this.handle("loadState"), ...splitNamed("loadState", state)));
  }
}

function isGroup(item: unknown): item is ParameterGroup {
  return Array.isArray((Object(item) as Partial<ParameterGroup>).params);
}
