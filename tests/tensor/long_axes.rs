//! Ops that take several passes once an axis is long, against plain loops.

use brainfloat::{Conv2dOptions, DType, Tensor};

use crate::support::{compare, in_private, on_both};

/// Whole numbers from −100 to 100, with many ties.
fn values(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i * i * 31 + i * 7) % 201).map(|n| n as f32 - 100.0).collect()
}

#[test]
fn sorting_is_stable_at_every_length() {
    on_both(async |device| {
        for (len, descending) in [(1, false), (32, true), (33, false), (1000, true), (4099, false)] {
            let mut all = values(2 * len);
            all[len / 2] = f32::NAN;
            let x = device.tensor(&all, &[2, len])?;
            let mut expected = Vec::new();
            for row in all.chunks(len) {
                let mut order: Vec<u32> = (0..len as u32).collect();
                let sign = if descending { -1 } else { 1 };
                order.sort_by_key(|&i| {
                    sign * if row[i as usize].is_nan() { 999 } else { row[i as usize] as i32 }
                });
                expected.extend(order);
            }
            assert_eq!(x.sort(1, descending)?.indices.to_bits::<u32>().await?, expected, "{len}");
        }
        Ok(())
    });
}

#[test]
fn a_running_sum_carries_through_every_stage() {
    on_both(async |device| {
        let all = values(2 * 70_001);
        let mut sums = [0.0; 2];
        let running = all.iter().enumerate().map(|(i, &value)| {
            sums[i % 2] += f64::from(value);
            sums[i % 2]
        });
        let x = device.with_dtype(DType::F32).tensor(&all, &[70_001, 2])?;
        let expected: Vec<_> = running.collect();
        for x in [x.clone(), x.to(DType::I32)?] {
            let got = x.cumsum(0)?.to_vec().await?;
            assert!(got.iter().map(|&sum| f64::from(sum)).eq(expected.iter().copied()));
        }
        Ok(())
    });
}

#[test]
fn a_scatter_keeps_the_last_of_many_values() {
    on_both(async |device| {
        let places: Vec<u32> = (0..700).map(|i| i * i % 37).collect();
        let all = values(700);
        let mut expected = vec![0.0; 37];
        places.iter().zip(&all).for_each(|(&place, &value)| expected[place as usize] = value);
        let y = device.zeros(&[37])?.scatter(
            0,
            &device.indices(&places, &[700])?,
            &device.tensor(&all, &[700])?,
        )?;
        assert_eq!(y.to_vec().await?, expected);
        Ok(())
    });
}

#[test]
fn a_convolution_whose_windows_pass_the_limit_goes_in_bands() {
    const SIDE: usize = 11;
    let pixels = values(3 * SIDE * SIDE);
    let taps = &values(20)[11..];
    // Of the sum of each result times its pixel.
    let (mut results, mut of_pixels, mut of_taps) =
        (vec![0.0; pixels.len()], vec![0.0; pixels.len()], vec![0.0; 9]);
    for (at, tap) in (0..pixels.len()).flat_map(|at| (0..9).map(move |tap| (at, tap))) {
        let row = (at / SIDE % SIDE + tap / 3).wrapping_sub(1);
        let column = (at % SIDE + tap % 3).wrapping_sub(1);
        if row < SIDE && column < SIDE {
            let source = (at / (SIDE * SIDE) * SIDE + row) * SIDE + column;
            results[at] += f64::from(pixels[source] * taps[tap]);
            of_pixels[source] += f64::from(pixels[at] * taps[tap]);
            of_taps[tap] += f64::from(pixels[at] * pixels[source]);
        }
    }
    in_private(
        |options| options.max_tensor_bytes(1600).dtype(DType::F32),
        async |device| {
            let x = device.tensor(&pixels, &[3, 1, SIDE, SIDE])?.with_grad()?;
            let weight = device.tensor(taps, &[1, 1, 3, 3])?.with_grad()?;
            let y = x.conv2d(&weight, None, &Conv2dOptions::default().padding([1, 1]))?;
            let gradients = y.mul(x.detach())?.sum(None)?.backward()?;
            let found: [(&Tensor, &[f64]); 3] =
                [(&y, &results), (gradients.get(&x)?, &of_pixels), (gradients.get(&weight)?, &of_taps)];
            for (got, expected) in found {
                compare(got, expected).await.unwrap();
            }
            Ok(())
        },
    );
}
