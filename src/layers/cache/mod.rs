//! What a model remembers of the sequences that it is running.
//!
//! Keys and values lie in pages, which sequences take as they grow and give back when they end. Each layer has one
//! tensor of pages. It starts empty, and grows to at most twice the pages that are then in use.

mod pages;

use pages::{PageTable, Pool};
use slab::Slab;

use super::batch::Run;
use super::{Batch, Input};
use crate::base::{DType, Error, Result};
use crate::device::{Device, Lifetime};
use crate::kernels::PAGE_TOKENS;
use crate::ops::{Heads, PagedSpan, Spans};
use crate::tensor::Tensor;

const PURPOSE: &str = "the KV cache";

/// What one mixer keeps in a cache.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LayerState {
    /// The keys and values of each token that its `window` still sees.
    Paged { heads: Heads, window: Option<usize> },
    /// A tensor of its own for each sequence, such as the keys and values of an encoder's result.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SequenceId(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Sound,
    /// What it holds is not finite, so none of it may be used again.
    Overflowed,
}

struct Sequence {
    status: Status,
    /// Its tokens in the cache, and the most that it may come to have.
    len: usize,
    most: usize,
    /// One for each pool.
    tables: Vec<PageTable>,
    /// One for each mixer. It is set for those that keep their own state.
    own: Vec<Option<Tensor>>,
}

/// The pages of one mixer.
struct Paged {
    heads: Heads,
    pool: usize,
    tensor: Option<Tensor>,
}

pub(crate) struct Cache {
    device: Device,
    /// One for each mixer.
    layers: Vec<Option<Paged>>,
    pools: Vec<Pool>,
    sequences: Slab<Sequence>,
}

impl Cache {
    /// An empty cache in the type of `device`, for mixers that keep `states`.
    pub fn new(device: &Device, states: impl IntoIterator<Item = LayerState>) -> Self {
        let mut pools: Vec<Pool> = Vec::new();
        let mut layers = Vec::new();
        for state in states {
            let LayerState::Paged { heads, window } = state else {
                layers.push(None);
                continue;
            };
            let pool = pools.iter().position(|pool| pool.window == window).unwrap_or_else(|| {
                pools.push(Pool::new(window));
                pools.len() - 1
            });
            let values: usize = heads.cache_shape(1).iter().product();
            let bytes = (values * device.stored(device.dtype()).size()) as u64;
            pools[pool].page_bytes += bytes;
            pools[pool].widest_page_bytes = pools[pool].widest_page_bytes.max(bytes);
            layers.push(Some(Paged { heads, pool, tensor: None }));
        }
        Self { device: device.clone(), layers, pools, sequences: Slab::new() }
    }

    /// The type of its keys and values.
    pub(super) fn dtype(&self) -> DType {
        self.device.dtype()
    }

    /// Starts a sequence, which takes no memory yet.
    pub fn open(&mut self, most: usize) -> SequenceId {
        let tables = vec![PageTable::default(); self.pools.len()];
        let own = vec![None; self.layers.len()];
        SequenceId(self.sequences.insert(Sequence { status: Status::Sound, len: 0, most, tables, own }))
    }

    /// Starts a sequence that has the same tokens as `other`, and shares their pages.
    pub fn fork(&mut self, other: SequenceId) -> SequenceId {
        let other = &self.sequences[other.0];
        let tables =
            self.pools.iter_mut().zip(&other.tables).map(|(pool, table)| pool.share(table)).collect();
        SequenceId(self.sequences.insert(Sequence { tables, own: other.own.clone(), ..*other }))
    }

    pub fn close(&mut self, id: SequenceId) {
        self.rewind(id, 0);
        self.sequences.remove(id.0);
    }

    /// How many tokens of a sequence have run.
    pub fn len(&self, id: SequenceId) -> usize {
        self.sequences[id.0].len
    }

    /// Says how long a sequence may become, so that the cache does not grow further than is of use.
    pub fn limit(&mut self, id: SequenceId, most: usize) {
        self.sequences[id.0].most = most;
    }

    pub fn mark_overflowed(&mut self, id: SequenceId) {
        self.sequences[id.0].status = Status::Overflowed;
    }

    /// Forgets all but the first `len` tokens of a sequence, or all of them if those cannot be continued.
    /// Gives how many are kept.
    pub fn rewind(&mut self, id: SequenceId, len: usize) -> usize {
        let sequence = &mut self.sequences[id.0];
        sequence.len = sequence.len.min(len);
        let reaches =
            self.pools.iter().zip(&sequence.tables).all(|(pool, table)| pool.reaches(table, sequence.len));
        if !reaches || sequence.status == Status::Overflowed || sequence.len == 0 {
            sequence.len = 0;
            sequence.status = Status::Sound;
            sequence.own.fill(None);
        }
        for (pool, table) in self.pools.iter_mut().zip(&mut sequence.tables) {
            pool.truncate(table, sequence.len);
        }
        sequence.len
    }

