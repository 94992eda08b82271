import type { Server } from "./server";

const LINE = "totals+=weights;";

/** What a driver may make of that line of `attention_tiled`. */
export const BROKEN_ATTENTION = { miscompiled: "totals += weights.yxzw;", refused: "nonsense" };

/** Serves the package's worker behind a driver that replaces the line, and gives its address. */
export function serveBrokenWorker(server: Server, replacement: string): string {
  const scripts: Record<string, string> = {
    "/broken-worker.js": `import "/broken-driver.js"; import "/dist/worker.js";`,
    "/broken-driver.js": `
      const create = GPUDevice.prototype.createShaderModule;
      GPUDevice.prototype.createShaderModule = function ({ code, ...rest }) {
        return create.call(this, { ...rest, code: code.replace("${LINE}", "${replacement}") });
      };`,
  };
  server.intercept = (path, response) =>
    path in scripts && !!response.writeHead(200, { "content-type": "text/javascript" }).end(scripts[path]);
  return "/broken-worker.js";
}
