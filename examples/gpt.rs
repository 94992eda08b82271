//! Trains a small GPT on the letters of one sentence, saves it, loads it again and lets it write.
//!
//! `cargo run --example gpt`, or with `-- gpu` or `-- cpu` to choose the back end. It fails if it does not learn.

use std::process::ExitCode;

use brainfloat::{
    AdamWOptions, AttentionOptions, Backend, DType, Device, DeviceOptions, Gelu, GroupOptions, Optimizer,
    Result, Schedule, Tensor, nn, no_grad,
};

const TEXT: &str = "a float of sixteen bits keeps the range and gives up the digits. ";
/// Each ASCII character is a token.
const VOCABULARY: usize = 128;
const CONTEXT: usize = 16;
const WIDTH: usize = 32;
const HEADS: usize = 2;
const LAYERS: usize = 2;
const BATCH: usize = 8;
const STEPS: u32 = 200;

struct Block {
    ln_1: nn::LayerNorm,
    qkv: nn::Linear,
    proj: nn::Linear,
    ln_2: nn::LayerNorm,
    up: nn::Linear,
    down: nn::Linear,
}

impl Block {
    fn new(at: &nn::Parameters) -> Result<Self> {
        Ok(Self {
            ln_1: nn::LayerNorm::new(&at.at("ln_1"), WIDTH)?,
            qkv: nn::Linear::new(&at.at("qkv"), WIDTH, 3 * WIDTH)?,
            proj: nn::Linear::new(&at.at("proj"), WIDTH, WIDTH)?,
            ln_2: nn::LayerNorm::new(&at.at("ln_2"), WIDTH)?,
            up: nn::Linear::new(&at.at("up"), WIDTH, 4 * WIDTH)?,
            down: nn::Linear::new(&at.at("down"), 4 * WIDTH, WIDTH)?,
        })
    }

    /// `x` is `[batch, tokens, WIDTH]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let heads = [x.shape()[0], x.shape()[1], 3 * HEADS, WIDTH / HEADS];
        let qkv =
            self.qkv.forward(&self.ln_1.forward(x)?)?.reshape(&heads)?.transpose(1, 2)?.split(HEADS, 1)?;
        let causal = AttentionOptions::default().is_causal(true);
        let mixed = qkv[0].scaled_dot_product_attention(&qkv[1], &qkv[2], None, &causal)?;
        let x = x.add(self.proj.forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)?)?;
        x.add(self.down.forward(&self.up.forward(&self.ln_2.forward(&x)?)?.gelu(Gelu::Tanh)?)?)
    }
}

struct Gpt {
    parameters: nn::Parameters,
    wte: nn::Embedding,
    wpe: nn::Embedding,
    dropout: nn::Dropout,
    blocks: Vec<Block>,
    ln_f: nn::LayerNorm,
    lm_head: nn::Linear,
}

impl Gpt {
    fn new(device: &Device, seed: u64) -> Result<Self> {
        let root = nn::Parameters::new(device, seed);
        Ok(Self {
            wte: nn::Embedding::new(&root.at("wte"), VOCABULARY, WIDTH)?,
            wpe: nn::Embedding::new(&root.at("wpe"), CONTEXT, WIDTH)?,
            dropout: nn::Dropout::new(&root, 0.05),
            blocks: (0..LAYERS).map(|i| Block::new(&root.at("blocks").at(i))).collect::<Result<_>>()?,
            ln_f: nn::LayerNorm::new(&root.at("ln_f"), WIDTH)?,
            lm_head: nn::Linear::without_bias(&root.at("lm_head"), WIDTH, VOCABULARY)?,
            parameters: root,
        })
    }

    /// From ids `[batch, tokens]` to logits `[batch · tokens, VOCABULARY]`.
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let positions = self.wpe.weight.slice(0, 0, ids.shape()[1] as isize)?;
        let mut x = self.dropout.forward(&self.wte.forward(ids)?.add(positions)?)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.lm_head.forward(&self.ln_f.forward(&x)?)?.reshape(&[ids.numel(), VOCABULARY])
    }
}

/// `BATCH` pieces of the text, which goes round in a circle, each `shift` letters on.
fn batch(device: &Device, step: usize, shift: usize) -> Result<Tensor> {
    let letter = |i: usize| {
        TEXT.as_bytes()[((step * BATCH + i / CONTEXT) * 7 + i % CONTEXT + shift) % TEXT.len()].into()
    };
    device.indices(&(0..BATCH * CONTEXT).map(letter).collect::<Vec<u32>>(), &[BATCH, CONTEXT])
}

async fn train(device: &Device, gpt: &Gpt) -> Result<()> {
    let parameters = gpt.parameters.all();
    let vectors: Vec<_> = parameters.iter().filter(|tensor| tensor.dim() == 1).collect();
    let schedule = Schedule::Cosine { warmup: 10, total: STEPS };
    let options = AdamWOptions::default().learning_rate(0.01).schedule(schedule).max_grad_norm(1.0);
    let mut optimizer = Optimizer::adamw(&parameters.iter().collect::<Vec<_>>(), &options)?
        .with_group(&vectors, &GroupOptions::default().weight_decay(0.0))?;
    for step in 1..=STEPS as usize {
        let logits = gpt.forward(&batch(device, step, 0)?)?;
        let loss = logits.cross_entropy(&batch(device, step, 1)?.flatten(0)?, None)?;
        optimizer.step(&loss.backward()?)?;
        if step == 1 || step % 50 == 0 {
            println!("step {step:3}: loss {:.3}", loss.item().await?);
        }
    }
    Ok(())
}

/// Continues `text`. The largest logit after adding Gumbel noise is a draw from the softmax, here at a temperature of ¼.
async fn sample(device: &Device, gpt: &Gpt, mut text: String) -> Result<String> {
    while text.len() < TEXT.len() {
        let ids: Vec<u32> = text[text.len().saturating_sub(CONTEXT)..].bytes().map(u32::from).collect();
        let logits =
            no_grad(|| gpt.forward(&device.indices(&ids, &[1, ids.len()])?))?.slice(0, -1, isize::MAX)?;
        let uniform = device.with_dtype(DType::F32).uniform(&[VOCABULARY], 0.0, 1.0, text.len() as u64)?;
        let next = logits.mul(4)?.sub(uniform.log()?.neg()?.log()?)?.argmax(None)?;
        text.push(next.item().await? as u8 as char);
    }
    Ok(text)
}

async fn run(backend: Backend) -> Result<String> {
    let device = Device::new(&DeviceOptions::default().backend(backend)).await?;
    println!("{} in {}", device.info().adapter, device.dtype());
    let trained = Gpt::new(&device, 0)?;
    train(&device, &trained).await?;

    // PyTorch opens this with `load_state_dict(safetensors.torch.load_file(path))`.
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let path = folder.path().join("gpt.safetensors");
    brainfloat::save(&path, &trained.parameters.state_dict()).await?;
    let loaded = Gpt::new(&device, 1)?;
    loaded.parameters.load_state_dict(&device.load(&path).await?)?;
    loaded.parameters.set_training(false);
    sample(&device, &loaded, "a float".into()).await
}

fn main() -> Result<ExitCode> {
    let backend = match std::env::args().nth(1).as_deref() {
        Some("gpu") => Backend::Gpu,
        Some("cpu") => Backend::Cpu,
        _ => Backend::Auto,
    };
    let text = pollster::block_on(run(backend))?;
    println!("{}", text.escape_debug());
    Ok(if text == TEXT { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
