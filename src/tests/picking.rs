//! Picking tokens, against a stable sort and the distribution that was asked for.

use super::*;
use crate::kernels::Pick;

fn both() -> [Device; 2] {
    [gpu_options(), DeviceOptions::default().backend(Backend::Cpu)].map(|options| open(&options))
}

fn pick(logits: &Tensor, p: Pick) -> (u32, [f32; 2]) {
    let token = block_on(block_on(logits.pick(&[p])).unwrap().read().unwrap()).unwrap()[0];
    (token.id, [token.largest, token.smallest])
}

#[test]
fn each_row_of_a_batch_has_its_own_draw() {
    for device in both() {
        // Row r has its largest logit at r, its next largest at r + 1, and so on around.
        let logits: Vec<_> = (0..4 * 2000).map(|i| -f64::from((i % 2000 + 2000 - i / 2000) % 2000)).collect();
        let logits = upload(&device, DType::F32, &logits, &[4, 2000]);
        // So hot that the draw lands on the last candidate. One row has too many for the device.
        let last_of = |k: u32| Pick {
            k,
            temperature: 1e30,
            top_p: 1.0,
            random: 1.0 - 0.5 / k as f32,
            ..Pick::default()
        };
        for counts in [[1; 4], [5, 1, 1500, 50]] {
            let tokens =
                block_on(block_on(logits.pick(&counts.map(last_of))).unwrap().read().unwrap()).unwrap();
            let expected: Vec<_> = (0..).zip(counts).map(|(row, k)| row + k - 1).collect();
            assert_eq!(tokens.iter().map(|token| token.id).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn top_k_matches_a_stable_sort() {
    for device in variants("top_k") {
        // Only 255 different values, so ties abound.
        for (len, k) in [(1, 1), (5, 5), (257, 256), (49_152, 1), (49_153, 50), (262_144, 1024), (3000, 2000)]
        {
            let logits = values(len, 9);
            let mut expected: Vec<_> = (0..).zip(logits.iter().map(|&logit| logit as f32)).collect();
            expected.sort_by(|a, b| b.1.total_cmp(&a.1));
            expected.truncate(k);
            let logits = upload(&device, DType::F32, &logits, &[1, len]);
            if Tensor::picks_on_device(len, k) {
                let [values, indices] = logits.top_k(k).unwrap();
                let indices: Vec<u32> = block_on(indices.to_bits()).unwrap();
                assert_eq!(
                    indices.into_iter().zip(block_on(values.to_vec()).unwrap()).collect::<Vec<_>>(),
                    expected
                );
            }
            // So hot that all are equally likely, and the draw lands in the middle of the last.
            let p = Pick {
                k: k as u32,
                temperature: 1e30,
                top_p: 1.0,
                min_p: 0.0,
                random: 1.0 - 0.5 / k as f32,
                ..Pick::default()
            };
            assert_eq!(pick(&logits, p), (expected[k - 1].0, [expected[0].1, expected[k - 1].1]), "{len}");
        }
        let broken = upload(&device, DType::F32, &[1.0, f64::INFINITY, -f64::NAN, 2.0], &[1, 4]);
        for k in [1, 2] {
            let (token, [largest, _]) = pick(
                &broken,
                Pick { k, temperature: 1.0, top_p: 1.0, min_p: 0.0, random: 0.5, ..Pick::default() },
            );
            assert!(token < 4 && largest.is_nan());
        }
    }
}

#[test]
fn draws_follow_the_distribution() {
    for device in both() {
        let logits = upload(&device, DType::F32, &[0.2, 0.4, 0.1, 0.3].map(f64::ln), &[1, 4]);
        for (k, temperature, top_p, min_p, weights) in [
            (4, 1.0, 1.0, 0.0, [2, 4, 1, 3]),
            (4, 0.5, 1.0, 0.0, [4, 16, 1, 9]),
            (4, 1e-30, 1.0, 0.0, [0, 2, 0, 0]),
            (2, 1.0, 1.0, 0.0, [0, 4, 0, 3]),
            (4, 1.0, 0.75, 0.0, [2, 4, 0, 3]),
            (4, 1.0, 0.0, 0.0, [0, 2, 0, 0]),
            (3, 1.0, 0.75, 0.0, [0, 4, 0, 3]),
            (4, 1.0, 1.0, 0.3, [2, 4, 0, 3]),
            (4, 0.5, 1.0, 0.3, [0, 16, 0, 9]),
            (4, 1.0, 1.0, 1.0, [0, 2, 0, 0]),
        ] {
            // Evenly spaced draws give each token exactly its share.
            let (total, mut counts) = (weights.iter().sum::<u32>(), [0; 4]);
            for draw in 0..total {
                let random = (draw as f32 + 0.5) / total as f32;
                counts[pick(&logits, Pick { k, temperature, top_p, min_p, random, ..Pick::default() }).0
                    as usize] += 1;
            }
            assert_eq!(counts, weights, "top-k {k}, temperature {temperature}, top-p {top_p} on {device:?}");
        }
    }
}
