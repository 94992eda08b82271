// A Hugging Face Hub on the loopback interface, and the storage host that its large files are on. Their redirects,
// their refusals and the headers that each exposes to another origin are those of the real ones.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { inRepository, TINY } from "./page";
import { Server } from "./server";

export const ID = "owner/name";
/** What `ID` was called before it was renamed. */
export const FORMER_ID = "former/name";
export const WEIGHTS = "model.safetensors";
export const MIB = 1 << 20;

/** The tokens that the Hub knows. Only the first may read a model that is gated or private. */
export const TOKENS = {
  granted: "hf_secret_granted",
  stranger: "hf_secret_stranger",
  narrow: "hf_secret_narrow",
};
/** The names that a browser reaches the two servers by, through a proxy. */
export const HOSTS = { hub: "huggingface.co", storage: "storage.test" };

const EXPOSED =
  "X-Repo-Commit,X-HF-Warning,X-Request-Id,X-Error-Code,X-Error-Message,X-Total-Count,ETag,Link,Accept-Ranges," +
  "Content-Range,X-Linked-Size,X-Linked-ETag,X-Xet-Hash,RateLimit,RateLimit-Policy";
const LISTING = /^\/api\/models\/([^/]+\/[^/]+)\/tree\/([^/]+)\/?(.*)$/;
const RESOLVE = /^\/([^/]+\/[^/]+)\/resolve\/([^/]+)\/(.+)$/;
const RESOLVED = /^\/(?:api\/resolve-cache\/models|xet-bridge)\/([^/]+\/[^/]+)\/([^/]+)\/(.+)$/;

export type Files = Record<string, Buffer>;

