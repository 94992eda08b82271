import { badge } from "./shell/badge";
import { onDrop } from "./shell/drop";
import { isAdapter, isModel, isProse } from "./shell/kinds";
import { current, go, link, startRouter, type ViewName } from "./shell/router";
import { themeMenu } from "./shell/theme-menu";
import { fill } from "./ui/dom";
import { failure } from "./ui/notice";
import { applyTheme } from "./ui/theme";

const part = (selector: string) => document.querySelector(selector) as HTMLElement;

/** The view that dropped files are meant for. */
function destination(files: File[], folder: boolean): ViewName {
  if (isAdapter(files)) return current.value === "train" ? "train" : "models";
  if (folder || isModel(files) || (current.value === "models" && isProse(files))) return "models";
  if (files.some(({ name }) => /\.(safetensors|npy)$/i.test(name))) return "file";
  return current.value === "train" || files.some(({ name }) => /\.jsonl$/i.test(name)) ? "train" : "file";
}

applyTheme();
part(".skip").onclick = () => part("main").focus();
fill(part(".tools"), link("file", "Inspect a file", "tool"), themeMenu(), badge(part(".banner")));
startRouter(part("nav"));
onDrop(
  (files, folder) => void go(destination(files, folder)).then((view) => view.take?.(files)),
  (error) => fill(part(".banner"), failure("That folder could not be read.", error)),
);
