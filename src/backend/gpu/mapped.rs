//! Writes weights straight into the buffers that shaders read, where the host and the GPU share their memory.

use rayon::prelude::*;

use crate::backend::Filler;
use crate::base::{Error, Result};

/// Small enough to stay in a core's cache between the file and the buffer.
const PART_BYTES: usize = 1 << 20;

/// A storage buffer that is mapped until [`fill`] has run.
pub(super) fn create(device: &wgpu::Device, size: u64) -> wgpu::Buffer {
    use wgpu::BufferUsages as Usages;
    let usage = Usages::STORAGE | Usages::MAP_WRITE | Usages::COPY_SRC | Usages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: true })
}

/// Writes the first so many bytes of each buffer, and hands it to the GPU.
pub(super) fn fill(buffers: &[(wgpu::Buffer, usize)], filler: &Filler) -> Result<()> {
    let parts = buffers.iter().enumerate().flat_map(|(n, &(_, len))| {
        (0..len).step_by(PART_BYTES).map(move |offset| (n, offset, PART_BYTES.min(len - offset)))
    });
    // A mapping may only be written, and a filler also reads, so each part passes through a thread's own memory.
    let write = |scratch: &mut Vec<u8>, (n, offset, len): (usize, usize, usize)| {
        scratch.resize(len.next_multiple_of(4), 0);
        filler(n, offset, &mut scratch[..len])?;
        let range = offset as u64..(offset + scratch.len()) as u64;
        let view = buffers[n].0.get_mapped_range_mut(range);
        view.map_err(|error| Error::Gpu { message: error.to_string() })?.copy_from_slice(scratch);
        Ok(())
    };
    let outcome = parts.par_bridge().try_for_each_init(Vec::new, write);
    buffers.iter().for_each(|(buffer, _)| buffer.unmap());
    outcome
}
