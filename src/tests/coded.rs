//! Compressed matrices: every bit of a lossless one comes back, and every kernel reads every code, against f64.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::codes::{Affine, exception_table, pack, quantise};
use crate::kernels::{Code, Line, TILE_ROWS};
use crate::layers::Linear;
use crate::ops::{Block, Coded, Fusion, Weight, rows_of};
use crate::{Compress, LoadOptions, Model};

fn block(device: &Device, code: Code, rows: usize, lines: Vec<Line>, exceptions: Option<Vec<u32>>) -> Block {
    let buffer = |words: Vec<u32>| device.indices(&words, &[words.len()]).unwrap();
    Block::Coded(Coded {
        code,
        rows,
        tiles: buffer(lines.into_flattened()),
        exceptions: exceptions.map(buffer),
    })
}

/// From the bits of bf16 values.
fn lossless(device: &Device, bits: &[u16], width: usize) -> Block {
    let (code, rows) = (Code::lossless(width), bits.len() / width);
    let mut pairs: Vec<u32> = bytemuck::pod_collect_to_vec(bits);
    pairs.resize(pairs.len().next_multiple_of(TILE_ROWS * width / 2), 0);
    let mut lines = vec![[0; TILE_ROWS]; rows.div_ceil(TILE_ROWS) * code.tile_lines()];
    let mut exceptions = Vec::new();
    for (i, (pairs, tile)) in
        pairs.chunks(TILE_ROWS * width / 2).zip(lines.chunks_mut(code.tile_lines())).enumerate()
    {
        exceptions.extend(pack(pairs, (i * TILE_ROWS) as u32, tile));
    }
    block(device, code, rows, lines, Some(exception_table(exceptions, rows).unwrap()))
}

fn quantised(code: Code, values: &[f64]) -> Vec<Line> {
    let tile_values = TILE_ROWS * code.width as usize;
    let mut values: Vec<_> = values.iter().map(|&value| value as f32).collect();
    values.resize(values.len().next_multiple_of(tile_values), 0.0);
    let mut lines = vec![[0; TILE_ROWS]; values.len() / tile_values * code.tile_lines()];
    for (rows, tile) in values.chunks(tile_values).zip(lines.chunks_mut(code.tile_lines())) {
        quantise(code, rows, tile).unwrap();
    }
    lines
}

/// By MLX's definition of its format.
fn dequantised(code: Code, lines: &[Line], rows: usize) -> Vec<f64> {
    let Affine { words, scales, biases } = Affine::of(code, lines, rows);
    let value = |i: usize| {
        let [scale, bias] =
            [&scales, &biases].map(|all| f64::from(code.scale_type().decode(all[i / code.group as usize])));
        let bit = i * code.bits as usize;
        f64::from(words[bit / 32] >> (bit % 32) & ((1 << code.bits) - 1)) * scale + bias
    };
    (0..rows * code.width as usize).map(value).collect()
}

/// A block in `code`, and the values that it holds. A lossless one has exceptions that are large enough to show.
fn made_up(device: &Device, code: Code, rows: usize, seed: u32) -> (Block, Vec<f64>) {
    let width = code.width as usize;
    let mut values = values(rows * width, seed);
    if !code.is_lossless() {
        let lines = quantised(code, &values);
        let held = dequantised(code, &lines, rows);
        return (block(device, code, rows, lines, None), held);
    }
    for (i, value) in values.iter_mut().enumerate().filter(|(i, _)| i / width % 3 == 1) {
        *value = if i % 29 == 0 { *value + 2.0 } else { *value / f64::from(1 << 20) };
        *value = DType::BF16.round(*value as f32).into();
    }
    let bits: Vec<_> = values.iter().map(|&value| DType::BF16.encode(value as f32) as u16).collect();
    let block = lossless(device, &bits, width);
    assert!(block.coded().unwrap().exceptions.as_ref().unwrap().numel() > rows / 4 + 8);
    (block, values)
}

fn both_back_ends() -> [Device; 2] {
    [gpu_options(), DeviceOptions::default().backend(Backend::Cpu)].map(|options| open(&options))
}

