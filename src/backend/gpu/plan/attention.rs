//! Plans attention, its gradient and RoPE.
//!
//! These shaders run unchecked. Their indices follow from `p` and from the table of spans, which `ops::Spans`
//! builds on the host from lengths and page numbers that are in range. No tensor of a user's is an index.

use super::Plan;
use crate::backend::gpu::variants::{AttentionVariant, Variants};
use crate::kernels::{Attention, GradientOf, Kernel, Launch, PAGE_TOKENS, Rope};

const THREADS: u32 = 128;
/// The rows that a workgroup takes on a software adapter, one in each vector lane.
const SOFTWARE_ROWS: u32 = 8;

pub(super) fn attention<'a>(launch: &'a Launch, p: &'a Attention, variants: &Variants) -> Plan<'a> {
    let rotates = matches!(launch.kernel, Kernel::RopeAttention(_));
    let plan = operands(launch, p).with("ROTATES", rotates).aligned_if(p.value_dim.is_multiple_of(4), &["y"]);
    let plan = if rotates { plan.with("BACKWARDS", false) } else { plan };
    let variant = if p.queries == 1 { variants.decode_attention } else { variants.prompt_attention };
    let variant = match variant {
        AttentionVariant::Rows if !fits_registers(p, 256) && p.queries == 1 => AttentionVariant::Workgroup,
        AttentionVariant::Rows if !fits_registers(p, 256) => AttentionVariant::Tiled,
        variant => variant,
    };
    let (plan, threads, rows) = match variant {
        AttentionVariant::Rows => (plan.variant("attention_rows"), SOFTWARE_ROWS, SOFTWARE_ROWS),
        AttentionVariant::Tiled => {
            let rows = tile_rows(p.head_dim.max(p.value_dim));
            let owned = p.value_dim.div_ceil(4).div_ceil(THREADS / rows);
            let plan = plan.variant("attention_tiled").with("ROWS", rows).with("KEYS", 2 * rows);
            (plan.with("OWNED", owned), THREADS, rows)
        }
        AttentionVariant::Workgroup | AttentionVariant::Subgroup => {
            let subgroups = variant == AttentionVariant::Subgroup;
            (plan.variant("attention_workgroup").with("SUBGROUPS", subgroups), THREADS, 1)
        }
    };
    let tiles = (p.queries * (p.heads / p.kv_heads)).div_ceil(rows);
    let groups = u64::from(p.splits) * u64::from(p.spans * p.kv_heads) * u64::from(tiles);
    plan.groups(threads, groups, cost(p, rows, p.keys))
}

pub(super) fn attention_merge<'a>(launch: &'a Launch, p: &'a Attention) -> Plan<'a> {
    let quads = u64::from(p.spans * p.queries * p.heads) * u64::from(p.value_dim.div_ceil(4));
    Plan::new(launch, p)
        .with("PAGED", false)
        .with("MASKED", false)
        .aligned_if(p.value_dim.is_multiple_of(4), &["partial", "y"])
        .unchecked()
        .invocations(quads, p.splits)
}

pub(super) fn attention_grad<'a>(
    launch: &'a Launch,
    of: GradientOf,
    p: &'a Attention,
    variants: &Variants,
) -> Plan<'a> {
    let by_key = of == GradientOf::Keys;
    let whole_quads = p.head_dim.is_multiple_of(4) && p.value_dim.is_multiple_of(4);
    let plan = operands(launch, p)
        .op(of as u32, GradientOf::NAMES)
        .with("BY_KEY", by_key)
        .aligned_if(p.value_dim.is_multiple_of(4), &["upstream"])
        .aligned_if(whole_quads && of != GradientOf::Scores, &["y"]);
    let (plan, threads, rows) =
        if variants.prompt_attention == AttentionVariant::Rows && fits_registers(p, 128) {
            (plan.variant("attention_grad_rows"), SOFTWARE_ROWS, SOFTWARE_ROWS)
        } else {
            let [quads, value_quads] = [p.head_dim, p.value_dim].map(|dim| dim.div_ceil(4));
            let rows = tile_rows(4 * (quads + value_quads)).min(8);
            let owned = (quads + u32::from(by_key) * value_quads).div_ceil(THREADS / rows);
            let plan = plan.variant("attention_grad_tiled").with("ROWS", rows).with("OTHERS", 2 * rows);
            (plan.with("OWNED", owned), THREADS, rows)
        };
    let query_rows = p.queries * (p.heads / p.kv_heads);
    let (owners, others) = if by_key { (p.keys, query_rows) } else { (query_rows, p.keys) };
    let groups = u64::from(p.spans * p.kv_heads) * u64::from(owners.div_ceil(rows));
    plan.groups(threads, groups, 2 * cost(p, rows, others))
}

pub(super) fn rope<'a>(launch: &'a Launch, p: &'a Rope) -> Plan<'a> {
    let pairs = p.rows * (p.heads + 2 * p.kv_heads) * p.head_dim / 2;
    Plan::new(launch, p)
        .with("PAGE_TOKENS", PAGE_TOKENS as u32)
        .with("BACKWARDS", p.backwards)
        .unchecked()
        .invocations(pairs.into(), 1)
}

/// What attention and its gradient know of the queries, keys, values and mask.
fn operands<'a>(launch: &'a Launch, p: &'a Attention) -> Plan<'a> {
    let on_quads = |strides: [u32; 4], dim: u32| strides.iter().chain([&dim]).all(|n| n.is_multiple_of(4));
    let plan = Plan::new(launch, p)
        .with("HEAD_DIM", p.head_dim)
        .with("VALUE_DIM", p.value_dim)
        .with("QUADS", p.head_dim.div_ceil(4))
        .with("VALUE_QUADS", p.value_dim.div_ceil(4))
        .with("PAGED", p.paged)
        .with("PAGE_TOKENS", PAGE_TOKENS as u32)
        .with("MASKED", launch.slot("mask").is_some())
        .unchecked();
    if launch.slot("cache").is_some() {
        return plan.aligned_if(p.head_dim.is_multiple_of(4), &["cache"]);
    }
    plan.aligned_if(on_quads(p.q, p.head_dim), &["q"])
        .aligned_if(on_quads(p.k, p.head_dim), &["keys"])
        .aligned_if(on_quads(p.v, p.value_dim), &["values"])
}

/// The variants for software adapters unroll a whole head. Past `limit`, they would take minutes to compile.
fn fits_registers(p: &Attention, limit: u32) -> bool {
    p.head_dim.max(p.value_dim) <= limit
}

/// The most rows of `width` values that fit 16 KiB of workgroup memory, beside twice as many staged ones.
fn tile_rows(width: u32) -> u32 {
    1024 / width.next_power_of_two().max(64)
}

/// Roughly, the multiply-adds of a workgroup whose `rows` meet one range of `others`.
fn cost(p: &Attention, rows: u32, others: u32) -> u64 {
    u64::from(rows.max(8) * (p.head_dim + p.value_dim) * 2) * u64::from(p.range.min(others))
}
