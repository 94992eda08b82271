// Sentences through MiniLM, beside transformers.js in fp32.

import { readFileSync } from "node:fs";

const text = readFileSync(`${import.meta.dirname}/../../tests/fixtures/smollm2/long.txt`, "utf8");
const words = text.trim().split(/\s+/);

/** Of 5 to 30 words. scripts/peers/embed.py makes the same. */
function sentence(i) {
  const first = (i * 7) % (words.length - 30);
  return words.slice(first, first + 5 + ((i * 11) % 26)).join(" ");
}

/** Prints a table, and sets the exit code if a target is missed. */
export async function compareEmbedding(page, isSoftware, rounds) {
  console.log("\n| sentences a second | brainfloat | transformers.js | ratio | target | result |");
  console.log("|---|--:|--:|--:|---|---|");
  // A software adapter would take many minutes over all of them.
  for (const [backend, count, target] of [
    ["gpu", isSoftware ? 64 : 1000, 1.5],
    ["cpu", 1000, 1],
  ]) {
    const texts = Array.from({ length: count }, (_, i) => sentence(i));
    const measure = async (work) => (await import("/embed-page.js")).measure(...work);
    const [ours, other] = await page.evaluate(measure, [backend, texts, rounds]);
    const met = ours / other >= target;
    const figures = [ours, other, ours / other].map((figure) => figure.toPrecision(3));
    const name = `${count} on ${backend === "gpu" ? "WebGPU" : "wasm, one thread"}`;
    console.log(`| ${[name, ...figures, `≥ ${target}`, met ? "met" : "**missed**"].join(" | ")} |`);
    if (!met) process.exitCode = 1;
  }
}
