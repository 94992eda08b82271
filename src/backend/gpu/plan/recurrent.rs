//! Plans the kernels of recurrent layers.

use super::{Plan, THREADS};
use crate::backend::gpu::variants::Variants;
use crate::kernels::{DELTA_CHUNK, Delta, Launch, ShortConv};

pub(super) fn short_conv<'a>(launch: &'a Launch, p: &'a ShortConv) -> Plan<'a> {
    let rows = p.rows + p.stretches * (p.taps - 1);
    let on_quads = p.channels.is_multiple_of(4);
    Plan::new(launch, p)
        .with("GATED", p.gated)
        .aligned_if(on_quads, &["bias", "y"])
        .aligned_if(on_quads && p.pitch.is_multiple_of(4), &["x"])
        .aligned_if(on_quads && p.state_len.is_multiple_of(4), &["states"])
        .invocations(u64::from(rows) * u64::from(p.channels.div_ceil(4)), 5 * p.taps)
}

pub(super) fn delta_gates<'a>(launch: &'a Launch, p: &'a Delta) -> Plan<'a> {
    Plan::new(launch, p)
        .with("KEY_DIM", p.key_dim)
        .aligned(&["y"])
        .aligned_if(is_on_quads(p), &["qkv"])
        .invocations(u64::from(p.rows * p.heads), 2 * p.key_dim)
}

pub(super) fn delta_rule<'a>(launch: &'a Launch, p: &'a Delta, variants: &Variants) -> Plan<'a> {
    let quads = p.key_dim.div_ceil(4);
    // As many lanes, up to four, as share a column evenly.
    let (threads, lanes) =
        if variants.barriers { (THREADS, 1 << quads.trailing_zeros().min(2)) } else { (8, 1) };
    let tiles = p.value_dim.div_ceil(threads / lanes);
    let chunks = p.range.min(p.rows).div_ceil(DELTA_CHUNK as u32);
    Plan::new(launch, p)
        .with("KEY_DIM", p.key_dim)
        .with("LANES", lanes)
        .with("OWNED", quads / lanes)
        .with("SHARED", lanes > 1)
        .aligned(&["terms"])
        .aligned_if(is_on_quads(p), &["qkv"])
        .groups(
            threads,
            u64::from(p.stretches * p.heads) * u64::from(tiles),
            u64::from(threads / lanes * chunks * quads) * 256,
        )
}

/// Whether every query, key and value starts on a quad.
fn is_on_quads(p: &Delta) -> bool {
    p.key_dim.is_multiple_of(4) && p.value_dim.is_multiple_of(4)
}
