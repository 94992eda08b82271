import { refuse } from "../runtime/failure.js";
import { stringify } from "../runtime/json.js";
import type { Prompt } from "./types.js";

/** A prompt as the core reads it. */
export function promptJson(op: string, prompt: Prompt | Uint32Array): string {
  if (typeof prompt !== "string" && !Array.isArray(prompt) && !(prompt instanceof Uint32Array)) {
    throw refuse(op, "a string or an array", prompt);
  }
  // Messages often carry an app's own fields. Half a surrogate pair is no UTF-8, so it becomes U+FFFD.
  const wellFormed = (_: string, value: unknown) =>
    typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value;
  const own = (item: unknown) => {
    const { role, content, reasoning, toolCalls, toolCallId } = Object(item) as Record<string, unknown>;
    return typeof item === "number"
      ? item
      : { role, content, reasoning, tool_calls: toolCalls, tool_call_id: toolCallId };
  };
  return stringify(
    op,
    typeof prompt === "string" ? prompt : Array.from<unknown, unknown>(prompt, own),
    wellFormed,
  );
}
