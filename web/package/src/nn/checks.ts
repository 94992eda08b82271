import { refuse } from "../runtime/failure.js";
import { noMoreOptions, optionsOf } from "../runtime/json.js";
import { Device } from "../tensors/device.js";
import { Tensor } from "../tensors/tensor.js";

export function tensorOf(x: unknown): Tensor {
  if (x instanceof Tensor) return x;
  throw refuse("forward", "a tensor as `x`", x);
}

/** Checks a layer's device and sizes, and that it knows each of its options. */
export function checkLayer(
  op: string,
  device: unknown,
  sizes: Record<string, number>,
  options: object,
  known: readonly string[],
): void {
  if (!(device instanceof Device)) throw refuse(op, "a device as `device`", device);
  for (const [name, size] of Object.entries(sizes)) {
    if (!Number.isInteger(size) || size < 1)
      throw refuse(op, `a whole number from 1 on as \`${name}\``, size);
  }
  const entries = Object.entries(optionsOf(op, options));
  noMoreOptions(op, Object.fromEntries(entries.filter(([key]) => !known.includes(key))));
  const { bias = true } = options as { bias?: unknown };
  if (typeof bias !== "boolean") throw refuse(op, "true or false as `bias`", bias);
}
