// Whether a file is safe in fp16, in words.

import type { TensorSummary } from "brainfloat";
import { count, counted, figure } from "../../ui/figures";
import { notice } from "../../ui/notice";
import { F16_NORMAL, fateOf, isDecoded, isInteger, lengthOf, peakOf } from "./fates";

/** Trained weights always have a few values that are nearly zero, and lose nothing by their becoming so. */
const HARMLESS_SHARE = 0.01;

const overflows = ({ overF16 }: TensorSummary) => !!overF16;
export const vanishes = (tensor: TensorSummary) =>
  (tensor.underF16 ?? 0) > HARMLESS_SHARE * lengthOf(tensor) || fateOf(peakOf(tensor)) === "vanishes";
const isBroken = ({ nan, inf }: TensorSummary) => !!(nan || inf);
/** A type as narrow as fp16 has no more digits there to lose. */
const blurs = (tensor: TensorSummary) => fateOf(peakOf(tensor)) === "blurs" && !/^f(16|8)/.test(tensor.dtype);

/** The worst comes first. */
const TROUBLES = [overflows, vanishes, isBroken, blurs, (tensor: TensorSummary) => !isDecoded(tensor)];

/** Zero for a tensor with no trouble, and higher for worse. */
export function severity(tensor: TensorSummary): number {
  const worst = TROUBLES.findIndex((has) => has(tensor));
  return worst < 0 ? 0 : TROUBLES.length - worst;
}

export const total = (tensors: TensorSummary[], of: (tensor: TensorSummary) => number | null) =>
  tensors.reduce((sum, tensor) => sum + (of(tensor) ?? 0), 0);

export function verdict(tensors: TensorSummary[]): HTMLElement {
  const [over, under] = [
    total(tensors, ({ overF16 }) => overF16),
    total(tensors, ({ underF16 }) => underF16),
  ];
  const broken = total(tensors, ({ nan, inf }) => (nan ?? 0) + (inf ?? 0));
  const among = (has: (tensor: TensorSummary) => unknown) => counted(tensors.filter(has).length, "tensor");
  const unchecked = tensors.filter((tensor) => !isDecoded(tensor));
  const types = [...new Set(unchecked.map(({ dtype }) => dtype))].join(", ");
  const hasFloats = tensors.some((tensor) => !isInteger(tensor) && isDecoded(tensor));
  const isUnsafe = over > 0 || tensors.some(vanishes);

  const sentences = [
    over > 0 && `${counted(over, "value")} in ${among(overflows)} would become infinite.`,
    under > 0 &&
      `${counted(under, "value")} in ${among(({ underF16 }) => underF16)} would become zero${tensors.some(vanishes) ? "" : `, which is at most ${count(100 * HARMLESS_SHARE)}% of any tensor`}.`,
    hasFloats && over + under === 0 && "No value that was checked would become infinite or zero.",
    tensors.some(blurs) &&
      `In ${among(blurs)} every value is below ${figure(F16_NORMAL)}, where fp16 has fewer digits.`,
    broken > 0 && `The file already has ${counted(broken, "NaN or infinite value")}.`,
    types && `Not checked: ${counted(unchecked.length, "tensor")} of a type that is not decoded (${types}).`,
    tensors.some(isInteger) && "Integers are not converted, and so not counted.",
  ];
  const text = sentences.filter(Boolean).join(" ");
  if (isUnsafe) return notice("error", "Not safe in fp16.", text);
  if (types) return notice("warning", "It is not known whether this file is safe in fp16.", text);
  if (!hasFloats) return notice("info", "This file has no floats.", text);
  if (tensors.some(severity)) return notice("warning", "Within fp16's range, but look closer.", text);
  return notice("info", "Safe to store in fp16.", text);
}
