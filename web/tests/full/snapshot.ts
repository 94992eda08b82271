import { readFileSync } from "node:fs";
import { homedir } from "node:os";

/** The folder of a Hub model that `scripts/test --full` has downloaded. */
export function snapshot(id: string): string {
  const { HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME = `${homedir()}/.cache` } = process.env;
  const hub = HF_HUB_CACHE ?? `${HF_HOME ?? `${XDG_CACHE_HOME}/huggingface`}/hub`;
  const model = `${hub}/models--${id.replace("/", "--")}`;
  return `${model}/snapshots/${readFileSync(`${model}/refs/main`, "utf8").trim()}`;
}
