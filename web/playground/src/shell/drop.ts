// Files and folders that are dropped anywhere on the page.

/** A model has far fewer. A home folder that is dropped by mistake would take minutes to read. */
const MAX_ENTRIES = 10_000;

/** A browser gives a folder's entries in batches, of 100 in Chromium. */
async function* entriesIn(folder: FileSystemDirectoryEntry): AsyncGenerator<FileSystemEntry> {
  const reader = folder.createReader();
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((...settle) => reader.readEntries(...settle));
    if (batch.length === 0) return;
    yield* batch;
  }
}

/** A model's files lie beside its `config.json` or one level below, so the search goes no deeper than that. */
async function search(dropped: FileSystemEntry[]): Promise<FileSystemFileEntry[]> {
  const found = [...dropped];
  let level = dropped;
  for (let isLast = false; level.length > 0 && !isLast;) {
    isLast = level.some(({ name }) => name === "config.json");
    const folders = level.filter(({ isDirectory }) => isDirectory) as FileSystemDirectoryEntry[];
    level = [];
    for (const folder of folders) {
      for await (const entry of entriesIn(folder)) {
        if (entry.name.startsWith(".")) continue;
        level.push(entry);
        if (found.push(entry) > MAX_ENTRIES) {
          throw new Error(`It has more than ${MAX_ENTRIES} entries. Drop the model's own folder.`);
        }
      }
    }
  }
  return found.filter(({ isFile }) => isFile) as FileSystemFileEntry[];
}

/** Each file gets the path that a folder picker would give it, by which `loadModel` tells subfolders apart. */
async function filesIn(dropped: FileSystemEntry[]): Promise<File[]> {
  const root = dropped.length > 1 ? "Your files/" : "";
  const read = async (entry: FileSystemFileEntry) => {
    const file = await new Promise<File>((...settle) => entry.file(...settle));
    return Object.defineProperty(file, "webkitRelativePath", { value: root + entry.fullPath.slice(1) });
  };
  return Promise.all((await search(dropped)).map(read));
}

export function onDrop(take: (files: File[], folder: boolean) => void, fail: (error: unknown) => void): void {
  const hasFiles = (event: DragEvent) => event.dataTransfer?.types.includes("Files");
  const highlight = (on: boolean) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", (event) => highlight(!!hasFiles(event) && event.relatedTarget !== null));
  const drop = (event: DragEvent) => {
    highlight(false);
    if (!event.dataTransfer || !hasFiles(event)) return;
    event.preventDefault();
    event.stopPropagation(); // the editor would paste the file
    const entries = Array.from(event.dataTransfer.items).flatMap((item) => item.webkitGetAsEntry() ?? []);
    if (entries.some(({ isDirectory }) => isDirectory))
      filesIn(entries).then((files) => take(files, true), fail);
    else take(Array.from(event.dataTransfer.files), false);
  };
  addEventListener("drop", drop, { capture: true });
}
