//! Every attention variant, with RoPE and the KV cache, against f64.

use super::*;
use crate::kernels::PAGE_TOKENS;
use crate::ops::{Heads, PagedSpan, Pattern, Rotation, Spans, Window};

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: Heads,
    window: Option<usize>,
    /// The tokens that are fed at a time.
    chunks: &'static [usize],
    normalized: bool,
    /// Of the cache and of the activations.
    dtypes: [DType; 2],
}

const EPS: f64 = 0.01;

fn case([heads, kv_heads, head_dim]: [usize; 3], chunks: &'static [usize]) -> Case {
    let heads = Heads { heads, kv_heads, head_dim };
    Case { heads, window: None, chunks, normalized: false, dtypes: [DType::BF16, DType::F32] }
}

/// A cache for one sequence. Its pages lie in reverse order, and start out as NaN.
struct Pages {
    tensor: Tensor,
    numbers: Vec<u32>,
}

impl Pages {
    fn new(device: &Device, heads: Heads, tokens: usize) -> Self {
        let count = tokens.div_ceil(PAGE_TOKENS);
        Self {
            tensor: device.full(&heads.cache_shape(count), f64::NAN).unwrap(),
            numbers: (0..count as u32).rev().collect(),
        }
    }

    /// Its table has only the pages that the window reaches.
    fn pattern(&self, positions: std::ops::Range<usize>, window: Option<usize>, scale: f64) -> Pattern {
        let first_page = (positions.start + 1).saturating_sub(window.unwrap_or(usize::MAX)) / PAGE_TOKENS;
        let span = PagedSpan { positions, first_page, pages: &self.numbers[first_page..] };
        let spans = Spans::paged(self.tensor.home(), &[span]).unwrap();
        Pattern { spans, window: Window::causal(window), scale, cap: None, mask: None }
    }
}

/// Checks the last tokens of each chunk. Angles are whole quarter turns, which leave every value exact.
fn check(device: &Device, case: Case) {
    let Case { heads: Heads { heads, kv_heads, head_dim }, window, .. } = case;
    let scale = 4.0 / (head_dim as f64).sqrt();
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

    let cache = Pages::new(&device.with_dtype(case.dtypes[0]), case.heads, tokens);
    let norms = case.normalized.then(|| upload(device, case.dtypes[0], &norms, &[2 * head_dim]));
    let mut position = 0;
    for &count in case.chunks {
        let end = position + count;
        let table: Vec<_> =
            (position..end).flat_map(|token| (0..head_dim).map(move |d| turn(token, d))).collect();
        let table = upload(device, DType::F32, &table, &[count, head_dim]);
        let x = upload(device, case.dtypes[1], &qkv[position * width..end * width], &[count, width]);
        let rotation = Rotation { table: &table, norms: norms.as_ref().map(|norms| (norms, EPS)) };
        let pattern = cache.pattern(position..end, window, scale);
        let y = pattern.attend_cached(&x, case.heads, Some(rotation), &cache.tensor).unwrap();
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
    let sliding = |case: Case, window| Case { window: Some(window), ..case };
    for device in variants("attention") {
        for case in [
            case([9, 3, 64], &[70, 1, 65, 1]),
            case([1, 1, 2], &[1, 1, 3]),
            Case { dtypes: [DType::BF16; 2], ..case([3, 1, 6], &[33, 1, 2]) },
            Case { dtypes: [DType::F16; 2], ..case([5, 5, 80], &[17, 1]) },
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
fn the_cpu_reads_a_bf16_cache_in_place_for_up_to_four_rows() {
    for device in variants("attention").iter().filter(|device| device.info().backend == "cpu") {
        for case in [
            case([2, 2, 32], &[1, 46, 1, 1, 1, 3, 300, 1]),
            case([4, 2, 96], &[95, 1, 1, 2]),
            Case { window: Some(50), ..case([4, 1, 128], &[120, 1, 1]) },
        ] {
            check(device, case);
        }
    }
}

#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn wide_heads_match_f64() {
    for device in variants("attention") {
        check(&device, case([2, 1, 256], &[19, 1]));
        check(&device, case([2, 1, 512], &[19, 1]));
    }
}

#[test]
fn a_window_counts_the_current_token() {
    for device in variants("attention") {
        for (window, expected) in [(Some(2), [1.0, 1.5, 2.5, 3.5]), (None, [1.0, 1.5, 2.0, 2.5])] {
            let heads = case([1, 1, 2], &[]).heads;
            let cache = Pages::new(&device, heads, 4);
            let qkv = [1.0, 2.0, 3.0, 4.0].map(|value| [0.0, 0.0, 0.0, 0.0, value, value]);
            let qkv = upload(&device, DType::F32, qkv.as_flattened(), &[4, 6]);
            let y = cache.pattern(0..4, window, 1.0).attend_cached(&qkv, heads, None, &cache.tensor).unwrap();
            assert_close(&y.narrow(1, 0, 1), &expected, 1e-6, "the mean of the values seen");
        }
    }
}
