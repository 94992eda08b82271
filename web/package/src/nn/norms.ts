// The norms. Each starts with weights of one and biases of zero.

import type { FloatType } from "../runtime/types.js";
import type { Device } from "../tensors/device.js";
import type { Tensor } from "../tensors/tensor.js";
import { checkLayer, tensorOf } from "./checks.js";
import type { BiasOptions } from "./layers.js";
import { Module } from "./module.js";

/** What every norm takes. */
export interface NormOptions {
  /** The default is the device's. */
  dtype?: FloatType;
  /** Added to the variance. The default is 1e-5, and for `RmsNorm` f32's epsilon. */
  eps?: number;
}

const KNOWN = ["dtype", "eps"];

abstract class Norm extends Module {
  weight: Tensor;
  bias: Tensor | undefined;
  readonly eps: number;

  protected constructor(device: Device, len: number, options: NormOptions & BiasOptions) {
    super();
    const { dtype = device.info.dtype, eps = 1e-5, bias = true } = options;
    this.weight = device.ones([len], { dtype, requiresGrad: true });
    this.bias = bias ? device.zeros([len], { dtype, requiresGrad: true }) : undefined;
    this.eps = eps;
  }
}

/** Normalises the last axis to a mean of zero and a variance of one. */
export class LayerNorm extends Norm {
  constructor(device: Device, width: number, options: NormOptions & BiasOptions = {}) {
    checkLayer("LayerNorm", device, { width }, options, [...KNOWN, "bias"]);
    super(device, width, options);
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).layerNorm(this.weight, this.bias, this.eps);
  }
}

/** Divides the last axis by its root mean square. */
export class RmsNorm extends Norm {
  constructor(device: Device, width: number, options: NormOptions = {}) {
    checkLayer("RmsNorm", device, { width }, options, KNOWN);
    super(device, width, { ...options, eps: options.eps ?? 2 ** -23, bias: false });
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).rmsNorm(this.weight, this.eps);
  }
}

/** Normalises groups of the channels of `[batch, channels, …]`. */
export class GroupNorm extends Norm {
  readonly groups: number;

  constructor(device: Device, groups: number, channels: number, options: NormOptions = {}) {
    checkLayer("GroupNorm", device, { groups, channels }, options, KNOWN);
    super(device, channels, options);
    this.groups = groups;
  }

  forward(x: Tensor): Tensor {
    return tensorOf(x).groupNorm(this.groups, this.weight, this.bias, this.eps);
  }
}

/**
 * Normalises each channel of `[batch, channels, …]`: in training by the batch's statistics, and otherwise by their
 * running averages. Those have PyTorch's names, and are f32.
 */
export class BatchNorm extends Norm {
  running_mean: Tensor;
  running_var: Tensor;
  num_batches_tracked: Tensor;
  /** The share of each batch in the running averages. The default is 0.1. */
  readonly momentum: number;

  constructor(device: Device, channels: number, options: NormOptions & { momentum?: number } = {}) {
    checkLayer("BatchNorm", device, { channels }, options, [...KNOWN, "momentum"]);
    super(device, channels, options);
    this.running_mean = device.zeros([channels], { dtype: "f32" });
    this.running_var = device.ones([channels], { dtype: "f32" });
    this.num_batches_tracked = device.zeros([], { dtype: "i32" });
    this.momentum = options.momentum ?? 0.1;
  }

  forward(x: Tensor): Tensor {
    const { weight, bias, eps, momentum } = this;
    const running = [this.running_mean, this.running_var] as const;
    return tensorOf(x).device.scope(() => {
      const options = { weight, eps, ...(bias && { bias }), ...(!this.training && { running }) };
      const { values, mean, variance } = x.batchNorm(options);
      if (!this.training) return values;
      const blend = (average: Tensor, latest: Tensor) =>
        average.copyFrom(average.mul(1 - momentum).add(latest.mul(momentum)));
      blend(this.running_mean, mean);
      blend(this.running_var, variance);
      this.num_batches_tracked.copyFrom(this.num_batches_tracked.add(1));
      return values;
    });
  }
}