    /// Notes that the first `len` tokens of a sequence are known to be good. Sliding layers give back what they
    /// have left behind.
    pub fn settle(&mut self, id: SequenceId, len: usize) {
        for (pool, table) in self.pools.iter_mut().zip(&mut self.sequences[id.0].tables) {
            pool.slide(table, len);
        }
    }

    /// Whether a sequence can take `count` more tokens without the cache's growing.
    pub fn has_room(&self, id: SequenceId, count: usize) -> bool {
        let Sequence { len, tables, .. } = &self.sequences[id.0];
        self.pools
            .iter()
            .zip(tables)
            .all(|(pool, table)| pool.used() + pool.missing(table, *len, len + count) <= pool.capacity)
    }

    /// Gives a sequence the pages for `count` more tokens.
    pub fn reserve(&mut self, id: SequenceId, count: usize) -> Result<()> {
        let len = self.len(id);
        for index in 0..self.pools.len() {
            let pool = &self.pools[index];
            let needed = pool.used() + pool.missing(&self.sequences[id.0].tables[index], len, len + count);
            if needed > pool.capacity {
                self.grow(index, needed)?;
            }
            let layers = self.layers.iter().flatten().filter(|layer| layer.pool == index);
            let copy = |old: usize, new: usize| {
                for tensor in layers.filter_map(|layer| layer.tensor.as_ref()) {
                    // A kernel cannot read and write one buffer.
                    let page = tensor.narrow(0, old, 1).copied(PURPOSE, tensor.dtype())?;
                    tensor.paste(PURPOSE, &page, 0, new)?;
                }
                Ok(())
            };
            self.pools[index].extend(&mut self.sequences[id.0].tables[index], [len, len + count], copy)?;
        }
        Ok(())
    }

    fn grow(&mut self, index: usize, needed: usize) -> Result<()> {
        let pool = &self.pools[index];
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
            let shape = layer.heads.cache_shape(capacity);
            let grown =
                Tensor::allocate(PURPOSE, &self.device, &shape, self.device.dtype(), Lifetime::Resident)?;
            if let Some(old) = &layer.tensor {
                grown.paste(PURPOSE, old, 0, 0)?;
            }
            layer.tensor = Some(grown);
        }
        self.pools[index].grow_to(capacity);
        Ok(())
    }

    /// A batch that appends so many tokens to each of these sequences.
    pub fn batch(
        &mut self,
        counts: &[(SequenceId, usize)],
        input: Input,
        activations: DType,
    ) -> Result<Batch> {
        let mut runs = Vec::new();
        for &(id, count) in counts {
            self.reserve(id, count)?;
            let sequence = &self.sequences[id.0];
            let source_len = sequence.own.iter().flatten().next().map(|own| own.shape()[0]);
            let source = source_len.map(|len| Spans::dense(&self.device, 1, count, 0, len)).transpose()?;
            runs.push(Run { positions: sequence.len..sequence.len + count, sequence: Some(id), source });
        }
        let mut spans = Vec::new();
        for pool in 0..self.pools.len() {
            let mut paged = Vec::new();
            for (run, (id, _)) in runs.iter().zip(counts) {
                let PageTable { first, pages } = &self.sequences[id.0].tables[pool];
                paged.push(PagedSpan { positions: run.positions.clone(), first_page: *first, pages });
            }
            spans.push(Spans::paged(&self.device, &paged)?);
        }
        for &(id, count) in counts {
            self.sequences[id.0].len += count;
        }
        Ok(Batch { input, activations, recomputed_layers: 0, runs, spans })
    }

    /// The pages of a mixer, and the number of their pool.
    pub(super) fn pages(&self, mixer: usize) -> (&Tensor, usize) {
        let layer = self.layers[mixer].as_ref().expect("the mixer asked for pages");
        (layer.tensor.as_ref().expect("a batch has reserved pages"), layer.pool)
    }

    pub(super) fn own(&self, id: SequenceId, mixer: usize) -> Option<&Tensor> {
        self.sequences[id.0].own[mixer].as_ref()
    }

    pub(super) fn set_own(&mut self, id: SequenceId, mixer: usize, state: Tensor) {
        self.sequences[id.0].own[mixer] = Some(state);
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

    /// How much more it may take: three quarters in all of what the weights and other tensors leave.
    fn spare_bytes(&self) -> u64 {
        let Some(limit) = self.device.memory_limit() else { return u64::MAX };
        let available = limit.saturating_sub(self.device.live_bytes()) + self.bytes();
        (available / 4 * 3).saturating_sub(self.bytes())
    }

    fn most_pages_in_a_tensor(&self, pool: &Pool) -> usize {
        (self.device.max_tensor_bytes() / pool.widest_page_bytes) as usize
    }
}
