//! Quantises to MLX's affine format, in which a weight is code · scale + bias, and moves that into tiles and out.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, u32x16};

use crate::base::transpose::to_lines;
use crate::kernels::{Code, Line, TILE_ROWS};

const MAX_GROUP: usize = 128;
/// Past this, a group's range could overflow.
const MAX_WEIGHT: f32 = (1_u128 << 125) as f32;
/// By how many steps each try draws in the ends of a group's grid. With 4 bits, a finer grid is often worth more than
/// its extremes.
const INSETS: [f32; 3] = [-0.1, 0.2, 0.5];

/// A weight is infinite, NaN or nearly infinite.
#[derive(Debug)]
pub(crate) struct Unquantisable;

/// Rows as MLX stores them, one after the other. Scales and biases are stored bits.
#[derive(Default)]
pub(crate) struct Affine {
    pub words: Vec<u32>,
    pub scales: Vec<u32>,
    pub biases: Vec<u32>,
}

/// Fills `tile` from its rows' parts of an [`Affine`].
pub(crate) fn arrange(code: Code, [words, scales, biases]: [&[u32]; 3], tile: &mut [Line]) {
    let groups = (code.width / code.group) as usize;
    let pitch = words.len() / TILE_ROWS;
    dispatch!(Level::new(), simd => for (group, lines) in tile.chunks_mut(code.group_lines()).enumerate() {
        let column = |all: &[u32]| std::array::from_fn(|row| all[row * groups + group]);
        let lines = write_scales(code, column(scales), column(biases), lines);
        to_lines(simd, &words[group * lines.len()..], pitch, lines);
    });
}

#[cfg(not(target_arch = "wasm32"))]
impl Affine {
    /// The reverse of `arrange`, for the first `rows` of some tiles.
    pub fn of(code: Code, tiles: &[Line], rows: usize) -> Self {
        let mut own = Self::default();
        let all = tiles.chunks(code.tile_lines()).flat_map(|tile| (0..TILE_ROWS).map(move |row| (tile, row)));
        for (tile, row) in all.take(rows) {
            for lines in tile.chunks(code.group_lines()) {
                let (scales, words) = lines.split_at(code.scale_lines());
                let (scale, bias) = match scales {
                    [both] => (both[row] & 0xffff, both[row] >> 16),
                    _ => (scales[0][row], scales[1][row]),
                };
                own.scales.push(scale);
                own.biases.push(bias);
                own.words.extend(words.iter().map(|line| line[row]));
            }
        }
        own
    }
}

/// Writes the start of a group's lines, and gives the rest.
fn write_scales(code: Code, scales: Line, biases: Line, lines: &mut [Line]) -> &mut [Line] {
    let (own, rest) = lines.split_at_mut(code.scale_lines());
    match own {
        [both] => *both = std::array::from_fn(|row| scales[row] | biases[row] << 16),
        _ => own.copy_from_slice(&[scales, biases]),
    }
    rest
}

/// Fills `tile` from its rows.
pub(crate) fn quantise(code: Code, rows: &[f32], tile: &mut [Line]) -> Result<(), Unquantisable> {
    if rows.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)) > MAX_WEIGHT.to_bits() {
        return Err(Unquantisable);
    }
    let size = code.group as usize;
    let mut columns = [[0; TILE_ROWS]; MAX_GROUP];
    dispatch!(Level::new(), simd => for (group, lines) in tile.chunks_mut(code.group_lines()).enumerate() {
        to_lines(simd, cast_slice(&rows[group * size..]), code.width as usize, &mut columns[..size]);
        quantise_group(simd, code, cast_slice(&columns[..size]), lines);
    });
    Ok(())
}

/// The values that a group's codes stand for, in each row.
#[derive(Clone, Copy)]
struct Grid<S: Simd> {
    scale: f32x16<S>,
    bias: f32x16<S>,
}

/// Each row's values at one column.
type Column = [f32; TILE_ROWS];

