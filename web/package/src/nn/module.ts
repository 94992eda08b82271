import { Owner } from "../runtime/disposable.js";
import { ArgumentError, ShapeError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { noGrad } from "../tensors/autograd.js";
import { type NamedTensors, splitNamed } from "../tensors/named.js";
import { Tensor } from "../tensors/tensor.js";

/**
 * A network, or a part of one. It owns the tensors and the modules in its fields, also within arrays and plain objects.
 * They are named by their paths, as in PyTorch: `blocks.0.attn.weight`.
 *
 * @example
 * ```ts
 * class Classifier extends nn.Module {
 *   hidden = new nn.Linear(device, 4, 16);
 *   out = new nn.Linear(device, 16, 3);
 *   forward(x: Tensor) {
 *     return this.out.forward(this.hidden.forward(x).relu());
 *   }
 * }
 * ```
 */
export abstract class Module extends Owner {
  /** Whether dropout drops, and batch norms use and record each batch's statistics. */
  training = true;

  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  get [Symbol.toStringTag](): string {
    return "Module";
  }

  /** Switches this module and all within it to training, or with `false` to evaluation. */
  train(training = true): this {
    if (typeof training !== "boolean") throw refuse("train", "true or false", training);
    for (const [, part] of partsOf(this)) if (part instanceof Module) part.training = training;
    return this;
  }

  /** The same as `train(false)`. */
  eval(): this {
    return this.train(false);
  }

  /** The tensors that require a gradient, each once, by their first names. */
  namedParameters(): [name: string, Tensor][] {
    const seen = new Set<Tensor>();
    return this.#tensors().filter(
      ([, tensor]) => tensor.requiresGrad && !seen.has(tensor) && seen.add(tensor),
    );
  }

  /** The same without their names, for an optimiser. */
  parameters(): Tensor[] {
    return this.namedParameters().map(([, tensor]) => tensor);
  }

  /** Every tensor under each of its names, for `save`. They are the module's own, and not copies. */
  stateDict(): Record<string, Tensor> {
    return Object.fromEntries(this.#tensors());
  }

  /**
   * Copies a state dict's values in, rounding them to the tensors' types. Of tied names, one is enough. A name that is
   * missing or unknown, or another shape, is an error, and then nothing changes. The caller still owns `state`.
   */
  loadStateDict(state: NamedTensors): void {
    const op = "loadStateDict";
    splitNamed(op, state);
    const given = new Map<string, unknown>(state instanceof Map ? state : Object.entries(state));
    const own = new Map(this.#tensors());
    const sources = new Map<Tensor, Tensor>();
    for (const [name, source] of given) {
      const tensor = own.get(name);
      if (!tensor) continue;
      if (!(source instanceof Tensor) || source.device !== tensor.device) {
        throw refuse(op, `a tensor on the module's device as "${name}"`, source);
      }
      const [wanted, got] = [tensor, source].map(({ shape }) => `[${shape.join(", ")}]`);
      if (wanted !== got)
        throw new ShapeError("shape", `${op}: expected ${wanted} for "${name}", got ${got}`);
      sources.set(tensor, source);
    }
    for (const [name, tensor] of own) {
      if (!sources.has(tensor))
        throw new ArgumentError("argument", `${op}: expected a tensor "${name}", got none`);
    }
    for (const name of given.keys()) if (!own.has(name)) throw refuse(op, "only the module's names", name);
    noGrad(() => sources.forEach((source, tensor) => tensor.copyFrom(source)));
  }

  /** Frees every tensor within it. */
  dispose(): void {
    for (const [, tensor] of this.#tensors()) tensor.dispose();
  }

  #tensors(): [string, Tensor][] {
    return [...partsOf(this)].filter((part): part is [string, Tensor] => part[1] instanceof Tensor);
  }
}

/** `value` and all that is within it, by path. `above` keeps a field that points back up from being followed. */
function* partsOf(value: unknown, path: string[] = [], above: unknown[] = []): Generator<[string, unknown]> {
  if (above.includes(value)) return;
  if (value instanceof Tensor || value instanceof Module) yield [path.join("."), value];
  const isPlain = Object(value) === value && Object.getPrototypeOf(value) === Object.prototype;
  if (!(value instanceof Module || Array.isArray(value) || isPlain)) return;
  for (const [key, part] of Object.entries(value as object))
    yield* partsOf(part, [...path, key], [...above, value]);
}

type Step = { forward(x: Tensor): Tensor } | ((x: Tensor) => Tensor);

/** Layers and functions that run in turn. Each is named by its place, as in PyTorch. */
export class Sequential extends Module {
  readonly #steps: Step[];

  constructor(...steps: Step[]) {
    super();
    this.#steps = steps;
    Object.assign(this, steps);
  }

  forward(x: Tensor): Tensor {
    for (const step of this.#steps) x = typeof step === "function" ? step(x) : step.forward(x);
    return x;
  }
}
