// How numbers are written.

/** A whole number, with its thousands marked. */
export const count = (value: number) => Math.round(value).toLocaleString("en-US");

export const counted = (value: number, noun: string) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** To `digits` significant digits, with an exponent only if it is very large or very small. */
export function figure(value: number, digits = 3): string {
  const size = Math.abs(value);
  if (Number.isNaN(value)) return "NaN";
  const sign = value < 0 ? "−" : "";
  if (size === Infinity) return `${sign}∞`;
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) {
    return sign + size.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return (
    sign +
    (size >= 10 ** digits ? count(size) : size.toLocaleString("en-US", { maximumSignificantDigits: digits }))
  );
}

export function percent(share: number, digits = 2): string {
  const value = share * 100;
  const small = value > 0 && value < 1e-4 && value >= 1e-7;
  return `${small ? value.toLocaleString("en-US", { maximumSignificantDigits: digits }) : figure(value, digits)}%`;
}

function scaled(value: number, units: readonly string[]): string {
  const step = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${figure(value / 1000 ** step)}\u00a0${units[step] ?? ""}`;
}

export const bytes = (value: number) => scaled(value, ["B", "kB", "MB", "GB", "TB"]);

export const duration = (seconds: number) => scaled(seconds * 1e6, ["µs", "ms", "s"]);

/** A date and a time, from milliseconds since 1970, in the visitor's time zone. */
export const moment = (time: number) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
