import { spawn } from "node:child_process";
import { stripVTControlCharacters } from "node:util";
import { expectToWork, run, test } from "../example";
import { TINY } from "../page";

for (const vite of ["vite@8", "vite@7"]) {
  test(`${vite}, in development`, async ({ page, server, install, webgpu }) => {
    server.headers["access-control-allow-origin"] = "*";
    const dev = spawn("node_modules/.bin/vite", ["--host", "127.0.0.1"], { cwd: install("vite", vite) });
    try {
      const url = await new Promise<string>((resolve, reject) => {
        dev.on("exit", (status) => reject(new Error(`Vite exited with ${String(status)}`)));
        dev.stdout.on("data", (data: Buffer) => {
          const [url] = /http:\S+/.exec(stripVTControlCharacters(String(data))) ?? [];
          if (url) resolve(url);
        });
      });
      await expectToWork(page, url, server.origin + TINY, webgpu);
    } finally {
      dev.kill();
    }
  });

  test(`${vite}, built under a sub-path`, async ({ page, server, install, webgpu }) => {
    const folder = install("vite", vite);
    run(folder, "npm", "run", "build", "--", "--base=/sub/path/");
    server.mounts["/sub/path/"] = `${folder}/dist`;
    await expectToWork(page, `${server.origin}/sub/path/`, TINY, webgpu);
  });
}

test("webpack 5", async ({ page, server, install, webgpu }) => {
  run((server.mounts["/app/"] = install("webpack")), "npm", "run", "build");
  await expectToWork(page, `${server.origin}/app/`, TINY, webgpu);
});

test("Next.js, rendered on the server", async ({ page, server, install, webgpu }) => {
  const folder = install("next");
  run(folder, "npm", "run", "build");
  server.mounts["/"] = `${folder}/out`;
  await expectToWork(page, `${server.origin}/`, TINY, webgpu);
});
