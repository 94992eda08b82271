// Stores for the tensor `$`. One invocation owns each word: in a packed tensor `i` is even, and an odd
// `count` is allowed only where the tensor ends. In a wide tensor one invocation owns each eight values.

// Writes up to four stored values from `i` on.
fn $_put(i: u32, raw: vec4u, count: u32) {
#if $_PACKED
    let words = raw.xz | (raw.yw << vec2u(16u));
#if $_WIDE
    let old = $[$_inside(i / 8u)];
    $[i / 8u] = select(vec4u(words, old.zw), vec4u(old.xy, words), i % 8u == 4u);
#else
#if $_ALIGNED
    $[$_inside(i / 4u)] = words;
#else
    $[$_inside(i / 2u)] = words.x;
    if count > 2u { $[$_inside(i / 2u + 1u)] = words.y; }
#end
#end
#else
#if $_ALIGNED
    $[$_inside(i / 4u)] = raw;
#else
    $[$_inside(i)] = raw.x;
    if count > 1u { $[$_inside(i + 1u)] = raw.y; }
    if count > 2u { $[$_inside(i + 2u)] = raw.z; }
    if count > 3u { $[$_inside(i + 3u)] = raw.w; }
#end
#end
}

#if $_ALIGNED
#else
// Writes one stored value anywhere. In a packed tensor that takes two launches, for `half` 0 and 1, of which each
// writes only its own half of any word.
fn $_put_one(i: u32, raw: u32, half: u32) {
#if $_PACKED
    if i % 2u == half {
        $[i / 2u] = ($[i / 2u] & (0xffff0000u >> (half * 16u))) | (raw << (half * 16u));
    }
#else
    $[i] = raw;
#end
}
#end

// Rounds up to four results and writes them from `i` on.
fn $_store(i: u32, values: vec4f, count: u32) {
    $_put(i, narrow($_TYPE, bitcast<vec4u>(values), count), count);
}
