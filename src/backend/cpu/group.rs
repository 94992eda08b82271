//! Sorts choices of experts into tiles.

use bytemuck::{cast_slice, cast_slice_mut};

use super::view::{Input, Output};
use crate::kernels::{Group, NONE};

pub(super) fn group(p: &Group, choices: Input, mut places: Output, sources: Output, routes: Output) {
    let [len, tiles, tile_rows] = [p.len, p.tiles, p.tile_rows].map(|n| n as usize);
    let choices: &[u32] = &cast_slice(choices.bytes)[..len];
    let sources = &mut cast_slice_mut(sources.bytes)[..tiles * tile_rows];
    let routes = &mut cast_slice_mut(routes.bytes)[..tiles];
    sources.fill(0);
    routes.fill(NONE);
    let mut by_expert = vec![Vec::new(); p.experts as usize];
    for (i, &expert) in (0..).zip(choices) {
        if let Some(own) = by_expert.get_mut(expert as usize) {
            own.push(i);
        }
    }
    let mut place = 0;
    for (expert, own) in (0..).zip(by_expert) {
        for i in own {
            places.put(i as usize, place as u32);
            sources[place] = i / p.chosen;
            routes[place / tile_rows] = expert;
            place += 1;
        }
        place = place.next_multiple_of(tile_rows);
    }
}
