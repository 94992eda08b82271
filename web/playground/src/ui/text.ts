/** A text file's content, or its start up to `limit` bytes. Windows' programs save UTF-16 too, with a mark. */
export async function textOf(file: File, limit?: number): Promise<string> {
  const content = new Uint8Array(await file.slice(0, limit).arrayBuffer());
  const encoding =
    content[0] === 0xff && content[1] === 0xfe
      ? "utf-16le"
      : content[0] === 0xfe && content[1] === 0xff
        ? "utf-16be"
        : "utf-8";
  const text = new TextDecoder(encoding).decode(content);
  if (text.includes("\0") || text.startsWith("%PDF-")) throw new Error(`${file.name} is not a text file`);
  return text;
}
