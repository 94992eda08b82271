//! Brings a checkpoint's weights to the device.
//!
//! An architecture first asks for each tensor by name, which checks it and reserves its memory. Only when all
//! are there, and none is left over, is any data read. `upload.rs` does that.

use std::collections::HashSet;

use safetensors::Dtype;

use super::upload::{Piece, SLICE, Upload, upload};
use crate::base::layout::Layout;
use crate::base::{DType, Error, Result};
use crate::device::{Device, Lifetime};
use crate::formats::safetensors::Entry;
use crate::formats::{FLOATS, read_bytes};
use crate::layers::{Embedding, Linear, RmsNorm};
use crate::ops::Weight;
use crate::sources::{Checkpoint, OnProgress};
use crate::tensor::Tensor;

pub(crate) struct Weights<'a> {
    device: &'a Device,
    /// `None` gives random weights.
    checkpoint: Option<&'a Checkpoint>,
    /// Whether each tensor keeps its type in the checkpoint, where otherwise it takes the device's.
    keeps_types: bool,
    uploads: Vec<Upload>,
    used: HashSet<String>,
}

impl<'a> Weights<'a> {
    pub fn new(device: &'a Device, checkpoint: Option<&'a Checkpoint>, keeps_types: bool) -> Self {
        Self { device, checkpoint, keeps_types, uploads: Vec::new(), used: HashSet::new() }
    }

    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// Whether the checkpoint has this tensor.
    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.is_some_and(|checkpoint| checkpoint.get(name).is_some())
    }

    /// The first size of one of the checkpoint's tensors, or 0.
    pub fn rows_of(&self, name: &str) -> usize {
        let found = self.checkpoint.and_then(|checkpoint| checkpoint.get(name));
        found.and_then(|(entry, _)| entry.shape.first().copied()).unwrap_or(0)
    }

    /// Accepts the tensors that `unneeded` picks being left over.
    pub fn ignore(&mut self, unneeded: impl Fn(&str) -> bool) {
        let names = self.checkpoint.into_iter().flat_map(Checkpoint::entries).map(|entry| &entry.name);
        self.used.extend(names.filter(|name| unneeded(name)).cloned());
    }

    /// Stacks the modules' weights, each [its rows, `width`], and their biases if `bias`.
    pub fn linear(&mut self, modules: &[(String, usize)], width: usize, bias: bool) -> Result<Linear> {
        let named = |suffix: &str| {
            modules.iter().map(|(module, rows)| (format!("{module}.{suffix}"), *rows)).collect()
        };
        let matrices: Vec<_> = named("weight");
        matrices.iter().try_for_each(|(name, rows)| self.claim(name, &[*rows, width]))?;
        let total: usize = modules.iter().map(|module| module.1).sum();
        let dtype = self.storage_type(&matrices);
        let fitting = (self.device.max_tensor_bytes().min(1 << 30) / (width * dtype.size()) as u64) as usize;
        // Whole quads of rows, so that each block's results start on a vector.
        let block_rows = if total <= fitting { total } else { (fitting / 4 * 4).max(2) };
        let mut blocks = Vec::new();
        for first in (0..total).step_by(block_rows) {
            let rows = first..total.min(first + block_rows);
            let (mut pieces, mut top) = (Vec::new(), 0);
            for (name, count) in &matrices {
                let [start, end] = [rows.start, rows.end]
                    .map(|row| (row.clamp(top, top + count) - top) as u64 * width as u64);
                pieces.extend((start < end).then(|| Piece { name: name.clone(), values: start..end }));
                top += count;
            }
            blocks.push(self.reserve(&[rows.len(), width], dtype, pieces, 0.0)?);
        }
        let bias = bias.then(|| self.vector(&named("bias"), 0.0)).transpose()?;
        Ok(Linear { weight: Weight::Dense(blocks), bias, modules: modules.into(), update: None })
    }

    /// Joins the named vectors, each of its length, and adds `shift` to their values.
    pub fn vector(&mut self, parts: &[(String, usize)], shift: f32) -> Result<Tensor> {
        parts.iter().try_for_each(|(name, len)| self.claim(name, &[*len]))?;
        let pieces = parts.iter().map(|(name, len)| Piece { name: name.clone(), values: 0..*len as u64 });
        // 16 bits would round most of a small weight away, once shifted.
        let dtype = if shift == 0.0 { self.storage_type(parts) } else { DType::F32 };
        self.reserve(&[parts.iter().map(|part| part.1).sum()], dtype, pieces.collect(), shift)
    }

    pub fn norm(&mut self, module: &str, len: usize, eps: f64, shift: f32) -> Result<RmsNorm> {
        let name = format!("{module}.weight");
        Ok(RmsNorm { name: name.as_str().into(), weight: self.vector(&[(name, len)], shift)?, eps })
    }

    /// The embedding table and the output layer, which are one if `tied`. As in transformers, a tied checkpoint
    /// may hold either or both, and two that differ stay apart.
    pub async fn embedding_and_head(
        &mut self,
        table: &str,
        head: &str,
        [rows, width]: [usize; 2],
        tied: bool,
    ) -> Result<(Embedding, Linear)> {
        let names = [table, head].map(|module| format!("{module}.weight"));
        let apart = match self.checkpoint {
            // Either way the kernels are the same.
            Some(checkpoint) if tied && !self.device.is_recorder() => differ(checkpoint, &names).await?,
            _ => !tied,
        };
        let only_head = !apart && !self.has(&names[0]) && self.has(&names[1]);
        let stored = self.linear(&[(if only_head { head } else { table }.to_owned(), rows)], width, false)?;
        let embedding = Linear { modules: [(table.to_owned(), rows)].into(), ..stored };
        let head =
            if apart { self.linear(&[(head.to_owned(), rows)], width, false)? } else { embedding.clone() };
        self.used.extend(names);
        Ok((Embedding { table: embedding }, head))
    }

    /// Each stored tensor that was asked for, in flat views of the device's tensors: in the order of their names, and
    /// then of their values.
    pub fn by_name(&self) -> Vec<Tensor> {
        let mut views = Vec::new();
        for Upload { tensor, pieces, .. } in &self.uploads {
            let flat = tensor.view(Layout::contiguous(&[tensor.numel()]));
            let mut at = 0;
            for Piece { name, values } in pieces {
                let len = (values.end - values.start) as usize;
                views.push(((name, values.start), flat.narrow(0, at, len)));
                at += len;
            }
        }
        views.sort_by_key(|&(place, _)| place);
        views.into_iter().map(|(_, view)| view).collect()
    }

    /// Fills every tensor that was asked for, and gives their bytes.
    pub async fn upload(self, on_progress: &OnProgress) -> Result<u64> {
        if let Some(checkpoint) = self.checkpoint
            && let Some(entry) = checkpoint.entries().find(|entry| !self.used.contains(&entry.name))
        {
            let cause =
                format!("tensor {:?} has no place in the model that config.json describes", entry.name);
            return Err(Error::format(checkpoint.name(), cause));
        }
        let total = upload(&self.uploads, self.checkpoint, on_progress).await?;
        self.device.synchronize().await?;
        Ok(total)
    }

    fn claim(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let Some(checkpoint) = self.checkpoint else { return Ok(()) };
        let missing = || Error::format(checkpoint.name(), format!("tensor {name:?} is missing"));
        let (entry, file) = checkpoint.get(name).ok_or_else(missing)?;
        if !FLOATS.contains(&entry.dtype) {
            let cause = format!("tensor {name:?} is {}; quantised weights are not supported", entry.dtype);
            return Err(Error::unsupported(file.name(), cause));
        }
        if entry.shape != shape {
            let cause =
                format!("tensor {name:?} has shape {:?}, where config.json implies {shape:?}", entry.shape);
            return Err(Error::format(file.name(), cause));
        }
        self.used.insert(name.to_owned());
        Ok(())
    }

    /// The type in which the named tensors lie together. Parts of different types meet in f32, which holds them all.
    fn storage_type(&self, parts: &[(String, usize)]) -> DType {
        let Some(checkpoint) = self.checkpoint.filter(|_| self.keeps_types) else {
            return self.device.dtype();
        };
        let types =
            parts.iter().filter_map(|(name, _)| checkpoint.get(name)).map(|(entry, _)| own_type(entry));
        self.device.stored(types.reduce(|a, b| if a == b { a } else { DType::F32 }).unwrap_or(DType::F32))
    }

    fn reserve(&mut self, shape: &[usize], dtype: DType, pieces: Vec<Piece>, shift: f32) -> Result<Tensor> {
        let bytes = shape.iter().map(|&len| len as u64).product::<u64>() * dtype.size() as u64;
        let name = self.checkpoint.map_or("the model", Checkpoint::name);
        self.device.check_room(bytes, &format!("{name} does not fit: {:?}", pieces[0].name))?;
        let tensor = Tensor::allocate("weights", self.device, shape, dtype, Lifetime::Resident)?;
        self.uploads.push(Upload { tensor: tensor.clone(), pieces, shift });
        Ok(tensor)
    }
}

