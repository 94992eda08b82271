//! Turns an array in Fortran order into row-major order, a tile at a time.
//!
//! A tile is long both on the first axes, which are adjacent in the input, and on the last, which are adjacent in
//! the output. So each value is read once and written once, in long runs, whatever the shape.

/// A box within an array. Every list has one item for each axis.
pub(super) struct Tile {
    shape: Vec<u64>,
    origin: Vec<u64>,
    extent: Vec<u64>,
}

/// Covers an array that is not empty with tiles of at most `budget` values.
pub(super) fn tiles(shape: &[usize], budget: u64) -> impl Iterator<Item = Tile> + use<> {
    let shape: Vec<_> = shape.iter().map(|&len| len as u64).collect();
    let mut extents = (0..=budget.ilog2()).rev().map(|log| extent_for_runs_of(1 << log, &shape));
    let full = extents.find(|extent| volume(extent) <= budget).unwrap_or_else(|| vec![1; shape.len()]);
    let grid: Vec<_> = shape.iter().zip(&full).map(|(len, full)| len.div_ceil(*full)).collect();
    (0..volume(&grid)).map(move |mut index| {
        let mut origin = full.clone();
        let mut extent = full.clone();
        for axis in (0..shape.len()).rev() {
            origin[axis] = index % grid[axis] * full[axis];
            extent[axis] = full[axis].min(shape[axis] - origin[axis]);
            index /= grid[axis];
        }
        Tile { shape: shape.clone(), origin, extent }
    })
}

/// The smallest box in which `run` values are adjacent in either order.
fn extent_for_runs_of(run: u64, shape: &[u64]) -> Vec<u64> {
    let needed = |faster_axes: &[u64]| run.div_ceil(volume(faster_axes));
    let extent = |axis: usize| needed(&shape[..axis]).max(needed(&shape[axis + 1..])).min(shape[axis]);
    (0..shape.len()).map(extent).collect()
}

fn volume(lengths: &[u64]) -> u64 {
    lengths.iter().product()
}

impl Tile {
    pub fn len(&self) -> usize {
        volume(&self.extent) as usize
    }

    /// The same tile with its axes reversed. Its row-major order is this one's Fortran order.
    pub fn reversed(&self) -> Self {
        let reversed = |list: &[u64]| list.iter().rev().copied().collect();
        Self { shape: reversed(&self.shape), origin: reversed(&self.origin), extent: reversed(&self.extent) }
    }

    /// The length of the runs that the tile makes in a row-major array, and where each starts.
    pub fn runs(&self) -> (usize, impl Iterator<Item = u64>) {
        let cut = (0..self.shape.len()).rfind(|&axis| self.extent[axis] != self.shape[axis]).unwrap_or(0);
        let run = volume(&self.extent[cut..]) as usize;
        let starts = (0..self.len() as u64).step_by(run).map(|mut index| {
            let (mut start, mut stride) = (0, 1);
            for axis in (0..self.shape.len()).rev() {
                start += (self.origin[axis] + index % self.extent[axis]) * stride;
                index /= self.extent[axis];
                stride *= self.shape[axis];
            }
            start
        });
        (run, starts)
    }

    /// Reorders the tile's own values, of `width` bytes each, from Fortran to row-major order.
    pub fn reorder(&self, values: &[u8], width: usize) -> Vec<u8> {
        let (mut sources, mut stride) = (vec![0], width);
        for &len in &self.extent {
            let mut longer = Vec::with_capacity(sources.len() * len as usize);
            for source in sources {
                longer.extend((0..len as usize).map(|i| source + i * stride));
            }
            (sources, stride) = (longer, stride * len as usize);
        }
        let mut reordered = Vec::with_capacity(values.len());
        sources.into_iter().for_each(|source| reordered.extend_from_slice(&values[source..][..width]));
        reordered
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_value_reaches_its_place_once(shape in prop::collection::vec(1..7_usize, 2..5), budget in 1..200_u64) {
            let mut output = vec![None; shape.iter().product()];
            for tile in tiles(&shape, budget) {
                prop_assert!(tile.len() as u64 <= budget);
                // Each value of the input is its own index.
                let in_file = tile.reversed();
                let (len, starts) = in_file.runs();
                let values = starts.flat_map(|at| at as u16..at as u16 + len as u16).flat_map(u16::to_le_bytes);
                let values = tile.reorder(&values.collect::<Vec<_>>(), 2);
                let (len, starts) = tile.runs();
                for (at, &value) in starts.flat_map(|at| at as usize..at as usize + len).zip(values.as_chunks().0) {
                    prop_assert_eq!(output[at].replace(usize::from(u16::from_le_bytes(value))), None);
                }
            }
            for (at, value) in output.into_iter().enumerate() {
                let (index, _) = shape.iter().rev().fold((0, at), |(index, rest), len| (index * len + rest % len, rest / len));
                prop_assert_eq!(value, Some(index));
            }
        }
    }

    #[test]
    fn runs_stay_long_whatever_the_shape() {
        for shape in
            [&[1 << 20, 1 << 20][..], &[2, 1 << 30], &[1 << 30, 3], &[3, 1 << 28, 5], &[2; 36], &[99; 5]]
        {
            let tile = tiles(shape, 1 << 20).next().unwrap();
            assert!(tile.runs().0 >= 512 && tile.reversed().runs().0 >= 512, "{shape:?}");
        }
    }
}
