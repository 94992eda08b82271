// A tiny model that says what a test wants.

import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { inRepository, TINY } from "../page";

const WIDTH = 48;

function safetensors(tensors: Record<string, { shape: number[]; values: Float32Array }>): Buffer {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, { shape, values }]) => [
    name,
    { dtype: "F32", shape, data_offsets: [end, (end += values.byteLength)] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const data = Object.values(tensors).map(({ values }) => Buffer.from(values.buffer));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer), header, ...data]);
}

function change(path: string, changes: (content: Record<string, unknown>) => object): void {
  const content = JSON.parse(readFileSync(path, "utf8")) as Record<string, unknown>;
  writeFileSync(path, JSON.stringify({ ...content, ...changes(content) }));
}

/** Writes a model that follows each piece of a script with the next, and the last with its end token. */
export function writeScripted(folder: string, template: string, scripts: string[][]): void {
  cpSync(inRepository(`tests${TINY}`), folder, { recursive: true });
  const { vocab_size: first, eos_token_id: end } = JSON.parse(
    readFileSync(`${folder}/config.json`, "utf8"),
  ) as {
    vocab_size: number;
    eos_token_id: number;
  };
  const pieces = [...new Set(scripts.flat())];
  const size = first + pieces.length;
  const idOf = (piece?: string) => (piece === undefined ? end : first + pieces.indexOf(piece));
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: false };
  const added = pieces.map((content) => ({ id: idOf(content), content, ...flags }));
  change(`${folder}/tokenizer.json`, ({ added_tokens }) => ({ added_tokens: [added_tokens, added].flat() }));
  change(`${folder}/tokenizer_config.json`, () => ({ chat_template: template }));
  const sizes = { vocab_size: size, num_hidden_layers: 1, num_key_value_heads: 6, intermediate_size: WIDTH };
  change(`${folder}/config.json`, () => ({ ...sizes, tie_word_embeddings: false }));

  // The layer adds nothing. Each piece lights a column of its own, which the head turns into the next piece.
  const filled = (value: number, ...shape: number[]) => ({
    shape,
    values: new Float32Array(shape.reduce((a, b) => a * b)).fill(value),
  });
  const [embedding, head] = [filled(0, size, WIDTH), filled(0, size, WIDTH)];
  for (const script of scripts) {
    for (const [i, piece] of script.entries()) {
      const column = pieces.indexOf(piece);
      embedding.values[idOf(piece) * WIDTH + column] = 1;
      head.values[idOf(script[i + 1]) * WIDTH + column] = 10;
    }
  }
  const tensors: Parameters<typeof safetensors>[0] = {
    "model.embed_tokens.weight": embedding,
    "lm_head.weight": head,
  };
  for (const name of ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]) {
    tensors[`model.${name}.weight`] = filled(1, WIDTH);
  }
  for (const name of [
    "self_attn.q",
    "self_attn.k",
    "self_attn.v",
    "self_attn.o",
    "mlp.gate",
    "mlp.up",
    "mlp.down",
  ]) {
    tensors[`model.layers.0.${name}_proj.weight`] = filled(0, WIDTH, WIDTH);
  }
  writeFileSync(`${folder}/model.safetensors`, safetensors(tensors));
}
