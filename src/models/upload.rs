//! Fills the device's tensors from a checkpoint.
//!
//! Natively, several threads read the files straight into the tensors' own memory, on the CPU back end and on Apple
//! silicon. Everywhere else the values pass through one buffer, a slice at a time.

use super::packer::Packer;
use super::pieces::{Origin, Piece, SLICE};
use crate::base::Result;
use crate::ops::Weight;
use crate::sources::{OnProgress, Progress};
use crate::tensor::Tensor;

/// Bytes uploaded between waits for the device. A browser would otherwise queue the whole model.
const BETWEEN_WAITS: u64 = 32 << 20;
/// Tensors are filled in place until they have this many bytes together, which keeps many threads busy. Then progress
/// is reported, and the device's other users get a turn.
#[cfg(not(target_arch = "wasm32"))]
const GROUP_BYTES: usize = 128 << 20;

/// A device tensor, and what fills it.
pub(super) struct Upload {
    pub tensor: Tensor,
    pub form: Form,
    /// The matrix of which it is a block, if it is one, and its number there.
    pub block: Option<(Weight, usize)>,
}

pub(super) enum Form {
    /// The pieces in order, with `shift` added to each value.
    Plain {
        pieces: Vec<Piece>,
        shift: f32,
    },
    Packed(Packer),
}

impl Upload {
    pub fn bytes(&self) -> usize {
        self.tensor.numel() * self.tensor.dtype().size()
    }

    /// Fills `into`, which holds at most a slice, with the tensor's bytes from `offset` on.
    async fn read(&self, origin: &Origin<'_>, offset: usize, into: &mut [u8]) -> Result<()> {
        let (pieces, shift) = match &self.form {
            Form::Plain { pieces, shift } => (pieces, *shift),
            Form::Packed(packer) => return packer.read(origin, offset, into).await,
        };
        let dtype = self.tensor.dtype();
        origin.read(pieces, offset / dtype.size(), dtype, into).await?;
        if shift != 0.0 {
            let mut values = dtype.decode_all(into);
            values.iter_mut().for_each(|value| *value += shift);
            into.copy_from_slice(&dtype.encode_all(&values));
        }
        Ok(())
    }

    /// The values in a slice. With whole tiles, none is made twice.
    fn slice(&self) -> usize {
        match &self.form {
            Form::Packed(packer) if packer.tile_bytes() <= 4 * SLICE => {
                SLICE - SLICE % (packer.tile_bytes() / 4)
            }
            _ => SLICE,
        }
    }
}

/// Fills every tensor.
pub(super) async fn upload(uploads: &[Upload], origin: &Origin<'_>, on_progress: &OnProgress) -> Result<()> {
    let total = uploads.iter().map(|upload| upload.bytes() as u64).sum();
    let report = |done| on_progress(Progress::Load { done, total });
    #[cfg(not(target_arch = "wasm32"))]
    if fill_in_place(uploads, origin, report)? {
        return Ok(());
    }
    stream(uploads, origin, report).await
}

/// False if the device's memory cannot be written in place.
#[cfg(not(target_arch = "wasm32"))]
fn fill_in_place(uploads: &[Upload], origin: &Origin, report: impl Fn(u64)) -> Result<bool> {
    let (mut rest, mut done) = (uploads, 0);
    while !rest.is_empty() {
        let (mut count, mut bytes) = (0, 0);
        while count < rest.len() && bytes < GROUP_BYTES {
            bytes += rest[count].bytes();
            count += 1;
        }
        let group;
        (group, rest) = rest.split_at(count);
        let tensors: Vec<_> = group.iter().map(|upload| &upload.tensor).collect();
        let read =
            |n: usize, offset, into: &mut [u8]| pollster::block_on(group[n].read(origin, offset, into));
        if !Tensor::fill_in_place(&tensors, &read)? {
            return Ok(false);
        }
        done += bytes as u64;
        report(done);
    }
    Ok(true)
}

