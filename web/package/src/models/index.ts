/**
 * Language models in a worker, on WebGPU or wasm SIMD.
 *
 * @packageDocumentation
 */

export * from "../runtime/errors.js";
export type { DeviceInfo, DeviceOptions, FloatType } from "../runtime/types.js";
export { Chat, type ChatOptions } from "./chat.js";
export { checkKernels, type CheckOptions } from "./checks.js";
export { Generation } from "./generation.js";
export { clearCache, listCache, loadModel } from "./load.js";
export { Model } from "./model.js";
export { type ModelSize, modelSize } from "./size.js";
export { loadTokenizer, Tokenizer, type TokenizerOptions } from "./tokenizer.js";
export type * from "./types.js";
