//! Spreads work over the cores. In wasm there is one.

#[cfg(not(target_arch = "wasm32"))]
mod pool {
    use std::sync::{LazyLock, Mutex};

    use rayon::prelude::*;

    use crate::backend::cpu::crew;
    use crate::base::{Result, lock};

    /// Our own, so that a program's rayon jobs never run in the middle of a kernel. `RAYON_NUM_THREADS` sizes it.
    static POOL: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|i| format!("brainfloat-{i}"));
        builder.build().expect("the system can start a thread")
    });

    pub fn count() -> usize {
        POOL.current_num_threads()
    }

    /// Runs `work` on the pool, without waiting for it.
    pub fn start(work: impl FnOnce() + Send + 'static) {
        POOL.spawn(work);
    }

    /// Calls `work` with each job, in parallel, and waits. The jobs start in their order, until one fails.
    pub fn try_each<T: Send>(
        jobs: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Send + Sync,
    ) -> Result<()> {
        POOL.install(|| jobs.par_bridge().try_for_each(work))
    }

    /// Calls `work` with each chunk and its number, in parallel. Call it inside [`start`].
    pub fn for_chunks<T: Send>(items: &mut [T], chunk: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
        if items.len() <= chunk {
            return work(0, items);
        }
        let chunks: Vec<_> = items.chunks_mut(chunk).map(Mutex::new).collect();
        let job = |i: usize| work(i, &mut lock(&chunks[i]));
        if !crew::lead(chunks.len(), &job) {
            (0..chunks.len()).into_par_iter().for_each(job);
        }
    }
}

#[cfg(target_arch = "wasm32")]
mod pool {
    pub fn count() -> usize {
        1
    }

    pub fn start(work: impl FnOnce() + Send + 'static) {
        work();
    }

    pub fn for_chunks<T: Send>(items: &mut [T], chunk: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
        items.chunks_mut(chunk).enumerate().for_each(|(i, items)| work(i, items));
    }
}

#[cfg(not(target_arch = "wasm32"))]
pub(super) use pool::try_each;
pub(super) use pool::{count, for_chunks, start};

/// How many items make a job worth handing to another core, if each touches `values` values.
pub(super) fn grain(values: usize) -> usize {
    (1_usize << 15).div_ceil(values.max(1))
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
fn every_chunk_is_done_once_also_when_nested_and_a_panic_reaches_the_caller() {
    let (sender, outcomes) = std::sync::mpsc::channel();
    for _ in 0..3 {
        let sender = sender.clone();
        start(move || {
            let mut counts = vec![0; 1000];
            for round in 0..2000 {
                for_chunks(&mut counts, 90 + round % 400, &|_, outer| {
                    for_chunks(outer, 50 + round % 7 * 100, &|_, inner| {
                        inner.iter_mut().for_each(|count| *count += 1)
                    });
                });
            }
            let failing = std::panic::catch_unwind(|| for_chunks(&mut [0; 4], 1, &|i, _| assert_ne!(i, 2)));
            sender.send(counts == [2000; 1000] && failing.is_err()).unwrap();
        });
    }
    assert!(outcomes.iter().take(3).all(|is_right| is_right));
}
