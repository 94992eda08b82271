//! Brings a checkpoint's weights to the device.
//!
//! An architecture first asks for each tensor by name, which checks it and reserves its memory. Only when all
//! are there, and none is left over, is any data read. `upload.rs` does that.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use safetensors::Dtype;

use super::compress::Packing;
use super::matrices::{PARTS, named};
use super::pieces::{Origin, Piece, SLICE};
use super::size::Values;
use super::upload::{Form, Upload, upload};
use crate::base::{DType, Error, Result};
use crate::device::{Device, Lifetime};
use crate::formats::safetensors::Entry;
use crate::formats::{FLOATS, read_bytes};
use crate::layers::{Embedding, Linear, Norm};
use crate::ops::{Block, Coded, Weight};
use crate::sources::{Checkpoint, OnProgress};
use crate::tensor::Tensor;

pub(crate) struct Weights<'a> {
    device: &'a Device,
    /// `None` gives random weights.
    pub(super) checkpoint: Option<&'a Checkpoint>,
    /// Whether each tensor keeps its type in the checkpoint, where otherwise it takes the device's.
    keeps_types: bool,
    pub(super) packing: Option<Packing>,
    pub(super) uploads: Vec<Upload>,
    pub(super) used: HashSet<String>,
    /// By their names in the checkpoint.
    pub(super) stored: Vec<(String, Stored)>,
    /// If set, values are only counted, and every tensor is a stand-in for one.
    pub(super) count: Option<Values>,
}

/// The kind of a [`Norm`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct NormSpec {
    pub eps: f64,
    /// Added to the weight.
    pub shift: f32,
    centers: bool,
    bias: bool,
}

impl NormSpec {
    pub fn rms(eps: f64) -> Self {
        Self { eps, shift: 0.0, centers: false, bias: false }
    }

    pub fn layer(eps: f64, bias: bool) -> Self {
        Self { eps, shift: 0.0, centers: true, bias }
    }
}

/// Where one of a checkpoint's tensors lies on the device.
#[derive(Clone)]
#[cfg_attr(target_arch = "wasm32", expect(dead_code, reason = "only a training checkpoint reads them back"))]
pub(crate) enum Stored {
    Vector(Tensor),
    Rows(Weight, Range<usize>),
}

