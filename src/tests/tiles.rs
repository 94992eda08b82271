//! Every tile that the tuner may choose, and the matrix units' scaling, against f64.

use super::*;
use crate::backend::gpu::{Adapter, Gpu, TILES, Tile};

/// `a` [m, k] times `b` [n, k], which lies transposed if `along_rows`. Every sum must be exact in f32.
fn check(device: &Device, a: &[f64], b: &[f64], k: usize, along_rows: bool, what: &str) {
    let (m, n) = (a.len() / k, b.len() / k);
    let mut right = upload(device, DType::BF16, b, &[n, k]).transpose(0, 1).unwrap();
    if along_rows {
        right = right.copied("test", DType::BF16).unwrap();
    }
    let product = upload(device, DType::BF16, a, &[m, k]).matmul_with("test", &right, None, DType::F32);
    let expected: Vec<_> = a.chunks(k).flat_map(|a| b.chunks(k).map(|b| dot(a, b))).collect();
    assert_close(&product.unwrap(), &expected, 0.0, what);
}

/// The depth, the columns and the layout of `b`, which between them take every kind of load.
const SHAPES: [(usize, usize, bool); 4] =
    [(1060, 260, false), (37, 131, false), (70, 264, true), (72, 260, true)];

fn check_tile(device: &Device, tile: Tile, shapes: &[(usize, usize, bool)]) {
    device.force(Some(tile));
    let rows = if tile.variant.is_matvec() { 2 } else { 133 };
    for &(k, n, along_rows) in shapes {
        check(device, &values(rows * k, 1), &values(n * k, 2), k, along_rows, &format!("{tile:?}"));
        assert_eq!(device.counters().product, (tile.variant.name(), Some([tile.rows, tile.columns])));
    }
}

/// Whether the adapter has matrix units. The lavapipe that `scripts/test` installs has, so there it is a failure if not.
fn has_matrix_units(device: &Device) -> bool {
    let offered = device.kernels().contains(&"matmul_cooperative");
    assert!(
        offered || !device.info().adapter.starts_with("llvmpipe"),
        "this lavapipe is too old; use scripts/test"
    );
    offered
}

#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn every_tile_but_the_largest_matches_f64() {
    let device = open(&gpu_options().autotune(false));
    for &tile in TILES[1..].iter().filter(|tile| device.kernels().contains(&tile.variant.name())) {
        check_tile(&device, tile, &SHAPES);
    }
}

#[test]
#[ignore = "lavapipe compiles this tile for a minute a shape; `scripts/test --full` runs it"]
fn the_largest_tile_matches_f64() {
    let device = open(&gpu_options().autotune(false));
    if has_matrix_units(&device) {
        check_tile(&device, TILES[0], &SHAPES[..2]);
    } else {
        assert_no_matrix_units();
    }
}

fn assert_no_matrix_units() {
    let refusal = block_on(Device::new(&gpu_options().kernel("matmul_cooperative".to_owned()))).unwrap_err();
    assert!(refusal.to_string().contains("one of"), "{refusal}");
}

/// On inexact values, in shapes and layouts that a trial does not see.
#[test]
#[ignore = "lavapipe compiles its shaders for minutes; `scripts/test --full` runs it"]
fn tiles_that_the_tuner_may_swap_give_the_same_bits() {
    let device = open(&gpu_options().autotune(false));
    let traits = block_on(async { Gpu::open(&Adapter::best().await?, false, None).await }).unwrap().traits();
    let wide = device.with_dtype(DType::F32);
    let results = |tile: Tile| {
        device.force(Some(tile));
        let rows = if tile.variant.is_matvec() { 2 } else { 133 };
        let product = |k: usize, n: usize, along_rows: bool| {
            let b = match along_rows {
                true => device.normal(&[k, n], 0.0, 1.0, 2)?,
                false => device.normal(&[n, k], 0.0, 1.0, 2)?.transpose(0, 1)?,
            };
            block_on(wide.normal(&[rows, k], 0.0, 1.0, 1)?.matmul(&b)?.to_bits::<u32>())
        };
        [product(1061, 131, false).unwrap(), product(1060, 72, true).unwrap()]
    };
    // Matrix units are left to the trial.
    let tiles = TILES.into_iter().filter(|tile| traits.offers(tile.variant) && tile.threads > 0);
    let all: Vec<_> = tiles.map(|tile| (tile, results(tile))).collect();
    let mut others_differ = false;
    for (a, ours) in &all {
        for (b, theirs) in all.iter().filter(|(b, _)| b.variant.is_matvec() == a.variant.is_matvec()) {
            assert!(ours == theirs || !a.sums_like(*b, &traits), "{a:?} and {b:?}");
            others_differ |= ours != theirs;
        }
    }
    assert!(others_differ, "these values do not show the order of a sum");
}

