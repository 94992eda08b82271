//! Memories, the arrays that view them, and their way to and from the host.

use std::sync::{Arc, Mutex};

use super::blocks::Blocks;
use super::node::{Node, View};
use super::{Arrays, Input};
use crate::base::layout::{Layout, checked_len};
use crate::base::{DType, Error, Result, lock};
use crate::device::Lifetime;
use crate::tensor::Tensor;

const OP: &str = "array";

/// An upload of this many bytes is most likely a weight, and gets a buffer of its exact size.
const RESIDENT_FROM: usize = 64 << 10;

/// A run of values of one type, which any number of arrays can view.
pub struct Memory {
    dtype: DType,
    len: usize,
    pub(super) content: Mutex<Content>,
}

#[derive(Clone)]
pub(super) enum Content {
    Node(Arc<Node>),
    Blocks(Blocks),
}

/// A view of a memory.
#[derive(Clone)]
pub struct Array {
    pub(super) memory: Arc<Memory>,
    pub(super) layout: Layout,
}

impl Memory {
    /// How many values it holds.
    pub fn count(&self) -> usize {
        self.len
    }
}

impl Array {
    /// A view of `memory`. Offset and strides count values.
    pub fn new(memory: Arc<Memory>, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        let layout = Layout { shape: shape.into(), strides: strides.into(), offset };
        let reach = |(&len, &stride): (&usize, &usize)| len.saturating_sub(1).saturating_mul(stride);
        let last = shape.iter().zip(strides).map(reach).fold(offset, usize::saturating_add);
        if shape.len() != strides.len() || checked_len(OP, shape)? > 0 && last >= memory.len {
            return Err(Error::shape(
                OP,
                format!("a view within {} values", memory.len),
                format!("{layout:?}"),
            ));
        }
        Ok(Self { memory, layout })
    }

    /// All of a new memory, which lies as `layout` says.
    pub(super) fn holding(content: Content, dtype: DType, layout: Layout) -> Self {
        Self { memory: Arc::new(Memory { dtype, len: layout.len(), content: Mutex::new(content) }), layout }
    }

    /// What it views.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The step along each axis, in values.
    pub fn strides(&self) -> &[usize] {
        &self.layout.strides
    }

    /// The type of its values. A device that cannot pack them stores f32 all the same.
    pub fn dtype(&self) -> DType {
        self.memory.dtype
    }

    pub(super) fn content(&self) -> Content {
        lock(&self.memory.content).clone()
    }

    /// Its values as they are now.
    pub(super) fn view(&self) -> Result<View> {
        match self.content() {
            Content::Node(node) => Ok(View { node, layout: self.layout.clone() }),
            Content::Blocks(blocks) => Err(blocks.too_large()),
        }
    }

    /// Its axes in the order of its memory, if it has each value of that once.
    pub(super) fn whole_order(&self) -> Option<Vec<usize>> {
        let order = memory_order(&self.layout);
        let is_whole = self.layout.len() == self.memory.len && self.layout.permuted(&order).is_dense();
        is_whole.then_some(order)
    }
}

/// The axes from the largest stride down. Those of length one keep their places.
pub(super) fn memory_order(layout: &Layout) -> Vec<usize> {
    let is_long = |axis: &usize| layout.shape[*axis] > 1;
    let mut long: Vec<_> = (0..layout.shape.len()).filter(is_long).collect();
    long.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
    let mut long = long.into_iter();
    (0..layout.shape.len())
        .map(|axis| if is_long(&axis) { long.next().unwrap_or(axis) } else { axis })
        .collect()
}

impl Arrays {
    /// A contiguous array of the little-endian values in `bytes`. One that is too large for a buffer is split
    /// between its rows, and only serves as the weight of a product or as a table of embeddings.
    pub fn upload(&self, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Array> {
        let len = checked_len(OP, shape)?;
        if len * dtype.size() != bytes.len() {
            return Err(Error::shape(
                OP,
                format!("{len} values of {dtype}"),
                format!("{} bytes", bytes.len()),
            ));
        }
        let content = match self.device.check_tensor(OP, shape, self.device.stored(dtype)) {
            Ok(()) => Content::Node(Node::known(self.upload_tensor(bytes, shape, dtype)?)),
            Err(_) => Content::Blocks(Blocks::upload(self, bytes, shape, dtype)?),
        };
        Ok(Array::holding(content, dtype, Layout::contiguous(shape)))
    }

    pub(super) fn upload_tensor(&self, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Tensor> {
        let lifetime = if bytes.len() < RESIDENT_FROM { Lifetime::Scratch } else { Lifetime::Resident };
        let tensor = Tensor::allocate(OP, &self.device, shape, dtype, lifetime)?;
        tensor.write(0, bytes, dtype)?;
        Ok(tensor)
    }

    /// Fails if a new array of so many bytes could not be had.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.device.check_room(bytes, "a tensor")
    }

    /// A contiguous array of zeros.
    pub fn zeros(&self, shape: &[usize], dtype: DType) -> Result<Array> {
        self.map_to(shape, "Copy", dtype.domain(), dtype, &[Input::Number(0.0)])
    }

    /// The values in row-major order, little-endian.
    pub async fn download(&self, array: &Array) -> Result<Vec<u8>> {
        let parts = match array.content() {
            _ if array.layout.len() == 0 => Vec::new(),
            Content::Node(_) => vec![self.tensor(array)?],
            Content::Blocks(blocks) => blocks.parts(&array.layout)?,
        };
        let mut all = Vec::new();
        for part in parts {
            let mut bytes = part.to_bytes().await?;
            if part.dtype() != array.dtype() {
                bytes = array.dtype().encode_all(&part.dtype().decode_all(&bytes));
            }
            if all.is_empty() { all = bytes } else { all.extend(bytes) }
        }
        Ok(all)
    }

    /// The values as they are now, for an op of the crate. Later writes to the array do not reach them.
    pub fn tensor(&self, array: &Array) -> Result<Tensor> {
        array.view()?.tensor(&self.device)
    }

    /// An op's result as a new array of `dtype`. Results in u32 are masks or places, and so are i32 as they are.
    pub fn adopt(&self, tensor: &Tensor, dtype: DType) -> Result<Array> {
        let own = if tensor.dtype().is_float() { tensor.dtype() } else { DType::I32 };
        let mut tensor = tensor.relabeled(own);
        let mut order = memory_order(tensor.layout());
        if tensor.layout().offset != 0 || !tensor.layout().permuted(&order).is_dense() {
            tensor = tensor.copied(OP, own)?;
            order.sort_unstable();
        }
        let in_order = Layout::contiguous(&tensor.layout().permuted(&order).shape);
        let layout = in_order.unpermuted(&order);
        let content = Content::Node(Node::known(tensor.view(in_order)));
        if own == self.device.stored(dtype) {
            return Ok(Array::holding(content, dtype, layout));
        }
        self.cast(Array::holding(content, own, layout), dtype)
    }
}
