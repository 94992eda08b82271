// Casts the side `$2`, a query or a key, in the role `$1` of attention's gradient.

fn $1_side(span: Span, kv_head: u32, i: u32) -> Side {
    return $2_side(span, kv_head, i);
}

fn $1_front(side: Side, quad: u32) -> vec4f {
    return $2_front(side, quad);
}

fn $1_back(side: Side, quad: u32) -> vec4f {
    return $2_back(side, quad);
}
