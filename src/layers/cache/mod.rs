//! What a model remembers of the sequences that it is running.
//!
//! Keys and values lie in pages, which sequences take as they grow and give back when they end. The states of recurrent
//! layers lie in pages too. Each layer has one tensor of pages. It starts empty, and grows to at most twice the pages
//! that are then in use.

mod pages;
mod room;
mod snapshots;

use pages::{Content, PageTable, Pool};
use slab::Slab;
use snapshots::Snapshots;

use super::batch::Run;
use super::{Batch, Input};
use crate::base::{DType, Result};
use crate::device::Device;
use crate::ops::{Heads, PagedSpan, Spans, Stretches};
use crate::tensor::Tensor;

const PURPOSE: &str = "the KV cache";

/// What one mixer keeps in a cache's pages.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LayerState {
    /// The keys and values of each token that its `window` still sees.
    Paged { heads: Heads, window: Option<usize> },
    /// So many f32 values for a whole sequence.
    Recurrent { len: usize },
    /// It may still keep a tensor of its own for each sequence, such as the keys and values of an encoder's result.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SequenceId(usize);

#[derive(Clone, Default)]
struct Sequence {
    /// Whether what it holds is not finite, so that none of it may be used again.
    has_overflowed: bool,
    /// Its tokens in the cache, and the most that it may come to have.
    len: usize,
    most: usize,
    /// See [`Cache::announce`].
    text_len: usize,
    /// One for each pool of keys.
    tables: Vec<PageTable>,
    snapshots: Snapshots,
    /// One for each mixer. It is set for those that keep their own state.
    own: Vec<Option<Tensor>>,
}

/// The pages of one mixer.
struct Paged {
    /// The shape of one.
    page: Vec<usize>,
    dtype: DType,
    pool: usize,
    tensor: Option<Tensor>,
}

pub(crate) struct Cache {
    device: Device,
    /// One for each mixer.
    layers: Vec<Option<Paged>>,
    /// Those of keys, and then that of states if there is one.
    pools: Vec<Pool>,
    key_pools: usize,
    long_from: Option<usize>,
    sequences: Slab<Sequence>,
}

impl Cache {
    /// An empty cache in the type of `device`, for mixers that keep `states`.
    pub fn new(
        device: &Device,
        states: impl IntoIterator<Item = LayerState>,
        long_from: Option<usize>,
    ) -> Self {
        let page_of = |state| match state {
            LayerState::Paged { heads, window } => Some((
                Content::Keys { window },
                heads.cache_shape(1)[1..].to_vec(),
                device.stored(device.dtype()),
            )),
            LayerState::Recurrent { len } => Some((Content::States, vec![len], DType::F32)),
            LayerState::Nothing => None,
        };
        let wanted: Vec<_> = states.into_iter().map(page_of).collect();
        let mut pools: Vec<Pool> = Vec::new();
        for &(content, ..) in wanted.iter().flatten() {
            if pools.iter().all(|pool| pool.content != content) {
                pools.push(Pool::new(content));
            }
        }
        pools.sort_by_key(|pool| pool.content == Content::States);
        let mut place = |(content, page, dtype): (Content, Vec<usize>, DType)| {
            let pool =
                pools.iter().position(|pool| pool.content == content).expect("each content has a pool");
            let bytes = (page.iter().product::<usize>() * dtype.size()) as u64;
            pools[pool].page_bytes += bytes;
            pools[pool].widest_page_bytes = pools[pool].widest_page_bytes.max(bytes);
            Paged { page, dtype, pool, tensor: None }
        };
        let layers = wanted.into_iter().map(|layer| layer.map(&mut place)).collect();
        let key_pools = pools.iter().filter(|pool| pool.content != Content::States).count();
        Self { device: device.clone(), layers, pools, key_pools, long_from, sequences: Slab::new() }
    }

    /// The type of its keys and values.
    pub(super) fn dtype(&self) -> DType {
        self.device.dtype()
    }

    /// Whether a sequence can go back only to where it has kept a state; see [`mark`](Self::mark).
    pub fn is_recurrent(&self) -> bool {
        self.pools.len() > self.key_pools
    }

    /// Starts a sequence, which takes no memory yet.
    pub fn open(&mut self, most: usize) -> SequenceId {
        let tables = vec![PageTable::default(); self.key_pools];
        let own = vec![None; self.layers.len()];
        SequenceId(self.sequences.insert(Sequence { most, tables, own, ..Sequence::default() }))
    }

