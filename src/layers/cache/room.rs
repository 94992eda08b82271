//! How much memory a cache takes, and how far it may grow.

use super::pages::Pool;
use super::{Cache, PURPOSE};
use crate::base::{Error, Result};
use crate::device::Lifetime;
use crate::kernels::PAGE_TOKENS;
use crate::tensor::Tensor;

impl Cache {
    /// Gives a pool at least so many pages.
    pub(super) fn grow(&mut self, index: usize, needed: usize) -> Result<()> {
        let pool = &self.pools[index];
        if needed <= pool.capacity {
            return Ok(());
        }
        let spare_pages = (self.spare_bytes() / pool.page_bytes).min(u32::MAX.into()) as usize;
        let fitting = pool.capacity.saturating_add(spare_pages).min(self.most_pages_in_a_tensor(pool));
        if needed > fitting && self.sequences.len() > 1 {
            return Err(Error::OutOfMemory {
                message: format!("{PURPOSE} has no room for so many sequences"),
            });
        }
        let of_use: usize = self.sequences.iter().map(|(_, sequence)| pool.most_pages(sequence.most)).sum();
        let capacity = (2 * needed).min(of_use).min(fitting).max(needed);
        self.device.check_room((capacity - pool.capacity) as u64 * pool.page_bytes, PURPOSE)?;
        // A layer at a time, so that only one exists twice.
        for layer in self.layers.iter_mut().flatten().filter(|layer| layer.pool == index) {
            if layer.tensor.as_ref().is_some_and(|tensor| tensor.shape()[0] >= capacity) {
                continue;
            }
            let shape = [&[capacity], &layer.page[..]].concat();
            let grown = Tensor::allocate(PURPOSE, &self.device, &shape, layer.dtype, Lifetime::Resident)?;
            if let Some(old) = &layer.tensor {
                grown.paste(PURPOSE, old, 0, 0)?;
            }
            layer.tensor = Some(grown);
        }
        self.pools[index].grow_to(capacity);
        Ok(())
    }

    /// The bytes that it takes on the device.
    pub fn bytes(&self) -> u64 {
        self.pools.iter().map(|pool| pool.capacity as u64 * pool.page_bytes).sum::<u64>() + self.own_bytes()
    }

    /// Those of them that sequences hold.
    pub fn used_bytes(&self) -> u64 {
        self.pools.iter().map(|pool| pool.used() as u64 * pool.page_bytes).sum::<u64>() + self.own_bytes()
    }

    fn own_bytes(&self) -> u64 {
        let tensors = self.sequences.iter().flat_map(|(_, sequence)| sequence.own.iter().flatten());
        tensors.map(|tensor| (tensor.numel() * tensor.dtype().size()) as u64).sum()
    }

    /// Fails if the device has no room for a sequence of `tokens`, even with the cache to itself.
    pub fn check_room(&self, tokens: usize) -> Result<()> {
        for pool in &self.pools {
            let bytes = pool.most_pages(tokens) as u64 * pool.widest_page_bytes;
            if bytes > self.device.max_tensor_bytes() {
                return Err(Error::TooLarge { bytes, limit: self.device.max_tensor_bytes() });
            }
        }
        self.device.check_room(self.bytes_for(tokens).saturating_sub(self.bytes()), PURPOSE)
    }

    /// The longest sequence, up to `context`, that the cache has room for while leaving some for activations.
    pub fn most_tokens(&self, context: usize) -> usize {
        let room = self.bytes().saturating_add(self.spare_bytes());
        let fits = |tokens: usize| {
            let fits_tensors =
                self.pools.iter().all(|pool| pool.most_pages(tokens) <= self.most_pages_in_a_tensor(pool));
            fits_tensors && self.bytes_for(tokens) <= room
        };
        let mut fitting = 0;
        let mut too_many = context.div_ceil(PAGE_TOKENS) + 1;
        while too_many - fitting > 1 {
            let pages = fitting.midpoint(too_many);
            if fits(pages * PAGE_TOKENS) { fitting = pages } else { too_many = pages }
        }
        context.min(fitting * PAGE_TOKENS)
    }

    fn bytes_for(&self, tokens: usize) -> u64 {
        self.pools.iter().map(|pool| pool.most_pages(tokens) as u64 * pool.page_bytes).sum()
    }

    /// How much more it may take: up to three quarters in all of what the weights and other tensors leave.
    fn spare_bytes(&self) -> u64 {
        let Some(limit) = self.device.memory_limit() else { return u64::MAX };
        let available = limit.saturating_sub(self.device.live_bytes()) + self.bytes();
        // While a pool grows, one layer exists twice. With few layers, that would leave too little for activations.
        let share_of =
            |pool: &Pool| 0.9 * pool.page_bytes as f64 / (pool.page_bytes + pool.widest_page_bytes) as f64;
        let share = self.pools.iter().map(share_of).fold(0.75, f64::min);
        ((available as f64 * share) as u64).saturating_sub(self.bytes())
    }

    fn most_pages_in_a_tensor(&self, pool: &Pool) -> usize {
        (self.device.max_tensor_bytes() / pool.widest_page_bytes) as usize
    }
}
