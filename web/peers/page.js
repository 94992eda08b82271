// The contenders, as they run in the page. Each gives a function that queues `count` products of the same
// operands and waits for the last one's values.

import * as jax from "@jax-js/jax";
import "@tensorflow/tfjs-backend-webgpu";
import * as tf from "@tensorflow/tfjs-core";

const contenders = {
  async brainfloat(a, b, [m, k, n]) {
    const { createDevice } = await import("/dist/index.js");
    const device = await createDevice({ backend: "gpu" });
    const [x, y] = [device.tensor(a, { shape: [m, k] }), device.tensor(b, { shape: [k, n] })];
    return (count) =>
      device.scope(() =>
        Array.from({ length: count }, () => x.matmul(y))
          .at(-1)
          .toFloat32Array(),
      );
  },

  async "jax-js"(a, b, [m, k, n]) {
    await jax.init("webgpu");
    jax.defaultDevice("webgpu");
    const [x, y] = [jax.numpy.array(a, { shape: [m, k] }), jax.numpy.array(b, { shape: [k, n] })];
    const matmul = jax.jit(jax.numpy.matmul);
    return async (count) => {
      const products = Array.from({ length: count }, () => matmul(x.ref, y.ref));
      // It is lazy, so a product that nothing waits for would never run.
      await jax.blockUntilReady(products);
      const values = await products.pop().data();
      for (const product of products) product.dispose();
      return values;
    };
  },

  async "TensorFlow.js"(a, b, [m, k, n]) {
    if (!(await tf.setBackend("webgpu"))) throw new Error("TensorFlow.js found no WebGPU");
    const [x, y] = [tf.tensor(a, [m, k]), tf.tensor(b, [k, n])];
    return async (count) => {
      const products = Array.from({ length: count }, () => tf.matMul(x, y));
      const values = await products.at(-1).data();
      tf.dispose(products);
      return values;
    };
  },
};

/** The median time of one product for each contender, in milliseconds, over interleaved rounds. */
export async function measure(size, count, rounds) {
  const [m, k, n] = size;
  // Exact in bf16, so that all multiply the same numbers.
  const random = (length) => Float32Array.from({ length }, () => Math.floor(Math.random() * 128) / 64);
  const [a, b] = [random(m * k), random(k * n)];
  const exact = a.subarray(-k).reduce((sum, x, i) => sum + x * b[i * n + n - 1], 0);

  const runs = [];
  for (const [name, prepare] of Object.entries(contenders)) {
    const run = await prepare(a, b, size);
    const last = (await run(count)).at(-1); // also compiles the shaders
    if (!(Math.abs(last / exact - 1) < 2 ** -8)) throw new Error(`${name} gave ${last} for ${exact}`);
    runs.push({ name, run, times: [] });
  }
  for (let round = 0; round < rounds; round++) {
    for (const { run, times } of runs) {
      const start = performance.now();
      await run(count);
      times.push((performance.now() - start) / count);
    }
  }
  return Object.fromEntries(runs.map(({ name, times }) => [name, times.sort((x, y) => x - y)[rounds >> 1]]));
}
