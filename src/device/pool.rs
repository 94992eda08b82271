//! Reuses buffers, and accounts for memory.
//!
//! A back end runs its work in order, so a buffer can be handed out again as soon as its last tensor is
//! dropped, while earlier work on it is still queued.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::backend::{BUFFER_ALIGN, Executor};
use crate::base::{Error, Result};
use crate::kernels::BufferId;

/// An idle buffer is freed once this many readbacks have passed without a use for it.
const IDLE_READBACKS: u64 = 64;
/// How far idle buffers may take the pool past the most that was ever in use, besides an eighth of that.
const SLACK_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// Rounded up to a size class, and kept for reuse when dropped.
    Scratch,
    /// Weights and caches: of their exact size, and freed when dropped.
    Resident,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub id: BufferId,
    bytes: u64,
    lifetime: Lifetime,
}

/// The idle buffers of one size, each with the readback at which it became idle. Taking the lowest id makes a
/// repeated computation get the same buffers each time, and so hit the cache of bind groups.
struct Class {
    bytes: u64,
    idle: BinaryHeap<Reverse<(BufferId, u64)>>,
}

#[derive(Default)]
pub(super) struct Pool {
    /// Sorted by size. There are at most a few hundred.
    classes: Vec<Class>,
    idle_bytes: u64,
    scratch_bytes: u64,
    scratch_peak: u64,
    pub readbacks: u64,
    pub live_bytes: u64,
    /// Of live and idle buffers together.
    pub peak_bytes: u64,
    pub max_buffer_bytes: u64,
    pub budget: Option<u64>,
    /// For a recording, in which each tensor has a buffer of its own, of its very size.
    pub is_exact: bool,
}

impl Pool {
    pub fn new(max_buffer_bytes: u64, budget: Option<u64>) -> Self {
        Self { max_buffer_bytes: max_buffer_bytes / BUFFER_ALIGN * BUFFER_ALIGN, budget, ..Self::default() }
    }

    pub fn acquire(&mut self, backend: &mut dyn Executor, needed: u64, lifetime: Lifetime) -> Result<Block> {
        if needed > self.max_buffer_bytes {
            return Err(Error::TooLarge { bytes: needed, limit: self.max_buffer_bytes });
        }
        if self.is_exact {
            return Ok(Block { id: backend.allocate(needed)?, bytes: 0, lifetime: Lifetime::Resident });
        }
        let mut bytes = needed.max(1).next_multiple_of(BUFFER_ALIGN);
        let mut reused = None;
        if lifetime == Lifetime::Scratch {
            // Eight classes to each power of two.
            bytes =
                bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(256)).min(self.max_buffer_bytes);
            reused = self.class(bytes).idle.pop();
        }
        let id = match reused {
            Some(Reverse((id, _))) => {
                self.idle_bytes -= bytes;
                id
            }
            None => self.allocate(backend, bytes, lifetime)?,
        };
        self.live_bytes += bytes;
        if lifetime == Lifetime::Scratch {
            self.scratch_bytes += bytes;
            self.scratch_peak = self.scratch_peak.max(self.scratch_bytes);
        }
        self.peak_bytes = self.peak_bytes.max(self.live_bytes + self.idle_bytes);
        Ok(Block { id, bytes, lifetime })
    }

    pub fn release(&mut self, backend: &mut dyn Executor, block: Block) {
        self.live_bytes -= block.bytes;
        if block.lifetime == Lifetime::Resident {
            return backend.free(block.id);
        }
        self.scratch_bytes -= block.bytes;
        self.idle_bytes += block.bytes;
        let since = self.readbacks;
        self.class(block.bytes).idle.push(Reverse((block.id, since)));
    }

    /// Notes a readback, and frees what has been idle for long.
    pub fn age(&mut self, backend: &mut dyn Executor) {
        self.readbacks += 1;
        self.evict(backend, self.readbacks.saturating_sub(IDLE_READBACKS), 0);
    }

    /// Frees idle buffers, longest idle first, until they hold at most `bytes`.
    pub fn trim(&mut self, backend: &mut dyn Executor, bytes: u64) {
        while self.idle_bytes > bytes {
            let oldest =
                self.classes.iter().filter_map(|class| class.idle.iter().map(|idle| idle.0.1).min()).min();
            self.evict(backend, oldest.expect("idle bytes are in some class") + 1, bytes);
        }
    }

    /// Fails if `bytes` more would pass the budget.
    pub fn check_room(&self, bytes: u64, purpose: &str) -> Result<()> {
        match self.budget {
            Some(budget) if self.live_bytes.saturating_add(bytes) > budget => {
                let [bytes, free] = [bytes, budget.saturating_sub(self.live_bytes)].map(|n| n as f64 / 1e6);
                let way_out = "use a smaller model, context or batch, or a 16-bit type";
                let message = format!("{purpose} needs {bytes:.2} MB and {free:.2} MB is left; {way_out}");
                Err(Error::OutOfMemory { message })
            }
            _ => Ok(()),
        }
    }

    fn allocate(&mut self, backend: &mut dyn Executor, bytes: u64, lifetime: Lifetime) -> Result<BufferId> {
        self.check_room(bytes, "a tensor")?;
        let in_use = self.scratch_bytes + if lifetime == Lifetime::Scratch { bytes } else { 0 };
        let most = self.scratch_peak.max(in_use);
        let within_budget = self.budget.map_or(u64::MAX, |budget| budget - self.live_bytes - bytes);
        self.trim(backend, (most + most / 8 + SLACK_BYTES - in_use).min(within_budget));
        backend.allocate(bytes).or_else(|error| match error {
            Error::OutOfMemory { .. } if self.idle_bytes > 0 => {
                self.trim(backend, 0);
                backend.flush()?;
                backend.allocate(bytes)
            }
            error => Err(error),
        })
    }

    fn class(&mut self, bytes: u64) -> &mut Class {
        let at = self.classes.binary_search_by_key(&bytes, |class| class.bytes).unwrap_or_else(|at| {
            self.classes.insert(at, Class { bytes, idle: BinaryHeap::new() });
            at
        });
        &mut self.classes[at]
    }

    /// Frees buffers that became idle `before` a readback, largest first, while all hold more than `keep` bytes.
    fn evict(&mut self, backend: &mut dyn Executor, before: u64, keep: u64) {
        if self.idle_bytes <= keep {
            return;
        }
        for Class { bytes, idle } in self.classes.iter_mut().rev() {
            idle.retain(|&Reverse((id, since))| {
                let stays = since >= before || self.idle_bytes <= keep;
                if !stays {
                    self.idle_bytes -= *bytes;
                    backend.free(id);
                }
                stays
            });
        }
    }
}
