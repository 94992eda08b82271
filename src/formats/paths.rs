//! The public ways to tensor files on the local disk.

use std::path::Path;

use super::disk::AtomicFile;
use super::values::file_type;
use super::write::{begin, save_to};
use super::{Conversion, DiskFile, Inspection, Metadata, SLICE, Sink, TensorFile};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::tensor::Tensor;

/// Saves named tensors with every bit, as safetensors or `.npy` by the path's extension.
/// An npy holds exactly one tensor, and not its name.
///
/// The file appears whole or not at all, so a failure leaves an older one as it was.
///
/// ```
/// # pollster::block_on(async {
/// # let device = brainfloat::Device::new(&Default::default()).await?;
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("weights.safetensors");
/// brainfloat::save(&path, &[("w", device.tensor(&[1.0, 2.5], &[2])?)]).await?;
///
/// let (name, w) = &device.load(&path).await?[0];
/// assert_eq!((name.as_str(), w.to_vec().await?), ("w", vec![1.0, 2.5]));
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub async fn save(path: impl AsRef<Path>, tensors: &[(impl AsRef<str>, Tensor)]) -> Result<()> {
    save_with_metadata(path, tensors, &Metadata::new()).await
}

/// As [`save`], with text that [`TensorFile::metadata`] gives back. Only safetensors can hold it.
pub async fn save_with_metadata(
    path: impl AsRef<Path>,
    tensors: &[(impl AsRef<str>, Tensor)],
    metadata: &Metadata,
) -> Result<()> {
    let mut file = AtomicFile::create(path.as_ref())?;
    save_to(&mut file, tensors, metadata).await?;
    file.finish()
}

/// Tensors from files.
impl Device {
    /// Loads every tensor of a safetensors or `.npy` file, in the file's order.
    /// [`TensorFile::load`] loads just one, and says what becomes of each type.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
        TensorFile::open(path)?.load_all(self).await
    }
}

impl TensorFile {
    /// Opens a file and checks its header. Its content tells its format, not its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = DiskFile::open(path)?.ok_or_else(|| Error::not_found(path.display(), "no such file"))?;
        at_once(Self::new(Box::new(file)))
    }
}

/// Finds the range of each tensor in a safetensors or `.npy` file, which may be larger than memory.
///
/// ```
/// # pollster::block_on(async {
/// # let device = brainfloat::Device::new(&Default::default()).await?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("w.npy");
/// brainfloat::save(&path, &[("w", device.tensor(&[-2.0, 131072.0], &[2])?)]).await?;
///
/// let w = &brainfloat::inspect(&path)?.tensors[0];
/// assert_eq!((w.min, w.over_f16), (Some(-2.0), Some(1)));
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub fn inspect(path: impl AsRef<Path>) -> Result<Inspection> {
    at_once(TensorFile::open(path)?.inspect(&|_, _| Ok(())))
}

/// Copies a tensor file into the format of `output`'s extension, rounding each float once to `dtype` if there is
/// one. Other tensors and the metadata are kept. The file may be larger than memory, and `output` may be `input`.
///
/// These are errors, and change no file: a value that overflows `dtype`, fp8 weights that have scale tensors, and
/// another file at `output`, which [`convert_with`] can replace.
///
/// ```
/// # pollster::block_on(async {
/// # use brainfloat::{DType, Device};
/// # let device = Device::new(&Default::default()).await?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let [input, output] = ["w.npy", "w.safetensors"].map(|name| folder.path().join(name));
/// brainfloat::save(&input, &[("w", device.tensor(&[1.0, 6e4, 1e-9], &[3])?)]).await?;
///
/// let report = brainfloat::convert(&input, &output, DType::F16)?;
/// assert_eq!((report.converted, report.flushed_to_zero), (1, 1));
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub fn convert(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    dtype: impl Into<Option<DType>>,
) -> Result<Conversion> {
    convert_with(input, output, &ConvertOptions::default().dtype(dtype))
}

