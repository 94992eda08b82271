// The environment variables of `huggingface_hub`, with the same meanings. A browser has the defaults.

import type { Access } from "../../io/request.js";
import { node, shown, system } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { refuse } from "../../runtime/failure.js";
import type { Repository } from "../hub.js";

/** A blank value counts as unset. */
function variable(name: string): string | undefined {
  return node()?.env[name]?.trim() || undefined;
}

function pathVariable(name: string): string | undefined {
  return variable(name)?.replace(/^~(?=$|[/\\])/, () => system().os.homedir());
}

function inHome(name: string): string {
  const { path, os } = system();
  const caches = () => pathVariable("XDG_CACHE_HOME") ?? path.join(os.homedir(), ".cache");
  return path.join(pathVariable("HF_HOME") ?? path.join(caches(), "huggingface"), name);
}

export function cacheRoot(): string {
  return system().path.resolve(pathVariable("HF_HUB_CACHE") ?? inHome("hub"));
}

export function hubEndpoint(): URL {
  const address = variable("HF_ENDPOINT");
  if (address === undefined) return new URL("https://huggingface.co/");
  if (!/^https?:\/\//i.test(address) || !URL.canParse(address)) {
    throw refuse(
      "HF_ENDPOINT",
      "an address that starts with https://",
      shown(address.replace(/[^/]*:.*@/s, "")),
    );
  }
  const endpoint = new URL(address);
  endpoint.pathname = endpoint.pathname.replace(/\/*$/, "/");
  return endpoint;
}

export function isOffline(): boolean {
  return /^(1|on|yes|true)$/i.test(variable("HF_HUB_OFFLINE") ?? "");
}

/** For work that has to ask the Hub. */
export function refuseIfOffline({ name, repository }: { name: string; repository?: Repository }): void {
  if (isOffline() && repository && isOurHub(repository)) {
    throw new FileError("network", `${name}: this needs the Hub, and HF_HUB_OFFLINE is set; unset it`);
  }
}

function isOurHub({ endpoint }: Repository): boolean {
  return new URL(endpoint).origin === hubEndpoint().origin;
}

function token(): string | undefined {
  try {
    const file = () => pathVariable("HF_TOKEN_PATH") ?? inHome("token");
    return variable("HF_TOKEN") ?? (system().fs.readFileSync(file(), "utf8").trim() || undefined);
  } catch {
    return undefined; // nobody has signed in
  }
}

/** Whether nobody else can read what is sent to `url`. */
function isPrivate({ protocol, hostname }: URL): boolean {
  return protocol === "https:" || /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/** The token goes only from Node, only to its own Hub, and only where nobody else can read it. */
export function hubAccess(repository: Repository | undefined): Access {
  if (!node() || !repository || !isOurHub(repository)) return {};
  // A compressed answer would hide the file's size.
  const headers = { "accept-encoding": "identity" };
  const secret = token();
  if (!secret) return { headers, signIn: "set HF_TOKEN" };
  if (!isPrivate(hubEndpoint())) {
    return { headers, signIn: "give HF_ENDPOINT as https://, since HF_TOKEN is never sent in the clear" };
  }
  // fetch would repeat such a token in its error.
  if (/[^ -~]/.test(secret)) throw refuse("HF_TOKEN", "one line of ASCII", "other characters");
  return {
    headers: { ...headers, authorization: `Bearer ${secret}` },
    signIn: "check the account behind HF_TOKEN or your saved token",
  };
}
