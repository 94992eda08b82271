//! Rounding and every matmul variant, on each back end.

mod common;

use brainfloat::{DType, Device, Error};
use common::*;
use half::{bf16, f16};

fn random(len: usize, mut state: u64) -> Vec<u32> {
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 32) as u32
    };
    (0..len).map(next).collect()
}

fn by_half(dtype: DType, value: f32) -> (u16, f32) {
    match dtype {
        DType::BF16 => (bf16::from_f32(value).to_bits(), bf16::from_f32(value).to_f32()),
        DType::F16 => (f16::from_f32(value).to_bits(), f16::from_f32(value).to_f32()),
        _ => (0, value),
    }
}

/// A device for each variant whose name starts so on the GPU, and for each instruction set on the CPU.
fn variants(family: &str) -> Vec<Device> {
    let [gpu, cpu] = devices();
    let on_gpu =
        gpu.kernels().iter().filter(|name| name.starts_with(family)).map(|name| (gpu_options(), name));
    let all = on_gpu.chain(cpu.kernels().iter().map(|name| (cpu_options(), name)));
    all.map(|(options, name)| open(&options.kernel(name.to_string()))).collect()
}

#[test]
fn rounding_equals_half_bit_for_bit() {
    // Every upper half, on and around the ties of both types; then anything at all.
    let lows = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xefff, 0xf000, 0xffff];
    let mut bits: Vec<u32> = (0..=0xffff).flat_map(|high| lows.map(|low| high << 16 | low)).collect();
    bits.extend(random(1_000_001, 1));
    for device in variants("software") {
        let x = device.from_bits(&bits, &[bits.len()], DType::F32).unwrap();
        for dtype in [DType::BF16, DType::F16] {
            let before = device.overflows();
            let got: Vec<u16> = block_on(x.to(dtype).unwrap().to_bits()).unwrap();
            let mut overflows = 0;
            for (&bits, got) in bits.iter().zip(got) {
                let (expected, value) = by_half(dtype, f32::from_bits(bits));
                assert_eq!(got, expected, "{bits:08x} to {dtype} on {device:?}");
                overflows += u64::from(f32::from_bits(bits).is_finite() && value.is_infinite());
            }
            assert_eq!(device.overflows() - before, overflows, "{dtype} on {device:?}");
        }
    }
}

#[test]
fn every_pattern_widens_exactly_and_comes_back() {
    let all: Vec<u16> = (0..=0xffff).collect();
    let devices = variants("software");
    for (device, dtype) in devices.iter().flat_map(|device| [(device, DType::BF16), (device, DType::F16)]) {
        let wide = device.from_bits(&all, &[all.len()], dtype).unwrap().to(DType::F32).unwrap();
        let back: Vec<u16> = block_on(wide.to(dtype).unwrap().to_bits()).unwrap();
        for ((&bits, wide), back) in all.iter().zip(block_on(wide.to_vec()).unwrap()).zip(back) {
            let value = if dtype == DType::BF16 {
                bf16::from_bits(bits).to_f32()
            } else {
                f16::from_bits(bits).to_f32()
            };
            assert!(
                wide.to_bits() == value.to_bits() || (wide.is_nan() && value.is_nan()),
                "{bits:04x} on {device:?}"
            );
            assert_eq!(back, by_half(dtype, value).0, "{bits:04x} on {device:?}");
        }
    }
}

/// `a` [m, k] times `b` [k, n], with each laid out as it is or transposed. Inputs are multiples of 1/8 up to 4,
/// so every sum is exact in f32, and the result must be the f64 one rounded once.
fn check_product(
    device: &Device,
    [m, k, n]: [usize; 3],
    transposed: [bool; 2],
    value: impl Fn(usize, usize, usize) -> f32,
) {
    let matrix = |which: usize, rows: usize, columns: usize| {
        let flip = |(a, b)| if transposed[which] { (b, a) } else { (a, b) };
        let (outer, inner) = flip((rows, columns));
        let values: Vec<_> = (0..outer * inner)
            .map(|i| flip((i / inner, i % inner)))
            .map(|(r, c)| value(which, r, c))
            .collect();
        let stored = device.tensor(&values, &[outer, inner]).unwrap();
        if transposed[which] { stored.transpose(0, 1).unwrap() } else { stored }
    };
    let got = block_on(matrix(0, m, k).matmul(&matrix(1, k, n)).unwrap().to_vec()).unwrap();
    assert_eq!(got.len(), m * n);
    for (i, got) in got.into_iter().enumerate() {
        let exact: f64 = (0..k).map(|d| f64::from(value(0, i / n, d)) * f64::from(value(1, d, i % n))).sum();
        assert_eq!(
            got,
            by_half(device.dtype(), exact as f32).1,
            "value {i} of {m}×{k}×{n}, {transposed:?}, on {device:?}"
        );
    }
}