async fn stream(uploads: &[Upload], origin: &Origin<'_>, report: impl Fn(u64)) -> Result<()> {
    let mut buffer = vec![0; SLICE * size_of::<f32>()];
    let (mut done, mut waited) = (0, 0);
    for upload in uploads {
        let Upload { tensor, .. } = upload;
        let dtype = tensor.dtype();
        for at in (0..tensor.numel()).step_by(upload.slice()) {
            let slice = &mut buffer[..upload.slice().min(tensor.numel() - at) * dtype.size()];
            upload.read(origin, at * dtype.size(), slice).await?;
            tensor.write(at, slice, dtype)?;
            done += slice.len() as u64;
            report(done);
            if done - waited >= BETWEEN_WAITS {
                tensor.home().synchronize().await?;
                waited = done;
            }
        }
    }
    Ok(())
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use std::ops::Range;
    use std::path::Path;
    use std::sync::{Arc, Mutex};

    use pollster::block_on;

    use super::*;
    use crate::base::{BoxFuture, DType};
    use crate::device::Lifetime;
    use crate::formats::{DiskFile, File};
    use crate::sources::Checkpoint;
    use crate::{Backend, Device, DeviceOptions};

    /// The stored tensors' names, types and lengths. They end within a word, a slice and a huge page.
    const STORED: [(&str, DType, usize); 3] =
        [("a", DType::BF16, SLICE + 3), ("b", DType::F32, 70_001), ("c", DType::BF16, 2 * SLICE + 1)];

    /// Every float type holds it, and one more than it. The period is a prime, so a misplaced slice shows.
    fn value(tensor: usize, i: usize) -> f32 {
        ((i + 40 * tensor) % 251) as f32
    }

    /// The CPU, a GPU that has no mapped buffers, and one that may have them.
    fn devices() -> [Device; 3] {
        [(Backend::Cpu, false), (Backend::Gpu, true), (Backend::Gpu, false)].map(|(backend, plain)| {
            block_on(Device::new(&DeviceOptions::default().backend(backend).default_limits(plain))).unwrap()
        })
    }

    fn save(path: &Path) {
        let device = block_on(Device::new(&DeviceOptions::default().backend(Backend::Cpu))).unwrap();
        let tensor = |n: usize| {
            let (name, dtype, len) = STORED[n];
            let values: Vec<_> = (0..len).map(|i| value(n, i)).collect();
            (name, device.with_dtype(dtype).tensor(&values, &[len]).unwrap())
        };
        block_on(crate::save(path, &[0, 1, 2].map(tensor))).unwrap();
    }

    /// The addresses that each read has filled.
    type Reads = Arc<Mutex<Vec<Range<usize>>>>;

    struct Watched(DiskFile, Reads);

    impl File for Watched {
        fn name(&self) -> &str {
            self.0.name()
        }

        fn size(&self) -> u64 {
            self.0.size()
        }

        fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
            self.1.lock().unwrap().push(into.as_ptr().addr()..into.as_ptr().addr() + into.len());
            self.0.read_at(offset, into)
        }
    }

    fn checkpoint(path: &Path) -> (Checkpoint, Reads) {
        let reads = Reads::default();
        let file = Watched(DiskFile::open(path).unwrap().unwrap(), reads.clone());
        let checkpoint = block_on(Checkpoint::of_file(Box::new(file))).unwrap();
        reads.lock().unwrap().clear();
        (checkpoint, reads)
    }

    /// A tensor that joins the stored ones of these numbers, each without its first value.
    fn joining(device: &Device, numbers: &[usize], dtype: DType, shift: f32) -> Upload {
        let piece = |&n: &usize| Piece { name: STORED[n].0.into(), values: 1..STORED[n].2 as u64 };
        let len = numbers.iter().map(|&n| STORED[n].2 - 1).sum::<usize>();
        let mut pieces: Vec<_> = numbers.iter().map(piece).collect();
        // One value goes in front, so that the others lie across words and the length is odd.
        pieces.insert(0, Piece { name: "a".into(), values: 7..8 });
        let tensor = Tensor::allocate("test", device, &[len + 1], dtype, Lifetime::Resident).unwrap();
        Upload { tensor, form: Form::Plain { pieces, shift }, block: None }
    }

    fn run(uploads: &[Upload], checkpoint: &Checkpoint) -> Result<()> {
        block_on(upload(uploads, &Origin::Stored(checkpoint), &(Arc::new(|_: Progress<'_>| ()) as _)))
    }

    #[test]
    fn every_value_reaches_its_place_in_any_type() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights.safetensors");
        save(&path);
        for device in devices() {
            let forms = [(DType::BF16, 0.0), (DType::F16, 0.0), (DType::F32, 1.0)];
            let uploads = forms.map(|(dtype, shift)| joining(&device, &[0, 1, 2], dtype, shift));
            run(&uploads, &checkpoint(&path).0).unwrap();
            for (Upload { tensor, .. }, (_, shift)) in uploads.into_iter().zip(forms) {
                let joined = (0..3).flat_map(|n| (1..STORED[n].2).map(move |i| value(n, i)));
                let expected = [value(0, 7)].into_iter().chain(joined).map(|value| value + shift);
                assert!(block_on(tensor.to_vec()).unwrap().into_iter().eq(expected), "{device:?} {shift}");
            }
        }
    }

    #[test]
    fn the_cpu_reads_into_the_tensor_itself_and_a_plain_gpu_into_one_buffer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights.safetensors");
        save(&path);
        for device in &devices()[..2] {
            let (checkpoint, reads) = checkpoint(&path);
            let uploads = [joining(device, &[0, 2], DType::BF16, 0.0)];
            run(&uploads, &checkpoint).unwrap();
            let mut reads = reads.lock().unwrap();
            reads.sort_by_key(|read| read.start);
            assert_eq!(reads.iter().map(Range::len).sum::<usize>(), uploads[0].bytes());
            match device.is_gpu() {
                false => assert!(reads.windows(2).all(|pair| pair[0].end == pair[1].start)),
                true => assert!(reads.iter().all(|read| read.end <= reads[0].start + 2 * SLICE)),
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_meanwhile_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights.safetensors");
        save(&path);
        let (checkpoint, _) = checkpoint(&path);
        std::fs::File::options().write(true).open(&path).unwrap().set_len(5 * SLICE as u64).unwrap();
        for device in devices() {
            let error = run(&[joining(&device, &[0, 1, 2], DType::BF16, 0.0)], &checkpoint).unwrap_err();
            assert!(error.to_string().contains("weights.safetensors: the file ends before"), "{error}");
            assert_eq!(block_on(device.ones(&[3]).unwrap().sum(None).unwrap().item()).unwrap(), 3.0);
        }
    }
}
