// Fetches the site's files for the sandbox, which a static host without CORS would refuse them to.

import { messageOf } from "../../../ui/notice";
import type { SiteReply, SiteRequest } from "./protocol";

/** Only reads, and only from this site. The visitor's cookies go along for the page's own `assets` alone. */
export function serveSite(requests: MessagePort, assets: URL, signal: AbortSignal): void {
  requests.onmessage = ({ data, ports: [port] }: MessageEvent<SiteRequest>) => {
    if (!port) return;
    const reply = (message: SiteReply) => port.postMessage(message);
    const fail = (error: unknown) => reply({ failure: messageOf(error) });
    const answer = async () => {
      const { method, range } = data;
      const url = new URL(data.url);
      if (!url.href.startsWith(`${location.origin}/`) || (method !== "GET" && method !== "HEAD")) {
        throw new Error("a program in the sandbox can only read this site's files");
      }
      const isAsset = url.href.startsWith(assets.href) && !url.pathname.includes("%", assets.pathname.length);
      const response = await fetch(url, {
        method,
        headers: range ? { range } : {},
        credentials: isAsset ? "same-origin" : "omit",
        cache: isAsset ? "default" : "no-store",
        signal,
      });
      const reader = (response.body ?? new Blob().stream()).getReader();
      port.onmessage = ({ data: wantsMore }: MessageEvent<boolean>) => {
        if (wantsMore) reader.read().then(({ value }) => reply({ chunk: value }), fail);
        else reader.cancel().catch(fail);
      };
      reply({ status: response.status, headers: [...response.headers] });
    };
    answer().catch(fail);
  };
}
