// Cuts a text into the passages that a search ranks.

/** In bytes of UTF-8, which follow tokens better than characters do. Small encoders read 256 tokens. */
const LONGEST = 600;

const encoder = new TextEncoder();
const fits = (text: string) => text.length <= LONGEST && encoder.encode(text).length <= LONGEST;

/** Joins sentences for as long as they fit. One that is too long by itself is cut at words, and those at letters. */
function pieces(text: string, units: readonly Intl.SegmenterOptions["granularity"][]): string[] {
  const [granularity, ...finer] = units;
  if (fits(text) || !granularity) return [text];
  const found: string[] = [];
  let current = "";
  for (const { segment } of new Intl.Segmenter(undefined, { granularity }).segment(text)) {
    for (const piece of pieces(segment, finer)) {
      if (!fits(current + piece)) {
        found.push(current);
        current = "";
      }
      current += piece;
    }
  }
  return [...found, current];
}

/** The paragraphs, or the lines of a text that has no blank one. Each passage comes once. */
export function passagesOf(text: string): string[] {
  const paragraphs = text.trim().split(/\n\s*\n/);
  const blocks = paragraphs.length > 1 ? paragraphs : text.split("\n");
  const passages = blocks.flatMap((block) =>
    pieces(block.replace(/\s+/g, " "), ["sentence", "word", "grapheme"]),
  );
  return [...new Set(passages.map((passage) => passage.trim()))].filter(Boolean);
}