options! {
    /// How [`convert_with`] converts.
    pub struct ConvertOptions {
        /// The type that floats become. By default each keeps its own.
        dtype: Option<DType> as Into = None,
        /// Whether to replace another file at the output. The default is no.
        overwrite: bool = false,
    }
}

/// As [`convert`], with options.
pub fn convert_with(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &ConvertOptions,
) -> Result<Conversion> {
    let input = input.as_ref();
    let output = output.as_ref();
    let source = TensorFile::open(input)?;
    let mut sink = AtomicFile::create(output)?;
    let in_place =
        output.canonicalize().is_ok_and(|output| input.canonicalize().is_ok_and(|input| input == output));
    let check_free = || match options.overwrite || in_place || output.symlink_metadata().is_err() {
        true => Ok(()),
        false => {
            let cause = "it exists already; add --overwrite (`overwrite` in Rust) to replace it, or name another file";
            Err(Error::io(output)(std::io::Error::new(std::io::ErrorKind::AlreadyExists, cause)))
        }
    };
    check_free()?;
    let report = at_once(source.convert(&mut sink, options.dtype))?;
    // Windows does not replace a file that is open.
    drop(source);
    // A large file takes long enough for another program to have taken the name.
    check_free()?;
    sink.finish()?;
    Ok(report)
}

/// Writes a file of one tensor a few values at a time, so that it never has to be whole in memory.
/// Nothing appears at the path until [`finish`](Self::finish).
///
/// ```
/// # use brainfloat::{DType, TensorWriter};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("logits.safetensors");
/// let mut writer = TensorWriter::create(&path, "logits", &[2, 3], DType::F32)?;
/// writer.write(&[1.0, 2.0, 3.0])?;
/// writer.write(&[4.0, 5.0, 6.0])?;
/// writer.finish()?;
/// assert_eq!(brainfloat::inspect(&path)?.tensors[0].max, Some(6.0));
/// # Ok::<_, brainfloat::Error>(())
/// ```
pub struct TensorWriter {
    file: AtomicFile,
    dtype: DType,
    data_start: u64,
    len: u64,
    written: u64,
}

impl TensorWriter {
    /// Starts a safetensors or `.npy` file, by the path's extension. `dtype` is a float type.
    pub fn create(path: impl AsRef<Path>, name: &str, shape: &[usize], dtype: DType) -> Result<Self> {
        dtype.expect_float("TensorWriter")?;
        let mut file = AtomicFile::create(path.as_ref())?;
        let data_start = begin(&mut file, &[(name, file_type(dtype), shape)], &Metadata::new())?[0];
        Ok(Self { file, dtype, data_start, len: shape.iter().map(|&len| len as u64).product(), written: 0 })
    }

    /// Appends `values` in row-major order, each rounded to the file's type.
    pub fn write(&mut self, values: &[f32]) -> Result<()> {
        let total = self.written + values.len() as u64;
        if total > self.len {
            return Err(self.wrong_count(total));
        }
        for slice in values.chunks(SLICE as usize) {
            let offset = self.data_start + self.written * self.dtype.size() as u64;
            self.file.write_at(offset, &self.dtype.encode_all(slice))?;
            self.written += slice.len() as u64;
        }
        Ok(())
    }

    /// Puts the file in place. It is an error if values are missing.
    pub fn finish(self) -> Result<()> {
        if self.written == self.len { self.file.finish() } else { Err(self.wrong_count(self.written)) }
    }

    fn wrong_count(&self, got: u64) -> Error {
        Error::shape("TensorWriter", format!("{} values for {}", self.len, self.file.name()), got)
    }
}

impl std::fmt::Debug for TensorWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TensorWriter({:?}, {} of {} values)", self.file.name(), self.written, self.len)
    }
}

/// Runs a future that waits for nothing but a [`DiskFile`].
fn at_once<T>(future: impl Future<Output = T>) -> T {
    futures_util::FutureExt::now_or_never(future).expect("reads from disk block")
}
