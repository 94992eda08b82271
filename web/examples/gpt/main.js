// Trains a small GPT on the letters of one sentence, saves it, loads it
// again and lets it write. It runs in Node, as `node main.js`, and in a page.
import { createDevice, nn, noGrad, Optimizer, save } from "brainfloat";

const TEXT =
  "a float of sixteen bits keeps the range and gives up the digits. ";
// Each ASCII character is a token.
const [VOCABULARY, CONTEXT, WIDTH, HEADS] = [128, 16, 32, 2];
const [BATCH, STEPS] = [8, 200];

const device = await createDevice();
let seed = 0;
const seeded = () => ({ seed: seed++ });

class Block extends nn.Module {
  ln_1 = new nn.LayerNorm(device, WIDTH);
  qkv = new nn.Linear(device, WIDTH, 3 * WIDTH, seeded());
  proj = new nn.Linear(device, WIDTH, WIDTH, seeded());
  ln_2 = new nn.LayerNorm(device, WIDTH);
  up = new nn.Linear(device, WIDTH, 4 * WIDTH, seeded());
  down = new nn.Linear(device, 4 * WIDTH, WIDTH, seeded());

  // `x` is [batch, tokens, WIDTH].
  forward(x) {
    const qkv = this.qkv.forward(this.ln_1.forward(x));
    const heads = qkv.reshape([
      x.shape[0],
      -1,
      3 * HEADS,
      WIDTH / HEADS,
    ]);
    const [q, k, v] = heads.transpose(1, 2).split(HEADS, 1);
    const mixed = q.scaledDotProductAttention(k, v, { isCausal: true });
    x = x.add(
      this.proj.forward(mixed.transpose(1, 2).reshape(x.shape)),
    );
    const hidden = this.up.forward(this.ln_2.forward(x)).gelu("tanh");
    return x.add(this.down.forward(hidden));
  }
}

class Gpt extends nn.Module {
  wte = new nn.Embedding(device, VOCABULARY, WIDTH, seeded());
  wpe = new nn.Embedding(device, CONTEXT, WIDTH, seeded());
  dropout = new nn.Dropout(0.05, seeded());
  blocks = new nn.Sequential(new Block(), new Block());
  ln_f = new nn.LayerNorm(device, WIDTH);
  lm_head = new nn.Linear(device, WIDTH, VOCABULARY, {
    bias: false,
    ...seeded(),
  });

  // From ids [batch, tokens] to logits [batch · tokens, VOCABULARY].
  forward(ids) {
    const positions = this.wpe.weight.slice(0, 0, ids.shape[1]);
    const x = this.dropout.forward(
      this.wte.forward(ids).add(positions),
    );
    const hidden = this.ln_f.forward(this.blocks.forward(x));
    return this.lm_head.forward(hidden).reshape([-1, VOCABULARY]);
  }
}

const idsOf = (text) => Uint32Array.from(text, (c) => c.charCodeAt(0));

// Pieces of the text, taken as a circle, each `shift` letters on.
function batch(step, shift) {
  const rows = Array.from({ length: BATCH }, (_, row) => {
    const start = ((step * BATCH + row) * 7 + shift) % TEXT.length;
    return idsOf((TEXT + TEXT).slice(start, start + CONTEXT));
  });
  return device.tensor(rows);
}

const trained = new Gpt();
const parameters = trained.parameters();
const optimizer = Optimizer.adamw(
  [
    { params: parameters.filter((p) => p.dim() > 1) },
    { params: parameters.filter((p) => p.dim() === 1), weightDecay: 0 },
  ],
  {
    learningRate: 0.01,
    maxGradNorm: 1,
    schedule: { kind: "cosine", warmup: 10, total: STEPS },
  },
);
for (let step = 1; step <= STEPS; step++) {
  const loss = await device.scope(() => {
    const logits = trained.forward(batch(step, 0));
    const loss = logits.crossEntropy(batch(step, 1).flatten());
    optimizer.step(loss.backward());
    return step === 1 || step % 50 === 0 ? loss.item() : null;
  });
  if (loss !== null)
    console.log(`step ${step}: loss ${loss.toFixed(3)}`);
}

// PyTorch opens this with `load_state_dict(load_file(path))`.
const file = await save("gpt.safetensors", trained.stateDict());
const gpt = new Gpt().eval();
gpt.loadStateDict(await device.load(file));

// The largest logit after adding Gumbel noise is a draw from the
// softmax, here at a temperature of ¼.
let text = "a float";
while (text.length < TEXT.length) {
  const next = await device.scope(() => {
    const ids = device.tensor([idsOf(text.slice(-CONTEXT))]);
    const logits = noGrad(() => gpt.forward(ids)).slice(
      0,
      -1,
      Infinity,
    );
    const uniform = device.uniform([VOCABULARY], 0, 1, {
      dtype: "f32",
      ...seeded(),
    });
    return logits.mul(4).sub(uniform.log().neg().log()).argmax().item();
  });
  text += String.fromCharCode(next);
}
console.log(text);
