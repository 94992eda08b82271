//! The draw of a token on the host, for the CPU back end and for more candidates than a GPU takes.

use super::Pick;

impl Pick {
    /// The token, then the bits of the first and the last of `values`, which are logits, largest first.
    pub fn draw(&self, values: &[f32], index: impl Fn(usize) -> u32) -> [u32; 3] {
        let weight = |value: &f32| (f64::from(value - values[0]) / f64::from(self.temperature)).exp();
        let mut total = 0.0;
        let mut running = Vec::with_capacity(values.len());
        for value in values {
            total += weight(value);
            running.push(total);
        }
        let last = running.len() - 1;
        // The fewest tokens whose probabilities reach top-p.
        let kept = running.partition_point(|&sum| sum < f64::from(self.top_p) * total).min(last);
        let likely = values.iter().skip(1).take_while(|value| weight(value) >= f64::from(self.min_p)).count();
        let kept = kept.min(likely);
        let rank = running.partition_point(|&sum| sum <= f64::from(self.random) * running[kept]).min(kept);
        [index(rank), values[0].to_bits(), values[last].to_bits()]
    }
}
