// Measures the npm package beside jax-js and TensorFlow.js in Chromium. Exits with 1 if it misses a target.

import { parseArgs } from "node:util";
import { chromium } from "@playwright/test";
import { build } from "esbuild";
import { compareModels } from "./models.js";

const WORK = [
  { size: [512, 512, 512], count: 2, target: 2.5 },
  { size: [1, 2048, 2048], count: 8, target: 1.5 },
];

const options = { rounds: { type: "string", default: "5" }, binary: { type: "string" } };
const { values } = parseArgs({ strict: false, options });
const rounds = Number(values.rounds);
if (!Number.isInteger(rounds) || rounds < 1) throw new Error("--rounds must be at least 1");

// A product's round is so short that one busy moment spoils it, so the median needs more of them.
const turns = 3 * rounds;

const { outputFiles } = await build({
  entryPoints: [`${import.meta.dirname}/page.js`],
  bundle: true,
  format: "esm",
  external: ["/dist/*"],
  write: false,
});
const executablePath = process.env.CHROMIUM || undefined;
const browser = await chromium.launch({
  channel: "chromium",
  executablePath,
  args: ["--enable-unsafe-webgpu"],
});
try {
  const page = await browser.newPage();
  await page.context().route("http://localhost/**", (route) => {
    const { pathname } = new URL(route.request().url());
    if (pathname.startsWith("/dist/"))
      return route.fulfill({ path: `${import.meta.dirname}/../package${pathname}` });
    if (pathname === "/page.js")
      return route.fulfill({ contentType: "text/javascript", body: outputFiles[0].text });
    return route.fulfill({ contentType: "text/html", body: "<!doctype html>" });
  });
  await page.goto("http://localhost/");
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
} finally {
  await browser.close();
}
