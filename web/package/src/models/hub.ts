// What the Hugging Face Hub, or a mirror of it, says about a model's files.

import { type Access, bodyOf, confirmsAbsence, discard, refusal, request } from "../io/request.js";
import { persist, Refusal } from "../io/retry.js";
import { node, shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import { isOurHub } from "./disk/settings.js";
import { folderAt, type Repository } from "./repository.js";
import { fileIn, REVALIDATION_MS } from "./source.js";

/** A file's content. The etag is its SHA-256 or its Git object id, except on some mirrors. */
export interface Content {
  etag: string;
  size: number;
}

export interface Lookup {
  /** Mirrors do not say which commit lacks a file, and other servers never name one. */
  commit: string | undefined;
  exists: boolean;
  /** In a browser it is hidden for a file on a storage host, and its size may be a compressed one or NaN. */
  content: Content | undefined;
  /** Whether the answer sent us on, or came from another origin. */
  isOnStorage?: boolean;
}

interface TreeEntry {
  path: string;
  size: number;
  oid: string;
  lfs?: { oid: string };
}

interface Page {
  entries: TreeEntry[];
  next: URL | undefined;
}

const MAX_REDIRECTS = 10;
/** Of a folder's listing, with a thousand files on each. */
const MAX_PAGES = 100;

/** Servers choose commits and etags and they become file names, so they are checked on entry. */
export function keyOf(text: unknown): string | undefined {
  return typeof text === "string" && /^[\w-]{1,128}$/.test(text) ? text : undefined;
}

export class Hub {
  readonly #repository: Repository;
  readonly #access: Access;
  /** A commit's listing never changes, and the Hub allows far fewer requests for listings than for files. */
  readonly #pages = new Map<string, Promise<Page | undefined>>();

  constructor(repository: Repository, access: Access) {
    this.#repository = repository;
    this.#access = access;
  }

  /** The commit that the revision is at, if the server has commits. It is asked by way of `file`. */
  async commit(file: string, hasCopy = false): Promise<string | undefined> {
    const { revision } = this.#repository;
    try {
      const { commit, isOnStorage } = await this.lookUp(revision, file, hasCopy);
      if (commit || !isOnStorage || !isOurHub(this.#repository)) return commit;
      // A browser has hidden the commit with the redirect. This file is never in LFS, and even its absence names one.
      return (await this.lookUp(revision, ".gitattributes", hasCopy)).commit;
    } catch (error) {
      // A URL may only look like the Hub's, on a server that takes nothing but GET.
      const refusesHead = error instanceof Refusal && [403, 405, 501].includes(error.status);
      if (refusesHead && !isOurHub(this.#repository)) return undefined;
      throw error;
    }
  }

  /** Asks what `file` is at `revision`. With a copy at hand, a user without a network should not wait long. */
  lookUp(revision: string, file: string, hasCopy = false): Promise<Lookup> {
    const once = () => this.#lookUp(revision, file, hasCopy ? REVALIDATION_MS : this.#access.patienceMs);
    return hasCopy ? once() : persist(once, this.#access);
  }

  /** Finds a file in its folder's listing. `undefined` means that this server has none. */
  async listed(commit: string, file: string): Promise<Lookup | undefined> {
    const { endpoint, id, subfolder } = this.#repository;
    const path = subfolder + file;
    const folder = path.split("/").slice(0, -1);
    let url = fileIn(new URL(endpoint), ["api/models", id, "tree", commit, ...folder].join("/"));
    for (let pages = 0; pages < MAX_PAGES; pages++) {
      const page = await this.#page(url);
      if (!page) break;
      const entry = page.entries.find((entry) => entry.path === path);
      const etag = keyOf(entry?.lfs?.oid ?? entry?.oid);
      if (entry) return etag ? { commit, exists: true, content: { etag, size: entry.size } } : undefined;
      if (!page.next) return { commit, exists: false, content: undefined };
      url = page.next;
    }
    return undefined;
  }

  #page(url: URL): Promise<Page | undefined> {
    const page = this.#pages.get(url.href) ?? persist(() => this.#fetchPage(url), this.#access);
    this.#pages.set(url.href, page);
    return page;
  }

  async #fetchPage(url: URL): Promise<Page | undefined> {
    const access = this.#accessTo(url);
    const response = await request(url, access);
    if (confirmsAbsence(response)) return undefined;
    if (!response.ok) throw refusal(url, response, access);
    const text = new TextDecoder().decode(await bodyOf(url, response, "arrayBuffer"));
    const next = /<([^>]+)>;\s*rel="next"/.exec(response.headers.get("link") ?? "")?.[1];
    try {
      const entries = (JSON.parse(text) as (TreeEntry | null)[]).filter((entry) => entry !== null);
      return { entries, next: next ? new URL(next, url) : undefined };
    } catch {
      throw new FileError(
        "network",
        `${shown(url)}: expected a list of files; check any proxy, and try again`,
      );
    }
  }

  /** Node follows redirects by hand, because a redirect's own headers describe the file. Browsers hide them. */
  async #lookUp(revision: string, file: string, patienceMs: number | undefined): Promise<Lookup> {
    const first = fileIn(folderAt(this.#repository, revision), file);
    const redirect = node() ? "manual" : "follow";
    let url = first;
    let commit: string | undefined;
    for (let redirects = 0; redirects < MAX_REDIRECTS; redirects++) {
      const response = await request(url, { ...this.#accessTo(url), method: "HEAD", redirect, patienceMs });
      discard(response);
      commit ??= keyOf(response.headers.get("x-repo-commit"));
      const location = response.status >= 300 && response.status < 400 && response.headers.get("location");
      if (!location && !response.ok) {
        this.#checkRefusal(first, revision, response);
        return { commit, exists: false, content: undefined };
      }
      // A storage host's own etag can look like a SHA-256 without being one.
      const isOwn = !location && (!response.redirected || new URL(response.url).origin === first.origin);
      const content = contentOf(response, isOwn);
      if (!location || (commit && Number.isSafeInteger(content?.size)))
        return { commit, exists: true, content, isOnStorage: !isOwn };
      if (!URL.canParse(location, url)) break;
      url = new URL(location, url);
    }
    throw new FileError("network", `${shown(first)}: the server's redirects lead nowhere; check the address`);
  }

  /** The token follows a renamed model within the Hub, but must not reach a storage host. */
  #accessTo(url: URL): Access {
    if (url.origin === new URL(this.#repository.endpoint).origin) return this.#access;
    return { ...this.#access, headers: node() && { "accept-encoding": "identity" }, signIn: undefined };
  }

  /** Throws for any refusal but that of a file which the model does not have. */
  #checkRefusal(url: URL, revision: string, response: Response): void {
    const cause = this.#causeOf(revision, response);
    if (cause) throw new Refusal("not-found", `${shown(url)}: ${cause}`, response);
    if (!confirmsAbsence(response)) throw refusal(url, response, this.#access);
  }

  /** Why the Hub keeps the model from us, and the way out, if that is what its answer means. */
  #causeOf(revision: string, { status, headers, url }: Response): string | undefined {
    const { endpoint, id } = this.#repository;
    const { signIn = "give its files, or serve them yourself" } = this.#access;
    const token = this.#access.headers?.authorization?.replace("Bearer ", "");
    const code = headers.get("x-error-code");
    const isFromHub = isOurHub(this.#repository) && url.startsWith(`${new URL(endpoint).origin}/`);
    // The Hub answers a token that it knows with 403 or 404.
    if (isFromHub && status === 401 && token) {
      return `the Hub does not accept the token, which may be mistyped or expired (HTTP 401); ${signIn}`;
    }
    if (code === "GatedRepo") {
      const need = token ? "the token gives no access to it" : "needs a sign-in";
      return `this model is gated and ${need}; accept its terms at ${shown(endpoint)}${id} and ${signIn}`;
    }
    if (code === "RevisionNotFound")
      return `this model has no branch, tag or commit ${JSON.stringify(revision)}`;
    // Without a token, the Hub hides whether a private model exists, and gives no code.
    if (code === "RepoNotFound" || (isFromHub && status === 401)) {
      return `no such model on the Hub; check the name, or if it is private, ${signIn}`;
    }
    // Only these words tell a disabled model from a token that lacks a permission.
    const words = isFromHub && status === 403 && headers.get("x-error-message");
    if (!words) return undefined;
    const safe = token ? words.replaceAll(token, "…") : words;
    return `the Hub refuses with ${JSON.stringify(safe)} (HTTP 403); ${signIn}`;
  }
}

/** The `x-linked-` headers describe the file behind a redirect; the plain ones describe only this answer. */
function contentOf({ headers }: Response, isOwn: boolean): Content | undefined {
  const header = (linked: string, own: string) => headers.get(linked) ?? (isOwn ? headers.get(own) : null);
  const etag = keyOf(header("x-linked-etag", "etag")?.replace(/^W\/|"/g, ""));
  return etag ? { etag, size: Number(header("x-linked-size", "content-length") ?? NaN) } : undefined;
}
