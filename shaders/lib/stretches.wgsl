// The table of a recurrent layer's sequences. `Stretch` in Rust explains each number.

const NONE = 0xffffffffu;

struct Stretch {
    first_row: u32,
    rows: u32,
    before: u32,
    after: u32,
}

fn load_stretch(i: u32) -> Stretch {
    let words = stretches_raw(4u * i + IOTA);
    return Stretch(words.x, words.y, words.z, words.w);
}

fn stretch_of(row: u32) -> Stretch {
    return load_stretch(stretches_raw_at(4u * p.stretches + row));
}
