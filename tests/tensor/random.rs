//! Seeded random numbers and dropout. Each bound on a statistic is four of its standard deviations.

use brainfloat::{DType, Device};

use crate::common::{block_on, devices, everywhere};
use crate::support::{compare, gradient, on_both};

const COUNT: usize = 50_001;

fn assert_mean(values: impl Iterator<Item = f32>, expected: f64, variance: f64) {
    let mean = values.map(f64::from).sum::<f64>() / COUNT as f64;
    assert!((mean - expected).abs() < 4.0 * (variance / COUNT as f64).sqrt(), "{mean} for {expected}");
}

#[test]
fn uniform_numbers_fill_their_half_open_range() {
    everywhere(async |device| {
        for (low, high) in [(0.0, 1.0), (-3.0, -1.0), (-1.0, 0.0)] {
            let values = device.uniform(&[COUNT], low.into(), high.into(), 1)?.to_vec().await?;
            assert!(values.iter().all(|value| (low..high).contains(value)));
            let unit = values.iter().map(|value| (value - low) / (high - low));
            assert_mean(unit.clone(), 0.5, 1.0 / 12.0);
            assert_mean(unit.map(|u| u * u), 1.0 / 3.0, 4.0 / 45.0);
        }
        Ok(())
    });
}

#[test]
fn normal_numbers_have_normal_moments_and_independent_neighbours() {
    everywhere(async |device| {
        let values = device.normal(&[COUNT], 1.0, 2.0, 2)?.to_vec().await?;
        let unit = values.iter().map(|value| (value - 1.0) / 2.0);
        for (power, moment, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
            assert_mean(unit.clone().map(|z| z.powi(power)), moment, variance);
        }
        assert_mean(unit.clone().zip(unit.skip(1)).map(|(a, b)| a * b), 0.0, 1.0);
        Ok(())
    });
}

/// Random123's known answer for Threefry-2x32 with 20 rounds, a zero key and a zero counter.
#[test]
fn the_generator_is_threefry() {
    on_both(async |device| {
        let expected = [0x6b20_0159_u32, 0x99ba_4efe].map(|word| (word >> 8) as f32 / (1 << 24) as f32);
        assert_eq!(device.with_dtype(DType::F32).uniform(&[2], 0.0, 1.0, 0)?.to_vec().await?, expected);
        Ok(())
    });
}

#[test]
fn a_seed_gives_the_same_numbers_on_both_back_ends() {
    let [gpu, cpu] = devices().each_ref().map(|device| device.with_dtype(DType::F32));
    let uniform =
        |device: &Device, seed| block_on(device.uniform(&[COUNT], 0.0, 1.0, seed).unwrap().to_vec()).unwrap();
    assert!(uniform(&gpu, u64::MAX) == uniform(&cpu, u64::MAX));
    assert!(uniform(&cpu, 1) != uniform(&cpu, 2) && uniform(&cpu, 1) != uniform(&cpu, 1 + (1 << 32)));

    let [on_gpu, on_cpu] = [gpu, cpu].map(|device| device.normal(&[COUNT], 0.0, 1.0, 5).unwrap());
    let expected: Vec<f64> = block_on(on_cpu.to_vec()).unwrap().into_iter().map(f64::from).collect();
    block_on(compare(&on_gpu, &expected)).unwrap();
}

#[test]
fn dropout_zeroes_its_share_and_scales_the_rest() {
    let dropped = |device: &Device, p, seed| block_on(device.ones(&[COUNT])?.dropout(p, seed)?.to_vec());
    everywhere(async |device| {
        let values = dropped(device, 0.75, 1)?;
        assert!(values.iter().all(|value| [0.0, 4.0].contains(value)));
        assert_mean(values.iter().copied(), 1.0, 3.0);
        assert!(gradient(&device.ones(&[COUNT])?, |x| x.dropout(0.75, 1)).await? == values);
        assert!(dropped(&devices()[1], 0.75, 1)? == values && dropped(device, 0.75, 2)? != values);
        assert!(dropped(device, 0.0, 1)? == vec![1.0; COUNT] && dropped(device, 1.0, 1)? == vec![0.0; COUNT]);
        Ok(())
    });
}
