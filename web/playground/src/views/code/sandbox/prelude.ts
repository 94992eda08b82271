// The start of each worker in the sandbox. Such a worker has no origin and cannot fetch from the site, so this
// gives it an address, a `fetch` and a `Worker` that work as they would outside. It grants nothing: the page decides
// what it fetches.

import type { SiteReply, SiteRequest, Start } from "./protocol";

const moduleOf = (code: string) => URL.createObjectURL(new Blob([code], { type: "text/javascript" }));

async function fetchThrough(site: MessagePort, { url, method, headers }: Request): Promise<Response> {
  const { port1: port, port2 } = new MessageChannel();
  const next = () =>
    new Promise<SiteReply>((resolve, reject) => {
      port.onmessage = ({ data }: MessageEvent<SiteReply>) =>
        "failure" in data ? reject(new TypeError(data.failure)) : resolve(data);
    });
  site.postMessage({ url, method, range: headers.get("range") } satisfies SiteRequest, [port2]);
  const head = (await next()) as Extract<SiteReply, { status: number }>;
  if ([204, 205, 304].includes(head.status)) return new Response(null, head);
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      port.postMessage(true);
      const { chunk } = (await next()) as Extract<SiteReply, { chunk: unknown }>;
      if (chunk) controller.enqueue(chunk);
      else controller.close();
    },
    cancel: () => port.postMessage(false),
  });
  return new Response(body, head);
}

function adapt({ prelude, script }: Start, site: MessagePort): void {
  const location = new URL(script);
  const isOnSite = (url: string) => url.startsWith(`${location.origin}/`);
  Object.defineProperty(self, "location", { value: location });

  const fetchDirectly = fetch;
  self.fetch = async (input, options) => {
    const request = new Request(input instanceof Request ? input : new URL(input, location), options);
    return isOnSite(request.url) ? fetchThrough(site, request) : fetchDirectly(request);
  };

  self.Worker = class extends Worker {
    constructor(address: string | URL, options?: WorkerOptions) {
      const { href } = new URL(address, location);
      super(isOnSite(href) ? prelude : href, isOnSite(href) ? undefined : options);
      if (!isOnSite(href)) return;
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data, ports }) => site.postMessage(data, [...ports]);
      this.postMessage({ prelude, script: href } satisfies Start, [port2]);
    }
  };
}

async function run({ data: start, ports: [site] }: MessageEvent<Start>): Promise<void> {
  // Messages wait until the script is there to hear them.
  const early: unknown[] = [];
  const hold = (event: MessageEvent) => {
    event.stopImmediatePropagation();
    early.push(event.data);
  };
  addEventListener("message", hold);
  adapt(start, site as MessagePort);
  const response = await fetch(start.script);
  if (!response.ok) throw new Error(`${start.script} did not load (HTTP ${response.status})`);
  // The script finds its wasm by its own address.
  await import(/* @vite-ignore */ moduleOf(`import.meta.url = location.href;${await response.text()}`));
  removeEventListener("message", hold);
  for (const data of early) dispatchEvent(new MessageEvent("message", { data }));
}

addEventListener("message", (event: MessageEvent<Start>) => void run(event).catch(reportError), {
  once: true,
});
