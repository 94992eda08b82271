import { refuse } from "../runtime/failure.js";
import { stringify } from "../runtime/json.js";
import type { Prompt } from "./types.js";

/** A prompt as the core reads it. Errors call it `name`. */
export function promptJson(op: string, name: string, prompt: Prompt | Uint32Array): string {
  if (typeof prompt !== "string" && !Array.isArray(prompt) && !(prompt instanceof Uint32Array)) {
    throw refuse(op, `a string or an array as \`${name}\``, prompt);
  }
  // Messages often carry an app's own fields.
  const own = (item: unknown, i: number) => {
    if (typeof item === "number") {
      if (item >>> 0 === item) return item;
      throw refuse(op, `a token id as \`${name}[${i}]\``, item);
    }
    const { role, content, reasoning, toolCalls, toolCallId } = Object(item) as Record<string, unknown>;
    if (typeof role !== "string") throw refuse(op, `a string as \`${name}[${i}].role\``, role);
    if (typeof content !== "string" && typeof content !== "object") {
      throw refuse(op, `a string as \`${name}[${i}].content\``, content);
    }
    return { role, content, reasoning, tool_calls: toolCalls, tool_call_id: toolCallId };
  };
  // Half a surrogate pair is no UTF-8, so it becomes U+FFFD.
  const wellFormed = (_: string, value: unknown) =>
    typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value;
  return stringify(
    op,
    typeof prompt === "string" ? prompt : Array.from<unknown, unknown>(prompt, own),
    wellFormed,
  );
}