    /// Starts a sequence that has the same tokens as `other`, and shares their pages.
    pub fn fork(&mut self, other: SequenceId) -> SequenceId {
        let mut sequence = self.sequences[other.0].clone();
        for (pool, table) in self.pools.iter_mut().zip(&sequence.tables) {
            pool.hold(table.pages.iter().copied());
        }
        if let Some(pool) = self.pools.get_mut(self.key_pools) {
            sequence.snapshots = sequence.snapshots.share(pool);
        }
        SequenceId(self.sequences.insert(sequence))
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

    /// Has a sequence keep its last recurrent state up to `len`, so that it can go back there.
    pub fn mark(&mut self, id: SequenceId, len: usize) {
        self.sequences[id.0].snapshots.mark = len;
    }

    /// Whether what a sequence holds is of use to a text of `text_len` tokens.
    pub fn suits(&self, id: SequenceId, text_len: usize) -> bool {
        self.long_from.is_none_or(|from| (self.sequences[id.0].text_len >= from) == (text_len >= from))
    }

    /// Says how long the text is that a sequence runs, and gives how many of its tokens are kept.
    ///
    /// With LongRoPE, every token of a text of `long_from` or more turns by other angles. A sequence whose text
    /// crosses that length starts again, as in transformers.
    pub fn announce(&mut self, id: SequenceId, text_len: usize) -> usize {
        if !self.suits(id, text_len) {
            self.rewind(id, 0);
        }
        self.sequences[id.0].text_len = text_len;
        self.len(id)
    }

    pub fn mark_overflowed(&mut self, id: SequenceId) {
        self.sequences[id.0].has_overflowed = true;
    }

    /// The most of a sequence's first `len` tokens that can be continued.
    pub fn reach(&self, id: SequenceId, len: usize) -> usize {
        let sequence = &self.sequences[id.0];
        let len = if self.is_recurrent() { sequence.snapshots.reach(len) } else { sequence.len.min(len) };
        let has_keys = self.pools.iter().zip(&sequence.tables).all(|(pool, table)| pool.reaches(table, len));
        if has_keys && !sequence.has_overflowed { len } else { 0 }
    }

    /// Forgets all but the tokens within [`reach`](Self::reach), and gives how many those are.
    pub fn rewind(&mut self, id: SequenceId, len: usize) -> usize {
        let len = self.reach(id, len);
        let sequence = &mut self.sequences[id.0];
        sequence.len = len;
        if len == 0 {
            sequence.has_overflowed = false;
            sequence.own.fill(None);
        }
        for (pool, table) in self.pools.iter_mut().zip(&mut sequence.tables) {
            pool.truncate(table, len);
        }
        if let Some(pool) = self.pools.get_mut(self.key_pools) {
            sequence.snapshots.truncate(pool, len);
        }
        len
    }

    /// Notes that the first `len` tokens of a sequence are known to be good. Sliding and recurrent layers give back
    /// what they have left behind.
    pub fn settle(&mut self, id: SequenceId, len: usize) {
        let sequence = &mut self.sequences[id.0];
        for (pool, table) in self.pools.iter_mut().zip(&mut sequence.tables) {
            pool.slide(table, len);
        }
        if let Some(pool) = self.pools.get_mut(self.key_pools) {
            sequence.snapshots.settle(pool, len);
        }
    }

    /// How many pages a pool has in use, once a sequence has those for `count` more tokens.
    fn needed(&self, index: usize, id: SequenceId, count: usize) -> usize {
        let Sequence { len, tables, snapshots, .. } = &self.sequences[id.0];
        let pool = &self.pools[index];
        pool.used()
            + tables.get(index).map_or(snapshots.missing(), |table| pool.missing(table, *len, len + count))
    }

    /// Whether a sequence can take `count` more tokens without the cache's growing.
    pub fn has_room(&self, id: SequenceId, count: usize) -> bool {
        self.pools.iter().enumerate().all(|(index, pool)| self.needed(index, id, count) <= pool.capacity)
    }

    /// Gives a sequence the pages for `count` more tokens.
    pub fn reserve(&mut self, id: SequenceId, count: usize) -> Result<()> {
        for index in 0..self.pools.len() {
            self.grow(index, self.needed(index, id, count))?;
            let Sequence { len, tables, snapshots, .. } = &mut self.sequences[id.0];
            let Some(table) = tables.get_mut(index) else {
                snapshots.reserve(&mut self.pools[index]);
                continue;
            };
            let layers = self.layers.iter().flatten().filter(|layer| layer.pool == index);
            let copy = |old: usize, new: usize| {
                for tensor in layers.filter_map(|layer| layer.tensor.as_ref()) {
                    // A kernel cannot read and write one buffer.
                    let page = tensor.narrow(0, old, 1).copied(PURPOSE, tensor.dtype())?;
                    tensor.paste(PURPOSE, &page, 0, new)?;
                }
                Ok(())
            };
            self.pools[index].extend(table, [*len, *len + count], copy)?;
        }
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
            let Sequence { len, text_len, own, .. } = &self.sequences[id.0];
            let source_len = own.iter().flatten().next().map(|own| own.shape()[0]);
            let source = source_len.map(|len| Spans::dense(&self.device, 1, count, 0, len)).transpose()?;
            runs.push(Run { positions: *len..len + count, text_len: *text_len, sequence: Some(id), source });
        }
        let mut spans = Vec::new();
        for pool in 0..self.key_pools {
            let mut paged = Vec::new();
            for (run, (id, _)) in runs.iter().zip(counts) {
                let PageTable { first, pages } = &self.sequences[id.0].tables[pool];
                paged.push(PagedSpan { positions: run.positions.clone(), first_page: *first, pages });
            }
            spans.push(Spans::paged(&self.device, &paged)?);
        }
        let is_recurrent = self.is_recurrent();
        let mut slots = Vec::new();
        for &(id, count) in counts {
            let Sequence { len, snapshots, .. } = &mut self.sequences[id.0];
            *len += count;
            slots.extend(is_recurrent.then(|| (count, snapshots.step(*len))));
        }
        let stretches = is_recurrent.then(|| Stretches::new(&self.device, slots)).transpose()?;
        Ok(Batch { input, types: None, activations, recomputed_layers: 0, runs, spans, stretches })
    }

    /// The pages of a mixer, and the number of their pool.
    pub(super) fn memory_of(&self, mixer: usize) -> (&Tensor, usize) {
        let layer = self.layers[mixer].as_ref().expect("the mixer asked for pages");
        (layer.tensor.as_ref().expect("a batch has reserved pages"), layer.pool)
    }

    pub(super) fn own(&self, id: SequenceId, mixer: usize) -> Option<&Tensor> {
        self.sequences[id.0].own[mixer].as_ref()
    }

    pub(super) fn set_own(&mut self, id: SequenceId, mixer: usize, state: Tensor) {
        self.sequences[id.0].own[mixer] = Some(state);
    }
}