#[test]
fn every_matmul_variant_matches_f64() {
    let noise = random(10_007, 2);
    let seeded = |which: usize, row: usize, column: usize| {
        (noise[(which * 5003 + row * 211 + column) % noise.len()] % 65) as f32 / 8.0 - 4.0
    };
    let pattern = |which: usize, row: usize, column: usize| [row % 3 + 1, column % 2 + 1][which] as f32;
    let devices = variants("mat");
    assert!(devices.len() >= 5 || only_cpu().is_some());
    for device in devices {
        for size in [[1, 3, 1], [45, 65, 33], [535, 104, 208]] {
            check_product(&device, size, [false, true], pattern);
        }
        for size in [[1, 576, 200], [3, 7, 6], [68, 300, 132], [2, 0, 3], [0, 4, 4], [2, 16_388, 4]] {
            check_product(&device, size, [false, true], seeded);
        }
        for (size, transposed) in
            [([36, 70, 68], [true, false]), ([1, 260, 72], [false; 2]), ([5, 9, 7], [true; 2])]
        {
            check_product(&device, size, transposed, seeded);
        }
        for dtype in FLOATS {
            check_product(&device.with_dtype(dtype), [36, 72, 68], [false, true], seeded);
            // 262,144 is past f16's range, and within bf16's.
            check_product(&device.with_dtype(dtype), [1, 2, 1], [false, true], |which, _, _| {
                [512.0, 256.0][which]
            });
        }
    }
}

/// Row `i` of the weights is pattern `i` among zeros, in each lane of a register in turn.
#[test]
fn a_matvec_on_the_cpu_reads_every_f16_weight() {
    const DEPTH: usize = 35;
    let mut weights = vec![0_u16; DEPTH << 16];
    for bits in 0..=u16::MAX {
        weights[usize::from(bits) * DEPTH + usize::from(bits) % DEPTH] = bits;
    }
    for kernel in devices()[1].kernels() {
        let device = open(&cpu_options().kernel(kernel.to_string()));
        let weights = device.from_bits(&weights, &[1 << 16, DEPTH], DType::F16).unwrap();
        for scale in [1.0, 1800.0, 1e30, 1e-25, 0.0, f32::INFINITY] {
            let x: Vec<_> = (1..=DEPTH).map(|i| scale * i as f32).collect();
            let y = device.with_dtype(DType::F32).tensor(&x, &[1, DEPTH]).unwrap().linear(&weights, None);
            for (bits, got) in (0..=u16::MAX).zip(block_on(y.unwrap().to_vec()).unwrap()) {
                let product = f16::from_bits(bits).to_f32() * x[usize::from(bits) % DEPTH];
                let want = product + 0.0 * scale;
                assert!(
                    got == want || (got.is_nan() && want.is_nan()),
                    "{bits:04x} by {scale} on {kernel}: {got}"
                );
            }
        }
    }
}

/// The CPU takes f16 in runs of 32, and these rows end in a shorter one.
#[test]
fn long_f16_rows_are_rounded_summed_and_counted_to_their_end() {
    const ROW: usize = 77;
    let values: Vec<_> = random(5 * ROW, 3)
        .iter()
        .map(|bits| f16::from_bits(0x7000 + (bits % 0xc00) as u16).to_f32())
        .collect();
    let sums: Vec<_> =
        values.iter().enumerate().map(|(i, x)| by_half(DType::F16, x + values[i % ROW]).1).collect();
    let largest: Vec<_> = values.chunks(ROW).map(|row| row.iter().copied().fold(0.0, f32::max)).collect();
    let mean = |column: usize| values[column..].iter().step_by(ROW).sum::<f32>() * 0.2;
    let means: Vec<_> = (0..ROW).map(|column| by_half(DType::F16, mean(column)).1).collect();
    for device in variants("software") {
        let x = device.with_dtype(DType::F16).tensor(&values, &[5, ROW]).unwrap();
        let read = |y: brainfloat::Result<brainfloat::Tensor>| block_on(y.unwrap().to_vec()).unwrap();
        assert_eq!(read(x.add(x.slice(0, 0, 1).unwrap())), sums, "{device:?}");
        assert_eq!(device.overflows(), sums.iter().filter(|sum| sum.is_infinite()).count() as u64);
        assert_eq!((&read(x.max(1)), &read(x.mean(0))), (&largest, &means), "{device:?}");
    }
}

#[test]
fn tall_tiles_match_f64() {
    let device = open(&gpu_options().kernel("matmul_tiled".to_owned()).default_limits(true));
    check_product(&device, [513, 36, 516], [false, true], |which, row, column| {
        ((which + row * 7 + column * 3) % 13) as f32 / 8.0
    });
}

#[test]
fn more_workgroups_than_one_dispatch_takes() {
    let device = open(&gpu_options().default_limits(true));
    let len = (1 << 25) + 1;
    let ones = device.zeros(&[len]).unwrap().add(1).unwrap();
    assert_eq!(block_on(ones.min(None).unwrap().item()).unwrap(), 1.0);
    assert_eq!(block_on(ones.slice(0, -1, len as isize).unwrap().item()).unwrap(), 1.0);
    let error = device.zeros(&[(1 << 26) + 1]).unwrap_err();
    assert!(matches!(error, Error::TooLarge { limit: 134_217_728, .. }), "{error}");
}

#[test]
fn a_lost_device_fails_every_call() {
    for options in [gpu_options(), cpu_options()] {
        let device = open(&options);
        let x = device.ones(&[3]).unwrap();
        device.destroy();
        assert!(matches!(block_on(x.to_vec()), Err(Error::DeviceLost { .. })));
        assert!(matches!(x.add(1), Err(Error::DeviceLost { .. })));
    }
}
