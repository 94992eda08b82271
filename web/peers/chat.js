// A short turn of a chat with SmolLM2, beside the same turn with its history read again.

import { readFileSync } from "node:fs";

const text = readFileSync(`${import.meta.dirname}/../../tests/fixtures/smollm2/long.txt`, "utf8");
const HISTORY_TOKENS = 300;

/** The median milliseconds to the first token, with the cache and without. It runs in the page. */
async function measure([backend, text, tokens, rounds]) {
  const { loadModel } = await import("/dist/models.js");
  const model = await loadModel("/models/chat/", { backend, cache: false });
  const document = await model.decode((await model.encode(text)).slice(0, tokens));
  const timed = async (answer) => {
    const start = performance.now();
    await answer.finish();
    return performance.now() - start;
  };
  const times = [[], []];
  for (let round = 0; round < rounds; round++) {
    const chat = model.chat({ maxTokens: 1 });
    await chat.send(document).finish();
    const turn = chat.send("Say it in one sentence.");
    times[0].push(await timed(turn));
    times[1].push(await timed(model.generate(turn.promptTokens, { maxTokens: 1 })));
    chat.dispose();
  }
  model.dispose();
  return times.map((all) => all.sort((a, b) => a - b)[rounds >> 1]);
}

/** Prints a table, and sets the exit code if a target is missed. */
export async function compareChat(page, isSoftware, rounds) {
  console.log("\n| a turn's first token, ms | with its cache | without | ratio | target | result |");
  console.log("|---|--:|--:|--:|---|---|");
  for (const backend of ["gpu", "cpu"]) {
    const count = backend === "gpu" && isSoftware ? 1 : rounds;
    const [kept, again] = await page.evaluate(measure, [backend, text, HISTORY_TOKENS, count]);
    const met = kept / again <= 0.2;
    const figures = [kept.toFixed(0), again.toFixed(0), (kept / again).toFixed(2)];
    console.log(`| ${[backend, ...figures, "≤ 0.2", met ? "met" : "**missed**"].join(" | ")} |`);
    if (!met) process.exitCode = 1;
  }
}
