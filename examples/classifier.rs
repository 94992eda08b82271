//! Trains a small network from scratch in bf16 to tell three spirals apart, and fails if it does not learn.
//!
//! `cargo run --example classifier`, or with `-- gpu` or `-- cpu` to choose the back end.

use std::f64::consts::TAU;
use std::process::ExitCode;

use brainfloat::{
    AdamWOptions, Backend, DType, Device, DeviceOptions, Gelu, Optimizer, Result, Schedule, Tensor, no_grad,
};

const CLASSES: usize = 3;
const HIDDEN: usize = 32;
const BATCH: usize = 128;
const STEPS: u32 = 400;

struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    fn new(device: &Device, inputs: usize, outputs: usize, seed: u64) -> Result<Self> {
        let weight = device.normal(&[outputs, inputs], 0.0, (2.0 / inputs as f64).sqrt(), seed)?;
        Ok(Self { weight: weight.with_grad()?, bias: device.zeros(&[outputs])?.with_grad()? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, Some(&self.bias))
    }
}

fn logits([first, second, last]: &[Linear; 3], points: &Tensor) -> Result<Tensor> {
    let hidden = first.forward(points)?.gelu(Gelu::None)?;
    last.forward(&second.forward(&hidden)?.gelu(Gelu::None)?)
}

/// Points `[count, 2]` on noisy spiral arms, and the number of each one's arm.
fn spirals(device: &Device, count: usize, seed: u64) -> Result<(Tensor, Tensor)> {
    let (wide, shape) = (device.with_dtype(DType::F32), [count, 1]);
    let arm = wide.uniform(&shape, 0.0, CLASSES as f64, 3 * seed)?.floor()?;
    let radius = wide.uniform(&shape, 0.2, 2.0, 3 * seed + 1)?;
    let noise = wide.normal(&shape, 0.0, 0.25, 3 * seed + 2)?;
    let angle = arm.mul(TAU / CLASSES as f64)?.add(radius.mul(3)?)?.add(noise)?;
    let points = angle.cos()?.cat(&[&angle.sin()?], 1)?.mul(&radius)?;
    Ok((points.to(device.dtype())?, arm.squeeze(1)?.to(DType::U32)?))
}

/// Gives the accuracy on points that training never saw.
async fn train(device: &Device) -> Result<f32> {
    let layers = [
        Linear::new(device, 2, HIDDEN, 0)?,
        Linear::new(device, HIDDEN, HIDDEN, 1)?,
        Linear::new(device, HIDDEN, CLASSES, 2)?,
    ];
    let parameters: Vec<_> = layers.iter().flat_map(|layer| [&layer.weight, &layer.bias]).collect();
    let schedule = Schedule::Cosine { warmup: 20, total: STEPS };
    let options = AdamWOptions::default().learning_rate(0.02).schedule(schedule).max_grad_norm(1.0);
    let mut optimizer = Optimizer::adamw(&parameters, &options)?;

    for step in 1..=STEPS {
        let (points, labels) = spirals(device, BATCH, step.into())?;
        let loss = logits(&layers, &points)?.cross_entropy(&labels, None)?;
        optimizer.step(&loss.backward()?)?;
        // Reading a value waits for the device, so most steps do not.
        if step == 1 || step % 100 == 0 {
            println!("step {step:3}: loss {:.3}", loss.item().await?);
        }
    }

    let (points, labels) = spirals(device, 2000, u64::from(STEPS) + 1)?;
    let guesses = no_grad(|| logits(&layers, &points))?.argmax(1)?;
    guesses.eq(&labels)?.to(DType::F32)?.mean(None)?.item().await
}

fn main() -> Result<ExitCode> {
    let backend = match std::env::args().nth(1).as_deref() {
        Some("gpu") => Backend::Gpu,
        Some("cpu") => Backend::Cpu,
        _ => Backend::Auto,
    };
    let device = pollster::block_on(Device::new(&DeviceOptions::default().backend(backend)))?;
    println!("{} in {}", device.info().adapter, device.dtype());
    let accuracy = pollster::block_on(train(&device))?;
    println!("accuracy {:.1}%", accuracy * 100.0);
    Ok(if accuracy > 0.95 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
