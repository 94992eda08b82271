//! An open tensor file of either format, and loading from it.

use std::collections::BTreeMap;

use safetensors::Dtype;

use super::npy::{self, Order};
use super::safetensors::Entry;
use super::values::{Kind, cast, decode, file_type, kind, storage_type, type_name};
use super::{File, Metadata, SLICE, read_start};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::tensor::Tensor;

/// An open safetensors or `.npy` file, from which tensors load one at a time.
///
/// ```
/// # pollster::block_on(async {
/// # use brainfloat::{Device, TensorFile};
/// # let device = Device::new(&Default::default()).await?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("layer.safetensors");
/// brainfloat::save(&path, &[("weight", device.ones(&[8, 2])?), ("bias", device.zeros(&[2])?)]).await?;
///
/// let file = TensorFile::open(&path)?;
/// assert!(file.names().eq(["weight", "bias"]));
/// assert_eq!(file.load(&device, "bias").await?.to_vec().await?, [0.0, 0.0]);
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub struct TensorFile {
    file: Box<dyn File>,
    pub(super) entries: Vec<Entry>,
    pub(super) order: Order,
    metadata: Metadata,
}

impl TensorFile {
    /// Reads and checks the header. The file's content tells its format, not its name.
    pub(crate) async fn new(file: Box<dyn File>) -> Result<Self> {
        let start = read_start(&*file).await?;
        if start.starts_with(npy::MAGIC) {
            let (entry, order) = npy::read(&*file).await?;
            return Ok(Self { file, entries: vec![entry], order, metadata: Metadata::new() });
        }
        match (super::safetensors::read(&*file).await, foreign(&start)) {
            (Ok((entries, metadata)), _) => Ok(Self { file, entries, order: Order::default(), metadata }),
            (Err(Error::Format { .. }), Some(what)) => Err(Error::unsupported(
                file.name(),
                format!("this is {what}; save it as safetensors or .npy"),
            )),
            (Err(error), _) => Err(error),
        }
    }

    /// How messages name this file.
    pub(super) fn name(&self) -> &str {
        self.file.name()
    }

    /// The tensors' names, in the file's order. The one tensor of `weight.npy` is named `weight`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The text that a safetensors file keeps beside its tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Loads one tensor onto `device`, and reads nothing of the others.
    ///
    /// | in the file | on the device |
    /// |---|---|
    /// | bf16, f16, f32, u32 | the same, with every bit |
    /// | f64 | f32, rounded once; an error if a value overflows |
    /// | 8-bit floats | bf16, which is exact |
    /// | other integers, bool | u32; an error if a value does not fit |
    pub async fn load(&self, device: &Device, name: &str) -> Result<Tensor> {
        let entry = self.entries.iter().find(|entry| entry.name == name);
        let missing = || Error::not_found(self.file.name(), format!("there is no tensor {name:?}"));
        self.load_entry(device, entry.ok_or_else(missing)?).await
    }

