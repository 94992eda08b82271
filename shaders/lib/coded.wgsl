// Loads the compressed matrix `$`, whose layout `kernels/code.rs` describes. It offers what `matrix.wgsl` does.
// A vector holds one word of each of four rows, and a line is four vectors. Exceptions read as zero here.

// Eight columns of four rows, and which half of them is wanted.
struct $_Fetched {
    words: array<vec4u, OCTET_LINES>,
    scales: array<vec4u, SCALE_LINES>,
    second_half: bool,
}

const $_GROUP_LINES = SCALE_LINES + GROUP / 8u * OCTET_LINES;

// Where the four rows from `row` on start. Those past the last are zeros, or repeat earlier ones. The importer says
// how far apart a batch's matrices lie.
fn $_starts(batch: u32, row: u32, rows: u32) -> vec4u {
#if LOSSLESS
    let tile_lines = 1u + p.code.w / 8u * OCTET_LINES;
#else
    let tile_lines = p.code.w / GROUP * $_GROUP_LINES;
#end
    let quad = (batch * rows_of_a_matrix() + min(row, rows - 1u)) / 4u;
    return vec4u(quad / 4u * 4u * tile_lines + quad % 4u);
}

fn $_fetch(starts: vec4u, k: u32) -> $_Fetched {
#if LOSSLESS
    let group = starts.x;
    let octet = k / 8u;
#else
    let group = starts.x + k / GROUP * $_GROUP_LINES * 4u;
    let octet = k % GROUP / 8u;
#end
    var fetched: $_Fetched;
#unroll line SCALE_LINES
    fetched.scales[line] = $_stored(group + 4u * line);
#end
#unroll line OCTET_LINES
    fetched.words[line] = $_stored(group + 4u * (SCALE_LINES + octet * OCTET_LINES + line));
#end
    fetched.second_half = k % 8u == 4u;
    return fetched;
}

#if LOSSLESS
// The four rows' codes as the bits of f32 values, for each of four columns.
fn $_codes(fetched: $_Fetched, second_half: bool) -> array<vec4u, 4> {
    let words = fetched.words;
    let turned = (words[2] >> vec4u(12u)) | (words[2] << vec4u(20u));
    let spare = ((words[0] >> vec4u(4u)) & vec4u(0x07800780u))
        | ((words[1] >> vec4u(8u)) & vec4u(0x00780078u))
        | (turned & vec4u(0x80078007u));
    let first = select(words[0], words[2], second_half);
    let second = select(words[1], spare, second_half);
    let mask = vec4u(0x87ff0000u);
    return array((first << vec4u(16u)) & mask, first & mask, (second << vec4u(16u)) & mask, second & mask);
}

fn $_half(fetched: $_Fetched, second_half: bool) -> mat4x4f {
    let codes = $_codes(fetched, second_half);
    // A code is so small that it would underflow in any other product. Adding a zero that the compiler cannot see
    // through keeps it from taking the scale out of a sum.
    let zero = floats(vec4u(p.zero));
    var columns: mat4x4f;
#unroll d 4
    columns[d] = fma(floats(codes[d]), floats(fetched.scales[0]), zero);
#end
    return transpose(columns);
}
#else
fn $_half(fetched: $_Fetched, second_half: bool) -> mat4x4f {
    const BITS = 4u * OCTET_LINES;
    var scale = fetched.scales[0];
    var bias = fetched.scales[SCALE_LINES - 1u];
    if SCALE_LINES == 1u {
        scale = widen(SCALE_TYPE, scale & vec4u(0xffffu));
        bias = widen(SCALE_TYPE, bias >> vec4u(16u));
    }
    let later = fetched.words[OCTET_LINES - 1u] >> vec4u(4u * BITS % 32u);
    let word = select(fetched.words[0], later, second_half);
    var columns: mat4x4f;
#unroll d 4
    columns[d] = fma(vec4f((word >> vec4u(d * BITS)) & vec4u((1u << BITS) - 1u)), floats(scale), floats(bias));
#end
    return transpose(columns);
}
#end

fn $_unpack(fetched: $_Fetched) -> mat4x4f {
    return $_half(fetched, fetched.second_half);
}

fn $_block(starts: vec4u, k: u32) -> mat4x4f {
    return $_unpack($_fetch(starts, k));
}