#[cfg(not(target_arch = "wasm32"))]
impl Stored {
    /// Reads its values back in order, and shows them to `see` a few at a time.
    pub async fn read(&self, mut see: impl FnMut(&[f32])) -> Result<()> {
        match self {
            Self::Vector(values) => see(&values.to_vec().await?),
            Self::Rows(weight, rows) => {
                let values = SLICE.min((weight.device().max_tensor_bytes() / 4) as usize);
                let at_once = (values / weight.width()).max(1);
                for first in rows.clone().step_by(at_once) {
                    see(&crate::ops::rows_of(
                        &weight.blocks(),
                        first..rows.end.min(first + at_once),
                        DType::F32,
                    )?
                    .to_vec()
                    .await?);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Weights<'a> {
    pub fn new(device: &'a Device, checkpoint: Option<&'a Checkpoint>, keeps_types: bool) -> Self {
        Self {
            device,
            checkpoint,
            keeps_types,
            packing: None,
            uploads: Vec::new(),
            used: HashSet::new(),
            stored: Vec::new(),
            count: None,
        }
    }

    pub(super) fn packing(self, packing: Option<Packing>) -> Self {
        Self { packing, ..self }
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
        let weight = self.matrix(modules, width)?;
        let bias = bias.then(|| self.vector(&named(modules, "bias"), 0.0)).transpose()?;
        Ok(Linear { weight, bias, modules: modules.into(), update: None })
    }

    /// A small linear layer whose every digit counts, and which is never compressed.
    pub fn plain_linear(&mut self, module: (String, usize), width: usize, bias: bool) -> Result<Linear> {
        let packing = self.packing.take();
        let linear = self.linear(&[module], width, bias);
        self.packing = packing;
        linear
    }

    /// The same as a table.
    pub fn plain_table(&mut self, module: (String, usize), width: usize) -> Result<Embedding> {
        Ok(Embedding { table: self.plain_linear(module, width, false)? })
    }

    /// Counts so many values, and gives their stand-in, if values are only counted.
    pub(super) fn stand_in(&mut self, values: f64) -> Option<Result<Tensor>> {
        self.count.as_mut()?.needed += values;
        Some(self.allocate(&[1, 1], DType::F32, ""))
    }

    /// Notes that a checkpoint may hold so many more values, as copies.
    pub fn count_spare(&mut self, values: f64) {
        self.count.iter_mut().for_each(|count| count.spare += values);
    }

    /// The named weight of a convolution of so many channels, each by itself, as `[channels · taps]`.
    pub fn filter(&mut self, (name, channels): &(String, usize), taps: usize) -> Result<Tensor> {
        // MLX has the taps on the middle axis.
        let is_of_mlx =
            self.checkpoint.and_then(|all| all.get(name)).is_some_and(|found| found.0.shape.ends_with(&[1]));
        self.claim(name, &if is_of_mlx { [*channels, taps, 1] } else { [*channels, 1, taps] })?;
        self.joined(&[(name.clone(), channels * taps)], 0.0)
    }

    /// Joins the named vectors, each of its length, and adds `shift` to their values.
    pub fn vector(&mut self, parts: &[(String, usize)], shift: f32) -> Result<Tensor> {
        parts.iter().try_for_each(|(name, len)| self.claim(name, &[*len]))?;
        self.joined(parts, shift)
    }

    fn joined(&mut self, parts: &[(String, usize)], shift: f32) -> Result<Tensor> {
        if let Some(stand_in) = self.stand_in(parts.iter().map(|part| part.1 as f64).sum()) {
            return stand_in;
        }
        let pieces = parts.iter().map(|(name, len)| Piece { name: name.clone(), values: 0..*len as u64 });
        // 16 bits would round most of a small weight away, once shifted.
        let dtype = if shift == 0.0 { self.storage_type(parts) } else { DType::F32 };
        let vector =
            self.reserve(&[parts.iter().map(|part| part.1).sum()], dtype, pieces.collect(), shift)?;
        let mut start = 0;
        for (name, len) in parts {
            self.stored.push((name.clone(), Stored::Vector(vector.narrow(0, start, *len))));
            start += len;
        }
        Ok(vector)
    }

    pub fn norm(&mut self, module: &str, len: usize, spec: NormSpec) -> Result<Norm> {
        let NormSpec { eps, shift, centers, bias } = spec;
        let name = format!("{module}.weight");
        Ok(Norm {
            name: name.as_str().into(),
            weight: self.vector(&[(name, len)], shift)?,
            eps,
            centers,
            bias: bias.then(|| self.vector(&[(format!("{module}.bias"), len)], 0.0)).transpose()?,
        })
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
            Some(checkpoint) if tied && !self.device.is_recorder() => {
                tables_differ(checkpoint, [table, head]).await?
            }
            _ => !tied,
        };
        self.used
            .extend(PARTS.iter().flat_map(|part| [table, head].map(|module| format!("{module}.{part}"))));
        self.count_spare(f64::from(tied) * rows as f64 * width as f64);
        let only_head = !apart && !self.has(&names[0]) && self.has(&names[1]);
        let stored = self.linear(&[(if only_head { head } else { table }.to_owned(), rows)], width, false)?;
        let embedding = Linear { modules: [(table.to_owned(), rows)].into(), ..stored };
        let head =
            if apart { self.linear(&[(head.to_owned(), rows)], width, false)? } else { embedding.clone() };
        Ok((Embedding { table: embedding }, head))
    }

    /// Each stored tensor that was asked for, in the order of their names.
    pub fn by_name(&mut self) -> Vec<Stored> {
        self.stored.sort_by(|a, b| a.0.cmp(&b.0));
        self.stored.iter().map(|(_, stored)| stored.clone()).collect()
    }

    /// What has been reserved so far.
    pub fn bytes(&self) -> u64 {
        self.uploads.iter().map(|upload| upload.bytes() as u64).sum()
    }

    /// Whether any matrix is to be compressed.
    pub fn packs_any(&self) -> bool {
        self.uploads.iter().any(|upload| matches!(upload.form, Form::Packed(_)))
    }

    /// Fills every tensor that was asked for, and gives their bytes.
    pub async fn upload(mut self, on_progress: &OnProgress) -> Result<u64> {
        if let Some(checkpoint) = self.checkpoint
            && let Some(entry) = checkpoint.entries().find(|entry| !self.used.contains(&entry.name))
        {
            let cause =
                format!("tensor {:?} has no place in the model that config.json describes", entry.name);
            return Err(Error::format(checkpoint.name(), cause));
        }
        let origin = Origin::new(self.checkpoint);
        upload(&self.uploads, &origin, on_progress).await?;
        let mut total = 0;
        for done in std::mem::take(&mut self.uploads) {
            total += self.settle(done, &origin).await?;
        }
        self.device.synchronize().await?;
        Ok(total)
    }

    /// Gives a lossless block its exceptions, or reads it again as pairs if it has too many. The result is the bytes that
    /// the tensor takes in the end.
    async fn settle(&self, done: Upload, origin: &Origin<'_>) -> Result<u64> {
        let bytes = done.bytes() as u64;
        let (Form::Packed(packer), Some((weight, number))) = (done.form, done.block) else {
            return Ok(bytes);
        };
        let (code, rows, name) = (packer.code, packer.rows, &packer.pieces[0].name);
        if !code.is_lossless() {
            return Ok(bytes);
        }
        if let Some(table) = packer.exception_table() {
            let exceptions = self.allocate(&[table.len()], DType::U32, name)?;
            exceptions.write(0, bytemuck::cast_slice(&table), DType::U32)?;
            weight.settle(
                number,
                Block::Coded(Coded { code, rows, tiles: done.tensor, exceptions: Some(exceptions) }),
            );
            return Ok(bytes + 4 * table.len() as u64);
        }
        let tensor = self.allocate(&[rows, code.width as usize], DType::BF16, name)?;
        weight.settle(number, Block::Dense(tensor.clone()));
        let again = [Upload { tensor, form: Form::Plain { pieces: packer.pieces, shift: 0.0 }, block: None }];
        let quiet: OnProgress = Arc::new(|_| ());
        upload(&again, origin, &quiet).await?;
        Ok(again[0].bytes() as u64)
    }

    pub(super) fn claim(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let Some(checkpoint) = self.checkpoint else { return Ok(()) };
        let missing = || Error::format(checkpoint.name(), format!("tensor {name:?} is missing"));
        let (entry, file) = checkpoint.get(name).ok_or_else(missing)?;
        if !FLOATS.contains(&entry.dtype) {
            let cause = format!(
                "tensor {name:?} is {}; of quantised weights, only MLX's with their scales are supported",
                entry.dtype
            );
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

    /// The type in which the named tensors lie together on the device.
    pub(super) fn storage_type(&self, parts: &[(String, usize)]) -> DType {
        match self.checkpoint {
            Some(_) if self.keeps_types => self.device.stored(self.common_type(parts)),
            _ => self.device.dtype(),
        }
    }

    /// The type of the named tensors in the checkpoint. Parts of different types meet in f32, which holds them all.
    pub(super) fn common_type(&self, parts: &[(String, usize)]) -> DType {
        let types =
            parts.iter().filter_map(|(name, _)| self.checkpoint?.get(name)).map(|(entry, _)| own_type(entry));
        types.reduce(DType::promote).unwrap_or(DType::F32)
    }

    pub(super) fn reserve(
        &mut self,
        shape: &[usize],
        dtype: DType,
        pieces: Vec<Piece>,
        shift: f32,
    ) -> Result<Tensor> {
        let tensor = self.allocate(shape, dtype, &pieces[0].name)?;
        self.uploads.push(Upload {
            tensor: tensor.clone(),
            form: Form::Plain { pieces, shift },
            block: None,
        });
        Ok(tensor)
    }

    /// Memory for the stored tensor `name`.
    pub(super) fn allocate(&self, shape: &[usize], dtype: DType, name: &str) -> Result<Tensor> {
        let bytes = shape.iter().map(|&len| len as u64).product::<u64>() * dtype.size() as u64;
        let model = self.checkpoint.map_or("the model", Checkpoint::name);
        self.device.check_room(bytes, &format!("{model} does not fit: {name:?}"))?;
        Tensor::allocate("weights", self.device, shape, dtype, Lifetime::Resident)
    }
}

/// Whether the checkpoint has both modules, and their weights or scales differ.
async fn tables_differ(checkpoint: &Checkpoint, modules: [&str; 2]) -> Result<bool> {
    for part in PARTS {
        if differ(checkpoint, &modules.map(|module| format!("{module}.{part}"))).await? {
            return Ok(true);
        }
    }
    Ok(false)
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
pub(super) fn own_type(entry: &Entry) -> DType {
    match entry.dtype {
        Dtype::BF16 => DType::BF16,
        Dtype::F16 => DType::F16,
        _ => DType::F32,
    }
}

/// The type of most of a checkpoint's floats.
pub(super) fn main_type(checkpoint: &Checkpoint) -> DType {
    let values = |dtype: &DType| -> usize {
        let entries =
            checkpoint.entries().filter(|entry| FLOATS.contains(&entry.dtype) && own_type(entry) == *dtype);
        entries.map(|entry| entry.shape.iter().product::<usize>()).sum()
    };
    [DType::F32, DType::F16, DType::BF16].into_iter().max_by_key(values).expect("there are three")
}
