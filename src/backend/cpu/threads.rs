//! Spreads work over the cores. In wasm there is one.

#[cfg(not(target_arch = "wasm32"))]
mod pool {
    use std::sync::LazyLock;

    use rayon::prelude::*;

    use crate::base::Result;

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
        items.par_chunks_mut(chunk).enumerate().for_each(|(i, items)| work(i, items));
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
