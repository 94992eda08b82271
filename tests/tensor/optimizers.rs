//! Optimiser steps against `torch.optim` and transformers' schedules; skipping and resuming.

use brainfloat::{
    AdamWOptions, DType, Device, Error, Optimizer, Result, Rounding, Schedule, SgdOptions, Tensor,
};
use serde::Deserialize;

use crate::common::everywhere;
use crate::support::{Array, cases, compare, in_private, on_both, vector};

#[derive(Deserialize)]
struct Run {
    kind: String,
    options: serde_json::Value,
    start: Vec<Array>,
    steps: Vec<Step>,
    end: Vec<Array>,
}

#[derive(Deserialize)]
struct Step {
    rate: f64,
    gradients: Vec<Array>,
}

/// One step in which each weight has the gradient beside it.
pub fn descend(optimizer: &mut Optimizer, pairs: &[(&Tensor, &Tensor)]) -> Result<()> {
    let term = |(weight, gradient): &(&Tensor, &Tensor)| weight.mul(*gradient)?.sum(None);
    let loss = pairs[1..].iter().try_fold(term(&pairs[0])?, |loss, pair| loss.add(term(pair)?))?;
    optimizer.step(&loss.backward()?)
}

fn master(optimizer: &Optimizer) -> Result<Tensor> {
    let state = optimizer.state()?;
    let find = |name| state.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone());
    Ok(find("0.master").or(find("0.weight")).unwrap())
}

#[test]
fn steps_and_schedules_agree_with_pytorch() {
    everywhere(async |device| {
        for Run { kind, options, start, steps, end } in cases("optimizers") {
            println!("{kind} {options}");
            let [a, b] = [start[0].upload(device)?.with_grad()?, start[1].upload(device)?.with_grad()?];
            let mut optimizer = match kind.as_str() {
                "sgd" => Optimizer::sgd(&[&a, &b], &SgdOptions::deserialize(options).unwrap())?,
                _ => Optimizer::adamw(&[&a, &b], &AdamWOptions::deserialize(options).unwrap())?,
            };
            for Step { rate, gradients } in steps {
                assert!((optimizer.learning_rate() - rate).abs() < 1e-15);
                descend(
                    &mut optimizer,
                    &[(&a, &gradients[0].upload(device)?), (&b, &gradients[1].upload(device)?)],
                )?;
            }
            for (got, expected) in [(a, &end[0]), (b, &end[1]), (master(&optimizer)?, &end[0])] {
                compare(&got, &expected.values()).await.unwrap();
            }
        }
        Ok(())
    });
}

#[test]
fn schedules_stay_at_zero_past_their_end() {
    for schedule in [Schedule::Linear { warmup: 2, total: 8 }, Schedule::Cosine { warmup: 9, total: 0 }] {
        assert_eq!([0, 10, u32::MAX].map(|step| schedule.factor(step)), [0.0; 3]);
    }
}

#[test]
fn a_master_weight_keeps_small_updates_that_nearest_rounding_loses() {
    on_both(async |device| {
        let (one, zero) = (device.ones(&[1])?, device.zeros(&[1])?);
        for (rounding, expected) in [(Rounding::Master, [0.898_437_5, 0.9]), (Rounding::Nearest, [1.0; 2])] {
            let options = SgdOptions::default().learning_rate(0.001).rounding(rounding);
            let mut saved = None::<Vec<_>>;
            for half in 0..2 {
                let w = one.with_grad()?;
                let mut optimizer = Optimizer::sgd(&[&w], &options)?;
                if let Some(state) = &saved {
                    optimizer.load_state(state).await?;
                }
                (0..50).try_for_each(|_| descend(&mut optimizer, &[(&w, &one)]))?;
                saved = Some(optimizer.state()?);
                if half == 1 {
                    assert_eq!(w.item().await?, expected[0]);
                    assert!((master(&optimizer)?.item().await? - expected[1]).abs() < 3e-6);
                }
            }
        }
        let w = one.with_grad()?;
        let mut optimizer = Optimizer::adamw(&[&w], &AdamWOptions::default().weight_decay(0.1))?;
        (0..100).try_for_each(|_| descend(&mut optimizer, &[(&w, &zero)]))?;
        assert!((master(&optimizer)?.item().await? - 0.990_049_3).abs() < 3e-6);
        Ok(())
    });
}

#[test]
fn a_gradient_that_is_not_finite_skips_the_whole_step() {
    in_private(
        |options| options,
        async |device| {
            let good = vector(device, &[1.0, -2.0, 3.0])?;
            let run = async |gradients: &[&Tensor]| -> Result<_> {
                let (a, b) = (good.with_grad()?, good.with_grad()?);
                let mut optimizer = Optimizer::adamw(&[&a, &b], &AdamWOptions::default())?;
                gradients.iter().try_for_each(|bad| descend(&mut optimizer, &[(&a, &good), (&b, bad)]))?;
                Ok((master(&optimizer)?.to_vec().await?, b.to_vec().await?, optimizer.skipped_steps().await?))
            };
            let nan = vector(device, &[1.0, 1.0, f32::NAN])?;
            let infinite = vector(device, &[f32::NEG_INFINITY, 1.0, 1.0])?;
            let (a, b, skipped) = run(&[&good, &good]).await?;
            assert_eq!((skipped, device.skipped_steps()), (0, 0));
            assert_eq!(run(&[&nan, &good, &infinite, &good]).await?, (a, b, 2));
            assert_eq!(device.skipped_steps(), 2);
            Ok(())
        },
    );
}

