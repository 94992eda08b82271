//! The update policies over many steps, and memory over a long run.

use brainfloat::{AdamWOptions, DType, Device, Gelu, Optimizer, Result, Rounding, SgdOptions, Tensor};

use crate::common::{block_on, devices};
use crate::optimizers::descend;
use crate::support::{in_private, on_both, step};

const COPIES: usize = 40_001;

/// Many copies of `start`, after `steps` stochastically rounded updates that each add `change`.
async fn nudged(device: &Device, start: f64, change: f64, steps: u32, seed: u64) -> Result<Vec<f32>> {
    let w = device.full(&[COPIES], start)?.with_grad()?;
    let options = SgdOptions::default().learning_rate(change.abs()).rounding(Rounding::Stochastic).seed(seed);
    let (mut optimizer, gradient) = (Optimizer::sgd(&[&w], &options)?, device.full(&[1], -change.signum())?);
    (0..steps).try_for_each(|_| descend(&mut optimizer, &[(&w, &gradient)]))?;
    w.to_vec().await
}

#[test]
fn stochastic_rounding_picks_a_neighbour_without_bias() {
    let tiny = 2_f64.powi(-24);
    // The f16 rows include subnormals, zero and the step up to the first normal number.
    let starts = [
        (DType::BF16, &[1.0, -3.0, 2_f64.powi(-100)][..]),
        (DType::F16, &[1.0, -3.0, 0.0, -5.0 * tiny, 1023.0 * tiny]),
    ];
    on_both(async |device| {
        for (dtype, start) in
            starts.iter().flat_map(|(dtype, starts)| starts.iter().map(|&start| (*dtype, start)))
        {
            for share in [1.0 / 64.0, 0.25, 0.875] {
                let gap = step(dtype, start);
                let values = nudged(&device.with_dtype(dtype), start, share * gap, 1, 7).await?;
                assert!(
                    values.iter().all(|&value| [start, start + gap].contains(&value.into())),
                    "{dtype} {start}"
                );
                let raised =
                    values.iter().filter(|&&value| f64::from(value) > start).count() as f64 / COPIES as f64;
                let deviation = (share * (1.0 - share) / COPIES as f64).sqrt();
                println!("{dtype} {start:e}: {raised:.4} for {share}");
                assert!((raised - share).abs() < 4.0 * deviation);
            }
        }
        Ok(())
    });
}

#[test]
fn stochastic_rounding_draws_afresh_at_each_step() {
    on_both(async |device| {
        // Independent draws make the number of raises binomial, here with mean 4 and variance 3.
        let values = nudged(device, 1.0, 1.0 / 512.0, 16, 7).await?;
        let raises = values.iter().map(|&value| (f64::from(value) - 1.0) * 128.0);
        let [mean, square] =
            [1, 2].map(|power| raises.clone().map(|n| n.powi(power)).sum::<f64>() / COPIES as f64);
        assert!((mean - 4.0).abs() < 0.04 && (square - mean * mean - 3.0).abs() < 0.1, "{mean} {square}");
        Ok(())
    });
}

#[test]
fn a_seed_rounds_alike_on_both_back_ends() {
    for (dtype, start) in [(DType::BF16, 1.0), (DType::F16, 1.0), (DType::F16, 0.0)] {
        let run = |device: &Device, seed| {
            block_on(nudged(&device.with_dtype(dtype), start, step(dtype, start) / 4.0, 3, seed)).unwrap()
        };
        let [gpu, cpu] = devices();
        assert!(run(gpu, 1 << 40) == run(cpu, 1 << 40) && run(cpu, 1 << 40) != run(cpu, 0));
    }
}

/// The loss of a linear fit to noisy data after SGD from weights of one, each update far below their step.
async fn fitted_loss(device: &Device, rounding: Rounding) -> Result<f32> {
    let wide = device.with_dtype(DType::F32);
    let x = device.with_dtype(DType::BF16).normal(&[256, 32], 0.0, 1.0, 1)?.to(device.dtype())?;
    let y = x.matmul(&wide.uniform(&[32], 1.0, 1.5, 2)?)?.add(wide.normal(&[256], 0.0, 0.5, 3)?)?;
    let w = device.ones(&[32])?.with_grad()?;
    let loss = || x.matmul(&w)?.sub(&y)?.pow(2)?.mean(None);
    let mut optimizer =
        Optimizer::sgd(&[&w], &SgdOptions::default().learning_rate(0.003).rounding(rounding))?;
    for _ in 0..600 {
        optimizer.step(&loss()?.backward()?)?;
    }
    loss()?.item().await
}

#[test]
fn master_and_stochastic_reach_the_loss_of_f32_where_nearest_stalls() {
    on_both(async |device| {
        let exact = fitted_loss(&device.with_dtype(DType::F32), Rounding::Nearest).await?;
        let master = fitted_loss(device, Rounding::Master).await?;
        let stochastic = fitted_loss(device, Rounding::Stochastic).await?;
        let nearest = fitted_loss(device, Rounding::Nearest).await?;
        println!("f32 {exact}, master {master}, stochastic {stochastic}, nearest {nearest}");
        assert!(exact < 0.3 && master < exact * 1.05 && stochastic < exact * 1.05 && nearest > exact * 2.0);
        Ok(())
    });
}

#[test]
fn memory_is_flat_over_a_thousand_steps() {
    in_private(
        |options| options,
        async |device| {
            let weight = |seed| device.normal(&[8, 8], 0.0, 0.3, seed)?.with_grad();
            let (table, head) = (weight(1)?, weight(2)?);
            let mut optimizer =
                Optimizer::adamw(&[&table, &head], &AdamWOptions::default().learning_rate(0.01))?;
            let mut train = async |steps: u32| -> Result<f32> {
                let mut last = None::<Tensor>;
                for step in 0..steps {
                    let ids = device.indices(&[0, 1, 2, 3].map(|i| (step + i) % 8), &[4])?;
                    let loss =
                        table.embedding(&ids)?.gelu(Gelu::Tanh)?.matmul(&head)?.cross_entropy(&ids, None)?;
                    optimizer.step(&loss.backward()?)?;
                    last = Some(loss.detach());
                }
                last.unwrap().item().await
            };
            let early = train(10).await?;
            let warm = (device.live_bytes(), device.peak_bytes());
            assert!(train(1000).await? < early / 100.0);
            assert_eq!((device.live_bytes(), device.peak_bytes()), warm);
            Ok(())
        },
    );
}
