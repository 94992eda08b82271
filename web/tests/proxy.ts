// Lets a browser reach servers on the loopback interface by other names, over HTTPS. Unlike Playwright's routes, this
// leaves redirects, preflights and CORS to the browser.

import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { TLSSocket } from "node:tls";
import type { Server } from "./server";

let identity: Buffer | undefined;

/** A key and its certificate in one PEM text. The browser is told to accept any. */
function makeIdentity(): Buffer {
  const command = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout -";
  return execFileSync("openssl", command.split(" "), { stdio: "pipe" });
}

export class Proxy {
  readonly #http = createServer((_, response) => response.writeHead(502).end());

  /** No other host than these can be reached through it. */
  static async start(hosts: Record<string, Server>): Promise<Proxy> {
    const proxy = new Proxy();
    const pem = (identity ??= makeIdentity());
    proxy.#http.on("connect", ({ url = "" }, socket: Duplex) => {
      socket.on("error", () => undefined); // a browser may hang up at any time
      const server = hosts[url.replace(/:443$/, "")];
      if (!server) return void socket.end("HTTP/1.1 502 Bad Gateway\r\n\r\n");
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      const secure = new TLSSocket(socket, { isServer: true, key: pem, cert: pem });
      const plain = connect(Number(new URL(server.origin).port), "127.0.0.1");
      pipeline(secure, plain, () => undefined);
      pipeline(plain, secure, () => undefined);
    });
    await new Promise<void>((listening) => proxy.#http.listen(0, "127.0.0.1", listening));
    return proxy;
  }

  /** Playwright's option `proxy`. */
  get settings(): { server: string; bypass: string } {
    return { server: `http://127.0.0.1:${(this.#http.address() as AddressInfo).port}`, bypass: "127.0.0.1" };
  }

  close(): void {
    this.#http.close();
  }
}
