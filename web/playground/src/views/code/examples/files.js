import { convert, createDevice, inspect, save } from "brainfloat";

const device = await createDevice();
const weight = device.tensor([0.5, -3, 98304, 262144]);

const file = await save("layer.safetensors", { weight });
const { tensors } = await inspect(file);
console.log(tensors[0]);

// Converting refuses a value that the new type cannot hold.
await convert(file, "half.safetensors", "f16").catch((error) =>
  console.log(error.message),
);

const loaded = await device.load(file);
console.log(await loaded.weight.toArray());
