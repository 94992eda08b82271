import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { expectToWork, run, test } from "./example";
import { chat, inRepository, TINY } from "./page";
import { Server } from "./server";

test("a plain module, under a content security policy", async ({ page, server, install, webgpu }) => {
  server.mounts["/app/"] = install("plain");
  // As a header too, since only that binds the worker.
  server.headers["content-security-policy"] = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";
  await expectToWork(page, `${server.origin}/app/`, TINY, webgpu);
  expect(await page.evaluate(() => crossOriginIsolated)).toBe(false);
});

test("a plain module from another origin", { tag: "@once" }, async ({ page, server, install, webgpu }) => {
  const [folder, cdn] = [install("cdn"), await Server.start()];
  try {
    cdn.mounts["/"] = `${folder}/node_modules`;
    cdn.headers["access-control-allow-origin"] = "*";
    const html = readFileSync(`${folder}/index.html`, "utf8");
    writeFileSync(`${folder}/local.html`, html.replaceAll("https://cdn.example", cdn.origin));
    server.mounts["/app/"] = folder;
    await expectToWork(page, `${server.origin}/app/local.html`, TINY, webgpu);
    expect(cdn.requests).toContain("/brainfloat/dist/worker.js");
  } finally {
    cdn.close();
  }
});

test.describe("Node", { tag: "@no-webgpu" }, () => {
  const evaluate = (folder: string, code: string) => run(folder, "node", "--input-type=module", "-e", code);

  test("runs a model from a folder, and exits without a dispose", ({ install }) => {
    const output = run(install("node"), "node", "main.js", inRepository(`tests${TINY}`));
    expect(output).toBe(`4,6 on cpu\n${chat.text}\ndone on cpu\n`);
  });

  test("reads files by their paths, and names those that are absent", ({ install }) => {
    const code = `
      import { inspect } from "brainfloat";
      import { loadModel } from "brainfloat/models";
      console.log((await inspect(${JSON.stringify(inRepository(`tests${TINY}/model.safetensors`))})).tensors.length);
      await loadModel("./absent").catch((error) => console.log(error.code, error.message));`;
    expect(evaluate(install("node"), code)).toMatch(/^20\nnot-found \S+absent\/config\.json: no such file/);
  });

  test("an import touches nothing of a browser", ({ install }) => {
    const code = `
      for (const name of ["window", "self", "document", "navigator", "location", "caches", "fetch", "Worker"]) {
        Object.defineProperty(globalThis, name, { get: () => console.log(name) });
      }
      const [tensors, models] = [await import("brainfloat"), await import("brainfloat/models")];
      console.log(tensors.FileError === models.FileError);`;
    expect(evaluate(install("node"), code)).toBe("true\n");
  });

  test("the README's examples pass strict type checks", ({ install }) => {
    const folder = install("node");
    const readme = readFileSync(`${folder}/node_modules/brainfloat/README.md`, "utf8");
    const files = [...readme.matchAll(/```ts\n(.*?)```/gs)].map(([, code = ""], index) => {
      writeFileSync(`${folder}/readme${index}.ts`, code);
      return `readme${index}.ts`;
    });
    expect(files.length).toBeGreaterThan(1);
    const flags = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"];
    expect(run(folder, inRepository("web/node_modules/.bin/tsc"), ...flags, ...files)).toBe("");
  });
});
