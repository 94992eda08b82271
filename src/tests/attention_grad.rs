//! The public attention and its gradients on every variant, against f64.

use super::*;
use crate::AttentionOptions;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Masking {
    None,
    /// u32, shared by the heads. It hides every key from some queries.
    Hides,
    /// A float for each head, with a gradient and a few minus infinities.
    Adds,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Items, heads, KV heads, queries, keys, and the widths of a key and of a value.
    sizes: [usize; 7],
    causal: bool,
    masking: Masking,
}

/// The result, and the gradients of the queries, keys, values and scores.
fn reference(
    case: Case,
    [q, k, v, g]: [&[f64]; 4],
    bias: impl Fn(usize, usize, usize) -> f64,
) -> [Vec<f64>; 5] {
    let [items, heads, kv_heads, queries, keys, dim, out] = case.sizes;
    let scale = 1.0 / (dim as f64).sqrt();
    let [mut y, mut of_q, mut of_k, mut of_v] = [g, q, k, v].map(|like| vec![0.0; like.len()]);
    let mut of_scores = vec![0.0; heads * queries * keys];
    for row in 0..items * heads * queries {
        let (head, query) = (row / queries % heads, row % queries);
        let first_key = row / queries / (heads / kv_heads) * keys;
        let (q, g) = (&q[row * dim..][..dim], &g[row * out..][..out]);
        let key = |j: usize| &k[(first_key + j) * dim..][..dim];
        let value = |j: usize| &v[(first_key + j) * out..][..out];
        let seen = if case.causal { keys.min(query + 1) } else { keys };
        let weights: Vec<_> =
            (0..seen).map(|j| (scale * dot(q, key(j)) + bias(head, query, j)).exp()).collect();
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let center: f64 = (0..seen).map(|j| weights[j] / total * dot(g, value(j))).sum();
        for (j, weight) in weights.iter().map(|weight| weight / total).enumerate() {
            let slope = weight * (dot(g, value(j)) - center);
            of_scores[(head * queries + query) * keys + j] += slope;
            for d in 0..dim {
                of_q[row * dim + d] += scale * slope * key(j)[d];
                of_k[(first_key + j) * dim + d] += scale * slope * q[d];
            }
            for d in 0..out {
                y[row * out + d] += weight * value(j)[d];
                of_v[(first_key + j) * out + d] += weight * g[d];
            }
        }
    }
    [y, of_q, of_k, of_v, of_scores]
}

fn check(device: &Device, case: Case) {
    let [items, heads, kv_heads, queries, keys, dim, out] = case.sizes;
    let shapes = [
        [items, heads, queries, dim],
        [items, kv_heads, keys, dim],
        [items, kv_heads, keys, out],
        [items, heads, queries, out],
    ];
    let numbers: [_; 4] = std::array::from_fn(|i| values(shapes[i].iter().product(), i as u32));
    let [q, k, v, g] =
        [0, 1, 2, 3].map(|i| upload(device, DType::F32, &numbers[i], &shapes[i]).with_grad().unwrap());
    let is_hidden = |query: usize, key: usize| query % 5 == 3 || (query + key) % 3 == 1;
    let bias = |head: usize, query: usize, key: usize| match case.masking {
        Masking::None => 0.0,
        _ if is_hidden(query, key) => f64::NEG_INFINITY,
        Masking::Hides => 0.0,
        Masking::Adds => ((head + 2 * query + 3 * key) % 7) as f64 / 4.0,
    };
    let biases = |heads: usize| {
        (0..heads * queries * keys).map(|i| bias(i / keys / queries, i / keys % queries, i % keys))
    };
    let mask = match case.masking {
        Masking::None => None,
        Masking::Hides => {
            let visible: Vec<_> = biases(1).map(|bias| u32::from(bias == 0.0)).collect();
            Some(device.indices(&visible, &[queries, keys]).unwrap())
        }
        Masking::Adds => {
            let biases: Vec<_> = biases(heads).collect();
            Some(upload(device, DType::F32, &biases, &[heads, queries, keys]).with_grad().unwrap())
        }
    };

    let options = AttentionOptions::default().is_causal(case.causal);
    let y = q.scaled_dot_product_attention(&k, &v, mask.as_ref(), &options).unwrap();
    let gradients = y.mul(g.detach()).unwrap().sum(None).unwrap().backward().unwrap();
    let mut got = vec![&y];
    got.extend(
        [&q, &k, &v]
            .into_iter()
            .chain(&mask)
            .filter(|x| x.requires_grad())
            .map(|x| gradients.get(x).unwrap()),
    );
    let expected = reference(case, numbers.each_ref().map(|numbers| &numbers[..]), bias);
    for ((got, expected), name) in got.into_iter().zip(expected).zip(["y", "q", "keys", "values", "mask"]) {
        let peak = expected.iter().fold(1.0, |peak, value| value.abs().max(peak));
        assert_close(got, &expected, 2e-5 * peak, &format!("{name} of {case:?}"));
    }
}

#[test]
fn every_variant_matches_f64() {
    let case = |sizes, causal, masking| Case { sizes, causal, masking };
    for device in variants("attention_grad") {
        for case in [
            case([2, 6, 2, 37, 37, 8, 8], true, Masking::None),
            case([3, 2, 2, 5, 70, 8, 8], false, Masking::None),
            case([2, 4, 1, 21, 9, 5, 3], true, Masking::Hides),
            case([2, 2, 1, 1, 300, 5, 3], false, Masking::Hides),
            // The mask's gradient takes two blocks of queries.
            case([2, 2, 1, 260, 19, 4, 36], true, Masking::Adds),
            // Several ranges of keys, and then of queries.
            case([1, 1, 1, 3, 4200, 8, 8], false, Masking::None),
            case([1, 2, 1, 2100, 3, 8, 8], false, Masking::None),
        ] {
            check(&device, case);
        }
    }
}

#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn the_widest_heads_match_f64() {
    // Every adapter takes the tiled variants for these.
    for device in [gpu_options(), DeviceOptions::default().backend(Backend::Cpu)].iter().map(open) {
        check(&device, Case { sizes: [1, 2, 1, 3, 1100, 512, 512], causal: false, masking: Masking::None });
        // Past the kernel's limit, scores come from a product and values go in two parts.
        check(&device, Case { sizes: [1, 2, 1, 5, 7, 516, 516], causal: true, masking: Masking::Adds });
    }
}
