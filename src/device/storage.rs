//! A buffer that goes back to its device's pool when dropped.

use std::sync::atomic::AtomicU64;

use super::Device;
use super::pool::{Block, Lifetime};
use crate::backend::Range;
use crate::base::Result;
use crate::kernels::BufferId;

/// Large reads go in slices, which bounds the staging memory.
const READ_SLICE: u64 = 16 << 20;

pub(crate) struct Storage {
    device: Device,
    block: Block,
    /// When it was last changed in place, in the time of the graph's nodes. Zero stands for never.
    pub changed_at: AtomicU64,
}

impl Storage {
    /// `bytes` of unspecified contents.
    pub fn new(device: &Device, bytes: u64, lifetime: Lifetime) -> Result<Self> {
        let state = &mut *device.lock();
        let block = state.pool.acquire(&mut *state.backend, bytes, lifetime)?;
        Ok(Self { device: device.clone(), block, changed_at: 0.into() })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn id(&self) -> BufferId {
        self.block.id
    }

    /// Writes from `offset`, a multiple of four. A ragged end is padded to a word with zeros.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let (words, rest) = data.split_at(data.len() / 4 * 4);
        let backend = &mut self.device.lock().backend;
        backend.write(self.id(), offset, words)?;
        if !rest.is_empty() {
            let mut last = [0; 4];
            last[..rest.len()].copy_from_slice(rest);
            backend.write(self.id(), offset + words.len() as u64, &last)?;
        }
        Ok(())
    }

    /// Has `filler` write the first so many bytes of some of a device's buffers in place, if the back end can.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn fill(parts: &[(&Self, usize)], filler: &crate::backend::Filler) -> Result<bool> {
        let Some((first, _)) = parts.first() else { return Ok(true) };
        let buffers: Vec<_> = parts.iter().map(|&(storage, len)| (storage.id(), len)).collect();
        first.device.lock().backend.fill(&buffers, filler)
    }

    /// Submits a read of the first `bytes`, a multiple of four, ahead of all later work, and without a turn for the tuner.
    pub fn peek(&self, bytes: u64) -> Result<crate::base::BoxFuture<'static, Result<Vec<u8>>>> {
        self.device.fetch(Some(Range { buffer: self.id(), offset: 0, bytes }))
    }

    /// Reads any range of bytes, after all queued work.
    pub async fn read(&self, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        if range.is_empty() {
            return self.peek(0)?.await;
        }
        let mut data = Vec::with_capacity((range.end - range.start) as usize);
        let end = range.end.next_multiple_of(4);
        for offset in (range.start / 4 * 4..end).step_by(READ_SLICE as usize) {
            let slice = Range { buffer: self.id(), offset, bytes: READ_SLICE.min(end - offset) };
            let bytes = self.device.readback(slice)?.await?;
            let wanted = range.start.saturating_sub(offset)..slice.bytes.min(range.end - offset);
            data.extend_from_slice(&bytes[wanted.start as usize..wanted.end as usize]);
        }
        Ok(data)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let state = &mut *self.device.lock();
        state.verdicts.forget(self.block.id);
        state.pool.release(&mut *state.backend, self.block);
    }
}
