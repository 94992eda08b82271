//! Every attention variant, with RoPE and the KV cache, against f64.

use super::*;
use crate::ops::{Heads, LayerCache};

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: Heads,
    /// The tokens that are fed at a time.
    chunks: &'static [usize],
    normalized: bool,
    /// Of the cache and of the activations.
    dtypes: [DType; 2],
}

const EPS: f64 = 0.01;

fn case([heads, kv_heads, head_dim]: [usize; 3], chunks: &'static [usize]) -> Case {
    let heads =
        Heads { heads, kv_heads, head_dim, window: None, scale: 4.0 / (head_dim as f64).sqrt(), eps: EPS };
    Case { heads, chunks, normalized: false, dtypes: [DType::BF16, DType::F32] }
}

/// Checks the last tokens of each chunk. Angles are whole quarter turns, which leave every value exact.
fn check(device: &Device, case: Case) {
    let Heads { heads, kv_heads, head_dim, window, scale, .. } = case.heads;
    let (tokens, width, half) = (case.chunks.iter().sum(), (heads + 2 * kv_heads) * head_dim, head_dim / 2);
    let (qkv, norms) = (values(tokens * width, 1), values(2 * head_dim, 2));
    let turn = |token: usize, d: usize| [1.0, 0.0, -1.0, 0.0][(token * (d % half + 1) + 3 * (d / half)) % 4];
    let head = |token: usize, index: usize| {
        let mut x = qkv[token * width + index * head_dim..][..head_dim].to_vec();
        if index >= heads + kv_heads {
            return x;
        } else if case.normalized {
            x = rms_norm(&x, &norms[usize::from(index >= heads) * head_dim..], EPS);
        }
        let partner = |d: usize| if d < half { -x[d + half] } else { x[d - half] };
        (0..head_dim)
            .map(|d| x[d] * turn(token, d % half) + partner(d) * turn(token, half + d % half))
            .collect()
    };
    let attend = |token: usize, index: usize| {
        let (query, kv_head) = (head(token, index), heads + index / (heads / kv_heads));
        let (mut sums, mut total) = (vec![0.0; head_dim], 0.0);
        for key in (token + 1).saturating_sub(window.unwrap_or(usize::MAX))..=token {
            let weight = (scale * dot(&query, &head(key, kv_head))).exp();
            sums.iter_mut()
                .zip(head(key, kv_head + kv_heads))
                .for_each(|(sum, value)| *sum += weight * value);
            total += weight;
        }
        sums.into_iter().map(move |sum| sum / total)
    };

    let capacity = window.map_or(tokens, |window| window - 1 + case.chunks.iter().max().unwrap());
    let mut cache = LayerCache::new(&device.with_dtype(case.dtypes[0]), case.heads, capacity).unwrap();
    let norms = case.normalized.then(|| upload(device, case.dtypes[0], &norms, &[2 * head_dim]));
    let mut position = 0;
    for &count in case.chunks {
        let end = position + count;
        let table: Vec<_> =
            (position..end).flat_map(|token| (0..head_dim).map(move |d| turn(token, d))).collect();
        let table = upload(device, DType::F32, &table, &[count, head_dim]);
        let x = upload(device, case.dtypes[1], &qkv[position * width..end * width], &[count, width]);
        let y = cache.attend(&x, &table, norms.as_ref(), position).unwrap();
        let checked = count.min(70);
        let rows = (end - checked..end).flat_map(|token| (0..heads).map(move |index| (token, index)));
        let expected: Vec<_> = rows.flat_map(|(token, index)| attend(token, index)).collect();
        assert_close(
            &y.narrow(0, count - checked, checked),
            &expected,
            2e-5,
            &format!("{case:?} at {position}"),
        );
        position = end;
    }
}

#[test]
fn every_variant_matches_f64() {
    let sliding = |case: Case, window| Case { heads: Heads { window: Some(window), ..case.heads }, ..case };
    for device in variants("attention") {
        for case in [
            case([9, 3, 64], &[70, 1, 65, 1]),
            case([1, 1, 2], &[1, 1, 3]),
            Case { dtypes: [DType::BF16; 2], ..case([3, 1, 6], &[33, 1, 2]) },
            Case { dtypes: [DType::F16; 2], ..case([5, 5, 80], &[17, 1]) },
            case([2, 1, 256], &[19, 1]),
            Case { normalized: true, dtypes: [DType::F32; 2], ..case([6, 1, 10], &[9, 1]) },
            sliding(case([3, 1, 6], &[5, 40, 1, 1, 37, 1]), 7),
            sliding(case([3, 1, 6], &[3, 1, 1]), 1),
            // Several ranges of keys, the last of which some queries do not see.
            case([1, 1, 2], &[4090, 10, 1]),
            sliding(case([1, 1, 2], &[500, 500, 500, 1]), 600),
        ] {
            check(&device, case);
        }
    }
}

#[test]
fn a_window_counts_the_current_token() {
    for device in variants("attention") {
        for (window, expected) in [(Some(2), [1.0, 1.5, 2.5, 3.5]), (None, [1.0, 1.5, 2.0, 2.5])] {
            let mut cache =
                LayerCache::new(&device, Heads { window, ..case([1, 1, 2], &[]).heads }, 4).unwrap();
            let qkv = [1.0, 2.0, 3.0, 4.0].map(|value| [0.0, 0.0, 0.0, 0.0, value, value]);
            let table = upload(&device, DType::F32, &[0.0; 8], &[4, 2]);
            let y = cache
                .attend(&upload(&device, DType::F32, qkv.as_flattened(), &[4, 6]), &table, None, 0)
                .unwrap();
            assert_close(&y.narrow(1, 0, 1), &expected, 1e-6, "the mean of the values seen");
        }
    }
}
