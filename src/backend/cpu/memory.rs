//! The CPU back end's buffers.

use crate::base::{Error, Result};

/// One core reads memory about a fifth faster from this many places at once than from one.
pub(super) const STREAMS: usize = 4;
/// How many bytes ahead each of them is asked for.
pub(super) const LOOKAHEAD: usize = 768;

/// Asks for the cache line at `address`, which may be any. It keeps memory busy while a loop computes.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it is only a hint, which never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A cache line, so that no vector load straddles two.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u32; 16]);

#[derive(Default)]
pub(super) struct Memory(Vec<Line>);

impl Memory {
    pub fn new(bytes: u64) -> Result<Self> {
        let lines = usize::try_from(bytes.div_ceil(size_of::<Line>() as u64)).ok();
        let memory = lines.and_then(|lines| bytemuck::try_zeroed_vec(lines).ok());
        memory.map(Self).ok_or_else(|| Error::OutOfMemory {
            message: format!("the system refused {bytes} bytes; use a smaller model or context"),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