#[test]
fn twenty_skipped_steps_in_a_row_are_an_error() {
    in_private(
        |options| options,
        async |device| {
            let (good, nan) = (vector(device, &[1.0])?, vector(device, &[f32::NAN])?);
            // A run of skips may begin anywhere between two looks at the clock.
            for healthy in 0..12 {
                let w = vector(device, &[100.0])?.with_grad()?;
                let mut optimizer = Optimizer::sgd(&[&w], &SgdOptions::default().learning_rate(1.0))?;
                let mut run =
                    |gradient, steps| (0..steps).try_for_each(|_| descend(&mut optimizer, &[(&w, gradient)]));
                run(&good, healthy)?;
                for _ in 0..2 {
                    run(&nan, 19)?;
                    let error = run(&nan, 1).unwrap_err();
                    assert!(matches!(error, Error::Overflow { .. }), "{error}");
                    assert!(error.to_string().contains("20 steps in a row"), "{error}");
                }
                for _ in 0..2 {
                    run(&nan, 19)?;
                    run(&good, 1)?;
                }
                assert_eq!(w.item().await?, 98.0 - healthy as f32);
                assert_eq!(optimizer.skipped_steps().await?, 78);
            }
            Ok(())
        },
    );
}

#[test]
fn a_state_keeps_a_rate_that_was_set() {
    on_both(async |device| {
        let (one, w) = (device.ones(&[1])?, device.with_dtype(DType::F32).ones(&[1])?.with_grad()?);
        let sgd = |rate| Optimizer::sgd(&[&w], &SgdOptions::default().learning_rate(rate));
        let mut first = sgd(0.5)?;
        let unset = first.state()?;
        first.set_learning_rate(0.1)?;

        let mut second = sgd(0.25)?;
        second.load_state(&first.state()?).await?;
        assert_eq!(second.learning_rate(), 0.1);
        descend(&mut second, &[(&w, &one)])?;
        compare(&w, &[0.9]).await.unwrap();
        // The options are no part of a state.
        second.load_state(&unset).await?;
        assert_eq!(second.learning_rate(), 0.25);
        Ok(())
    });
}

/// A weight under AdamW with a schedule, which between them have every kind of state.
struct Training {
    weight: Tensor,
    optimizer: Optimizer,
}

impl Training {
    fn new(device: &Device, rounding: Rounding) -> Result<Self> {
        let weight = device.normal(&[7], 0.0, 1.0, 1)?.with_grad()?;
        let schedule = Schedule::Cosine { warmup: 2, total: 12 };
        let options =
            AdamWOptions::default().learning_rate(0.01).schedule(schedule).rounding(rounding).seed(3);
        Ok(Self { optimizer: Optimizer::adamw(&[&weight], &options)?, weight })
    }

    fn run(&mut self) -> Result<()> {
        (0..5).try_for_each(|_| descend(&mut self.optimizer, &[(&self.weight, &self.weight)]))
    }

    async fn values(&self) -> Result<Vec<Vec<f32>>> {
        let mut all = Vec::new();
        for (_, tensor) in self.optimizer.state()? {
            all.push(tensor.to_vec().await?);
        }
        Ok(all)
    }
}

#[test]
fn a_resumed_run_equals_an_unbroken_one() {
    everywhere(async |device| {
        for rounding in [Rounding::Master, Rounding::Stochastic, Rounding::Nearest] {
            let (mut unbroken, mut resumed) =
                (Training::new(device, rounding)?, Training::new(device, rounding)?);
            unbroken.run()?;
            let halfway = unbroken.optimizer.state()?;
            unbroken.run()?;
            resumed.optimizer.load_state(&halfway).await?;
            assert_ne!(resumed.values().await?, unbroken.values().await?);
            resumed.run()?;
            assert_eq!(resumed.values().await?, unbroken.values().await?);
        }
        Ok(())
    });
}

#[test]
fn a_state_that_does_not_fit_changes_nothing() {
    on_both(async |device| {
        let mut training = Training::new(device, Rounding::Master)?;
        let state = training.optimizer.state()?;
        training.run()?;
        let before = training.values().await?;
        let last = state.len() - 1;
        let with = |at: usize, tensor| {
            let mut state = state.clone();
            state[at].1 = tensor;
            state
        };
        for wrong in [
            state[..last].to_vec(),
            [&state[..], &[("stray".to_owned(), device.ones(&[1])?)]].concat(),
            with(last, device.ones(&[8])?),
            with(last, device.with_dtype(DType::U32).ones(&[7])?),
            with(0, device.indices(&[3, 0], &[2])?),
        ] {
            let error = training.optimizer.load_state(&wrong).await.unwrap_err();
            assert!(matches!(
                error,
                Error::Argument { op: "load_state", .. } | Error::Shape { op: "load_state", .. }
            ));
            assert_eq!(training.values().await?, before);
        }
        Ok(())
    });
}

#[test]
fn a_step_shows_in_views_and_follows_a_new_learning_rate() {
    on_both(async |device| {
        let start = vector(device, &[1.0, 2.0, 3.0])?;
        let w = start.with_grad()?;
        let (view, mut optimizer) = (w.slice(0, 1, 3)?, Optimizer::sgd(&[&w], &SgdOptions::default())?);
        optimizer.set_learning_rate(0.5)?;
        descend(&mut optimizer, &[(&w, &start)])?;
        assert_eq!((view.to_vec().await?, start.to_vec().await?), (vec![1.0, 1.5], vec![1.0, 2.0, 3.0]));
        Ok(())
    });
}