fn assert_same_bits(block: &Block, bits: &[u16]) {
    let back = rows_of(std::slice::from_ref(block), 0..block.rows(), DType::F32).unwrap();
    let widened: Vec<_> = bits.iter().map(|&bits| u32::from(bits) << 16).collect();
    assert!(block_on(back.to_bits::<u32>()).unwrap() == widened, "on {:?}", back.device());
}

#[test]
fn every_bit_of_a_lossless_matrix_comes_back() {
    // One GPU, and every instruction set.
    let devices = variants("top_k_workgroup");
    // All patterns: in order, so that rows span few exponents; and shuffled, so that most are exceptions.
    for (step, width) in [(1, 256), (40_503, 128)] {
        let all: Vec<_> = (0..=u16::MAX).map(|i| i.wrapping_mul(step)).collect();
        devices.iter().for_each(|device| assert_same_bits(&lossless(device, &all, width), &all));
    }

    let special =
        prop::sample::select(vec![0, 0x8000, 1, 0x807f, 0x0080, 0x7f7f, 0x7f80, 0xff80, 0x7f81, 0xffff]);
    let row = move |width| {
        let special = special.clone();
        (0..240_u16, 1..18_u16).prop_flat_map(move |(least, spread)| {
            let usual = (any::<u16>(), 0..spread)
                .prop_map(move |(bits, above)| bits & 0x807f | (least + above).min(255) << 7);
            prop::collection::vec(prop_oneof![30 => usual, 1 => special.clone(), 1 => any::<u16>()], width)
        })
    };
    let matrices = (1..20_usize).prop_flat_map(move |octets| prop::collection::vec(row(8 * octets), 1..40));
    let config =
        Config { cases: 48, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&matrices, |rows| {
        let bits = rows.concat();
        devices.iter().for_each(|device| assert_same_bits(&lossless(device, &bits, rows[0].len()), &bits));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_outlier_costs_one_exception_and_a_zero_none() {
    let width = 256;
    let mut bits: Vec<_> =
        values(TILE_ROWS * width, 1).iter().map(|&value| DType::BF16.encode(value as f32) as u16).collect();
    bits[3 * width..4 * width].fill(0);
    for (at, outlier) in [(5, 0x7fc0), (width + 9, 0x4e00), (2 * width, 0x0001), (2 * width + 1, 0x8000)] {
        bits[at] = outlier;
    }
    let mut tile = vec![[0; TILE_ROWS]; Code::lossless(width).tile_lines()];
    let mut found = pack(&bytemuck::pod_collect_to_vec(&bits), 32, &mut tile);
    found.sort();
    let found: Vec<_> = found.iter().map(|it| (it.row, it.column, it.bits)).collect();
    assert_eq!(found, [(32, 5, 0x7fc0), (33, 9, 0x4e00), (34, 0, 0x0001)]);
}

#[test]
fn quantising_errs_less_than_a_plain_grid_does_at_any_size() {
    for (bits, share) in [(4, 0.92), (8, 1.05)] {
        for size in [1e-30, 1.0, 1e30] {
            // Sums of three, which are bell-shaped as weights are.
            let noise = values(3 * 32 * 256, bits);
            let mut weights: Vec<_> =
                noise.chunks(3).map(|three| (three[0] + three[1] / 1.1 + three[2] / 1.3) * size).collect();
            weights[..64].fill(0.0);
            let code = Code::affine(bits, 64, DType::BF16, 256);
            let held = dequantised(code, &quantised(code, &weights), 32);
            assert_eq!(held[..64], [0.0; 64]);
            let squared: f64 = held.iter().zip(&weights).map(|(held, weight)| (held - weight).powi(2)).sum();
            let of_plain_grid = |group: &[f64]| {
                let least = group.iter().copied().fold(f64::MAX, f64::min);
                let step =
                    (group.iter().copied().fold(f64::MIN, f64::max) - least) / f64::from((1 << bits) - 1);
                group.iter().map(|x| (((x - least) / step).round() * step + least - x).powi(2)).sum::<f64>()
            };
            let plain: f64 = weights.chunks(64).skip(1).map(of_plain_grid).sum();
            assert!(squared < share * plain, "{bits} bits at {size}: {}", squared / plain);
        }
    }
}

#[test]
fn a_quiet_column_is_quantised_more_finely() {
    let is_quiet = |i: usize| i % 64 == 9;
    let mut weights = values(64 * 256, 1);
    weights.iter_mut().enumerate().filter(|(i, _)| is_quiet(*i)).for_each(|(_, weight)| *weight /= 32.0);
    let code = Code::affine(4, 64, DType::BF16, 256);
    let held = dequantised(code, &quantised(code, &weights), 64);
    let mean_square = |quiet: bool| {
        let errors: Vec<_> =
            (0..held.len()).filter(|&i| is_quiet(i) == quiet).map(|i| held[i] - weights[i]).collect();
        dot(&errors, &errors) / errors.len() as f64
    };
    assert!(mean_square(true) < mean_square(false) / 4.0, "{} and {}", mean_square(true), mean_square(false));
}

#[test]
fn every_code_matches_f64() {
    let sets = ["software", "hardware"].map(|set| open(&gpu_options().kernel(set.to_owned())));
    let cases = [(Code::lossless(136), 1), (Code::affine(4, 32, DType::BF16, 160), 19)];
    sets.iter().for_each(|device| cases.iter().for_each(|&(code, m)| check_products(device, code, m, 48, 0)));
    variants("matmul_tiled").iter().filter(|device| !device.is_gpu()).for_each(check_every_code);
}

#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn every_code_matches_f64_on_every_variant() {
    variants("mat").iter().for_each(check_every_code);
}

fn check_every_code(device: &Device) {
    // Tokens, outputs and an adapter's rank. Only whole tiles are gated by the kernel.
    for (code, m, n, rank) in [
        (Code::lossless(1096), 1, 80, 4),
        (Code::lossless(8), 3, 13, 0),
        (Code::lossless(264), 35, 50, 0),
        (Code::affine(4, 64, DType::BF16, 576), 1, 80, 0),
        (Code::affine(4, 128, DType::F32, 384), 18, 21, 4),
        (Code::affine(8, 32, DType::F16, 160), 8, 16, 0),
        (Code::affine(8, 128, DType::BF16, 256), 11, 54, 0),
    ] {
        check_products(device, code, m, n, rank);
    }
}

/// With a residual; with a norm and a gate; and backwards.
fn check_products(device: &Device, code: Code, m: usize, n: usize, rank: usize) {
    let k = code.width as usize;
    let what = format!("{code:?}, {m}×{n}");
    let f32_of = |values: &[f64], shape: &[usize]| upload(device, DType::F32, values, shape);
    let (block, weight) = made_up(device, code, 2 * n, 2);
    let [x, norm, bias, residual] =
        [(m * k, 1), (k, 3), (2 * n, 4), (m * 2 * n, 5)].map(|(len, seed)| values(len, seed));
    let [down, up] = [rank * k, 2 * n * rank]
        .map(|len| values(len, 6).iter().map(|value| value / 8.0).collect::<Vec<_>>());
    let linear = Linear {
        modules: [].into(),
        update: (rank > 0).then(|| [f32_of(&down, &[rank, k]), f32_of(&up, &[2 * n, rank])]),
        weight: Weight::new([block]),
        bias: (m > 1).then(|| upload(device, DType::BF16, &bias, &[2 * n])),
    };
    let project = |row: &[f64]| {
        let low: Vec<_> = down.chunks(k).map(|down| dot(row, down)).collect();
        let result = |i: usize| dot(row, &weight[i * k..][..k]) + dot(&low, &up[i * rank..][..rank]);
        (0..2 * n).map(|i| result(i) + if m > 1 { bias[i] } else { 0.0 }).collect::<Vec<_>>()
    };
    // The CPU's matvec rounds its input to 16 bits for a quantised matrix. Each of the terms is then off by up to 2^-16.
    let rounds = !device.is_gpu() && !code.is_lossless() && m <= 8;
    let slack = (k as f64).sqrt() * if rounds { 2.0 / 65_536.0 } else { 1e-6 };

    let input = f32_of(&x, &[m, k]);
    let added = linear.forward(&input, Fusion::adding(&f32_of(&residual, &[m, 2 * n]))).unwrap();
    let expected: Vec<_> =
        x.chunks(k).flat_map(project).zip(&residual).map(|(y, residual)| y + residual).collect();
    assert_close(&added, &expected, slack, &what);
    if rank == 0 {
        let narrow = linear.forward(&upload(device, DType::BF16, &x, &[m, k]), Fusion::default()).unwrap();
        assert_close(&narrow, &x.chunks(k).flat_map(project).collect::<Vec<_>>(), slack, &what);
    }

    let norm_weight = upload(device, DType::BF16, &norm, &[k]);
    let fusion = Fusion { norm: Some((&norm_weight, 0.01)), gated: true, ..Fusion::default() };
    let gate = |y: Vec<f64>| (0..n).map(move |i| y[i] / (1.0 + (-y[i]).exp()) * y[n + i]);
    let expected: Vec<_> = x.chunks(k).flat_map(|row| gate(project(&rms_norm(row, &norm, 0.01)))).collect();
    // Both factors reach √k.
    assert_close(&linear.forward(&input, fusion).unwrap(), &expected, slack * (k as f64).sqrt(), &what);

    let learning = input.with_grad().unwrap();
    let y = Linear { update: None, ..linear }.forward(&learning, Fusion::default()).unwrap();
    let gradients = y.mul(f32_of(&residual, &[m, 2 * n])).unwrap().sum(None).unwrap().backward().unwrap();
    let column = |j: usize| weight[j..].iter().step_by(k).copied().collect::<Vec<_>>();
    let expected: Vec<_> = residual.chunks(2 * n).flat_map(|g| (0..k).map(|j| dot(g, &column(j)))).collect();
    assert_close(gradients.get(&learning).unwrap(), &expected, 1e-5, &what);
}

#[test]
fn a_lossless_product_has_the_range_of_bf16() {
    for device in both_back_ends() {
        for (x, weight) in [(110, -100), (-110, 10), (100, 14), (-60, -50)] {
            let [x_size, weight_size] = [x, weight].map(|exponent| 2_f64.powi(exponent));
            let scaled =
                |len, seed, size: f64| values(len, seed).iter().map(|value| value * size).collect::<Vec<_>>();
            let (x, weight) = (scaled(64, 1, x_size), scaled(16 * 64, 2, weight_size));
            let bits: Vec<_> = weight.iter().map(|&value| DType::BF16.encode(value as f32) as u16).collect();
            let matrix = Weight::new([lossless(&device, &bits, 64)]);
            let y = upload(&device, DType::F32, &x, &[1, 64]).project(&matrix, Fusion::default(), DType::F32);
            let expected: Vec<_> = weight.chunks(64).map(|row| dot(row, &x)).collect();
            assert_close(&y.unwrap(), &expected, 0.0, &format!("{x_size} by {weight_size}"));
        }
    }
}

#[test]
fn checkpoints_of_mlx_give_its_logits() {
    for device in both_back_ends() {
        let names = if device.is_gpu() { &["mixed"][..] } else { &["mixed", "half", "wide"] };
        names.iter().for_each(|name| super::networks::check_logits(&device, &format!("quantised/{name}")));
    }
}

#[test]
#[ignore = "downloads real models; `scripts/test --full` runs it"]
fn every_bit_of_real_models_comes_back() {
    let name = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let source = crate::sources::locate(name, None, std::sync::Arc::new(|_| ())).unwrap();
    let checkpoint = block_on(crate::sources::Checkpoint::open(&*source)).unwrap();
    for device in both_back_ends() {
        let model =
            block_on(Model::load(&device, name, &LoadOptions::default().compress(Compress::Lossless)))
                .unwrap();
        let in_file: u64 = checkpoint.entries().map(|entry| entry.bytes).sum();
        assert!(model.weight_bytes() as f64 <= 0.76 * in_file as f64, "{}", model.weight_bytes());
        assert_eq!(model.weights().len(), checkpoint.entries().count());
        for (entry, stored) in checkpoint.entries().zip(model.weights()) {
            let found = checkpoint.get(&entry.name).unwrap();
            let bytes = block_on(crate::formats::read_bytes(found, 0..entry.bytes)).unwrap();
            let mut expected = DType::BF16.unpack(&bytes).into_iter().map(|bits| bits << 16);
            let compare = |values: &[f32]| {
                assert!(values.iter().all(|value| Some(value.to_bits()) == expected.next()), "{}", entry.name)
            };
            block_on(stored.read(compare)).unwrap();
            assert_eq!(expected.next(), None, "{}", entry.name);
        }
    }
}
