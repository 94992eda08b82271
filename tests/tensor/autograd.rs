//! The graph: what it records, what it keeps alive and what it refuses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use brainfloat::{AttentionOptions, DType, Error, Optimizer, SgdOptions, Tensor, checkpoint, no_grad};

use crate::common::{block_on, devices, everywhere};
use crate::support::{gradient, in_private, on_both, vector};

#[test]
fn no_grad_and_detach_leave_the_graph() {
    on_both(async |device| {
        let x = vector(device, &[3.0])?.with_grad()?;
        let inside = no_grad(|| no_grad(|| x.mul(2))?.mul(&x))?;
        assert!(x.mul(2)?.requires_grad() && !inside.requires_grad() && !x.gt(0)?.requires_grad());
        assert!(matches!(inside.backward(), Err(Error::Argument { op: "backward", .. })));
        assert_eq!(gradient(&x, |x| x.mul(x.detach())).await?, [3.0]);
        Ok(())
    });
}

#[test]
fn no_grad_ends_with_a_panic_and_spares_other_threads() {
    let x = vector(&devices()[1], &[3.0]).unwrap().with_grad().unwrap();
    let recorded = || x.neg().unwrap().requires_grad();
    assert!(std::panic::catch_unwind(|| no_grad(|| std::panic::resume_unwind(Box::new(())))).is_err());
    assert!(recorded());
    assert!(no_grad(|| std::thread::scope(|scope| scope.spawn(recorded).join().unwrap())));
}

#[test]
fn gradients_sum_in_f32_and_round_once() {
    everywhere(async |device| {
        let uses = |x: &Tensor| (1..1000).try_fold(x.clone(), |sum, _| sum.add(x));
        assert_eq!(gradient(&device.zeros(&[1])?, uses).await?, [1000.0]);
        Ok(())
    });
}

#[test]
fn each_leaf_gets_a_gradient_of_its_own_type_as_often_as_asked() {
    on_both(async |device| {
        let a = vector(device, &[2.0])?.with_grad()?;
        let b = vector(&device.with_dtype(DType::F16), &[3.0])?.with_grad()?;
        let loss = a.mul(&b)?;
        for gradients in [loss.backward()?, loss.backward()?] {
            let (of_a, of_b) = (gradients.get(&a)?, gradients.get(&b)?);
            assert_eq!((of_a.dtype(), of_a.item().await?), (DType::BF16, 3.0));
            assert_eq!((of_b.dtype(), of_b.item().await?), (DType::F16, 2.0));
        }
        Ok(())
    });
}

#[test]
fn a_missing_gradient_is_an_error() {
    on_both(async |device| {
        let (used, unused) = (device.ones(&[1])?.with_grad()?, device.ones(&[1])?.with_grad()?);
        let (frozen, inner) = (device.ones(&[1])?, used.mul(2)?);
        let gradients = inner.mul(&frozen)?.backward()?;
        for other in [&unused, &frozen, &inner] {
            assert!(matches!(gradients.get(other), Err(Error::Argument { op: "gradients", .. })));
        }
        let mut optimizer = Optimizer::sgd(&[&used, &unused], &SgdOptions::default().learning_rate(1.0))?;
        assert!(optimizer.step(&gradients).is_err());
        assert_eq!(used.item().await?, 1.0);
        Ok(())
    });
}

#[test]
fn a_graph_from_before_a_step_is_refused() {
    on_both(async |device| {
        let w = device.ones(&[1, 1])?.with_grad()?;
        let mut optimizer = Optimizer::sgd(&[&w], &SgdOptions::default())?;
        let losses = [w.mul(&w)?, w.transpose(0, 1)?.exp()?, checkpoint(&[&w], |w| w[0].exp())?];
        optimizer.step(&losses[0].backward()?)?;
        for loss in losses {
            assert!(loss.backward().unwrap_err().to_string().contains("before an optimiser's step"));
        }
        w.mul(&w)?.backward().map(drop)
    });
}

