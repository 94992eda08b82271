// Numbers as exact fractions, so that what is typed is rounded once and every digit shown is true.

import { figure } from "../../ui/figures";

export interface Finite {
  kind: "finite";
  negative: boolean;
  numerator: bigint;
  denominator: bigint;
}

/** Infinity has no payload. A NaN's is the 23 fraction bits that fp32 would give it. */
export interface Special {
  kind: "special";
  negative: boolean;
  payload: number;
}

export type Value = Finite | Special;

const QUIET_NAN = 0x400000;
const MAX_LENGTH = 400;
const MAX_EXPONENT = 400;
const HOW_TO_TYPE = "Type a number such as 0.1, -2.5e8, 1/3, 2^-130, inf or nan.";
/** `123.45e-6`, or `2^-133` */
const DECIMAL = /^(?=\.?\d)(\d*)\.?(\d*)(?:e([+-]?\d+))?$/;
const POWER = /^(2|10)\^([+-]?\d+)$/;

/** `numerator · base^exponent` */
export function scaled(numerator: bigint, base: bigint, exponent: number, negative = false): Finite {
  const power = base ** BigInt(Math.abs(exponent));
  return exponent < 0
    ? { kind: "finite", negative, numerator, denominator: power }
    : { kind: "finite", negative, numerator: numerator * power, denominator: 1n };
}

function term(text: string): Finite {
  const [decimal, power] = [DECIMAL.exec(text), POWER.exec(text)];
  if (!decimal && !power) throw new Error(HOW_TO_TYPE);
  const [, whole = "", fraction = "", tens = "0"] = decimal ?? [];
  const exponent = Number(power?.[2] ?? tens);
  if (Math.abs(exponent) > MAX_EXPONENT)
    throw new Error(`An exponent may be at most ${MAX_EXPONENT}, up or down.`);
  return power
    ? scaled(1n, BigInt(power[1] ?? 2), exponent)
    : scaled(BigInt(whole + fraction), 10n, exponent - fraction.length);
}

/** A comma marks thousands in some countries and the fraction in others, so only the visitor can say which it is. */
function commaAdvice(typed: string): string {
  const asThousands = typed.replace(/(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])/g, (digits) =>
    digits.replaceAll(",", ""),
  );
  const asPoint = typed.replace(/\.(?=\d{3}[\d.]*,)/g, "").replaceAll(",", ".");
  const readings = [asThousands, asPoint].filter((reading) => !reading.includes(",") && isNumber(reading));
  if (readings.length === 0) return HOW_TO_TYPE;
  return `${readings.length > 1 ? "A comma can mean two things" : "A number has no comma here"}. Write ${readings.join(" or ")}.`;
}

function isNumber(typed: string): boolean {
  try {
    parse(typed);
    return true;
  } catch {
    return false;
  }
}

/** Throws an error that says what to type instead. */
export function parse(typed: string): Value {
  if (typed.length > MAX_LENGTH) throw new Error(`A number may have at most ${MAX_LENGTH} characters.`);
  if (typed.includes(",")) throw new Error(commaAdvice(typed.trim()));
  const signed = typed.trim().toLowerCase().replaceAll("−", "-");
  const [negative, text] = [signed.startsWith("-"), signed.replace(/^[+-]\s*/, "")];
  if (/^(inf|infinity|∞)$/.test(text)) return { kind: "special", negative, payload: 0 };
  const nan = /^nan(?:\((0x[0-7]?[\da-f]{1,5})\))?$/.exec(text);
  if (nan) return { kind: "special", negative, payload: Number(nan[1] ?? 0) || QUIET_NAN };

  const slash = text.includes("/") ? text.indexOf("/") : text.length;
  const top = term(text.slice(0, slash).trim());
  const bottom = term(slash < text.length ? text.slice(slash + 1).trim() : "1");
  if (bottom.numerator === 0n) throw new Error("That divides by zero. For infinity, type inf.");
  const [numerator, denominator] = [top.numerator * bottom.denominator, top.denominator * bottom.numerator];
  return { kind: "finite", negative, numerator, denominator };
}

/** Every digit of a value whose denominator is a power of two, in a form that `parse` reads back. */
export function exactly(value: Value): string {
  const sign = value.negative ? "-" : "";
  if (value.kind === "special") {
    if (value.payload === 0) return `${sign}Infinity`;
    return value.payload === QUIET_NAN ? `${sign}NaN` : `${sign}NaN(0x${value.payload.toString(16)})`;
  }
  if (value.numerator === 0n) return `${sign}0`;
  // n / 2^k = n · 5^k / 10^k
  const places = value.denominator.toString(2).length - 1;
  const digits = (value.numerator * 5n ** BigInt(places)).toString();
  const exponent = digits.length - 1 - places;
  const pointed = (text: string, point: number) =>
    `${text.slice(0, point)}.${text.slice(point)}`.replace(/\.?0*$/, "");
  if (exponent < -6 || exponent > 20) return `${sign}${pointed(digits, 1)}e${exponent}`;
  return sign + pointed(digits.padStart(places + 1, "0"), Math.max(exponent + 1, 1));
}

/** The first 20 digits or so, and the power of ten to multiply them by. */
function decimal(value: Finite): [digits: string, exponent: number] {
  const shift = 20 - value.numerator.toString().length + value.denominator.toString().length;
  const { numerator, denominator } = scaled(value.numerator, 10n, shift);
  return [`${value.negative ? "-" : ""}${numerator / (denominator * value.denominator)}`, -shift];
}

/** To about the precision of a JavaScript number. */
export function approximately(value: Value): number {
  if (value.kind === "special") return value.payload ? NaN : value.negative ? -Infinity : Infinity;
  return Number(decimal(value).join("e"));
}

/** To a few digits, even if it is too small for a JavaScript number. */
export function briefly(value: Finite, significant: number): string {
  const [digits, exponent] = decimal(value);
  if (Math.abs(approximately(value)) > 1e-300) return figure(approximately(value), significant);
  const [leading, power] = figure(Number(digits), significant).split("e");
  return `${leading ?? ""}e${Number(power) + exponent}`;
}

/** `stored − wanted`, and its size in per cent of `wanted`, unless they are equal. The two have one sign. */
export function roundingError(
  stored: Finite,
  wanted: Finite,
): { absolute: Finite; perCent: Finite } | undefined {
  const excess = stored.numerator * wanted.denominator - wanted.numerator * stored.denominator;
  if (excess === 0n) return undefined;
  const size = excess < 0n ? -excess : excess;
  return {
    absolute: {
      kind: "finite",
      negative: excess < 0n !== wanted.negative,
      numerator: size,
      denominator: stored.denominator * wanted.denominator,
    },
    perCent: {
      kind: "finite",
      negative: false,
      numerator: 100n * size,
      denominator: stored.denominator * wanted.numerator,
    },
  };
}
