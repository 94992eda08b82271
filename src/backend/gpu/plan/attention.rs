//! Plans attention, its gradient and RoPE.
//!
//! These shaders run unchecked. Their indices follow from `p` and from the table of spans, which `ops::Spans`
//! builds on the host from lengths and page numbers that are in range. No tensor of a user's is an index.

use super::Plan;
use crate::backend::gpu::variant::Variant::*;
use crate::backend::gpu::variants::Variants;
use crate::kernels::{Attention, GradientOf, Kernel, Launch, PAGE_TOKENS, Rope};

const THREADS: u32 = 128;
/// The rows that a workgroup takes on a software adapter, one in each vector lane.
const SOFTWARE_ROWS: u32 = 8;

pub(super) fn attention<'a>(launch: &'a Launch, p: &'a Attention, variants: &Variants) -> Plan<'a> {
    let rotates = matches!(launch.kernel, Kernel::RopeAttention(_));
    let plan = operands(launch, p).with("ROTATES", rotates).aligned_if(p.value_dim.is_multiple_of(4), &["y"]);
    let plan = if rotates { plan.with("BACKWARDS", false) } else { plan };
    let wanted = match if p.queries == 1 { variants.decode_attention } else { variants.prompt_attention } {
        AttentionRows if !fits_registers(p, 256) && p.queries == 1 => AttentionWorkgroup,
        AttentionRows if !fits_registers(p, 256) => AttentionTiled,
        variant => variant,
    };
    let variant = variants.traits.usable(wanted);
    let plan = Plan { variant: Some(variant), ..plan };
    let (plan, threads, rows) = match variant {
        AttentionRows => (plan.file("attention_rows"), SOFTWARE_ROWS, SOFTWARE_ROWS),
        AttentionTiled => {
            let owned = p.value_dim.div_ceil(64).next_power_of_two();
            (plan.file("attention_tiled").with("OWNED", owned).with("SLICE_KEYS", 32 / owned), THREADS, 32)
        }
        _ => {
            let lanes = p.head_dim.max(p.value_dim).div_ceil(8).next_power_of_two().max(8);
            let plan = plan.file("attention_workgroup").with("LANES", lanes).with("LANE_BITS", lanes.ilog2());
            (with_octets(plan, p).with("SUBGROUPS", variant == AttentionSubgroup), THREADS, 1)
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
        .with("CAPPED", false)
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
    let wanted = if fits_registers(p, 128) { variants.attention_grad } else { AttentionGradTiled };
    let variant = variants.traits.usable(wanted);
    let plan = Plan { variant: Some(variant), ..plan.file(variant.name()) };
    let (plan, threads, rows) = if variant == AttentionGradRows {
        (plan, SOFTWARE_ROWS, SOFTWARE_ROWS)
    } else {
        let [quads, value_quads] = [p.head_dim, p.value_dim].map(|dim| dim.div_ceil(4));
        // The most rows that fit 16 KiB of workgroup memory, beside twice as many staged ones.
        let rows = (256 / (quads + value_quads).next_power_of_two()).min(8);
        let owned = (quads + u32::from(by_key) * value_quads).div_ceil(THREADS / rows);
        (plan.with("ROWS", rows).with("OTHERS", 2 * rows).with("OWNED", owned), THREADS, rows)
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
        .with("CAPPED", p.cap != 0.0)
        .unchecked();
    if launch.slot("cache").is_some() {
        return plan.aligned_if(p.head_dim.is_multiple_of(4), &["cache"]);
    }
    plan.aligned_if(on_quads(p.q, p.head_dim), &["q"])
        .aligned_if(on_quads(p.k, p.head_dim), &["keys"])
        .aligned_if(on_quads(p.v, p.value_dim), &["values"])
}

/// Marks the keys and values for loads of eight, where they allow it.
fn with_octets<'a>(plan: Plan<'a>, p: &Attention) -> Plan<'a> {
    let on_octets = |strides: [u32; 4], dim: u32| strides.iter().chain([&dim]).all(|n| n.is_multiple_of(8));
    if plan.shader.declarations.signature.place("cache").is_some() {
        return plan.wide_if(p.head_dim.is_multiple_of(8), &["cache"]);
    }
    plan.wide_if(on_octets(p.k, p.head_dim), &["keys"]).wide_if(on_octets(p.v, p.value_dim), &["values"])
}

/// The variants for software adapters unroll a whole head. Past `limit`, they would take minutes to compile.
fn fits_registers(p: &Attention, limit: u32) -> bool {
    p.head_dim.max(p.value_dim) <= limit
}

/// Roughly, the multiply-adds of a workgroup whose `rows` meet one range of `others`.
fn cost(p: &Attention, rows: u32, others: u32) -> u64 {
    u64::from(rows.max(8) * (p.head_dim + p.value_dim) * 2) * u64::from(p.range.min(others))
}
