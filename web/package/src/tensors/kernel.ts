// Users' own kernels, in WGSL.

import * as wasm from "../generated/tensors.js";
import { checkCallback } from "../runtime/abort.js";
import { call, callAsync } from "../runtime/bridge.js";
import { refuse } from "../runtime/failure.js";
import { noMoreOptions, optionsOf, toJson } from "../runtime/json.js";
import type { DType } from "../runtime/types.js";
import { expectSynchronous, lower, Resource } from "./resource.js";
import { Tensor } from "./tensor.js";

/** The names by which a kernel's code knows its arguments, and its gradient. */
export interface KernelOptions<Input extends string, Output extends string, Param extends string> {
  /** The tensors that it reads. With the outputs there are at most seven. */
  inputs?: readonly Input[];
  /** From one to four tensors that it writes. */
  outputs: readonly Output[];
  /** Up to 32 numbers, which the code reads as the f32 `params.NAME`. */
  params?: readonly Param[];
  /** The code's own `@compute` function. Without one, `fn each(i: u32)` is called for every value of the first output. */
  entryPoint?: string;
  /**
   * Gets the f32 gradient of each output and all that the run was given and made, and gives the gradients of the inputs.
   * One that is left out counts as zeros. It runs in a scope of its own, once for each output that the loss depends on.
   */
  gradient?: (
    gradients: NoInfer<Record<Output, Tensor>>,
    run: NoInfer<Record<Input | Output, Tensor> & Record<Param, number>>,
  ) => NoInfer<Partial<Record<Input, Tensor>>>;
}

/** What one run of a kernel makes. */
export interface RunOptions<Output extends string> {
  /** The shape and the type of each output. The defaults are those of the first input. */
  outputs?: Partial<Record<Output, { shape?: readonly number[]; dtype?: DType }>>;
  /** How many workgroups run the kernel's own entry point, up to 65,535 along each axis. */
  workgroups?: number | readonly [x: number, y?: number, z?: number];
}

type Gradient = (gradients: object, run: object) => Record<string, Tensor | undefined>;

function named<T>(names: readonly string[], values: readonly T[]): Record<string, T> {
  return Object.fromEntries(names.map((name, i) => [name, values[i] as T]));
}

/** Takes an object's values in the order of `names`, and refuses any other key. */
function inOrder<T>(op: string, names: readonly string[], values: Record<string, T>): (T | undefined)[] {
  const unknown = Object.keys(values).find((key) => !names.includes(key));
  if (unknown !== undefined) throw refuse(op, `only the names ${names.join(", ")}`, unknown);
  return names.map((name) => (Object.hasOwn(values, name) ? values[name] : undefined));
}

/** WGSL that reads and writes tensors of any type. `device.compileKernel` makes one. */
export class CustomKernel<
  Input extends string = string,
  Output extends string = string,
  Param extends string = string,
> extends Resource {
  readonly #device: Resource;
  readonly #names: Names;
  readonly #gradient: Gradient | undefined;

  private constructor(device: Resource, handle: number, names: Names, gradient: Gradient | undefined) {
    super("CustomKernel", handle);
    this.#device = device;
    this.#names = names;
    this.#gradient = gradient;
  }

  /** @internal */
  static async compile<Input extends string, Output extends string, Param extends string>(
    device: Resource,
    code: string,
    options: KernelOptions<Input, Output, Param>,
  ): Promise<CustomKernel<Input, Output, Param>> {
    const op = "compileKernel";
    if (typeof code !== "string") throw refuse(op, "WGSL in a string as `code`", code);
    const { gradient, ...rest } = optionsOf(op, options);
    checkCallback(op, "gradient", gradient);
    if (gradient) expectSynchronous(op, gradient);
    const json = toJson(op, rest);
    const handle = await callAsync<number>(() => wasm.compileKernel(device.handle(op), code, json));
    const names = { inputs: [], outputs: [], params: [], ...(JSON.parse(json) as Partial<Names>) };
    return new CustomKernel(device, handle, names, gradient as Gradient | undefined);
  }

  /** Queues a run with these tensors and numbers, and gives its outputs, which the caller owns. */
  run(
    values: Record<Input, Tensor> & Record<Param, number>,
    options: RunOptions<Output> = {},
  ): Record<Output, Tensor> {
    const op = "run";
    const names = [...this.#names.inputs, ...this.#names.params];
    const given = inOrder<unknown>(op, names, optionsOf(op, values));
    const count = this.#names.inputs.length;
    for (const [i, value] of given.entries()) {
      const isRight = i < count ? value instanceof Tensor : typeof value === "number";
      if (!isRight) throw refuse(op, `a ${i < count ? "tensor" : "number"} as \`${names[i]}\``, value);
    }
    const params = given.slice(count) as number[];
    const rule = this.#gradient && ruleOf(this.#device, this.#names, this.#gradient, params);
    const rest = lower(op, [given.slice(0, count), params, runJson(this.#names, options)]);
    const handles = call(() => wasm.runKernel(this.handle(op), rule, rest));
    return named(
      this.#names.outputs,
      Array.from(handles, (handle) => new Tensor(this.#device, handle)),
    );
  }
}

type Names = Record<"inputs" | "outputs" | "params", readonly string[]>;

function runJson(names: Names, options: RunOptions<string>): string {
  const op = "run";
  const { outputs = {}, workgroups, ...rest } = optionsOf(op, options);
  noMoreOptions(op, rest);
  const described = inOrder(op, names.outputs, optionsOf(op, outputs)).map((output = {}) => {
    const { shape, dtype, ...others } = optionsOf(op, output);
    noMoreOptions(op, others);
    return { shape, dtype };
  });
  const [x, y = 1, ...others] = [workgroups].flat();
  return toJson(op, {
    shapes: described.map(({ shape }) => shape),
    dtypes: described.map(({ dtype }) => dtype),
    workgroups: workgroups === undefined ? undefined : [x, y, others[0] ?? 1, ...others.slice(1)],
  });
}

/** The gradient as the core calls it: from handles to handles. */
function ruleOf(device: Resource, names: Names, gradient: Gradient, params: number[]) {
  const op = "gradient";
  return (handles: number[]) =>
    Resource.scope(op, () => {
      const tensors = handles.map((handle) => new Tensor(device, handle));
      const run = { ...named([...names.inputs, ...names.outputs], tensors), ...named(names.params, params) };
      const found = gradient(named(names.outputs, tensors.slice(-names.outputs.length)), run);
      if (Object.prototype.toString.call(found) !== "[object Object]") {
        throw refuse(op, "an object with the gradients of the inputs", found);
      }
      const shares = inOrder(op, names.inputs, found);
      const wrong = shares.findIndex(
        (share) => share !== undefined && !(share instanceof Tensor && !share.disposed),
      );
      if (wrong >= 0)
        throw refuse(op, `a tensor as the gradient of \`${names.inputs[wrong]}\``, shares[wrong]);
      return shares.map((share) => share && call(() => wasm.share(lower(op, [share]))));
    });
}
