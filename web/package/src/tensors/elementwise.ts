import { refuseSurplus } from "./arity.js";
import { randomSeed } from "./options.js";
import { TensorValues } from "./values.js";

/** The key of the method that runs an op by its name. */
export const APPLY = Symbol();

/**
 * A tensor's ops that work value by value. Tensors broadcast against each other, and a number never promotes.
 * Arithmetic on integers gives i32, and a result that does not fit is an error when it is read.
 */
export abstract class TensorElementwise extends TensorValues {
  static {
    refuseSurplus(this);
  }

  /** this + other */
  add(other: this | number): this {
    return this[APPLY]("add", other);
  }

  /** this − other */
  sub(other: this | number): this {
    return this[APPLY]("sub", other);
  }

  /** this · other */
  mul(other: this | number): this {
    return this[APPLY]("mul", other);
  }

  /** this / other. Integers give f32. */
  div(other: this | number): this {
    return this[APPLY]("div", other);
  }

  /** What is left of this / other rounded down. It has the sign of `other`. */
  remainder(other: this | number): this {
    return this[APPLY]("remainder", other);
  }

  /** this / other, rounded down. */
  floorDivide(other: this | number): this {
    return this[APPLY]("floorDivide", other);
  }

  /** This to the power of `exponent`. A negative base needs a whole exponent. */
  pow(exponent: this | number): this {
    return this[APPLY]("pow", exponent);
  }

  /** −this */
  neg(): this {
    return this[APPLY]("neg");
  }

  /** The absolute value. */
  abs(): this {
    return this[APPLY]("abs");
  }

  /** −1, 0 or 1. */
  sign(): this {
    return this[APPLY]("sign");
  }

  /** Rounds down. */
  floor(): this {
    return this[APPLY]("floor");
  }

  /** Rounds up. */
  ceil(): this {
    return this[APPLY]("ceil");
  }

  /** Rounds to the nearest whole number, ties to even. */
  round(): this {
    return this[APPLY]("round");
  }

  /** 1 / this */
  reciprocal(): this {
    return this[APPLY]("reciprocal");
  }

  /** e to the power of this. */
  exp(): this {
    return this[APPLY]("exp");
  }

  /** The natural logarithm. */
  log(): this {
    return this[APPLY]("log");
  }

  /** The square root. */
  sqrt(): this {
    return this[APPLY]("sqrt");
  }

  /** 1 / √this */
  rsqrt(): this {
    return this[APPLY]("rsqrt");
  }

  /** The sine. */
  sin(): this {
    return this[APPLY]("sin");
  }

  /** The cosine. */
  cos(): this {
    return this[APPLY]("cos");
  }

  /** A u32 mask of this = other. */
  eq(other: this | number): this {
    return this[APPLY]("eq", other);
  }

  /** A u32 mask of this ≠ other. */
  ne(other: this | number): this {
    return this[APPLY]("ne", other);
  }

  /** A u32 mask of this < other. */
  lt(other: this | number): this {
    return this[APPLY]("lt", other);
  }

  /** A u32 mask of this ≤ other. */
  le(other: this | number): this {
    return this[APPLY]("le", other);
  }

  /** A u32 mask of this > other. */
  gt(other: this | number): this {
    return this[APPLY]("gt", other);
  }

  /** A u32 mask of this ≥ other. */
  ge(other: this | number): this {
    return this[APPLY]("ge", other);
  }

  /** A u32 mask of the values that are NaN. */
  isnan(): this {
    return this[APPLY]("isnan");
  }

  /** A u32 mask of the values that are neither NaN nor infinite. */
  isfinite(): this {
    return this[APPLY]("isfinite");
  }

  /** A u32 mask of where both values are other than zero. */
  logicalAnd(other: this): this {
    return this[APPLY]("logicalAnd", other);
  }

  /** A u32 mask of where either value is other than zero. */
  logicalOr(other: this): this {
    return this[APPLY]("logicalOr", other);
  }

  /** A u32 mask of where just one of the values is other than zero. */
  logicalXor(other: this): this {
    return this[APPLY]("logicalXor", other);
  }

  /** A u32 mask of the values that are zero. */
  logicalNot(): this {
    return this[APPLY]("logicalNot");
  }

  /** This where the u32 `condition` is not zero, and `other` elsewhere. */
  where(condition: this, other: this | number): this {
    return this[APPLY]("where", condition, other);
  }

  /** `value` where the u32 `mask` is not zero, and this elsewhere. */
  maskedFill(mask: this, value: number): this {
    return this[APPLY]("maskedFill", mask, value);
  }

  /** The larger of each pair. NaN wins, and equal values share the gradient. */
  maximum(other: this | number): this {
    return this[APPLY]("maximum", other);
  }

  /** The smaller of each pair. NaN wins, and equal values share the gradient. */
  minimum(other: this | number): this {
    return this[APPLY]("minimum", other);
  }

  /** Holds each value between `min` and `max`, either of which may be left out. */
  clamp(min?: number | null, max?: number | null): this {
    return this[APPLY]("clamp", min, max);
  }

  /** max(this, 0) */
  relu(): this {
    return this[APPLY]("relu");
  }

  /** This where it is positive, and this · `negativeSlope` (by default 0.01) elsewhere. */
  leakyRelu(negativeSlope?: number): this {
    return this[APPLY]("leakyRelu", negativeSlope ?? 0.01);
  }

  /** The hyperbolic tangent. */
  tanh(): this {
    return this[APPLY]("tanh");
  }

  /** 1 / (1 + exp(−this)) */
  sigmoid(): this {
    return this[APPLY]("sigmoid");
  }

  /** this · sigmoid(this) */
  silu(): this {
    return this[APPLY]("silu");
  }

  /** The Gaussian error linear unit, exact (the default) or in its tanh form. */
  gelu(approximate?: "none" | "tanh"): this {
    return this[APPLY]("gelu", approximate ?? "none");
  }

  /** silu(this) · `up`, rounded once. */
  swiglu(up: this): this {
    return this[APPLY]("swiglu", up);
  }

  /** Zeroes each value with probability `p` (by default 0.5), and scales the rest by 1 / (1 − p). */
  dropout(p?: number, seed?: number): this {
    return this[APPLY]("dropout", p ?? 0.5, seed ?? randomSeed());
  }

  /** @internal */
  abstract [APPLY](op: string, ...rest: unknown[]): this;
}
