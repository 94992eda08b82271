// An adapter among the files that a visitor has chosen.

import { originalName, topmost } from "../../../shell/kinds";

const CONFIG = "adapter_config.json";
/** PEFT's name, and mlx-lm's. */
const WEIGHTS = ["adapter_model.safetensors", "adapters.safetensors"];
/** An adapter that adds tokens brings these along. */
const TOKENIZER = [
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
];
/** An adapter passes through the page's memory. */
const MAX_BYTES = 1e9;

/** Copies of the files that make up the adapter, so that it outlasts those on the disk. */
export async function adapterIn(chosen: File[]): Promise<File[]> {
  const files = topmost(chosen).filter((file) =>
    [CONFIG, ...WEIGHTS, ...TOKENIZER].includes(originalName(file)),
  );
  const names = files.map(originalName);
  if (!names.includes(CONFIG) || !names.some((name) => WEIGHTS.includes(name)))
    throw new Error(
      `An adapter is two files, ${CONFIG} and adapter_model.safetensors. Choose both together.`,
    );
  if (new Set(names).size < names.length)
    throw new Error("These are the files of several adapters. Choose those of one.");
  if (files.reduce((sum, { size }) => sum + size, 0) > MAX_BYTES)
    throw new Error("This adapter is larger than 1 GB, the most that the page takes.");
  return Promise.all(files.map(async (file) => new File([await file.arrayBuffer()], originalName(file))));
}
