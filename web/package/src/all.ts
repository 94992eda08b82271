/**
 * All of `brainfloat` and `brainfloat/models`, on the one file `models.wasm`.
 *
 * @packageDocumentation
 */

export * from "./index.js";
export * from "./models/index.js";
