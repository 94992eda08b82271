//! Makes a launch that reads a model's weights small, in a way that keeps its shader.

use crate::backend::recorder::Recording;
use crate::base::DType;
use crate::codes::{Exception, exception_table, pack, quantise};
use crate::kernels::{Code, Gather, Kernel, Launch, Matmul, TILE_ROWS};

/// More than the largest tile has, and than the largest team loads at once. They are whole tiles and whole groups of a
/// compressed matrix.
const MOST_ROWS: u32 = 144;
const MOST_DEPTH: u32 = 1152;

/// A compressed matrix always is, since made-up words would not be one.
pub(super) fn is_shrunk(launch: &Launch) -> bool {
    match launch.kernel {
        Kernel::Matmul(p) | Kernel::Matvec(p) => {
            p.code.is_some() || p.matrices > 0 || p.m.max(p.n) > MOST_ROWS || p.k > MOST_DEPTH
        }
        Kernel::Gather(p) => p.total > MOST_ROWS,
        Kernel::Unpack(_) => true,
        _ => false,
    }
}

/// `launch` on new and smaller buffers of `recording`, if it is one to shrink.
pub(super) fn shrink(launch: &Launch, recording: &mut Recording) -> Option<Launch> {
    let mut small = Some(*launch).filter(is_shrunk)?;
    // The values in each of the first two slots and in any other; and the weights' place, their code and their rows.
    let (lens, place, code, rows) = match &mut small.kernel {
        Kernel::Matmul(p) | Kernel::Matvec(p) => {
            (product(p), 1, p.code, p.matrices.max(1) * (p.n << p.gated))
        }
        Kernel::Gather(p) | Kernel::Unpack(p) => (gather(p), 0, p.code, p.rows),
        _ => return None,
    };
    for (place, slot) in small.inputs.iter_mut().chain(&mut small.outputs).enumerate() {
        if let Some(binding) = slot {
            binding.buffer =
                recording.add_buffer(u64::from(lens[place.min(2)]) * binding.dtype.size() as u64);
        }
    }
    if code.is_some() {
        // Its exceptions come next.
        for (slot, words) in small.inputs[place..].iter_mut().zip(made_up(code, rows as usize)) {
            let Some(binding) = slot else { continue };
            binding.buffer = recording.add_buffer(4 * words.len() as u64);
            recording.buffers[binding.buffer.0].writes.push((0, bytemuck::cast_slice(&words).to_vec()));
        }
    }
    Some(small)
}

/// The tiles and the exceptions of a matrix.
fn made_up(code: Code, rows: usize) -> [Vec<u32>; 2] {
    let width = code.width as usize;
    let mut lines = vec![[0; TILE_ROWS]; rows.div_ceil(TILE_ROWS) * code.tile_lines()];
    let mut exceptions = Vec::new();
    for (first, tile) in (0..).step_by(TILE_ROWS).zip(lines.chunks_mut(code.tile_lines())) {
        let mut values =
            DType::F32.decode_all(&super::replay::made_up(DType::F32, 4 * TILE_ROWS * width, first));
        if code.is_lossless() {
            // A real exception is too small for its loss to show, so some rows get one of 4.
            let places = [0, 5, 10, 15].map(|row| (row, (first as usize + 7 * row) % width));
            places.iter().for_each(|(row, column)| values[row * width + column] = 0.0);
            exceptions.extend(places.map(|(row, column)| Exception {
                row: first + row as u32,
                column: column as u32,
                bits: 0x4080,
            }));
            exceptions.extend(pack(
                &bytemuck::pod_collect_to_vec(&DType::BF16.encode_all(&values)),
                first,
                tile,
            ));
        } else {
            quantise(code, &values, tile).expect("they are small");
        }
    }
    exceptions.retain(|exception| (exception.row as usize) < rows);
    [lines.into_flattened(), exception_table(exceptions, rows).expect("they are few")]
}

/// Shaders depend on whether a length is one, and on its remainder by eight.
fn shortened(len: u32, most: u32) -> u32 {
    len.min(most + len % 8)
}

fn product(p: &mut Matmul) -> [u32; 3] {
    let n = shortened(p.n, MOST_ROWS);
    p.y_stride = if p.y_stride == p.n { n } else { MOST_ROWS + 16 + p.y_stride % 8 };
    p.y_offset %= 8;
    p.batch = p.batch.min(if p.matrices > 0 { 8 } else { 2 });
    p.m = shortened(p.m, MOST_ROWS);
    p.n = n;
    p.k = shortened(p.k, MOST_DEPTH);
    p.code = Code { width: p.code.width.min(p.k), group: p.code.group.min(p.k), ..p.code };
    // An operand's rows may then overlap, which does a reader no harm.
    p.a = p.a.map(|stride| shortened(stride, MOST_DEPTH));
    p.b = p.b.map(|stride| shortened(stride, MOST_DEPTH));
    if p.matrices > 0 {
        // Made-up routes are below four, so some of them miss.
        (p.first_matrix, p.matrices) = (1, 2);
        p.b[1] = if p.code.is_some() { p.n << p.gated } else { p.b[1] };
    }
    let reach = |[offset, batch, row, depth]: [u32; 4], matrices: u32, rows| {
        offset + matrices * batch + rows * row + p.k * depth + 1
    };
    let others = (p.batch * p.m * p.y_stride).max(p.k).max((p.m + 2 * p.y_stride) * p.rank);
    [reach(p.a, p.batch, p.m), reach(p.b, 1, p.n << p.gated), others]
}

fn gather(p: &mut Gather) -> [u32; 3] {
    *p = Gather { first: 0, rows: MOST_ROWS, total: MOST_ROWS, ..*p };
    let indices = p.outer * p.index_outer + p.count * p.index_count + p.inner * p.index_inner + 1;
    [p.outer * p.rows * p.inner, indices, indices.max(p.outer * p.count * p.inner)]
}
