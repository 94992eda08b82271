import { createReadStream, statSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";
import { pipeline } from "node:stream";

const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};

/** A static file server on the loopback interface, with ranges, that tests can make misbehave. */
export class Server {
  /** The folder that each path prefix serves. The longest prefix wins. */
  readonly mounts: Record<string, string> = {};
  /** Added to every response. */
  readonly headers: Record<string, string> = {};
  /** Each request's path, and its range if it has one. */
  readonly requests: string[] = [];
  /** The path of each request that asked for a body. */
  readonly downloads: string[] = [];
  ranges = true;
  /** Sees each request first, and returns true if it has taken it over. */
  intercept: ((path: string, response: ServerResponse, request: IncomingMessage) => boolean) | undefined;
  /** Sends only this many bytes of the next safetensors file that is longer, and then does this. */
  interrupt: { after: number; then: "drop" | "stall" } | undefined;
  readonly #http = createServer(this.#answer.bind(this));

  static async start(): Promise<Server> {
    const server = new Server();
    await new Promise<void>((listening) => server.#http.listen(0, "127.0.0.1", listening));
    return server;
  }

  get origin(): string {
    return `http://127.0.0.1:${(this.#http.address() as AddressInfo).port}`;
  }

  close(): void {
    this.#http.close();
    this.#http.closeAllConnections();
  }

  #answer(request: IncomingMessage, response: ServerResponse): void {
    const path = decodeURIComponent(new URL(request.url ?? "", this.origin).pathname);
    const { range } = request.headers;
    this.requests.push(range ? `${path} ${range}` : path);
    if (request.method !== "HEAD") this.downloads.push(path);
    response.setHeaders(new Map(Object.entries(this.headers)));
    if (this.intercept?.(path, response, request)) return;

    const mounts = Object.entries(this.mounts).sort(([a], [b]) => b.length - a.length);
    const [prefix, folder] = mounts.find(([prefix]) => path.startsWith(prefix)) ?? [];
    const file = folder && join(folder, path.slice(prefix?.length), path.endsWith("/") ? "index.html" : "");
    const found = file ? statSync(file, { throwIfNoEntry: false }) : undefined;
    if (!file || !found?.isFile()) {
      response.writeHead(404).end();
      return;
    }
    const [, first, last] = (this.ranges && range?.match(/^bytes=(\d+)-(\d*)$/)) || [];
    const [start, end] = [Number(first ?? 0), Math.min(Number(last || Infinity), found.size - 1)];
    if (start > end) {
      response.writeHead(first ? 416 : 200).end();
      return;
    }
    response.writeHead(first ? 206 : 200, {
      "content-type": TYPES[extname(file)] ?? "application/octet-stream",
      "content-length": end - start + 1,
      etag: `"${found.mtimeMs}"`,
      ...(first && { "content-range": `bytes ${start}-${end}/${found.size}` }),
    });
    if (request.method === "HEAD") {
      response.end();
      return;
    }
    const { after = Infinity, then } = this.interrupt ?? {};
    if (start + after > end || !file.endsWith(".safetensors")) {
      pipeline(createReadStream(file, { start, end }), response, () => undefined);
      return;
    }
    this.interrupt = undefined;
    const body = createReadStream(file, { start, end: start + after - 1 });
    body.pipe(response, { end: false });
    // A browser discards what it has not yet handed over when a connection drops.
    if (then === "drop") body.on("end", () => setTimeout(() => response.destroy(), 2000));
  }
}
