//! Checks a back end against known answers before it is trusted.

use super::kernel_check::{KernelCheck, Operands, PERIODS};
use crate::backend::Executor;
use crate::backend::gpu::Tile;
use crate::base::layout::Layout;
use crate::base::{DType, Result};
use crate::kernels::{Call, Formula, Norm, Walk};

/// Ties each way, a carry into the exponent, the ends of both ranges, subnormals, −0, infinity and NaN.
#[rustfmt::skip]
const HARD_TO_ROUND: [u32; 16] = [
    0x3dcc_cccd, 0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x3f80_1000, 0x3fff_ffff, 0x477f_efff, 0x477f_f000,
    0x7f7f_7fff, 0x7f7f_ffff, 0x0001_8000, 0x3380_0001, 0x8000_0000, 0xff80_0000, 0x7f80_0001, 0xffff_ffff,
];

/// Long enough for every lane of a subgroup to take part.
const SIZE: [u32; 3] = [8, 256, 8];

/// Rounds to and multiplies in each of `dtypes`, with the variants that the back end will use and with `tiles`. A wrong
/// answer is an [`Error::Gpu`](crate::Error::Gpu) that says which, after its variant has given way if it can.
pub(super) async fn self_test(backend: &mut dyn Executor, dtypes: &[DType], tiles: &[Tile]) -> Result<()> {
    for &dtype in dtypes {
        test_type(backend, dtype).await?;
    }
    let mut checker = KernelCheck::new(backend);
    for tile in tiles {
        // Every result of the tile counts, since each part of a matrix unit's work lies with other lanes.
        let [m, n] = [tile.rows, tile.columns].map(u32::from);
        let operands = Operands::new(&mut checker, [m, 64, n], dtypes[0])?;
        checker.backend.force(Some(tile.number()));
        operands.check(&mut checker, "a tile of the matrix units", [m, n]).await?;
    }
    checker.backend.force(None);
    Ok(())
}

async fn test_type(backend: &mut dyn Executor, dtype: DType) -> Result<()> {
    let mut checker = KernelCheck::new(backend);
    let values = HARD_TO_ROUND.map(f32::from_bits);
    let layout = Layout::contiguous(&[values.len()]);
    let p = Walk::filling([&layout], &layout);
    let x = checker.upload(DType::F32, &values, values.len())?;
    let what = format!("rounding to {dtype}");
    let round = |y| Call::map(Formula::cast(DType::F32, dtype), p, &[x], y).into();
    checker.check(&what, round, (dtype, values.len()), &|i| values[i]).await?;

    let operands = Operands::new(&mut checker, SIZE, dtype)?;
    if dtype == DType::BF16 {
        // For its sum over a workgroup. Rounding hides the inexact square root.
        let len = (SIZE[0] * SIZE[1]) as usize;
        let value = |side: usize, i: usize| PERIODS[side][i % PERIODS[side].len()];
        let rms = ((0..len).map(|i| value(0, i) * value(0, i)).sum::<f32>() / len as f32).sqrt();
        let p = Norm { rows: 1, len: len as u32, eps: 0.0 };
        let [x, weight] = operands.bindings;
        let norm = |y| Call::RmsNorm { p, x, weight, y }.into();
        let right = |i| value(0, i) / rms * value(1, i);
        checker.check("the bf16 RMS norm", norm, (dtype, len), &right).await?;
    }
    operands.check(&mut checker, &format!("the {dtype} matvec"), [1, SIZE[2]]).await?;
    operands.check(&mut checker, &format!("the {dtype} matmul"), [SIZE[0], SIZE[2]]).await
}
