//! A back end that runs nothing, holds no memory, and keeps a list of what it was asked to run.

use std::sync::{Arc, Mutex};

use super::{Counters, Executor, Range, Reading, Timings};
use crate::base::{Result, lock};
use crate::kernels::{BufferId, Launch, Status};

#[derive(Default)]
pub(crate) struct Recording {
    pub launches: Vec<Launch>,
    /// By id. No id is used twice.
    pub buffers: Vec<RecordedBuffer>,
}

pub(crate) struct RecordedBuffer {
    pub bytes: u64,
    /// What the host wrote, and where.
    pub writes: Vec<(u64, Vec<u8>)>,
}

impl Recording {
    pub fn add_buffer(&mut self, bytes: u64) -> BufferId {
        self.buffers.push(RecordedBuffer { bytes, writes: Vec::new() });
        BufferId(self.buffers.len() - 1)
    }
}

pub(crate) struct Recorder(pub Arc<Mutex<Recording>>);

impl Executor for Recorder {
    fn allocate(&mut self, bytes: u64) -> Result<BufferId> {
        Ok(lock(&self.0).add_buffer(bytes))
    }

    fn free(&mut self, _: BufferId) {}

    fn write(&mut self, buffer: BufferId, offset: u64, data: &[u8]) -> Result<()> {
        lock(&self.0).buffers[buffer.0].writes.push((offset, data.to_vec()));
        Ok(())
    }

    fn run(&mut self, launch: &Launch) -> Result<()> {
        lock(&self.0).launches.push(*launch);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives zeros.
    fn read(&mut self, range: Option<Range>) -> Result<Reading> {
        let data = vec![0; range.map_or(0, |range| range.bytes as usize)];
        Ok(Box::pin(std::future::ready(Ok((Status::default(), data)))))
    }

    fn read_log(&mut self) -> Result<Reading> {
        self.read(None)
    }

    fn destroy(&mut self) {}

    fn counters(&self) -> Counters {
        Counters::default()
    }

    fn profile(&mut self, _: bool) -> Result<Timings> {
        Ok(Box::pin(std::future::ready(Ok(Vec::new()))))
    }
}
