// Loads eight neighbours of `$` from `i` on, in a row with `count` values left. Lanes past its end are zero.
// In a wide tensor that is one load of 16 bytes.
fn $_octet(i: u32, count: u32) -> mat2x4f {
#if $_WIDE
    let words = $[$_inside(i / 8u)];
    return mat2x4f($_widen(words.xy), $_widen(words.zw));
#else
    if count <= 4u {
        return mat2x4f($_head(i, count), vec4f());
    }
    return mat2x4f($_head(i, count), $_head(i + 4u, count - 4u));
#end
}
