//! Arrays as PyTorch has them: strided views of memory that can be written in place. The Python package builds its
//! device on these. This module is not part of the crate's stable interface.
//!
//! A memory holds a node, which is a value that never changes as anyone can see it. Writing all of a memory gives it
//! another node, and writing a part copies the buffer first if anything else still reads it. Elementwise ops wait in
//! their nodes until a result is needed, and then a whole chain of them runs as one kernel.

mod array;
mod blocks;
mod fusion;
mod map;
mod node;
mod ops;
mod table;
mod write;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

pub use array::{Array, Memory};
pub use map::Input;
use node::Node;

use crate::base::{Result, lock};
use crate::device::Device;

/// A node that still waits after so many later ones is computed, which lets go of the buffers that it reads.
const MOST_WAITING: usize = 64;

/// The arrays of one device.
pub struct Arrays {
    device: Device,
    /// The latest elementwise nodes, oldest first.
    waiting: Mutex<VecDeque<Weak<Node>>>,
}

/// What a device has been asked to do so far.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Counts {
    /// Kernels that were run. A GPU runs one more for each submission.
    pub dispatches: u64,
    /// Times that the host has waited for the device.
    pub readbacks: u64,
}

impl Arrays {
    /// Without any array yet.
    pub fn new(device: Device) -> Self {
        Self { device, waiting: Mutex::default() }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Queues every elementwise op that is still waiting.
    pub fn settle(&self) -> Result<()> {
        // The newest first, since those may take in older ones that nothing else needs.
        loop {
            let Some(node) = lock(&self.waiting).pop_back() else { return Ok(()) };
            node.upgrade().map(|node| node.tensor(&self.device)).transpose()?;
        }
    }

    /// The counts up to the latest submission.
    pub fn counts(&self) -> Counts {
        Counts { dispatches: self.device.counters().dispatches, readbacks: self.device.readbacks() }
    }

    fn keep_waiting(&self, node: &Arc<Node>) -> Result<()> {
        let oldest = {
            let mut waiting = lock(&self.waiting);
            waiting.push_back(Arc::downgrade(node));
            if waiting.len() > MOST_WAITING { waiting.pop_front() } else { None }
        };
        oldest.and_then(|node| node.upgrade()).map(|node| node.tensor(&self.device)).transpose().map(drop)
    }
}
