export { Conv1d, Conv2d, Dropout, Embedding, Linear } from "./layers.js";
export type { BiasOptions, InitOptions } from "./layers.js";
export { Module, Sequential } from "./module.js";
export { BatchNorm, GroupNorm, LayerNorm, RmsNorm } from "./norms.js";
export type { NormOptions } from "./norms.js";
