// What both variants of `top_k` share. Each part of each row gets its k largest values, largest first, and where
// they stand. NaN counts as largest, and of equal values the earlier wins.

// Where the `n`th part of all rows lies in `x`, as a half-open range.
fn part_range(n: u32) -> vec2u {
    return n / p.parts * p.len + (n % p.parts + vec2u(0u, 1u)) * p.len / p.parts;
}

fn bits_at(i: u32) -> vec4u {
    return widen(x_TYPE, vec4u(x_raw_at(i)));
}

// 64 bits, high word first, and different for every `i`.
fn key_of(i: u32) -> vec2u {
    return vec2u(ordered(bits_at(i)).x, ~i);
}

fn below(a: vec2u, b: vec2u) -> bool {
    return a.x < b.x || (a.x == b.x && a.y < b.y);
}

// Stores that `x[i]` has this rank in its part.
fn put(part: u32, rank: u32, i: u32) {
    values_put(part * p.k + rank, bits_at(i), 1u);
#if origins
    indices_put(part * p.k + rank, vec4u(origins_raw_at(i)), 1u);
#else
    indices_put(part * p.k + rank, vec4u(i % p.len), 1u);
#end
}
