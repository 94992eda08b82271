//! One tile against another: the challenger is checked, and only then timed.

use web_time::Instant;

use super::GoesOn;
use crate::backend::Executor;
use crate::backend::gpu::{Class, Tile};
use crate::base::{DType, Error, Result};
use crate::device::kernel_check::{KernelCheck, PERIODS};
use crate::kernels::{Binding, Call, Launch, Matmul};

/// The most multiply-adds in one product, and the most weights. Depth gives way, as it matters least to a tile.
const MAX_WORK: u32 = 1 << 31;
const MAX_WEIGHTS: u32 = 1 << 23;
/// A matvec's timed runs take turns through so many bytes of weights, since a model's do not stay in a cache.
const STREAM_BYTES: u32 = 128 << 20;
/// A timed batch lasts at least this long, and four times as long as waiting for nothing does.
const BATCH_SECONDS: f64 = 0.003;
const ROUNDS: usize = 3;
/// A challenger must win by more than noise would give it.
const MARGIN: f64 = 0.95;

/// What the two sides repeat, to show a tile's order of summing. Over `NOISY_DEPTH` values each of the first meets
/// each of the second equally often, so the exact sum is zero. The result is thus nothing but rounding errors,
/// which even a 16-bit type keeps.
const NOISY: [&[f32]; 2] = [
    &[187.3, 0.731, 0.002_917, 23.9, -187.3, -0.731, -0.002_917, -23.9],
    &[91.7, -3.19, 0.417, 57.1, -0.0713, 13.9, -119.3, 1.377, -29.3, 0.159, 7.43, -71.9, 0.883],
];
/// A multiple of both periods, and so of eight for vector loads.
const NOISY_DEPTH: u32 = 104;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Faster,
    Slower,
    Stopped,
}

/// Compares the second of `tiles` with the first, where `None` is the untuned one. Other bits are an error.
pub(super) async fn trial(
    gpu: &mut dyn Executor,
    class: Class,
    tiles: [Option<Tile>; 2],
    goes_on: GoesOn<'_>,
) -> Result<Verdict> {
    let mut checker = KernelCheck::new(gpu);
    let [m, k, n] = class.size;
    let k = k.min(MAX_WORK / (m * n)).min((MAX_WEIGHTS >> u32::from(class.gated)) / n);
    // Off the edges of every tile, and yet in whole vectors, so that this is the very shader that is timed.
    check_same_bits(&mut checker, class, [(m - 1).max(1), k - 8, n - 4], PERIODS, tiles).await?;
    check_same_bits(&mut checker, class, [m, k - k % NOISY_DEPTH, n], NOISY, tiles).await?;

    let weights = (k * n) << u32::from(class.gated);
    let copies = if m == 1 { STREAM_BYTES / class.dtypes[1].size() as u32 / weights } else { 1 };
    let a = checker.allocate(class.dtypes[0], (m * k) as usize)?;
    let b = checker.allocate(class.dtypes[1], (copies * weights) as usize)?;
    let y = checker.allocate(result_type(class), (m * n) as usize)?;
    let mut turn = 0;
    let mut time = async |tile: Option<Tile>, runs: u32| {
        checker.backend.force(tile.map(Tile::number));
        let start = Instant::now();
        for _ in 0..runs {
            turn = (turn + 1) % copies;
            checker.backend.run(&product(class, [m, k, n], turn * weights, [a, b, y]))?;
        }
        checker.backend.read(None)?.await.map(|_| start.elapsed().as_secs_f64())
    };

    let shortest = BATCH_SECONDS.max(4.0 * time(None, 0).await?);
    // The first use of a buffer clears it.
    time(tiles[0], 1).await?;
    let mut runs = [1; 2];
    let mut best = [f64::INFINITY; 2];
    // The first rounds lengthen the batches.
    let mut rounds = 0;
    while rounds < ROUNDS {
        rounds += 1;
        for side in 0..2 {
            let taken = time(tiles[side], runs[side]).await?;
            if !goes_on() {
                return Ok(Verdict::Stopped);
            }
            best[side] = best[side].min(taken / f64::from(runs[side]));
            if taken < shortest && runs[side] < 1 << 12 {
                (runs[side], rounds) = (runs[side] * 4, 0);
            }
        }
    }
    Ok(if best[1] < MARGIN * best[0] { Verdict::Faster } else { Verdict::Slower })
}

/// Fails unless the two tiles give the same bits for sides that repeat `periods`, whatever a compiler or a matrix
/// unit has made of their sums.
async fn check_same_bits(
    checker: &mut KernelCheck<'_>,
    class: Class,
    [m, k, n]: [u32; 3],
    periods: [&[f32]; 2],
    tiles: [Option<Tile>; 2],
) -> Result<()> {
    let a = checker.upload(class.dtypes[0], periods[0], (m * k) as usize)?;
    let b = checker.upload(class.dtypes[1], periods[1], ((n * k) << u32::from(class.gated)) as usize)?;
    let mut results = Vec::new();
    for tile in tiles {
        checker.backend.force(tile.map(Tile::number));
        let launch = |y| product(class, [m, k, n], 0, [a, b, y]);
        results.push(checker.run(launch, (result_type(class), (m * n) as usize)).await?);
    }
    if results[0] != results[1] {
        return Err(Error::Gpu { message: "a tile gives other bits".to_owned() });
    }
    Ok(())
}

fn result_type(class: Class) -> DType {
    class.dtypes[0].promote(class.dtypes[1])
}

/// A product of the class, whose weights start at `offset` in `b`. The first row of `b` is a norm's weight too.
fn product(class: Class, [m, k, n]: [u32; 3], offset: u32, [a, b, y]: [Binding; 3]) -> Launch {
    let b_strides = if class.along_rows { [offset, 0, 1, n] } else { [offset, 0, k, 1] };
    let p = Matmul { a: [0, 0, k, 1], b: b_strides, batch: 1, m, n, k, y_stride: n, ..Matmul::default() };
    if class.size[0] > 1 {
        return Call::Matmul { p, a, b, exceptions: None, bias: None, residual: None, routes: None, y }
            .into();
    }
    let p = Matmul { gated: class.gated.into(), eps: 1.0, ..p };
    let norm = class.normed.then_some(b);
    Call::Matvec {
        p,
        a,
        b,
        exceptions: None,
        bias: None,
        residual: None,
        norm,
        low: None,
        up: None,
        routes: None,
        y,
    }
    .into()
}
