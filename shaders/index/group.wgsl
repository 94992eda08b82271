// Sorts choices of experts into tiles, in one workgroup. An invocation takes an expert: it counts its choices, and
// once all have, lays them out behind the tiles of the experts before it.

var<workgroup> tile_counts: array<u32, MAX_EXPERTS>;

fn tiles_before(expert: u32) -> u32 {
    var tiles = 0u;
    for (var other = 0u; other < expert; other++) {
        tiles += tile_counts[other];
    }
    return tiles;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) local: u32) {
    for (var expert = local; expert < p.experts; expert += THREADS) {
        var count = 0u;
        for (var i = 0u; i < p.len; i++) {
            count += u32(choices_raw_at(i) == expert);
        }
        tile_counts[expert] = ceil_div(count, p.tile_rows);
    }
    workgroupBarrier();

    for (var expert = local; expert < p.experts; expert += THREADS) {
        var place = tiles_before(expert) * p.tile_rows;
        for (var i = 0u; i < p.len; i++) {
            if choices_raw_at(i) == expert {
                places_put_one(i, place, 0u);
                sources_put_one(place, i / p.chosen, 0u);
                routes_put_one(place / p.tile_rows, expert, 0u);
                place++;
            }
        }
        for (; place % p.tile_rows != 0u; place++) {
            sources_put_one(place, 0u, 0u);
        }
    }
    let used = tiles_before(p.experts);
    for (var tile = used + local; tile < p.tiles; tile += THREADS) {
        routes_put_one(tile, 0xffffffffu, 0u);
    }
    for (var place = used * p.tile_rows + local; place < p.tiles * p.tile_rows; place += THREADS) {
        sources_put_one(place, 0u, 0u);
    }
}
