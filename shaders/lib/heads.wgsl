// Loads a part of the key that starts at `at` in `$1`, or of the value that does in `$2`.

fn key_quad(at: u32, quad: u32) -> vec4f {
    return $1_head(at + quad * 4u, HEAD_DIM - quad * 4u);
}

fn value_quad(at: u32, quad: u32) -> vec4f {
    return $2_head(at + quad * 4u, VALUE_DIM - quad * 4u);
}

// Past the head's end, these two give its last octet.

fn key_octet(at: u32, octet: u32) -> mat2x4f {
    let d = min(octet, (HEAD_DIM - 1u) / 8u) * 8u;
    return $1_octet(at + d, select(HEAD_DIM - d, 8u, HEAD_DIM % 8u == 0u));
}

fn value_octet(at: u32, octet: u32) -> mat2x4f {
    let d = min(octet, (VALUE_DIM - 1u) / 8u) * 8u;
    return $2_octet(at + d, select(VALUE_DIM - d, 8u, VALUE_DIM % 8u == 0u));
}
