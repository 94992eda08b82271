// An invocation's share in staging the operand `$1`, of which a tile has $2 rows: up to TURNS blocks of 4×4.

const $1_BLOCKS = $2 * DEPTH / 16u;

var<private> $1_shares: array<Share, TURNS>;
var<private> $1_fetched: array<$1_Fetched, TURNS>;

// The tile starts at row `first` of `rows`. Neighbouring invocations follow the order of memory.
fn $1_deal(batch: u32, first: u32, rows: u32, local: u32) {
#unroll n TURNS
    let i = local + n * THREADS;
#if $1_ALONG_ROWS
    let place = vec2u(i % ($2 / 4u), i / ($2 / 4u));
#else
    let place = vec2u(i / (DEPTH / 4u), i % (DEPTH / 4u));
#end
    let exists = TURNS * THREADS == $1_BLOCKS || i < $1_BLOCKS;
    $1_shares[n] = Share(exists, place.x, place.y * 4u, $1_starts(batch, first + place.x * 4u, rows));
#end
}

// Starts to load the step at depth `k`. It is zero past the depth's end.
fn $1_fetch_step(k: u32) {
#unroll n TURNS
    $1_fetched[n] = $1_Fetched();
    if $1_shares[n].exists && k + $1_shares[n].depth < p.k {
        $1_fetched[n] = $1_fetch($1_shares[n].starts, k + $1_shares[n].depth);
    }
#end
}