#[test]
fn a_graph_that_holds_a_changed_weight_outside_itself_is_refused() {
    on_both(async |device| {
        let w = device.full(&[1, 1], 3.0)?.with_grad()?;
        let x = device.full(&[1, 1], 2.0)?.with_grad()?;
        let mut optimizer = Optimizer::sgd(&[&w], &SgdOptions::default().learning_rate(1.0))?;
        let holding = || {
            let captured = w.detach();
            Ok::<_, Error>([
                x.mul(w.detach())?,
                x.matmul(&w.detach().transpose(0, 1)?)?,
                x.mul(no_grad(|| w.reshape(&[1]))?)?,
                checkpoint(&[&x, &w.detach()], |inputs| inputs[0].mul(&inputs[1]))?,
                checkpoint(&[&x], move |inputs| inputs[0].mul(&captured))?,
            ])
        };
        // These gradients need nothing of the weight's buffer, as in PyTorch.
        let (sum, copy) = (x.add(w.detach())?, x.mul(w.detach().mul(1)?)?);
        let (before_step, state) = (holding()?, optimizer.state()?);
        optimizer.step(&w.sum(None)?.backward()?)?;
        let before_load = holding()?;
        for loss in &before_load {
            assert_eq!(loss.backward()?.get(&x)?.item().await?, 2.0);
        }
        let is_refused =
            |loss: &Tensor| loss.backward().unwrap_err().to_string().contains("before an optimiser's step");
        assert!(before_step.iter().all(is_refused));
        assert_eq!(sum.backward()?.get(&x)?.item().await?, 1.0);
        assert_eq!(copy.backward()?.get(&x)?.item().await?, 3.0);
        optimizer.load_state(&state).await?;
        assert!(before_load.iter().all(is_refused));
        Ok(())
    });
}

#[test]
fn a_deep_graph_needs_no_deep_stack() {
    for device in devices() {
        let x = vector(device, &[3.0]).unwrap().with_grad().unwrap();
        let minus_one = vector(device, &[-1.0]).unwrap();
        // Compiles the shaders on this thread's larger stack.
        block_on(gradient(&x, |x| x.mul(&minus_one)?.abs())).unwrap();
        let deep = move || {
            let chain = |x: &Tensor| (0..5000).try_fold(x.clone(), |y, _| y.mul(&minus_one)?.abs());
            assert_eq!(block_on(gradient(&x, chain)).unwrap(), [1.0]);
        };
        std::thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap().join().unwrap();
    }
}

#[test]
fn a_frozen_weight_costs_no_gradient_and_keeps_no_activation() {
    in_private(
        |options| options,
        async |device| {
            let frozen = device.ones(&[512, 512])?;
            let weight_bytes = device.live_bytes();
            let x = device.ones(&[1, 512])?.with_grad()?;
            let before = device.live_bytes();
            // Only the weight's gradient would need the layer's input.
            let y = x.add(1)?.linear(&frozen, None)?;
            assert_eq!(device.live_bytes() - before, 512 * 2);
            assert_eq!(y.sum(None)?.backward()?.get(&x)?.to_vec().await?, [512.0; 512]);
            assert!(device.peak_bytes() < weight_bytes * 5 / 4, "{}", device.peak_bytes());

            drop(y);
            assert_eq!(device.live_bytes(), before);
            let unrecorded = no_grad(|| x.exp()?.exp()?.exp())?;
            assert_eq!(device.live_bytes() - before, unrecorded.numel() as u64 * 2);
            Ok(())
        },
    );
}

#[test]
fn checkpoints_trade_memory_for_a_second_run() {
    in_private(
        |options| options,
        async |device| {
            let (x, runs) = (device.ones(&[512])?.with_grad()?, Arc::new(AtomicU32::new(0)));
            let (before, counter) = (device.live_bytes(), runs.clone());
            let y = checkpoint(&[&x], move |x| {
                counter.fetch_add(1, Relaxed);
                (0..3).try_fold(x[0].clone(), |y, _| y.mul(&y))
            })?;
            assert_eq!((device.live_bytes() - before, runs.load(Relaxed)), (512 * 2, 1));
            assert_eq!(y.sum(None)?.backward()?.get(&x)?.to_vec().await?, [8.0; 512]);
            assert_eq!(runs.load(Relaxed), 2);

            let captured = x.clone();
            assert!(matches!(checkpoint(&[&y], move |y| y[0].mul(&captured)), Err(Error::Argument { .. })));
            Ok(())
        },
    );
}

#[test]
fn attention_never_holds_all_its_scores() {
    const TOKENS: usize = 4096;
    let device = crate::common::open(&crate::common::cpu_options());
    let x = device.normal(&[TOKENS, 2], 0.0, 1.0, 0).unwrap();
    let attend = |x: &Tensor| x.scaled_dot_product_attention(x, x, None, &AttentionOptions::default());
    assert!(block_on(gradient(&x, attend)).unwrap().iter().all(|value| value.is_finite()));
    assert!(device.peak_bytes() < (TOKENS * TOKENS * 4 / 2) as u64, "{}", device.peak_bytes());
}
