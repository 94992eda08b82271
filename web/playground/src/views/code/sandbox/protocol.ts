/** The first message to a worker in the sandbox. It comes with a port for {@link SiteRequest}s. */
export interface Start {
  /** `prelude.ts` as a `data:` URL. From a blob, Chromium would give the worker no secure context, and no WebGPU. */
  prelude: string;
  /** The URL of the script that it runs next. */
  script: string;
}

/** Asks the page for a file of the site. It comes with a port, on which each further message asks for a chunk. */
export interface SiteRequest {
  url: string;
  method: string;
  range: string | null;
}

export type SiteReply =
  | { status: number; headers: [string, string][] }
  /** No chunk means that the body has ended. */
  | { chunk: Uint8Array | undefined }
  | { failure: string };