#[test]
fn every_matmul_keeps_the_range_of_bf16() {
    let scaled = |seed, scale: &dyn Fn(usize) -> i32| -> Vec<_> {
        values(68 * 72, seed).iter().enumerate().map(|(i, value)| value * 2_f64.powi(scale(i))).collect()
    };
    for device in variants("matmul") {
        // Far from f16's range either way, and then rows too far apart for any one scale to hold them.
        for [a, b] in [[40, 50], [-40, -30], [100, -100], [-110, 20]] {
            check(&device, &scaled(1, &|_| a), &scaled(2, &|_| b), 72, false, &format!("2^{a} by 2^{b}"));
        }
        for step in [20, 23, 24, 60] {
            let by_row = |i: usize| (i / 72 % 2) as i32 * step;
            check(
                &device,
                &scaled(1, &by_row),
                &scaled(2, &|_| 0),
                72,
                false,
                &format!("rows 2^{step} apart"),
            );
        }
        // Each range of depth takes its own scales.
        let by_depth = |i: usize| (i % 72 / 32) as i32 * 20;
        check(&device, &scaled(1, &by_depth), &scaled(2, &|i| -by_depth(i)), 72, false, "scales by depth");
    }
}

/// Without this, the test above could pass on the plain f32 path alone.
#[test]
fn matrix_units_do_the_work_where_f16_is_exact() {
    if !has_matrix_units(&open(&gpu_options())) {
        return assert_no_matrix_units();
    }
    crate::backend::gpu::PATCH.set(Some(("multiply_in_f32(tile, local);", "")));
    let kernel = "matmul_cooperative";
    let device = open(&gpu_options().kernel(kernel.to_owned()));
    let large: Vec<_> = values(68 * 72, 1).iter().map(|value| value * 2_f64.powi(40)).collect();
    check(&device, &large, &values(68 * 72, 2), 72, false, kernel);
}

#[test]
fn the_ceilings_do_the_work_that_they_count() {
    use crate::bench::peak;
    use crate::kernels::{PEAK_BLOCK, PEAK_CHAINS, PEAK_READS};
    let len = 17 * PEAK_BLOCK;
    for device in variants("software") {
        let words: Vec<_> = (0..(len * PEAK_READS) as u32).map(|i| random_bits([1, 0], 0, i)[0]).collect();
        let x = device.indices(&words, &[words.len()]).unwrap();
        let read: Vec<u32> = block_on(peak(&device, Some(&x), len, 0).unwrap().to_bits()).unwrap();
        assert_eq!(read.iter().fold(0, |a, b| a ^ b), words.iter().fold(0, |a, b| a ^ b), "{device:?}");

        // v ← v / 2 + 1 halves the distance to two.
        let chain = |start: usize| 2.0 + (start as f64 - 2.0) / 256.0;
        let expected: Vec<f64> = (0..len).map(|i| (i..i + PEAK_CHAINS).map(chain).sum()).collect();
        assert_close(&peak(&device, None, len, 8).unwrap(), &expected, 0.0, "eight turns");
    }
}
