// Requests to a server, and what its answers mean.

import { shown } from "../runtime/environment.js";
import type { FileError } from "../runtime/errors.js";
import { networkError, overNetwork } from "./network.js";
import { Refusal } from "./retry.js";

/** What goes with every request to one server. */
export interface Access extends Pick<RequestInit, "signal"> {
  headers?: Record<string, string>;
  /** What gets the user in, or a higher rate limit. */
  signIn?: string;
  /** Hears of each wait that the server asks for. */
  note?: (message: string) => void;
  /** How often a request that fails is made again. */
  retries?: number;
  /** How long the server may take to start its answer. */
  patienceMs?: number;
}

export interface RequestOptions extends Access, Pick<RequestInit, "method" | "redirect"> {
  /** As `first-last` or `first-`. */
  range?: string;
}

/** Bypasses the HTTP cache, which would keep a second copy, or answer a retry with the same bad file. */
export function request(url: URL, options: RequestOptions = {}): Promise<Response> {
  const { method, redirect, signal, range, patienceMs } = options;
  const send = async () => {
    const headers = {
      ...basicAuthorization(url),
      ...options.headers,
      ...(range && { range: `bytes=${range}` }),
    };
    // fetch refuses an address with a password, and repeats it in the error.
    const bare = new URL(url);
    bare.username = bare.password = "";
    return fetch(bare, { cache: "no-store", method, redirect, signal, headers });
  };
  return overNetwork(url, send(), patienceMs);
}

function basicAuthorization({ username, password }: URL): Record<string, string> {
  if (!username && !password) return {};
  const byte = (_: string, hex: string) => String.fromCharCode(parseInt(hex, 16));
  return { authorization: `Basic ${btoa(`${username}:${password}`.replace(/%([\da-f]{2})/gi, byte))}` };
}

/** A response's body, which fails when the server falls silent. */
export function paced(url: URL, response: Response): ReadableStream<Uint8Array<ArrayBuffer>> {
  const reader = (response.body ?? new Blob().stream()).getReader();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await overNetwork(url, reader.read());
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: () => reader.cancel(),
  });
}

/** A stream's chunks. Safari cannot loop over the stream itself. */
export async function* chunksOf(stream: ReadableStream<Uint8Array>): AsyncGenerator<Uint8Array> {
  const reader = stream.getReader();
  try {
    for (let chunk; (chunk = (await reader.read()).value);) yield chunk;
  } finally {
    reader.cancel().catch(() => undefined);
  }
}

/** The whole of a `paced` body. */
export async function bodyOf<As extends "blob" | "arrayBuffer">(url: URL, response: Response, as: As) {
  try {
    return (await new Response(paced(url, response))[as]()) as Awaited<ReturnType<Response[As]>>;
  } catch (cause) {
    // Browsers replace the error of a body's stream with their own.
    throw networkError(url, cause);
  }
}

export function discard(response: Response): void {
  response.body?.cancel().catch(() => undefined);
}

/** The whole file's size, from the answer to a request for all from `offset` on. */
export function sizeOf({ headers }: Response, offset: number): number | undefined {
  const total = headers.get("content-range")?.match(/\/(\d+)$/)?.[1];
  if (total) return Number(total);
  const length = headers.get("content-length");
  return length ? offset + Number(length) : undefined;
}

/** What tells two versions of a file apart, if the server says. */
export function versionOf({ headers }: Response): string | null {
  return headers.get("etag") ?? headers.get("last-modified");
}

/** Whether the server says that there is no such file, as opposed to not saying. */
export function confirmsAbsence({ status }: { status: number }): boolean {
  return status === 404 || status === 410;
}

/** The error for a response that is not OK. */
export function refusal(url: URL, response: Response, { signIn }: Access = {}): Refusal {
  discard(response);
  const { status } = response;
  const failed = (code: FileError["code"], cause: string, wayOut?: string) =>
    new Refusal(code, `${shown(url)}: ${cause} (HTTP ${status})${wayOut ? `; ${wayOut}` : ""}`, response);
  if (confirmsAbsence(response)) return failed("not-found", "no such file");
  if (status === 401 || status === 403) {
    const wayOut = signIn ?? "get access, or have the server answer 404 for a file that it lacks";
    return failed("not-found", "it does not exist, or needs a sign-in", wayOut);
  }
  if (status === 416) return failed("format", "the file is empty or cut off");
  if (status === 429)
    return failed("network", "too many requests", signIn && `for a higher limit, ${signIn}`);
  return failed("network", "the server failed");
}
