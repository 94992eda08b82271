//! Makes a launch that reads a model's weights small, in a way that keeps its shader.

use crate::backend::recorder::Recording;
use crate::kernels::{Gather, Kernel, Launch, Matmul};

/// More than the largest tile has, and than the largest team loads at once. Both are multiples of eight.
const MOST_ROWS: u32 = 136;
const MOST_DEPTH: u32 = 1056;

/// `launch` on new and smaller buffers of `recording`, if it is large.
pub(super) fn shrink(launch: &Launch, recording: &mut Recording) -> Option<Launch> {
    let mut small = *launch;
    // The values in each of the first two slots, and in any other.
    let lens = match &mut small.kernel {
        Kernel::Matmul(p) | Kernel::Matvec(p) if p.m.max(p.n) > MOST_ROWS || p.k > MOST_DEPTH => product(p),
        Kernel::Gather(p) if p.total > MOST_ROWS => gather(p),
        _ => return None,
    };
    for (place, slot) in small.inputs.iter_mut().chain(&mut small.outputs).enumerate() {
        if let Some(binding) = slot {
            binding.buffer =
                recording.add_buffer(u64::from(lens[place.min(2)]) * binding.dtype.size() as u64);
        }
    }
    Some(small)
}

/// Shaders depend on whether a length is one, and on its remainder by eight.
fn shortened(len: u32, most: u32) -> u32 {
    len.min(most + len % 8)
}

fn product(p: &mut Matmul) -> [u32; 3] {
    let n = shortened(p.n, MOST_ROWS);
    p.y_stride = if p.y_stride == p.n { n } else { MOST_ROWS + 16 + p.y_stride % 8 };
    p.y_offset %= 8;
    p.batch = p.batch.min(2);
    p.m = shortened(p.m, MOST_ROWS);
    p.n = n;
    p.k = shortened(p.k, MOST_DEPTH);
    // An operand's rows may then overlap, which does a reader no harm.
    p.a = p.a.map(|stride| shortened(stride, MOST_DEPTH));
    p.b = p.b.map(|stride| shortened(stride, MOST_DEPTH));
    let reach = |[offset, batch, row, depth]: [u32; 4], rows| offset + batch + rows * row + p.k * depth + 1;
    let others = (p.batch * p.m * p.y_stride).max(p.k).max((p.m + 2 * p.y_stride) * p.rank);
    [reach(p.a, p.m), reach(p.b, p.n << p.gated), others]
}

fn gather(p: &mut Gather) -> [u32; 3] {
    *p = Gather { first: 0, rows: MOST_ROWS, total: MOST_ROWS, ..*p };
    let indices = p.outer * p.index_outer + p.count * p.index_count + p.inner * p.index_inner + 1;
    [p.outer * p.rows * p.inner, indices, p.outer * p.count * p.inner]
}
