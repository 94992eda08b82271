// The package writes its errors for programmers. These are the same causes in a visitor's words.

/** The package's error code, if `error` has one. */
export const codeOf = (error: unknown) => String((Object(error) as { code?: unknown }).code);

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** The package's messages are clauses. One that starts with a file's name or address keeps its case. */
export function sentence(clause: string): string {
  return clause.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.]$/, "$&.");
}

const CONNECTION = "Check the connection, and try again.";
const SMALLER = "Choose something smaller, or a 16-bit format.";
const NO_PAGE_FILE = `A part of this page did not arrive. ${CONNECTION}`;

/** The first rule that has the error's code, and whose pattern its message fits, gives the words. */
const RULES: [code: string, pattern: RegExp | undefined, words: string][] = [
  ["wasm", /HTTP \d|download failed|HTML page/, NO_PAGE_FILE],
  ["wasm", undefined, "This browser could not run the page's code. A newer browser may."],
  ["worker", /did not (load|start)/, NO_PAGE_FILE],
  ["worker", undefined, "The browser ended the work, perhaps for lack of memory."],
  ["internal", undefined, "This is a fault in brainfloat itself. Please report it, with the details."],
  ["disposed", /model/, "The model was unloaded."],
  ["no-adapter", undefined, "This browser offers the page no GPU."],
  ["device-lost", undefined, "The page lost the GPU, as happens when its driver restarts."],
  ["gpu", /16-bit storage/, "This GPU does not store 16-bit numbers correctly."],
  ["gpu", undefined, "The GPU or its driver failed."],
  ["out-of-memory", undefined, `The device ran out of memory. ${SMALLER}`],
  ["too-large", undefined, `One tensor is larger than this device allows. ${SMALLER}`],
  ["context", undefined, "That is more text than this model can read at once."],
  [
    "overflow",
    /passed 65,504/,
    "A value passed 65,504, the largest that fp16 holds. bf16 has the range of fp32.",
  ],
  ["overflow", /results are not finite/, "Its results are not numbers, so its weights may be damaged."],
  ["network", /HTTP 429/, "The server has had too many requests. Wait a few minutes, and try again."],
  ["network", /HTTP 5\d\d/, "The server is down or overloaded. Try again later."],
  ["network", /HTTP \d/, "The server refused the request."],
  ["network", /huggingface\.co/, `Hugging Face could not be reached. ${CONNECTION}`],
  [
    "network",
    undefined,
    `The server could not be reached, or does not share its files with other sites. ${CONNECTION}`,
  ],
  [
    "not-found",
    /gated/,
    "It is only for those who sign in. Download its files yourself, and drop their folder here.",
  ],
  [
    "not-found",
    /sign-in|no such model|HTTP 40[13]/,
    "It does not exist, or only for those who sign in. Check the spelling.",
  ],
  ["not-found", /HTML page/, "The server sent a web page in place of the file. Check the address."],
  ["not-found", /only safetensors/, "It has no weights in the safetensors format, the only one that loads."],
  ["not-found", /(^|\/)config\.json: /, "There is no config.json, which every model's folder has."],
];

/** How browsers say that a script did not load. Their errors have no code. */
const FAILED_IMPORT = /dynamically imported module|module script failed|preload CSS|worker did not load/;

/** A message that names its own cause, without the function that refused, whole addresses and the API's names of types. */
function tidied(message: string): string {
  return message
    .replace(/^(overflow|[a-z]+[A-Z]\w+|generate|audit|finetune|preview|embed|inspect|load): /, "")
    .replace(/\bhttps?:\/\/\S+\/(?=[^\s/]+\.\w+: )/g, "")
    .replace(/(?<=^|[\s(])f(16|32|64)(?=$|[\s,;)])/g, "fp$1");
}

/** Why something failed, and what helps, in whole sentences. */
export function explain(error: unknown): string {
  const [code, message] = [codeOf(error), messageOf(error)];
  const rule = RULES.find(([its, pattern]) => its === code && (!pattern || pattern.test(message)));
  if (rule) return rule[2];
  return FAILED_IMPORT.test(message) ? NO_PAGE_FILE : sentence(tidied(message));
}
