// What a caller means by training data.

import { refuse } from "../runtime/failure.js";
import { stringify, toJson } from "../runtime/json.js";
import type { Data } from "./protocol.js";
import type { DataKeys, TrainingData } from "./types.js";

/** `name` is the argument's, and how messages call data that has no name of its own. */
export function dataOf(op: string, name: string, data: TrainingData, keys: DataKeys): Data {
  const options = toJson(op, keys);
  const file = (content: Blob) => ({ options, name: content instanceof File ? content.name : name, content });
  if (typeof data === "string") return file(new Blob([data]));
  if (data instanceof Blob) return file(data);
  if (!(Symbol.iterator in Object(data)))
    throw refuse(op, `a string, a Blob or an array as \`${name}\``, data);
  const items: unknown[] = [...data];
  if (items.length > 0 && items.every((item) => item instanceof File))
    return { options, name, folder: items };
  // With one on each line, a line in a message is the example's number.
  const lines = items.map((example, i) => `${i === 0 ? "" : ",\n"}${stringify(op, example)}`);
  return file(new Blob(["[", ...lines, "]"]));
}
