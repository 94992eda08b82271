// Messages in place, each with a way to go on.

import { address } from "../settings";
import { button } from "./controls";
import { type Child, h } from "./dom";
import { codeOf, explain, messageOf, sentence } from "./explain";

export { codeOf, explain, messageOf, sentence };

export function notice(kind: "info" | "warning" | "error", title: string, text: Child, ...actions: Child[]) {
  return h(
    "div",
    { class: `notice ${kind}`, role: kind === "error" ? "alert" : "status" },
    h("p", "", h("strong", "", title), " ", text),
    actions.some(Boolean) && h("div", "row", actions),
  );
}

/** Says what failed and why, with the error's own message folded away. A fault of the GPU also offers the CPU. */
export function failure(title: string, error: unknown, retry?: () => void, ...actions: Child[]): HTMLElement {
  const [words, message] = [explain(error), messageOf(error)];
  const element = notice(
    "error",
    title,
    words,
    retry && button("Try again", retry),
    ["no-adapter", "device-lost", "gpu"].includes(codeOf(error)) &&
      button("Use the CPU", () => location.assign(address({ backend: "cpu" }))),
    ...actions,
  );
  if (words !== sentence(message)) element.append(detail(message));
  return element;
}

/** A message that was written for programmers, for those who want it. */
export function detail(message: string): HTMLElement {
  return h("details", "", h("summary", "", "Details"), h("code", "", message));
}
