//! Back ends run kernels on untyped buffers. They know nothing of tensors, shapes or pooling.

pub(crate) mod cpu;
pub(crate) mod gpu;
mod slots;

use crate::kernels::{BufferId, Launch, Status};
use crate::{BoxFuture, Result};

/// Buffers are whole multiples of this many bytes, so that a vector load never leaves one.
pub(crate) const BUFFER_ALIGN: u64 = 16;

/// The status and the bytes that a read brings back.
pub(crate) type Reading = BoxFuture<'static, Result<(Status, Vec<u8>)>>;

/// Calls take effect in the order they are made, but may wait in a queue until `flush` or `read`.
pub(crate) trait Backend: Send {
    /// A buffer with unspecified contents.
    fn allocate(&mut self, bytes: u64) -> Result<BufferId>;

    fn free(&mut self, buffer: BufferId);

    /// `offset` and the length of `data` are multiples of four.
    fn write(&mut self, buffer: BufferId, offset: u64, data: &[u8]) -> Result<()>;

    fn run(&mut self, launch: &Launch) -> Result<()>;

    /// Starts all queued work.
    fn flush(&mut self) -> Result<()>;

    /// Waits for all earlier work, then gives the status and the bytes asked for, if any.
    fn read(&mut self, range: Option<Range>) -> Result<Reading>;

    /// Gives up the device, as if the system had taken it away.
    fn destroy(&mut self);

    fn counters(&self) -> Counters;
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
pub(crate) struct Tuning {
    /// Products with at most this many rows use `matvec`.
    pub matvec_rows: usize,
    /// The most keys that attention takes in one range, for one query and for several.
    pub decode_span: usize,
    pub prompt_span: usize,
    /// The most values that one stage of a reduction folds into one; a multiple of four.
    pub reduce_span: usize,
    /// The variants in use, for reports.
    pub matmul: &'static str,
    pub matvec: &'static str,
}

/// What a back end has done since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    pub dispatches: u64,
    pub submissions: u64,
    pub bind_groups: u64,
    /// The most multiply-adds in one submission.
    pub largest_submission: u64,
}