#[inline(always)]
fn quantise_group<S: Simd>(simd: S, code: Code, columns: &[Column], lines: &mut [Line]) {
    let top = ((1 << code.bits) - 1) as f32;
    let mut least = f32x16::splat(simd, f32::MAX);
    let mut most = f32x16::splat(simd, f32::MIN);
    for column in columns {
        least = least.min(f32x16::load_array_ref(simd, column));
        most = most.max(f32x16::load_array_ref(simd, column));
    }
    let mut grid = Grid { scale: (most - least) / top, bias: least };
    // With 8 bits, rounding the scale would move the grid further than any fitting does.
    if code.bits == 4 {
        grid = fitted(simd, columns, grid, top);
    }

    // The codes are chosen last, for the grid as it is stored.
    let dtype = code.scale_type();
    let end = grid.bias + grid.scale * top;
    let biases = grid.bias.to_array().map(|bias| dtype.encode(bias));
    let bias = f32x16::load_array(simd, biases.map(|bits| dtype.decode(bits)));
    let scales = ((end - bias) / top).to_array().map(|scale| dtype.encode(scale));
    let per_step = reciprocal(f32x16::load_array(simd, scales.map(|bits| dtype.decode(bits))));
    let lines = write_scales(code, scales, biases, lines);
    for (line, columns) in lines.iter_mut().zip(columns.chunks((32 / code.bits) as usize)) {
        let mut word = u32x16::splat(simd, 0);
        for column in columns.iter().rev() {
            let nearest = nearest((f32x16::load_array_ref(simd, column) - bias) * per_step, top);
            word = word << code.bits | nearest.to_int::<u32x16<S>>();
        }
        word.store_array(line);
    }
}

/// How much each column's error counts, without any text to try it on.
///
/// Training leaves small weights where the inputs are large, so an error in a quiet column does the most harm. A loud
/// column, as an embedding has for what all tokens share, comes next. `size` is the largest magnitude.
#[inline(always)]
fn importance(columns: &[Column], size: f32) -> [f32; MAX_GROUP] {
    let per_size = 1.0 / size.max(f32::MIN_POSITIVE);
    let mut all = [0.0; MAX_GROUP];
    for (power, column) in all.iter_mut().zip(columns) {
        let squares = column.map(|value| (value * per_size) * (value * per_size));
        let [a, b, c, d]: [f32; 4] =
            std::array::from_fn(|i| squares[i] + squares[i + 4] + squares[i + 8] + squares[i + 12]);
        *power = a + b + c + d;
    }
    let mean = all.iter().sum::<f32>() / columns.len() as f32;
    all.map(|power| 1.0 / (power / mean + 0.01) + power / mean / 2.0)
}

/// Tries grids near `full`, fits each by weighted least squares to the codes that it gives, and keeps the best of each row.
#[inline(always)]
fn fitted<S: Simd>(simd: S, columns: &[Column], full: Grid<S>, top: f32) -> Grid<S> {
    let size = full.bias.abs().max((full.bias + full.scale * top).abs()).reduce_max();
    let weights = &importance(columns, size)[..columns.len()];
    let count: f32 = weights.iter().sum();
    let zero = f32x16::splat(simd, 0.0);
    // In steps of the full grid, so that no square overflows.
    let per_step = reciprocal(full.scale);
    let mut steps = [[0.0; TILE_ROWS]; MAX_GROUP];
    let mut total = zero;
    for ((column, step), &weight) in columns.iter().zip(&mut steps).zip(weights) {
        let x = (f32x16::load_array_ref(simd, column) - full.bias) * per_step;
        x.store_array(step);
        total += x * weight;
    }
    let mut best = Grid { scale: zero + 1.0, bias: zero };
    let mut most_explained = zero;
    for low in INSETS {
        for high in INSETS {
            let stretch = top / (top - low - high);
            let [mut codes, mut squares, mut products] = [zero; 3];
            for (step, &weight) in steps.iter().zip(weights) {
                let x = f32x16::load_array_ref(simd, step);
                let code = nearest((x - low) * stretch, top);
                let weighted = code * weight;
                codes += weighted;
                squares += weighted * code;
                products += weighted * x;
            }
            let covariance = products - codes * total / count;
            let scale = covariance / (squares - codes * codes / count);
            // The squared error is the values' variance less this. Equal values give NaN, which never wins.
            let explained = scale * covariance;
            let is_better = explained.simd_gt(most_explained);
            most_explained = is_better.select(explained, most_explained);
            best.scale = is_better.select(scale, best.scale);
            best.bias = is_better.select((total - scale * codes) / count, best.bias);
        }
    }
    Grid { scale: full.scale * best.scale, bias: full.bias + full.scale * best.bias }
}

#[inline(always)]
fn nearest<S: Simd>(steps: f32x16<S>, top: f32) -> f32x16<S> {
    steps.max(0.0).min(top).round_ties_even()
}

/// Zero for a scale that has none.
#[inline(always)]
fn reciprocal<S: Simd>(scale: f32x16<S>) -> f32x16<S> {
    let zero = f32x16::splat(scale.simd, 0.0);
    scale.abs().simd_ge(f32::MIN_POSITIVE).select((zero + 1.0) / scale, zero)
}
