//! One tile against another: the challenger is checked, and only then timed.

use web_time::Instant;

use crate::backend::Executor;
use crate::backend::gpu::{Class, Tile};
use crate::base::{DType, Error, Result};
use crate::device::kernel_check::{KernelCheck, Operands};
use crate::kernels::Launch;

/// The most multiply-adds in one product, and the most weights. Depth gives way, as it matters least to a tile.
const MAX_WORK: u32 = 1 << 31;
const MAX_WEIGHTS: u32 = 1 << 23;
/// A timed batch lasts at least this long, and four times as long as waiting for nothing does.
const BATCH_SECONDS: f64 = 0.003;
const ROUNDS: usize = 3;
/// A challenger must win by more than noise would give it.
const MARGIN: f64 = 0.95;

/// What the two sides repeat, to show a tile's order of summing. Over `NOISY_DEPTH` values each of the first meets
/// each of the second equally often, so the exact sum is zero. The result is thus nothing but rounding errors,
/// which even a 16-bit type keeps.
const NOISY: [&[f32]; 2] = [
    &[187.3, 0.731, 0.002_917, -187.3, -0.731, -0.002_917],
    &[91.7, -3.19, 0.417, 57.1, -0.0713, 13.9, -119.3, 1.377, -29.3, 0.159, 7.43, -71.9, 0.883],
];
/// A multiple of both periods, and of four for vector loads.
const NOISY_DEPTH: u32 = 156;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Faster,
    Slower,
    OutOfTime,
}

/// Compares the second of `tiles` with the first, where `None` is the untuned one. A wrong result is an error,
/// and so is one with other bits.
pub(super) async fn trial(
    gpu: &mut dyn Executor,
    class: Class,
    tiles: [Option<Tile>; 2],
    seconds: f64,
) -> Result<Verdict> {
    let clock = Clock { start: Instant::now(), seconds };
    let mut checker = KernelCheck::new(gpu);
    let [m, k, n] = class.size;
    let k = k.min(MAX_WORK / (m * n)).min(MAX_WEIGHTS / n);
    let operands = Operands::new(&mut checker, [m, k, n], class.dtypes, class.along_rows)?;
    let dtype = class.dtypes[0].promote(class.dtypes[1]);
    // Off the edges of every tile, and yet in whole quads, so that this is the very shader that is timed.
    let ragged = [(m - 1).max(1), k - 4, n - 4];
    checker.backend.force(tiles[1].map(Tile::number));
    operands.check(&mut checker, "a tile", m == 1, ragged, dtype).await?;
    check_same_bits(&mut checker, class, [m, k, n], dtype, tiles).await?;

    let y = checker.upload(dtype, &[0.0], (m * n) as usize)?;
    let launch = operands.product(m == 1, [m, k, n], y);
    let mut runs = [1; 2];
    let mut best = [f64::INFINITY; 2];
    let shortest = BATCH_SECONDS.max(4.0 * clock.time(checker.backend, &launch, 0).await?);
    // The first rounds lengthen the batches.
    let mut rounds = 0;
    while rounds < ROUNDS {
        rounds += 1;
        for side in 0..2 {
            checker.backend.force(tiles[side].map(Tile::number));
            let expected = if best[side].is_finite() { best[side] * f64::from(runs[side]) } else { shortest };
            if !clock.has(expected) {
                return Ok(Verdict::OutOfTime);
            }
            let taken = clock.time(checker.backend, &launch, runs[side]).await?;
            best[side] = best[side].min(taken / f64::from(runs[side]));
            if taken < shortest && runs[side] < 1 << 12 {
                (runs[side], rounds) = (runs[side] * 4, 0);
            }
        }
    }
    Ok(if best[1] < MARGIN * best[0] { Verdict::Faster } else { Verdict::Slower })
}

/// Fails unless the two tiles round alike, whatever a compiler or a matrix unit has made of their sums.
async fn check_same_bits(
    checker: &mut KernelCheck<'_>,
    class: Class,
    [m, k, n]: [u32; 3],
    dtype: DType,
    tiles: [Option<Tile>; 2],
) -> Result<()> {
    let operands = Operands::repeating(checker, NOISY, [m, k, n], class.dtypes, class.along_rows)?;
    let product = |y| operands.product(m == 1, [m, k / NOISY_DEPTH * NOISY_DEPTH, n], y);
    let mut results = Vec::new();
    for tile in tiles {
        checker.backend.force(tile.map(Tile::number));
        results.push(checker.run(product, (dtype, (m * n) as usize)).await?);
    }
    if results[0] != results[1] {
        return Err(Error::Gpu { message: "a tile sums in another order".to_owned() });
    }
    Ok(())
}

struct Clock {
    start: Instant,
    seconds: f64,
}

impl Clock {
    fn has(&self, seconds: f64) -> bool {
        self.start.elapsed().as_secs_f64() + seconds < self.seconds
    }

    async fn time(&self, gpu: &mut dyn Executor, launch: &Launch, runs: u32) -> Result<f64> {
        let start = Instant::now();
        (0..runs).try_for_each(|_| gpu.run(launch))?;
        gpu.read(None)?.await.map(|_| start.elapsed().as_secs_f64())
    }
}
