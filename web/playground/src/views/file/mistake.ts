// Says what a file is when it is no tensor file at all. The package takes some such files for damaged ones.

import { bytes } from "../../ui/figures";
import { codeOf, messageOf } from "../../ui/notice";

const HOW_TO_SAVE = "Save the numbers with numpy.save, or as safetensors.";

/** Gives nothing if the package's `error` has the cause already. */
export async function mistake(file: File, error: unknown): Promise<string | undefined> {
  if (codeOf(error) !== "format" && !messageOf(error).includes("this is text")) return undefined;
  if (file.size === 0) return `${file.name} is empty. Save or download it again.`;
  // Each byte is one character in this encoding.
  const start = new TextDecoder("latin1").decode(await file.slice(0, 256).arrayBuffer());
  const isTensorFile = /^(.NUMPY|.{4}\0{4}\s*\{)/s.test(start);
  const isFailedDownload = /^(ï»¿)?\s*(version https|<!doctype html|<html)/i.test(start);
  if (isTensorFile || isFailedDownload) return undefined;
  // UTF-16, which starts with one of these marks, has zeros.
  const isText = /^(ÿþ|þÿ)/.test(start) || !/[^\t\n\r -\uffff]/.test(start);
  const what = isText
    ? `${bytes(file.size)} of text, not a tensor file`
    : "neither a safetensors nor an npy file";
  return `${file.name} is ${what}. ${HOW_TO_SAVE}`;
}
