//! One text's way through the decoder, with its KV cache.

use std::sync::Arc;

use super::{Decoder, LayerSpec};
use crate::base::{DType, Result};
use crate::models::{PROMPT_CHUNK, Probe, Session};
use crate::ops::{Heads, LayerCache};
use crate::tensor::Tensor;

/// The most tokens that run at a time through a layer with this window: a quarter of it.
fn chunk_for(window: usize) -> usize {
    window.div_ceil(4).min(PROMPT_CHUNK)
}

/// The positions that a layer's cache has for a text of `capacity` tokens. A sliding layer keeps its window, and
/// room for the chunk that is being written.
fn ring(layer: &LayerSpec, capacity: usize) -> usize {
    layer.window.map_or(capacity, |window| capacity.min(window - 1 + chunk_for(window)))
}

impl Decoder {
    fn cache_bytes(&self, capacity: usize) -> u64 {
        let Heads { kv_heads, head_dim, .. } = self.spec.heads;
        let positions: u64 = self.spec.layers.iter().map(|layer| ring(layer, capacity) as u64).sum();
        positions * (2 * kv_heads * head_dim * self.device.dtype().size()) as u64
    }
}

pub(super) struct DecoderSession {
    decoder: Arc<Decoder>,
    activations: DType,
    caches: Vec<LayerCache>,
    /// The most tokens that can be fed.
    capacity: usize,
    /// The tokens in the cache, and the most that there have been since it was last empty.
    len: usize,
    written: usize,
}

impl DecoderSession {
    pub fn new(decoder: Arc<Decoder>, capacity: usize, activations: DType) -> Result<Self> {
        let Decoder { device, spec, .. } = &*decoder;
        device.check_room(decoder.cache_bytes(capacity), "the KV cache")?;
        let cache = |layer: &LayerSpec| {
            LayerCache::new(device, Heads { window: layer.window, ..spec.heads }, ring(layer, capacity))
        };
        let caches = spec.layers.iter().map(cache).collect::<Result<_>>()?;
        Ok(Self { decoder, activations, caches, capacity, len: 0, written: 0 })
    }

    fn feed_chunk(&mut self, ids: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let Decoder { device, spec, layers, .. } = &*self.decoder;
        let positions = self.len..self.len + ids.numel();
        let tables: Vec<_> =
            spec.ropes.iter().map(|rope| rope.table(device, positions.clone())).collect::<Result<_>>()?;
        let mut x = self.decoder.embed(ids, self.activations)?;
        self.written = self.written.max(positions.end);
        for ((layer, kind), cache) in layers.iter().zip(&spec.layers).zip(&mut self.caches) {
            let attend = |qkv: &Tensor| {
                cache.attend(qkv, &tables[kind.rope], layer.qk_norms.as_ref(), positions.start)
            };
            x = layer.forward(&x, attend, probe)?;
        }
        self.len = positions.end;
        Ok(x)
    }
}

impl Session for DecoderSession {
    fn reserve(&mut self, tokens: usize, most: usize) -> Result<()> {
        if tokens <= self.capacity {
            return Ok(());
        }
        let capacity = (2 * self.capacity).min(most).max(tokens);
        let more_bytes = self.decoder.cache_bytes(capacity) - self.cache_bytes();
        self.decoder.device.check_room(more_bytes, "a longer KV cache")?;
        for (cache, layer) in self.caches.iter_mut().zip(&self.decoder.spec.layers) {
            cache.grow(ring(layer, capacity))?;
        }
        self.capacity = capacity;
        Ok(())
    }

    fn feed(&mut self, ids: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let windows = self.decoder.spec.layers.iter().filter_map(|layer| layer.window);
        let (tokens, step) = (ids.numel(), windows.map(chunk_for).min().unwrap_or(PROMPT_CHUNK));
        let chunks = (0..tokens).step_by(step).map(|first| ids.narrow(0, first, step.min(tokens - first)));
        Tensor::join(&chunks.map(|chunk| self.feed_chunk(&chunk, probe)).collect::<Result<Vec<_>>>()?, 0)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.decoder.logits(hidden)
    }

    fn rewind(&mut self, len: usize) -> usize {
        self.len = self.len.min(len);
        if !self.caches.iter().all(|cache| cache.reaches(self.len, self.written)) {
            (self.len, self.written) = (0, 0);
        }
        self.len
    }

    fn cache_bytes(&self) -> u64 {
        self.decoder.cache_bytes(self.capacity)
    }
}
