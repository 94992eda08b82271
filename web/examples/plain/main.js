import { createDevice } from "./node_modules/brainfloat/dist/index.js";
import { loadModel } from "./node_modules/brainfloat/dist/models.js";

const query = new URLSearchParams(location.search);
const backend = query.get("backend") ?? "auto";
const show = (id, text) => document.getElementById(id).append(text);

const device = await createDevice({ backend });
const sum = await device.scope(() =>
  device
    .tensor([1, 2])
    .add(device.tensor([3, 4]))
    .toArray(),
);
show("sum", `${sum} on ${device.info.backend}`);

const model = await loadModel(query.get("model") ?? "./model", { backend });
for await (const { text } of model.generate("Why is the sky blue?", { maxTokens: 12, temperature: 0 })) {
  show("answer", text);
}
show("status", `done on ${model.device.backend}`);
model.dispose();
