//! Threefry-2x32 with 20 rounds, the twin of `shaders/lib/threefry.wgsl`.

/// Words `2 * pair` and `2 * pair + 1` of a stream.
#[inline(always)]
pub(crate) fn random_bits(key: [u32; 2], stream: u32, pair: u32) -> [u32; 2] {
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let mut a = pair.wrapping_add(keys[0]);
    let mut b = stream.wrapping_add(keys[1]);
    for n in 1..=5 {
        for bits in if n % 2 == 1 { [13, 15, 26, 6] } else { [17, 29, 16, 24] } {
            a = a.wrapping_add(b);
            b = b.rotate_left(bits) ^ a;
        }
        a = a.wrapping_add(keys[n % 3]);
        b = b.wrapping_add(keys[(n + 1) % 3]).wrapping_add(n as u32);
    }
    [a, b]
}

/// In [0, 1), in steps of 2^-24.
#[inline(always)]
pub(crate) fn unit_interval(bits: u32) -> f32 {
    (bits >> 8) as f32 / (1 << 24) as f32
}

#[test]
fn matches_the_published_answers() {
    assert_eq!(random_bits([0, 0], 0, 0), [0x6b20_0159, 0x99ba_4efe]);
    assert_eq!(random_bits([u32::MAX; 2], u32::MAX, u32::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
    assert_eq!(random_bits([0x1319_8a2e, 0x0370_7344], 0x85a3_08d3, 0x243f_6a88), [0xc492_3a9c, 0x483d_f7a0]);
}