/// Whether the checkpoint has both tensors, and they differ.
pub(crate) async fn differ(checkpoint: &Checkpoint, [a, b]: &[String; 2]) -> Result<bool> {
    let Some((a, b)) = checkpoint.get(a).zip(checkpoint.get(b)) else { return Ok(false) };
    if (a.0.dtype, &a.0.shape) != (b.0.dtype, &b.0.shape) {
        return Ok(true);
    }
    for start in (0..a.0.bytes).step_by(SLICE) {
        let range = start..a.0.bytes.min(start + SLICE as u64);
        if read_bytes(a, range.clone()).await? != read_bytes(b, range).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The type that holds a stored weight without rounding it, or f32 for an f64.
fn own_type(entry: &Entry) -> DType {
    match entry.dtype {
        Dtype::BF16 => DType::BF16,
        Dtype::F16 => DType::F16,
        _ => DType::F32,
    }
}

/// The type of most of a checkpoint's values.
pub(super) fn main_type(checkpoint: &Checkpoint) -> DType {
    let values = |dtype: &DType| -> usize {
        let entries = checkpoint.entries().filter(|entry| own_type(entry) == *dtype);
        entries.map(|entry| entry.shape.iter().product::<usize>()).sum()
    };
    [DType::F32, DType::F16, DType::BF16].into_iter().max_by_key(values).expect("there are three")
}
