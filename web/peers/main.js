// Measures the npm package beside jax-js, TensorFlow.js and transformers.js in Chromium. Exits with 1 if it misses
// a target.

import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname } from "node:path";
import { parseArgs } from "node:util";
import { chromium } from "@playwright/test";
import { build } from "esbuild";
import { compareChat } from "./chat.js";
import { compareEmbedding } from "./embed.js";
import { compareModels } from "./models.js";

const WORK = [
  { size: [512, 512, 512], count: 2, target: 2.5 },
  { size: [1, 2048, 2048], count: 8, target: 1.5 },
];

const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };

const text = { type: "string" };
// `original` and `onnx` are the folders of MiniLM, and `chat` is that of SmolLM2.
const options = { rounds: { ...text, default: "5" }, binary: text, original: text, onnx: text, chat: text };
const { values } = parseArgs({ strict: false, options });
const rounds = Number(values.rounds);
if (!Number.isInteger(rounds) || rounds < 1) throw new Error("--rounds must be at least 1");

// A product's round is so short that one busy moment spoils it, so the median needs more of them.
const turns = 3 * rounds;

const { outputFiles } = await build({
  entryPoints: ["page.js", "embed-page.js"].map((name) => `${import.meta.dirname}/${name}`),
  outdir: "/",
  bundle: true,
  format: "esm",
  external: ["/dist/*"],
  write: false,
});
const folders = {
  "/dist/": `${import.meta.dirname}/../package/dist`,
  "/onnxruntime/": `${import.meta.dirname}/node_modules/onnxruntime-web/dist`,
  "/models/original/": values.original,
  "/models/onnx/": values.onnx,
  "/models/chat/": values.chat,
};
const server = createServer((request, response) => {
  const { pathname } = new URL(request.url, "http://localhost");
  const [prefix, folder] = Object.entries(folders).find(([prefix]) => pathname.startsWith(prefix)) ?? [];
  const path = prefix && `${folder}/${pathname.slice(prefix.length)}`;
  if (path && !existsSync(path)) return response.writeHead(404).end();
  const body = path ? readFileSync(path) : outputFiles.find(({ path }) => path === pathname)?.text;
  const type = TYPES[extname(pathname)] ?? (body ? "application/octet-stream" : "text/html");
  response.setHeader("content-type", type).end(body ?? "<!doctype html>");
});
await once(server.listen(0, "127.0.0.1"), "listening");
const executablePath = process.env.CHROMIUM || undefined;
const browser = await chromium.launch({
  channel: "chromium",
  executablePath,
  args: ["--enable-unsafe-webgpu"],
});
try {
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  const adapter = await page.evaluate(async () => {
    const { vendor, architecture } = (await navigator.gpu.requestAdapter()).info;
    return `${vendor} ${architecture}`;
  });
  console.log(`\n## Chromium ${browser.version()}, ${adapter}\n`);
  console.log(`bf16 beside the peers' f32, in ms a product; the median of ${turns} interleaved rounds.\n`);
  console.log("| matmul | brainfloat | against | figure | speed-up | target | result |");
  console.log("|---|--:|---|--:|--:|---|---|");
  for (const { size, count, target } of WORK) {
    const measure = async (work) => (await import("/page.js")).measure(...work);
    const { brainfloat, ...peers } = await page.evaluate(measure, [size, count, turns]);
    for (const [peer, time] of Object.entries(peers)) {
      const met = time / brainfloat >= target;
      const verdict = peer === "jax-js" ? [`≥ ${target}`, met ? "met" : "**missed**"] : ["", ""];
      const cells = [brainfloat.toPrecision(3), peer, time.toPrecision(3), (time / brainfloat).toFixed(2)];
      console.log(`| ${[size.join("×"), ...cells, ...verdict].join(" | ")} |`);
      if (peer === "jax-js" && !met) process.exitCode = 1;
    }
  }
  await compareModels(page, values.binary, rounds);
  const isSoftware = /swiftshader/i.test(adapter);
  await compareEmbedding(page, isSoftware, rounds);
  await compareChat(page, isSoftware, rounds);
} finally {
  await browser.close();
  server.close();
}
