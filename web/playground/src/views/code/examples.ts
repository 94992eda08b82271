import gpt from "../../../../examples/gpt/main.js?raw";
import attention from "./examples/attention.js?raw";
import files from "./examples/files.js?raw";
import gradients from "./examples/gradients.js?raw";
import kernel from "./examples/kernel.js?raw";
import model from "./examples/model.js?raw";
import rounding from "./examples/rounding.js?raw";
import tensors from "./examples/tensors.js?raw";

interface Example {
  title: string;
  code: string;
  /** What it downloads. Such an example waits for Run, and any other runs as soon as it is chosen. */
  download?: string;
}

const examples = {
  tensors: { title: "Tensors and timings", code: tensors },
  rounding: { title: "Rounding error", code: rounding },
  gradients: { title: "Fit a curve with autograd", code: gradients },
  attention: { title: "Attention", code: attention },
  kernel: { title: "A kernel of your own", code: kernel },
  gpt: { title: "Train a small GPT", code: gpt },
  files: { title: "Save and inspect a file", code: files },
  model: { title: "A language model (downloads)", code: model, download: "the model, about 270 MB" },
};

export type ExampleName = keyof typeof examples;

export const EXAMPLES: Record<ExampleName, Example> = examples;
