// A Hugging Face Hub on the loopback interface, with one model, and the storage host that its weights are on.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { inRepository, TINY } from "./page";
import { Server } from "./server";

export const ID = "owner/name";
export const WEIGHTS = "model.safetensors";
export const MIB = 1 << 20;

export type Files = Record<string, Buffer>;

export function filesOf(fixture: string): Files {
  const folder = inRepository(`tests${fixture}`);
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(`${folder}/${name}`)]));
}

/** A safetensors file with `bytes` more of spaces in its header. */
export function padded(file: Buffer, bytes: number): Buffer {
  const end = 8 + file.readUInt32LE();
  const result = Buffer.concat([file.subarray(0, end), Buffer.alloc(bytes, " "), file.subarray(end)]);
  result.writeUInt32LE(end - 8 + bytes);
  return result;
}

/** The tiny model, told apart by its `context`, and with other bytes for its weights if they have `padding`. */
export function tiny(context: number, padding = 0): Files {
  const files = filesOf(TINY);
  const config = {
    ...(JSON.parse(String(files["config.json"])) as object),
    max_position_embeddings: context,
  };
  return {
    ...files,
    "config.json": Buffer.from(JSON.stringify(config)),
    [WEIGHTS]: padded(files[WEIGHTS] as Buffer, padding),
  };
}

/** The same bytes but for the last space, so that the file still parses. */
export function withWrongByte(file: Buffer): Buffer {
  const wrong = Buffer.from(file);
  wrong[wrong.lastIndexOf(" ")] = 9;
  return wrong;
}

const hash = (name: string, content: Buffer) => createHash(name).update(content).digest("hex");
const isLarge = (file: string) => file.endsWith(".safetensors");

export function etagOf(file: string, content: Buffer): string {
  if (isLarge(file)) return hash("sha256", content);
  return hash("sha1", Buffer.concat([Buffer.from(`blob ${content.length}\0`), content]));
}

export interface Asked {
  method: string;
  /** As it stood in the URL. */
  revision: string;
  file: string;
  range: string | undefined;
  token: string | undefined;
  onStorage: boolean;
}

export class Hub {
  readonly asked: Asked[] = [];
  /** Whether weights are on the storage host. A mirror serves them itself. */
  redirects = true;
  /** Hangs up on every request. */
  isDown = false;
  /** Sees each request for a file first, and returns true if it has taken it over. */
  intercept: ((asked: Asked, response: ServerResponse) => boolean) | undefined;
  /** Gives the bytes to send for a file, in place of those that its headers describe. */
  tamper: ((file: string, content: Buffer) => Buffer) | undefined;
  /** Drops the connection after this many bytes of each answer for the weights, `times` times. */
  cut = { after: 0, times: 0 };
  readonly #commits = new Map<string, Files>();
  readonly #refs = new Map<string, string>();

  private constructor(
    readonly server: Server,
    readonly storage: Server,
  ) {
    for (const host of [server, storage]) {
      host.headers["access-control-allow-origin"] = "*";
      host.headers["access-control-expose-headers"] = "*";
      host.intercept = (_, response, request) => (this.#answer(request, response, host === storage), true);
    }
  }

  static async start(): Promise<Hub> {
    return new Hub(await Server.start(), await Server.start());
  }

  close(): void {
    this.server.close();
    this.storage.close();
  }

  /** Moves a branch to a new commit, and gives its id. */
  push(files: Files, branch = "main"): string {
    const commit = hash("sha1", Buffer.concat(Object.values(files)));
    this.#commits.set(commit, files);
    this.#refs.set(branch, commit);
    return commit;
  }

  /** The files whose bodies were asked for since the last call. */
  takeDownloads(): string[] {
    const gets = this.asked.splice(0).filter(({ method }) => method === "GET");
    return [...new Set(gets.map(({ file }) => file))];
  }

  #answer(request: IncomingMessage, response: ServerResponse, onStorage: boolean): void {
    if (this.isDown) return void response.destroy();
    const { pathname } = new URL(request.url ?? "", this.server.origin);
    const listed = this.#commits.get(pathname.replace(`/api/models/${ID}/tree/`, ""));
    if (listed) {
      this.#list(listed, request, response);
      return;
    }

    const [, revision = "", file = ""] = /^\/owner\/name\/resolve\/([^/]+)\/(.+)$/.exec(pathname) ?? [];
    const { range, authorization: token } = request.headers;
    const asked = { method: request.method ?? "", revision, file, range, token, onStorage };
    this.asked.push(asked);
    if (this.intercept?.(asked, response)) return;
    const commit = this.#refs.get(decodeURIComponent(revision)) ?? revision;
    const files = this.#commits.get(commit);
    if (!files) return void response.writeHead(404, { "x-error-code": "RevisionNotFound" }).end();
    if (!onStorage) response.setHeader("x-repo-commit", commit);
    const content = files[file];
    if (!content) return void response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();

    const etag = `"${etagOf(file, content)}"`;
    if (this.redirects && isLarge(file) && !onStorage) {
      const location = `${this.storage.origin}/${ID}/resolve/${commit}/${file}?signature=secret`;
      return void response
        .writeHead(302, { location, "x-linked-etag": etag, "x-linked-size": content.length })
        .end();
    }
    if (this.redirects && !isLarge(file) && revision !== commit) {
      // As on the real Hub, this redirect gives no size.
      const location = `/${ID}/resolve/${commit}/${file}`;
      return void response.writeHead(307, { location, "x-linked-etag": etag }).end();
    }
    // The real storage host's etag has the form of a SHA-256, and is another hash.
    response.setHeader("etag", onStorage ? `"${hash("sha256", Buffer.from(etag))}"` : etag);
    this.#send(asked, this.tamper?.(file, content) ?? content, response);
  }

  /** One file to a page. */
  #list(files: Files, request: IncomingMessage, response: ServerResponse): void {
    const url = new URL(request.url ?? "", this.server.origin);
    const cursor = Number(url.searchParams.get("cursor"));
    const entries = Object.entries(files).map(([path, content]) => {
      const [oid, size] = [etagOf(path, content), content.length];
      return {
        type: "file",
        path,
        size,
        ...(isLarge(path) ? { oid: "0".repeat(40), lfs: { oid, size } } : { oid }),
      };
    });
    url.search = `cursor=${cursor + 1}`;
    if (cursor + 1 < entries.length) response.setHeader("link", `<${url.href}>; rel="next"`);
    response.end(JSON.stringify([entries[cursor]]));
  }

  #send({ method, file, range }: Asked, content: Buffer, response: ServerResponse): void {
    const [, first, last] = /^bytes=(\d+)-(\d*)$/.exec(range ?? "") ?? [];
    const start = Number(first ?? 0);
    const body = content.subarray(start, last ? Number(last) + 1 : undefined);
    if (first)
      response.setHeader("content-range", `bytes ${start}-${start + body.length - 1}/${content.length}`);
    response.writeHead(first ? 206 : 200, { "content-length": body.length });
    if (method === "HEAD" || !isLarge(file) || this.cut.times === 0) return void response.end(body);
    this.cut.times--;
    // A client discards what it has not yet handed over when a connection drops.
    response.write(body.subarray(0, this.cut.after), () => setTimeout(() => response.destroy(), 200));
  }
}
