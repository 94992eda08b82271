//! The CPU back end's buffers.

use crate::base::{Error, Result};

/// One core reads memory about a fifth faster from this many places at once than from one.
pub(super) const STREAMS: usize = 4;
/// How many bytes ahead each of them is asked for.
pub(super) const LOOKAHEAD: usize = 1536;

/// Asks for the cache line at `address`, which may be any. It keeps memory busy while a loop computes.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it is only a hint, which never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is only a hint, which never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As `prefetch`, for a line that should wait in the second-level cache, while a loop fills the first.
#[inline(always)]
pub(super) fn prefetch_later<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // Arm's first-level caches are large enough for both.
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// A buffer starts on a cache line and is whole lines long, so that no vector load straddles two.
const LINE: usize = 64;
/// One fault maps this much where the system has huge pages, in place of 512 faults.
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes. They are aligned by hand, because the allocator would write the zeros of an aligned block itself, on
/// one thread. It takes a plain block's from the system, and a page then costs nothing until it is first used.
#[derive(Default)]
pub(super) struct Memory {
    block: Vec<u8>,
    start: usize,
}

impl Memory {
    pub fn new(bytes: u64) -> Result<Self> {
        let is_huge = cfg!(target_os = "linux") && bytes >= HUGE_PAGE as u64;
        let align = if is_huge { HUGE_PAGE } else { LINE };
        let padded = usize::try_from(bytes.next_multiple_of(LINE as u64) + align as u64).ok();
        let block = padded.and_then(|padded| bytemuck::try_zeroed_vec::<u8>(padded).ok());
        let mut block = block.ok_or_else(|| Error::OutOfMemory {
            message: format!("the system refused {bytes} bytes; use a smaller model or context"),
        })?;
        let start = block.as_ptr().addr().wrapping_neg() % align;
        block.truncate(block.len() - align + start);
        #[cfg(target_os = "linux")]
        if is_huge {
            ask_for_huge_pages(&mut block[start..]);
        }
        Ok(Self { block, start })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.block[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.block[self.start..]
    }
}

/// Only for the huge pages that `bytes` fills, so that no more memory becomes resident. The system may decline.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(bytes: &mut [u8]) {
    let len = bytes.len() / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range is ours, and this advice changes how it is mapped and never what it holds.
    unsafe { libc::madvise(bytes.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_whole_lines_of_zeros() {
        for bytes in [16, 64, 80, HUGE_PAGE - 16, HUGE_PAGE, 3 * HUGE_PAGE + 16] {
            let memory = Memory::new(bytes as u64).unwrap();
            assert_eq!(memory.bytes().as_ptr().addr() % LINE, 0);
            assert!(memory.bytes() == vec![0; bytes.next_multiple_of(LINE)], "{bytes}");
        }
        assert!(matches!(Memory::new(1 << 62), Err(Error::OutOfMemory { .. })));
    }
}
