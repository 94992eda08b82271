//! The fused linear layer and split weights, against f64.

use super::*;
use crate::layers::Linear;
use crate::ops::{Fusion, Weight};

#[test]
fn every_fusion_matches_f64() {
    let sets = ["software", "hardware"].map(|set| gpu_options().kernel(set.to_owned()));
    check_fusions(sets.iter().chain([&DeviceOptions::default().backend(Backend::Cpu)]).map(open).collect());
}

#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn every_fusion_matches_f64_on_every_variant() {
    check_fusions(variants("mat"));
}

fn check_fusions(devices: Vec<Device>) {
    for device in devices {
        // Tokens, depth, outputs, rows in a block, and an adapter's rank.
        for (m, k, n, block_rows, rank) in [
            (1, 576, 72, 144, 0),
            (2, 33, 37, 74, 3),
            (1, 36, 22, 12, 8),
            (7, 130, 6, 4, 0),
            (8, 64, 20, 40, 24),
            (19, 36, 8, 16, 4),
        ] {
            // Quarters, which leave every sum exact.
            let coarse = |values: Vec<f64>| {
                values.into_iter().map(|value| (value * 2.0).round() / 4.0).collect::<Vec<_>>()
            };
            let (down, up) = (coarse(values(rank * k, 6)), coarse(values(2 * n * rank, 7)));
            let update = [(&down, [rank, k]), (&up, [2 * n, rank])]
                .map(|(values, shape)| upload(&device, DType::F32, values, &shape));
            let (x, weight, norm) = (values(m * k, 1), values(2 * n * k, 2), values(k, 3));
            let (bias, residual) = (values(2 * n, 4), values(m * 2 * n, 5));
            let blocks = weight
                .chunks(block_rows * k)
                .map(|block| upload(&device, DType::BF16, block, &[block.len() / k, k]));
            let linear = Linear {
                modules: [].into(),
                update: (rank > 0).then_some(update),
                weight: Weight::new(blocks.map(crate::ops::Block::Dense)),
                bias: Some(upload(&device, DType::BF16, &bias, &[2 * n])),
            };
            let project = |row: &[f64]| {
                let low: Vec<_> = down.chunks(k).map(|down| dot(row, down)).collect();
                let result =
                    |i: usize| dot(row, &weight[i * k..][..k]) + dot(&low, &up[i * rank..][..rank]) + bias[i];
                (0..2 * n).map(result).collect::<Vec<_>>()
            };
            let (input, what) = (upload(&device, DType::F32, &x, &[m, k]), format!("{m}×{k}×{n}"));

            let added = linear
                .forward(&input, Fusion::adding(&upload(&device, DType::F32, &residual, &[m, 2 * n])))
                .unwrap();
            let expected: Vec<_> =
                x.chunks(k).flat_map(project).zip(&residual).map(|(y, residual)| y + residual).collect();
            assert_close(&added, &expected, 0.0, &what);

            let norm_weight = upload(&device, DType::BF16, &norm, &[k]);
            let fusion = Fusion { norm: Some((&norm_weight, 0.01)), gated: true, ..Fusion::default() };
            let gate = |y: Vec<f64>| (0..n).map(move |i| y[i] / (1.0 + (-y[i]).exp()) * y[n + i]);
            let expected: Vec<_> =
                x.chunks(k).flat_map(|row| gate(project(&rms_norm(row, &norm, 0.01)))).collect();
            // Both factors reach √k, and each is off by a few f32 steps.
            assert_close(&linear.forward(&input, fusion).unwrap(), &expected, 5e-7 * k as f64, &what);
        }
    }
}

#[test]
fn a_table_in_blocks_is_looked_up_and_multiplied_whole() {
    for options in [gpu_options(), DeviceOptions::default().backend(Backend::Cpu)] {
        let device = open(&options.max_tensor_bytes(1024));
        let table: Vec<_> = (0..100).flat_map(|row| [f64::from(row); 8]).collect();
        assert!(matches!(device.zeros(&[100, 8]), Err(crate::Error::TooLarge { bytes: 1600, limit: 1024 })));
        let blocks =
            table.chunks(64 * 8).map(|block| upload(&device, DType::BF16, block, &[block.len() / 8, 8]));
        let table = Linear {
            weight: Weight::new(blocks.map(crate::ops::Block::Dense)),
            bias: None,
            modules: [].into(),
            update: None,
        };
        let ids = device.indices(&[0, 63, 64, 99], &[4]).unwrap();
        let rows = [0.0, 63.0, 64.0, 99.0].map(|row| [row; 8]);
        assert_close(&table.weight.look_up(&ids, DType::F32).unwrap(), rows.as_flattened(), 0.0, "rows");
        let logits =
            table.forward(&upload(&device, DType::F32, &[1.0; 8], &[1, 8]), Fusion::default()).unwrap();
        assert_close(&logits, &(0..100).map(|row| f64::from(8 * row)).collect::<Vec<_>>(), 0.0, "logits");
    }
}
