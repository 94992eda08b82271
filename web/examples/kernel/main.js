// Ripples on water: a kernel of our own steps the wave equation in packed bf16, and ordinary ops colour the result.
import { createDevice } from "./node_modules/brainfloat/dist/index.js";

const SIZE = 128;
const WAVE = /* wgsl */ `
  fn each(i: u32) {
    let width = now_shape(1);
    let x = i % width;
    // Above and below the tensor, a load gives zero.
    let left = select(0.0, now_load(i - 1), x > 0);
    let right = select(0.0, now_load(i + 1), x + 1 < width);
    let around = left + right + now_load(i - width) + now_load(i + width);
    let apart = vec2f(f32(x), f32(i / width)) - vec2f(params.x, params.y);
    let drop = params.drop * exp(-dot(apart, apart) / 6);
    next_store(i, (around / 2 - before_load(i)) * 0.98 + drop);
  }`;

const canvas = document.querySelector("canvas");
const status = document.getElementById("status");

async function main() {
  // WGSL needs WebGPU, so this does not fall back to the CPU.
  const device = await createDevice({ backend: "gpu" });
  const names = { inputs: ["now", "before"], outputs: ["next"], params: ["x", "y", "drop"] };
  const wave = await device.compileKernel(WAVE, names);
  const water = device.tensor([0.1, 0.4, 0.7]);
  let [before, now] = [device.zeros([SIZE, SIZE]), device.zeros([SIZE, SIZE])];
  let splash = { x: SIZE / 2, y: SIZE / 2, drop: 1 };
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const scale = SIZE / canvas.clientWidth;
    splash = { x: offsetX * scale, y: offsetY * scale, drop: 0.3 };
  });

  for (;;) {
    const { next } = wave.run({ now, before, ...splash });
    splash.drop = 0;
    before.dispose();
    [before, now] = [now, next];
    await device.scope(() => now.unsqueeze(2).mul(0.5).add(water).draw(canvas));
    status.textContent = "Move the pointer over the water.";
    await new Promise(requestAnimationFrame);
  }
}

main().catch((error) => (status.textContent = error.message));
