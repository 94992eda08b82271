import { createDevice } from "brainfloat";
import { plot } from "playground";

// WGSL needs WebGPU. This takes a software adapter too.
const device = await createDevice({ backend: "gpu" });

// The tensors stay packed, and the code sees f32.
const code = `
  fn each(i: u32) {
    let x = x_load(i);
    let wave = sin(params.pace * x);
    y_store(i, x + wave * wave / params.pace);
  }`;
const snake = await device.compileKernel(code, {
  inputs: ["x"],
  outputs: ["y"],
  params: ["pace"],
  gradient: (gradients, { x, pace }) => ({
    x: gradients.y.mul(
      x
        .mul(2 * pace)
        .sin()
        .add(1),
    ),
  }),
});

const x = device.arange(-3, 3, 1 / 16, { requiresGrad: true });
const { y } = snake.run({ x, pace: 2 });
const slope = y.sum().backward().get(x);
console.log(y.dtype, "with slopes up to", await slope.max().item());
plot(
  "The snake activation",
  { y: await y.toArray(), slope: await slope.toArray() },
  { x: await x.toArray() },
);
