// The environment variables of `huggingface_hub`, with the same meanings. A browser has the defaults.

import { node, shown, system } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { refuse } from "../../runtime/failure.js";
import type { Repository } from "../repository.js";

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

/** Whether it is on huggingface.co, or in Node on the mirror that takes its place. */
export function isOurHub({ endpoint }: Repository): boolean {
  return new URL(endpoint).origin === hubEndpoint().origin;
}

export function savedToken(): string | undefined {
  try {
    const file = () => pathVariable("HF_TOKEN_PATH") ?? inHome("token");
    return variable("HF_TOKEN") ?? (system().fs.readFileSync(file(), "utf8").trim() || undefined);
  } catch {
    return undefined; // nobody has signed in
  }
}
