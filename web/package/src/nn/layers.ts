// Linear layers, embeddings, convolutions and dropout, with PyTorch's shapes and first weights.

import { ArgumentError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import type { FloatType } from "../runtime/types.js";
import { isInCheckpoint } from "../tensors/autograd.js";
import type { Device } from "../tensors/device.js";
import { type Conv1dOptions, type Conv2dOptions, type Pair, randomSeed } from "../tensors/options.js";
import type { Tensor } from "../tensors/tensor.js";
import { checkLayer, tensorOf } from "./checks.js";
import { Module } from "./module.js";

/** How a layer's first weights are made. */
export interface InitOptions {
  /** The default is the device's. */
  dtype?: FloatType;
  /** The default is a new one each time. */
  seed?: number;
}

/** What a layer that may have a bias takes. */
export interface BiasOptions {
  /** The default is to have one. */
  bias?: boolean;
}

const KNOWN = ["dtype", "seed", "bias"];
const KNOWN_TO_CONV = [...KNOWN, "stride", "padding", "dilation", "groups"];

/** A weight `[outputs, …]` and perhaps a bias, both within ±1 / √(the inputs of one output). */
abstract class Weighted extends Module {
  weight: Tensor;
  bias: Tensor | undefined;

  protected constructor(device: Device, shape: number[], options: InitOptions & BiasOptions) {
    super();
    const { dtype = device.info.dtype, seed = randomSeed(), bias = true } = options;
    const bound = shape.slice(1).reduce((a, b) => a * b) ** -0.5;
    this.weight = device.uniform(shape, -bound, bound, { dtype, seed, requiresGrad: true });
    // Far from the seeds that other layers are likely to get.
    const forBias = { dtype, seed: (seed + 2 ** 40) % 2 ** 53, requiresGrad: true };
    this.bias = bias ? device.uniform(shape.slice(0, 1), -bound, bound, forBias) : undefined;
  }
}

/** x · weightᵀ + bias, from `[…, inputs]` to `[…, outputs]`. */
export class Linear extends Weighted {
  constructor(device: Device, inputs: number, outputs: number, options: InitOptions & BiasOptions = {}) {
    checkLayer("Linear", device, { inputs, outputs }, options, KNOWN);
    super(device, [outputs, inputs], options);
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).linear(this.weight, this.bias);
  }
}

/** A table with a vector for each id, from `[…]` to `[…, width]`. */
export class Embedding extends Module {
  weight: Tensor;

  constructor(device: Device, count: number, width: number, options: InitOptions = {}) {
    checkLayer("Embedding", device, { count, width }, options, ["dtype", "seed"]);
    super();
    this.weight = device.normal([count, width], 0, 1, { ...options, requiresGrad: true });
  }

  forward(ids: Tensor): Tensor {
    return this.weight.embedding(ids);
  }
}

function filterShape(op: string, inputs: number, outputs: number, size: number[], groups = 1): number[] {
  if (inputs % groups || outputs % groups)
    throw refuse(op, `\`groups\` that divide ${inputs} and ${outputs}`, groups);
  return [outputs, inputs / groups, ...size];
}

/** The options that the op takes. */
function slidingOf<T extends object>(options: T): T {
  return Object.fromEntries(Object.entries(options).filter(([key]) => !KNOWN.includes(key))) as T;
}

/** A convolution of `[batch, channels, length]`. */
export class Conv1d extends Weighted {
  readonly #sliding: Conv1dOptions;

  constructor(
    device: Device,
    inputs: number,
    outputs: number,
    kernelSize: number,
    options: InitOptions & BiasOptions & Conv1dOptions = {},
  ) {
    checkLayer("Conv1d", device, { inputs, outputs, kernelSize }, options, KNOWN_TO_CONV);
    super(device, filterShape("Conv1d", inputs, outputs, [kernelSize], options.groups), options);
    this.#sliding = slidingOf(options);
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).conv1d(this.weight, this.bias, this.#sliding);
  }
}

/** A convolution of `[batch, channels, height, width]`. */
export class Conv2d extends Weighted {
  readonly #sliding: Conv2dOptions;

  constructor(
    device: Device,
    inputs: number,
    outputs: number,
    kernelSize: Pair,
    options: InitOptions & BiasOptions & Conv2dOptions = {},
  ) {
    const [height = NaN, width = height] = [kernelSize].flat();
    checkLayer(
      "Conv2d",
      device,
      { inputs, outputs, kernelSize: Math.min(height, width) },
      options,
      KNOWN_TO_CONV,
    );
    super(device, filterShape("Conv2d", inputs, outputs, [height, width], options.groups), options);
    this.#sliding = slidingOf(options);
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).conv2d(this.weight, this.bias, this.#sliding);
  }
}

/** In training, zeroes each value with the probability `p`, and scales the rest up. */
export class Dropout extends Module {
  readonly p: number;
  #seed: number;

  constructor(p = 0.5, { seed = randomSeed() }: Pick<InitOptions, "seed"> = {}) {
    if (!(typeof p === "number" && p >= 0 && p <= 1))
      throw refuse("Dropout", "a number from 0 to 1 as `p`", p);
    super();
    this.p = p;
    this.#seed = seed;
  }

  /** Each call drops other values, so in training it may not run inside a `checkpoint`. */
  forward(x: Tensor): Tensor {
    if (!this.training || this.p === 0) return tensorOf(x).to(x.dtype);
    if (isInCheckpoint()) {
      throw new ArgumentError(
        "argument",
        "Dropout: a checkpoint runs twice; use `x.dropout` with a fixed seed there",
      );
    }
    this.#seed = (this.#seed + 2 ** 32 + 1) % 2 ** 52;
    return tensorOf(x).dropout(this.p, this.#seed);
  }
}