export function filesOf(fixture: string): Files {
  const folder = inRepository(`tests${fixture}`);
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const files = names.filter((name) => statSync(`${folder}/${name}`).isFile());
  return Object.fromEntries(files.map((name) => [name, readFileSync(`${folder}/${name}`)]));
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
const LARGE = /\.safetensors$/;

export function etagOf(file: string, content: Buffer, large = LARGE): string {
  if (large.test(file)) return hash("sha256", content);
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
  /** Each request for a file. */
  readonly asked: Asked[] = [];
  /** Every request, preflights and listings included, as its method, its address and its headers. */
  readonly log = { hub: [] as string[], storage: [] as string[] };
  /** Whether large files are on the storage host. A mirror serves them itself. */
  redirects = true;
  /** The files that are kept in LFS or Xet, and not in Git. */
  large = LARGE;
  visibility: "public" | "gated" | "private" = "public";
  /** Hangs up on every request. */
  isDown = false;
  /** Sees each request for a file first, and returns true if it has taken it over. */
  intercept: ((asked: Asked, response: ServerResponse) => boolean) | undefined;
  /** Gives the bytes to send for a file, in place of those that its headers describe. */
  tamper: ((file: string, content: Buffer) => Buffer) | undefined;
  /** Drops the connection after this many bytes of each answer for the weights, `times` times. */
  cut = { after: 0, times: 0 };
  readonly #commits = new Map<string, Files>();
  /** The commit of each branch, by its model's id. */
  readonly #refs = new Map<string, Map<string, string>>();

  private constructor(
    readonly server: Server,
    readonly storage: Server,
  ) {
    for (const host of [server, storage]) {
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
  push(files: Files, branch = "main", id = ID): string {
    const commit = hash("sha1", Buffer.concat(Object.values(files)));
    this.#commits.set(commit, files);
    this.#refs.set(id, new Map(this.#refs.get(id)).set(branch, commit));
    return commit;
  }

  /** The files whose bodies were asked for since the last call. */
  takeDownloads(): string[] {
    const gets = this.asked.splice(0).filter(({ method }) => method === "GET");
    return [...new Set(gets.map(({ file }) => file))];
  }

  #answer(request: IncomingMessage, response: ServerResponse, onStorage: boolean): void {
    if (this.isDown) return void response.destroy();
    const { method = "", headers } = request;
    const url = new URL(
      request.url ?? "",
      headers.host === HOSTS.hub ? `https://${HOSTS.hub}` : this.server.origin,
    );
    this.log[onStorage ? "storage" : "hub"].push(`${method} ${request.url ?? ""} ${JSON.stringify(headers)}`);
    allowOrigin(request, response, onStorage);
    if (method === "OPTIONS") return void response.end();

    const listing = LISTING.exec(url.pathname);
    const resolved = RESOLVED.exec(url.pathname);
    const [, id = "", revision = "", file = ""] = listing ?? resolved ?? RESOLVE.exec(url.pathname) ?? [];
    const asked = { method, revision, file, range: headers.range, token: headers.authorization, onStorage };
    if (!listing) {
      this.asked.push(asked);
      if (this.intercept?.(asked, response)) return;
    }
    if (id === FORMER_ID) {
      return void response.writeHead(307, { location: url.pathname.replace(id, ID) + url.search }).end();
    }
    const refusal = onStorage ? undefined : this.#refusal(id, asked.token, !!listing);
    if (refusal) return void response.writeHead(...refusal).end();
    const commit = this.#refs.get(id)?.get(decodeURIComponent(revision)) ?? revision;
    const files = this.#commits.get(commit);
    if (!files) return void response.writeHead(404, { "x-error-code": "RevisionNotFound" }).end();
    if (listing) {
      this.#list(files, file, url, response);
      return;
    }

    if (!onStorage) response.setHeader("x-repo-commit", commit);
    const content = files[file];
    if (!content) return void response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
    const etag = `"${etagOf(file, content, this.large)}"`;
    // The storage host's etag is the Xet hash, which has the form of a SHA-256 and is another.
    const xetHash = hash("sha256", Buffer.from(etag));
    if (resolved || !this.redirects) {
      response.setHeader("etag", onStorage ? `"${xetHash}"` : etag);
      this.#send(asked, this.tamper?.(file, content) ?? content, response);
    } else if (this.large.test(file)) {
      const storage = url.host === HOSTS.hub ? `https://${HOSTS.storage}` : this.storage.origin;
      const location = `${storage}/xet-bridge/${id}/${commit}/${file}?signature=secret`;
      const linked = { "x-linked-etag": etag, "x-linked-size": content.length, "x-xet-hash": xetHash };
      response.writeHead(302, { location, ...linked }).end();
    } else {
      // This redirect gives no size but that of its own text.
      const location = `/api/resolve-cache/models/${id}/${commit}/${file}?etag=${encodeURIComponent(etag)}`;
      const text = `Temporary Redirect. Redirecting to ${location}`;
      response.writeHead(307, { location, "x-linked-etag": etag, "content-length": text.length }).end(text);
    }
  }

  /** The status and the headers with which the Hub turns a request away, if it does. */
  #refusal(id: string, authorization: string | undefined, isListing: boolean) {
    const refuse = (status: number, headers: Record<string, string>) => [status, headers] as const;
    const token = authorization?.replace("Bearer ", "");
    if (token && !Object.values(TOKENS).includes(token)) {
      return refuse(401, { "x-error-message": "Invalid credentials in Authorization header" });
    }
    const isLocked = this.visibility !== "public" && token !== TOKENS.granted;
    if (!this.#refs.has(id) || (isLocked && this.visibility === "private")) {
      if (token) return refuse(404, { "x-error-code": "RepoNotFound" });
      const challenge = 'Bearer realm="Authentication required", charset="UTF-8"';
      return refuse(401, {
        "x-error-message": "Invalid username or password.",
        "www-authenticate": challenge,
      });
    }
    // Anyone may list the files of a gated model.
    if (!isLocked || isListing) return undefined;
    if (token !== TOKENS.narrow) return refuse(token ? 403 : 401, { "x-error-code": "GatedRepo" });
    return refuse(403, { "x-error-message": "Please enable access to public gated repositories." });
  }

  /** Lists one folder, with three files to a page. */
  #list(files: Files, folder: string, url: URL, response: ServerResponse): void {
    const inFolder = Object.entries(files).filter(
      ([path]) => path.split("/").slice(0, -1).join("/") === folder,
    );
    const entries = inFolder.map(([path, content]) => {
      const [oid, size] = [etagOf(path, content, this.large), content.length];
      const ids = this.large.test(path) ? { oid: "0".repeat(40), lfs: { oid, size } } : { oid };
      return { type: "file", path, size, ...ids };
    });
    if (entries.length === 0) return void response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
    const first = Number(url.searchParams.get("cursor"));
    url.search = `cursor=${first + 3}`;
    if (first + 3 < entries.length) response.setHeader("link", `<${url.href}>; rel="next"`);
    response.end(JSON.stringify(entries.slice(first, first + 3)));
  }

  #send({ method, file, range }: Asked, content: Buffer, response: ServerResponse): void {
    const [, first, last] = /^bytes=(\d+)-(\d*)$/.exec(range ?? "") ?? [];
    const start = Number(first ?? 0);
    const body = content.subarray(start, last ? Number(last) + 1 : undefined);
    if (first)
      response.setHeader("content-range", `bytes ${start}-${start + body.length - 1}/${content.length}`);
    response.writeHead(first ? 206 : 200, { "content-length": body.length });
    if (method === "HEAD" || !LARGE.test(file) || this.cut.times === 0) return void response.end(body);
    this.cut.times--;
    // A client discards what it has not yet handed over when a connection drops.
    response.write(body.subarray(0, this.cut.after), () => setTimeout(() => response.destroy(), 200));
  }
}

/** The Hub repeats the origin and what a preflight asks for. The storage host allows anything. */
function allowOrigin({ headers }: IncomingMessage, response: ServerResponse, onStorage: boolean): void {
  const allowed = {
    "allow-origin": headers.origin,
    "allow-methods": headers["access-control-request-method"],
    "allow-headers": headers["access-control-request-headers"],
    "expose-headers": EXPOSED,
  };
  for (const [name, value] of Object.entries(allowed)) {
    if (value) response.setHeader(`access-control-${name}`, onStorage ? "*" : value);
  }
}
