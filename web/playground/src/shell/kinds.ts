// What dropped files are, going by their names.

/** A browser numbers a second download of a name, as in "adapter_config (1).json" or "adapter_config-2.json". */
export const originalName = (file: File) => file.name.replace(/( ?\(\d+\)|-\d+)(?=\.\w+$)/, "");

const has = (files: File[], name: string) => files.some((file) => originalName(file) === name);

export const isModel = (files: File[]) => files.length > 1 && has(files, "config.json");

/** Those that lie highest in a dropped folder. Further down there may be checkpoints, or a model's adapters. */
export function topmost(files: File[]): File[] {
  const depth = (file: File) => file.webkitRelativePath.split("/").length;
  const least = Math.min(...files.map(depth));
  return files.filter((file) => depth(file) === least);
}

export function isAdapter(files: File[]): boolean {
  const top = topmost(files);
  return has(top, "adapter_config.json") && !has(top, "config.json");
}

export const isProse = (files: File[]) =>
  files.length > 0 && files.every(({ name }) => /\.(txt|md)$/i.test(name));
