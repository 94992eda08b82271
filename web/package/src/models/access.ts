// What goes with a request to the Hub. This is the only place that puts a token in one.

import type { Access } from "../io/request.js";
import { node } from "../runtime/environment.js";
import { ArgumentError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { hubEndpoint, isOurHub, savedToken } from "./disk/settings.js";
import type { Repository } from "./repository.js";

/** Gives the option `token` as it is sent. A blank one counts as none, as an empty field of a form should. */
export function checkToken(op: string, token: unknown): string | undefined {
  if (token === undefined) return undefined;
  if (typeof token !== "string") throw refuse(op, "a string as `token`", token);
  return sendable(`${op}: \`token\``, token.trim()) || undefined;
}

/** `fetch` would refuse any other token, and repeat it in its error. */
function sendable(name: string, token: string): string {
  if (!/[^ -~]/.test(token)) return token;
  throw new ArgumentError("argument", `${name} has to be one line of ASCII; copy the token again`);
}

/** Whether nobody else can read what is sent to `url`. */
function isPrivate({ protocol, hostname }: URL): boolean {
  return protocol === "https:" || /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/**
 * A token goes only to the Hub, and only where nobody else can read it. `fetch` drops it at a redirect to another
 * origin. The `given` one comes before any that Node finds in its environment.
 */
export function hubAccess(repository: Repository | undefined, given: string | undefined): Access {
  if (!repository || !isOurHub(repository)) return {};
  // A compressed answer would hide the file's size. A browser does not let us choose.
  const headers = node() && { "accept-encoding": "identity" };
  const token = given ?? (node() && savedToken());
  if (!token)
    return { headers, signIn: node() ? "set HF_TOKEN or pass `token`" : "pass a Hub token as `token`" };
  if (!isPrivate(hubEndpoint())) {
    return { headers, signIn: "give HF_ENDPOINT as https://, since a token is never sent in the clear" };
  }
  return {
    headers: { ...headers, authorization: `Bearer ${sendable("HF_TOKEN", token)}` },
    signIn: `check the account behind ${given ? "`token`" : "HF_TOKEN or your saved token"}`,
  };
}