    /// Every tensor, in the file's order.
    pub(crate) async fn load_all(&self, device: &Device) -> Result<Vec<(String, Tensor)>> {
        let mut tensors = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            tensors.push((entry.name.clone(), self.load_entry(device, entry).await?));
        }
        Ok(tensors)
    }

    async fn load_entry(&self, device: &Device, entry: &Entry) -> Result<Tensor> {
        const OP: &str = "load";
        let refuse =
            |cause| Error::unsupported(self.file.name(), format!("tensor {:?}: {cause}", entry.name));
        let dtype = match (storage_type(entry.dtype), kind(entry.dtype)) {
            (Some(same), _) => same,
            (_, Kind::Integer) if self.has_negative(entry).await? => DType::I32,
            (_, Kind::Integer) => DType::U32,
            (_, Kind::Float) if entry.dtype != Dtype::F64 => DType::BF16,
            (_, Kind::Float) => DType::F32,
            (_, Kind::Opaque) => {
                return Err(refuse(format!("a device cannot hold {}", type_name(entry.dtype))));
            }
        };
        // An array in Fortran order is its own transpose in row-major order.
        let mut axes: Vec<_> = (0..entry.shape.len()).collect();
        if self.order.fortran {
            axes.reverse();
        }
        let shape: Vec<_> = axes.iter().map(|&axis| entry.shape[axis]).collect();
        let tensor = Tensor::empty(OP, device, &shape, dtype).map_err(|error| match error {
            Error::Shape { expected, got, .. } => refuse(format!("expected {expected}, got {got}")),
            Error::TooLarge { .. } => refuse(error.to_string()),
            other => other,
        })?;
        for (at, len) in slices(entry) {
            let mut bytes = self.read(entry, at, len).await?;
            if entry.dtype != file_type(dtype) {
                bytes = cast_within_range(entry.dtype, &bytes, dtype).map_err(refuse)?;
            }
            tensor.write(at as usize, &bytes, dtype)?;
        }
        if self.order.fortran { tensor.view(tensor.layout().permuted(&axes)).compact(OP) } else { Ok(tensor) }
    }

    async fn has_negative(&self, entry: &Entry) -> Result<bool> {
        if !matches!(entry.dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64) {
            return Ok(false);
        }
        for (at, len) in slices(entry) {
            if decode(entry.dtype, &self.read(entry, at, len).await?).iter().any(|&value| value < 0.0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `len` values from value `at` on, in the file's order but little-endian.
    pub(super) async fn read(&self, entry: &Entry, at: u64, len: usize) -> Result<Vec<u8>> {
        let bits = entry.dtype.bitsize();
        let mut bytes = vec![0; len * bits / 8];
        self.file.read_at(entry.offset + at * bits as u64 / 8, &mut bytes).await?;
        if self.order.big_endian {
            let width = if entry.dtype == Dtype::C64 { 4 } else { bits / 8 };
            bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }
}

impl std::fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TensorFile({:?}, {} tensors)", self.file.name(), self.entries.len())
    }
}

/// The first value and the length of each slice of a tensor.
pub(super) fn slices(entry: &Entry) -> impl Iterator<Item = (u64, usize)> + use<> {
    let len = entry.bytes * 8 / entry.dtype.bitsize() as u64;
    (0..len).step_by(SLICE as usize).map(move |at| (at, SLICE.min(len - at) as usize))
}

/// Rounds values, and refuses one that would become something else altogether.
pub(crate) fn cast_within_range(from: Dtype, bytes: &[u8], to: DType) -> Result<Vec<u8>, String> {
    let result = cast(from, bytes, to);
    let lost = |&(old, new): &(f64, f64)| {
        if to.is_float() { old.is_finite() != new.is_finite() } else { old != new }
    };
    match decode(from, bytes).into_iter().zip(decode(file_type(to), &result)).find(lost).map(|(old, _)| old) {
        None => Ok(result),
        Some(value) if to.is_float() => Err(format!("the value {value:e} overflows {to}")),
        Some(value) => {
            Err(format!("these integers load as {to}, which cannot hold {value}; save it as floats"))
        }
    }
}

fn is_text(start: &[u8]) -> bool {
    start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// Names the formats that are mistaken for ours.
fn foreign(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'P', b'K', 3, 4, rest @ ..] if rest.windows(4).any(|text| text == b".npy") => {
            Some("an npz archive")
        }
        [b'P', b'K', 3, 4, ..] => Some("a zip archive, such as an npz or a PyTorch checkpoint"),
        [b'G', b'G', b'U', b'F', ..] => Some("a GGUF file"),
        // A safetensors header may have such a length too, but then its last bytes are zero.
        [0x80, 2..=5, _, _, rest @ ..] if !rest.starts_with(b"\0\0\0\0{") => Some("a pickle"),
        // The fifth byte of a safetensors file is zero.
        [_, _, _, _, _, ..] if is_text(start) && super::placeholder(start).is_none() => Some("text"),
        _ => None,
    }
}
