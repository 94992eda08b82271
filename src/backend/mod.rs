//! Back ends run kernels on untyped buffers. They know nothing of tensors, shapes or pooling.

pub(crate) mod cpu;
pub(crate) mod gpu;
#[cfg(feature = "models")]
pub(crate) mod recorder;

use std::pin::Pin;

use crate::base::{BoxFuture, Result};
use crate::kernels::{BufferId, Kernel, Launch, Status};

/// Buffers are whole multiples of this many bytes, so that a vector load never leaves one.
pub(crate) const BUFFER_ALIGN: u64 = 16;

/// The status and the bytes that a read brings back.
pub(crate) type Reading = Pin<Box<dyn Future<Output = Result<(Status, Vec<u8>)>> + Send>>;

/// Each launch that was profiled, with its time in seconds.
pub(crate) type Timings = BoxFuture<'static, Result<Vec<(Kernel, f64)>>>;

/// Writes a part of a buffer. It gets the buffer's place in a list, the part's offset, which is a multiple of four, and
/// the part, which has at most 2 MiB. It may not use the device.
#[cfg(not(target_arch = "wasm32"))]
pub(crate) type Filler<'a> = dyn Fn(usize, usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// What a back end does. Calls take effect in the order they are made, but may wait in a queue until `flush` or `read`.
pub(crate) trait Executor: Send {
    /// A buffer with unspecified contents.
    fn allocate(&mut self, bytes: u64) -> Result<BufferId>;

    fn free(&mut self, buffer: BufferId);

    /// `offset` and the length of `data` are multiples of four.
    fn write(&mut self, buffer: BufferId, offset: u64, data: &[u8]) -> Result<()>;

    /// Has `filler` write the first so many bytes of each buffer in place, on all threads. A back end whose memory the
    /// host cannot write does nothing, and gives false.
    #[cfg(not(target_arch = "wasm32"))]
    fn fill(&mut self, _buffers: &[(BufferId, usize)], _filler: &Filler) -> Result<bool> {
        Ok(false)
    }

    fn run(&mut self, launch: &Launch) -> Result<()>;

    /// For what only a GPU can do: users' own WGSL, and sharing with a page.
    fn as_gpu(&mut self) -> Option<&mut gpu::Gpu> {
        None
    }

    /// Starts all queued work.
    fn flush(&mut self) -> Result<()>;

    /// Waits for all earlier work, then gives the status and the bytes asked for, if any.
    fn read(&mut self, range: Option<Range>) -> Result<Reading>;

    /// As `read`, for the log of bad lookups. It is far larger than the status, and seldom of interest.
    fn read_log(&mut self) -> Result<Reading>;

    /// Gives up the device, as if the system had taken it away.
    fn destroy(&mut self);

    fn counters(&self) -> Counters;

    /// Uses one of the candidates that a tuner chooses among wherever it applies, or with `None` goes back to the
    /// usual choices. A back end without a tuner has none.
    fn force(&mut self, _candidate: Option<usize>) {}

    /// Whether products take the tuner's winners, as they do at first, or the tiles that a new user gets.
    fn use_winners(&mut self, _on: bool) {}

    /// Stops using the variant that would run `launch`, because of `cause`. False if there is no other.
    fn give_way(&mut self, _launch: &Launch, _cause: &str) -> bool {
        false
    }

    /// How a GPU would run `launch`.
    #[cfg(feature = "models")]
    fn route(&self, _launch: &Launch) -> Option<Route> {
        None
    }

    /// A sentence for each variant that has given way.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// Starts to compile what these launches need, if anything is missing. The future waits for that. A variant
    /// that was refused gives way at the next call, which may then have more to compile.
    #[cfg(feature = "models")]
    fn prepare(&mut self, _launches: &[Launch]) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Times every launch from now on, or stops and gives the timings.
    fn profile(&mut self, on: bool) -> Result<Timings>;
}

/// The shader that a GPU takes for a launch.
#[cfg(feature = "models")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// The variant's, or the kernel's if it has only one.
    pub name: &'static str,
    /// The same for launches that share a pipeline.
    pub shader: u64,
    /// What [`Executor::force`] takes, to get this shader at other sizes too.
    pub candidate: Option<usize>,
}

/// Part of a buffer. Both numbers are multiples of four.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub buffer: BufferId,
    pub offset: u64,
    pub bytes: u64,
}

/// How a back end wants ops to cut up their work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cuts {
    /// Products with a weight `[n, k]` and at most this many rows use `matvec`.
    pub matvec_rows: usize,
    /// Where `b` lies as [k, n], and not as a weight does, products with at most this many rows use `matvec`.
    pub transposed_matvec_rows: usize,
    /// The most keys that attention takes in one range, for one query and for several.
    pub decode_keys: usize,
    pub prompt_keys: usize,
    /// The fewest workgroups that one query's attention should give at 256 keys. Zero asks for no more ranges.
    pub decode_workgroups: usize,
    /// The most values that one stage of a reduction folds into one; a multiple of four.
    pub reduce_span: usize,
    /// The length of the runs that the first pass of a sort puts in order.
    pub sort_run: usize,
    /// The most parts of a row that `top_k` first selects within.
    pub top_k_parts: usize,
}

/// What a back end has done since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    pub dispatches: u64,
    pub submissions: u64,
    pub bind_groups: u64,
    pub allocations: u64,
    /// The time spent handing work to the driver, which may wait there for earlier work.
    pub submit_seconds: f64,
    /// The variant of the latest matrix product, and its tile's rows and columns.
    pub product: (&'static str, Option<[u16; 2]>),
    /// The most multiply-adds in one submission.
    pub largest_submission: u64,
}
