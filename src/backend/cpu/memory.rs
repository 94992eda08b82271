//! The CPU back end's buffers.

use fearless_simd::{Level, dispatch};

use super::threads;
use crate::{Error, Result};

/// One core reads memory about a fifth faster from this many places at once than from one.
pub(super) const STREAMS: usize = 4;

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

/// Gives a function that reads `bytes` of memory on every core and does nothing else: the ceiling for decoding.
pub(crate) fn read_pass(bytes: u64) -> Result<impl FnMut()> {
    let mut memory = Memory::new(bytes)?;
    memory.bytes_mut().fill(1);
    Ok(move || {
        let read = |_, lines: &mut [Line]| {
            let share = lines.len() / STREAMS;
            std::hint::black_box(dispatch!(Level::new(), _ => {
                let mut all = [0; 16];
                for i in 0..share {
                    for stream in 0..STREAMS {
                        all.iter_mut().zip(&lines[stream * share + i].0).for_each(|(all, word)| *all |= word);
                    }
                }
                all
            }));
        };
        threads::enter(|| threads::for_chunks(&mut memory.0, 1 << 14, &read));
    })
}
