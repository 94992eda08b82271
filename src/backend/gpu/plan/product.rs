//! Plans matrix products: their loads, their tile and their workgroups.

use super::Plan;
use crate::backend::gpu::choices::{Choices, Class};
use crate::backend::gpu::tiles::Tile;
use crate::backend::gpu::variant::Variant::{self, *};
use crate::backend::gpu::variants::Variants;
use crate::kernels::{Launch, MATVEC_ROWS, Matmul};

/// A matvec is bound by memory: a weight costs as much as this many multiply-adds in a matmul.
const WEIGHT_COST: u64 = 16;

/// `untuned` is the variant to use where no tile has won.
pub(super) fn product<'a>(
    launch: &'a Launch,
    p: &'a Matmul,
    untuned: Variant,
    variants: &Variants,
    choices: Option<&Choices>,
) -> Plan<'a> {
    let matvec = untuned.is_matvec();
    let mut plan = loads(launch, p, matvec);
    let along_rows = plan.shader.constants.contains(&("b_ALONG_ROWS", 1));
    let is_coded = p.code.is_some();
    plan.class = choices.filter(|_| !is_coded && p.matrices == 0).map(|_| Class::new(launch, p, along_rows));
    // Neighbouring words of a tile belong to different teams, which a subgroup would not load together.
    let untuned = if is_coded && untuned == MatvecSubgroup && !variants.forces_products() {
        MatvecWorkgroup
    } else {
        untuned
    };
    let winner = choices.zip(plan.class).and_then(|(choices, class)| choices.winner(class));
    let chosen = variants.forced_tile.filter(|tile| tile.variant.is_matvec() == matvec).or(winner);
    let tile = (chosen.filter(|tile| variants.traits.offers(tile.variant)))
        .unwrap_or_else(|| Tile::untuned(untuned, &variants.traits, p, along_rows && !is_coded));
    plan.tile = Some(tile);
    plan.variant = Some(tile.variant);

    let [mut rows, mut columns, mut threads] = [tile.rows, tile.columns, tile.threads].map(u32::from);
    let plan = match tile.variant {
        MatmulRegisters => plan.with("ROW_BLOCKS", rows / 4).with("COLUMN_BLOCKS", columns / threads / 4),
        MatmulTiled => {
            let blocks = rows * columns / 16 / threads;
            staged(plan, [rows, columns], if blocks == 1 { 32 } else { 16 }, threads)
                .with("ROW_BLOCKS", blocks.min(2))
                .with("COLUMN_BLOCKS", blocks.div_ceil(2))
        }
        MatmulCooperative => {
            let units = variants.traits.matrix_units.expect("it is offered only with them");
            // In f32 a step has 128 blocks, one for each of Apple's invocations.
            let depth = if units.half { rows / 2 } else { 1024 / rows };
            threads = 4 * units.lanes;
            staged(plan, [rows, columns], depth, threads)
                .with("COOPERATIVE", true)
                .with("HALF", units.half)
                .with("WIDE", units.side == 16)
                .with("SPAN", rows / 2 / units.side)
                .with("STEPS", depth / units.side)
        }
        _ => {
            let paired = tile.variant == MatvecRows && along_rows && !is_coded;
            rows = p.m.next_power_of_two().min(MATVEC_ROWS as u32);
            columns <<= u32::from(paired);
            teams(plan, p, tile)
                .with("ROWS", rows)
                .with("TWO_BLOCKS", paired || p.gated != 0)
                .with("PAIRED", paired)
        }
    };
    let plan = if matvec { plan } else { plan.file(tile.variant.name()) };
    let result_cost = u64::from(p.k << p.gated) * if matvec { WEIGHT_COST } else { 1 };
    let tiles = u64::from(p.batch * p.m.div_ceil(rows)) * u64::from(p.n.div_ceil(columns));
    plan.groups(threads, tiles, u64::from(rows * columns) * result_cost)
}

/// What `lib/staging.wgsl` needs.
fn staged(plan: Plan, [rows, columns]: [u32; 2], depth: u32, threads: u32) -> Plan {
    let turns = (rows.max(columns) * depth / 16).div_ceil(threads);
    plan.with("ROWS", rows).with("COLUMNS", columns).with("DEPTH", depth).with("TURNS", turns)
}

/// How a matvec's teams load and sum.
fn teams<'a>(plan: Plan<'a>, p: &Matmul, tile: Tile) -> Plan<'a> {
    let on_octets = |[offset, batch, row, depth]: [u32; 4]| {
        depth == 1 && [offset, batch, row, p.k].iter().all(|value| value.is_multiple_of(8))
    };
    // Software adapters load lane by lane, and gain nothing.
    let octets = p.code.is_some() || (tile.variant != MatvecRows && on_octets(p.a) && on_octets(p.b));
    plan.with("TEAMS", tile.columns / 4)
        .with("OCTETS", octets)
        .with("QUADS", 1 + u32::from(octets))
        .wide_if(octets, &["a", "b", "norm"])
        .aligned_if(p.rank.is_multiple_of(4), &["low", "up"])
        .with("GATED", p.gated)
        .with("SUBGROUPS", tile.variant == MatvecSubgroup)
        .with("SHARED", tile.variant == MatvecWorkgroup)
}

/// Finds the widest loads that each operand's strides allow.
fn loads<'a>(launch: &'a Launch, p: &'a Matmul, matvec: bool) -> Plan<'a> {
    // Each index follows from `p`, and is clamped or tested where a tile passes an edge. No product is empty.
    // A route is tested against the number of matrices.
    let is_coded = p.code.is_some();
    let mut plan = Plan::new(launch, p).unchecked().with("CODED", is_coded).with("ROUTED", p.matrices > 0);
    if is_coded {
        plan = plan.code(p.code).with("b_ALONG_ROWS", true).aligned(&["b"]);
        plan = plan.with("NORMED", launch.slot("norm").is_some());
    }
    let operands = [("a", "a_ALONG_ROWS", p.a, p.m, !matvec), ("b", "b_ALONG_ROWS", p.b, p.n, p.gated == 0)];
    for (slot, name, [offset, batch, row, depth], rows, by_rows) in
        operands.into_iter().take(2 - usize::from(is_coded))
    {
        let on_quads =
            |others: [u32; 2]| [offset, batch].iter().chain(&others).all(|value| value.is_multiple_of(4));
        let along_depth = depth == 1 && on_quads([row, p.k]);
        let along_rows = by_rows && !along_depth && row == 1 && on_quads([depth, rows]);
        plan = plan.with(name, along_rows);
        if along_depth || along_rows {
            plan = plan.aligned(&[slot]);
        }
    }
    if [p.n, p.y_offset, p.y_stride].iter().all(|value| value.is_multiple_of(4)) {
        plan = plan.aligned(&["bias", "residual", "y"]);
    }
    let ragged = !p.k.is_multiple_of(4);
    plan.with("RAGGED", ragged).aligned_if(matvec && !ragged, &["norm"])
}
