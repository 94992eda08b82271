//! Which examples each step trains on.

use super::FinetuneOptions;

/// The order of one pass over the data.
#[derive(Default)]
pub(super) struct Order {
    pass: Option<usize>,
    examples: Vec<usize>,
}

impl Order {
    /// Of `count` examples, those of the step after `done` others. They depend on nothing else, so a run resumes
    /// exactly.
    pub fn batch(&mut self, count: usize, done: u32, options: &FinetuneOptions) -> &[usize] {
        let size = options.batch_size;
        let batches = count.div_ceil(options.batch_size);
        let pass = done as usize / batches;
        let batch = done as usize % batches;
        if self.pass.replace(pass) != Some(pass) {
            self.examples = (0..count).collect();
            for last in (1..count).rev().filter(|_| options.shuffle) {
                let random = u64::from(options.random(pass as u32, last));
                self.examples.swap(last, ((random * (last as u64 + 1)) >> 32) as usize);
            }
        }
        let rest = &self.examples[batch * size..];
        &rest[..size.min(rest.len())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pass_has_every_example_once_wherever_the_run_started() {
        let (options, mut order) = (FinetuneOptions::default().batch_size(4), Order::default());
        let batches: Vec<_> = (0..6).map(|done| order.batch(10, done, &options).to_vec()).collect();
        assert_ne!(batches[..3], batches[3..]);
        for pass in batches.chunks(3) {
            let mut examples = pass.concat();
            examples.sort();
            assert_eq!(examples, Vec::from_iter(0..10));
        }
        for (done, batch) in (0..).zip(&batches) {
            assert_eq!(Order::default().batch(10, done, &options), batch);
        }
    }
}
