//! Writes tensor files, in the format that their extension names.

use super::safetensors::{Declared, lay_out};
use super::values::file_type;
use super::{Metadata, SLICE, Sink, npy};
use crate::base::layout::Layout;
use crate::base::{Error, Result};
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Safetensors,
    Npy,
}

impl Format {
    pub fn of(sink: &dyn Sink) -> Result<Self> {
        match sink.name().rsplit_once('.') {
            Some((_, extension)) if extension.eq_ignore_ascii_case("safetensors") => Ok(Self::Safetensors),
            Some((_, extension)) if extension.eq_ignore_ascii_case("npy") => Ok(Self::Npy),
            _ => Err(Error::unsupported(sink.name(), "expected a name that ends in .safetensors or .npy")),
        }
    }
}

/// Writes the header of a file that holds `tensors`, and returns the offset at which each one's data belongs.
pub(crate) fn begin(sink: &mut dyn Sink, tensors: &[Declared], metadata: &Metadata) -> Result<Vec<u64>> {
    let laid_out = match (Format::of(sink)?, tensors) {
        (Format::Safetensors, _) => lay_out(tensors, metadata),
        (Format::Npy, _) if !metadata.is_empty() => {
            Err("npy holds no metadata; write a .safetensors file".into())
        }
        (Format::Npy, &[(_, dtype, shape)]) => npy::header(dtype, shape).map(|header| {
            let offsets = vec![header.len() as u64];
            (header, offsets)
        }),
        (Format::Npy, _) => {
            Err(format!("npy holds exactly one tensor, got {}; write a .safetensors file", tensors.len()))
        }
    };
    let (header, offsets) = laid_out.map_err(|cause| Error::unsupported(sink.name(), cause))?;
    sink.write_at(0, &header)?;
    Ok(offsets)
}

/// Writes a whole file of `tensors`, reading them back in slices.
pub(crate) async fn save_to(
    sink: &mut dyn Sink,
    tensors: &[(impl AsRef<str>, Tensor)],
    metadata: &Metadata,
) -> Result<()> {
    let declared: Vec<_> = tensors
        .iter()
        .map(|(name, tensor)| (name.as_ref(), file_type(tensor.dtype()), tensor.shape()))
        .collect();
    for (mut offset, (_, tensor)) in begin(sink, &declared, metadata)?.into_iter().zip(tensors) {
        let len = tensor.numel();
        let flat = tensor.compact("save")?.view(Layout::contiguous(&[len]));
        for at in (0..len).step_by(SLICE as usize) {
            let bytes = flat.narrow(0, at, (len - at).min(SLICE as usize)).to_bytes().await?;
            sink.write_at(offset, &bytes)?;
            offset += bytes.len() as u64;
        }
    }
    Ok(())
}
