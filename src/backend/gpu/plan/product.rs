//! Plans matrix products: their loads, their tile and their workgroups.

use super::Plan;
use crate::backend::gpu::choices::{Choices, Class};
use crate::backend::gpu::tiles::{Product, TILES, Tile};
use crate::backend::gpu::variants::Variants;
use crate::kernels::{Launch, MATVEC_ROWS, Matmul};

/// A matvec is bound by memory: a weight costs as much as this many multiply-adds in a matmul.
const WEIGHT_COST: u64 = 16;

/// `untuned` is the variant to use where no tile has won.
pub(super) fn product<'a>(
    launch: &'a Launch,
    p: &'a Matmul,
    untuned: Product,
    variants: &Variants,
    choices: &Choices,
) -> Plan<'a> {
    let matvec = untuned.is_matvec();
    let plan = loads(launch, p, matvec);
    let along_rows = plan.shader.constants.contains(&("b_ALONG_ROWS", 1));
    let result_cost = u64::from(p.k << p.gated) * if matvec { WEIGHT_COST } else { 1 };

    let dtypes = ["a", "b"].map(|name| launch.slot(name).expect("a product has two operands").dtype);
    let cost = u64::from(p.batch * p.m) * u64::from(p.n) * result_cost;
    let winner = choices.meet(Class::new(p, matvec, dtypes, along_rows), cost).map(|index| TILES[index]);
    let tile = (variants.forced_tile.filter(|tile| tile.product.is_matvec() == matvec).or(winner))
        .unwrap_or_else(|| Tile::untuned(untuned, &variants.traits, p, along_rows));

    let [mut rows, columns, mut threads] = [tile.rows, tile.columns, tile.threads].map(u32::from);
    if matvec {
        rows = p.m.next_power_of_two().min(MATVEC_ROWS as u32);
    }
    let staged =
        |plan: Plan<'a>, depth: u32| plan.with("ROWS", rows).with("COLUMNS", columns).with("DEPTH", depth);
    let paired = tile.product == Product::Rows && along_rows;
    let mut plan = match tile.product {
        Product::Registers => plan.with("ROW_BLOCKS", rows / 4).with("COLUMN_BLOCKS", columns / threads / 4),
        Product::Tiled => {
            let blocks = rows * columns / 16 / threads;
            staged(plan, if blocks == 4 { 16 } else { 32 })
                .with("ROW_BLOCKS", blocks.min(2))
                .with("COLUMN_BLOCKS", blocks.div_ceil(2))
        }
        Product::Cooperative => {
            let units = variants.traits.matrix_units.expect("it is offered only with them");
            let depth = if units.half { rows / 2 } else { 16 };
            threads = 4 * units.lanes;
            staged(plan, depth)
                .with("COOPERATIVE", true)
                .with("HALF", units.half)
                .with("WIDE", units.side == 16)
                .with("SPAN", rows / 2 / units.side)
                .with("STEPS", depth / units.side)
        }
        Product::Rows | Product::Workgroup | Product::Subgroup => plan
            .with("ROWS", rows)
            .with("TEAMS", columns / 4)
            .with("TWO_BLOCKS", paired || p.gated != 0)
            .aligned_if(p.rank.is_multiple_of(4), &["low", "up"])
            .with("PAIRED", paired)
            .with("GATED", p.gated)
            .with("SUBGROUPS", tile.product == Product::Subgroup)
            .with("SHARED", tile.product == Product::Workgroup),
    };
    if !matvec {
        plan = plan.variant(tile.product.name());
    }
    plan.tile = Some(tile);
    let columns = columns << u32::from(paired);
    let tiles = u64::from(p.batch * p.m.div_ceil(rows)) * u64::from(p.n.div_ceil(columns));
    plan.groups(threads, tiles, u64::from(rows * columns) * result_cost)
}

/// Finds the widest loads that each operand's strides allow.
fn loads<'a>(launch: &'a Launch, p: &'a Matmul, matvec: bool) -> Plan<'a> {
    // Each index follows from `p`, and is clamped or tested where a tile passes an edge. No product is empty.
    let mut plan = Plan::new(launch, p).unchecked();
    let operands = [("a", "a_ALONG_ROWS", p.a, p.m, !matvec), ("b", "b_ALONG_ROWS", p.b, p.n, p.gated == 0)];
    for (slot, name, [offset, batch, row, depth], rows, by_rows) in operands {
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
