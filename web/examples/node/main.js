// usage: node main.js FOLDER
import { createDevice } from "brainfloat";
import { loadModel } from "brainfloat/models";

const device = await createDevice();
const sum = await device.scope(() =>
  device
    .tensor([1, 2])
    .add(device.tensor([3, 4]))
    .toArray(),
);
console.log(`${sum} on ${device.info.backend}`);

const model = await loadModel(process.argv[2]);
for await (const { text } of model.generate("Why is the sky blue?", { maxTokens: 12, temperature: 0 })) {
  process.stdout.write(text);
}
console.log(`\ndone on ${model.device.backend}`);
