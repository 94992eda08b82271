//! The tensor: a typed view of a device buffer, and its place in the autograd graph.

mod autograd;
mod display;
mod transfer;

use std::sync::Arc;

use autograd::Node;
pub use autograd::{Gradients, checkpoint, no_grad};
pub(crate) use autograd::{Rules, is_replaying};
pub use transfer::Bits;

use crate::base::layout::{Layout, checked_len};
use crate::base::{DType, Error, Result};
use crate::device::{Device, Lifetime, Storage};
use crate::kernels::{Binding, Call, Launch};

/// An array of up to eight axes on a [`Device`]. Clones and views are cheap, and share their buffer.
///
/// Ops have PyTorch's names and meanings, and axes may count from the end. Each op computes in f32 and
/// rounds once. Its result has its inputs' type; mixed float types give f32, and a plain number never
/// promotes.
///
/// ```
/// # pollster::block_on(async {
/// use brainfloat::{Device, DeviceOptions};
///
/// let device = Device::new(&DeviceOptions::default()).await?;
/// let a = device.tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let b = a.matmul(&a.transpose(0, 1)?)?.sum(-1)?.mul(0.5)?;
/// assert_eq!(b.to_vec().await?, [8.0, 18.0]);
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<View>);

/// Behind a pointer, since ops move, clone and drop tensors far more often than they make one.
#[derive(Clone)]
struct View {
    storage: Arc<Storage>,
    layout: Layout,
    dtype: DType,
    node: Option<Arc<Node>>,
}

impl Device {
    /// Refuses a tensor that could not be made, before the host does work in proportion to it.
    pub(crate) fn check_tensor(&self, op: &'static str, shape: &[usize], dtype: DType) -> Result<()> {
        let bytes = checked_len(op, shape)? as u64 * dtype.size() as u64;
        let limit = self.max_tensor_bytes();
        if bytes > limit { Err(Error::TooLarge { bytes, limit }) } else { Ok(()) }
    }
}

impl Tensor {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout().shape
    }

    /// The number of axes.
    pub fn dim(&self) -> usize {
        self.layout().shape.len()
    }

    /// The number of values.
    pub fn numel(&self) -> usize {
        self.layout().len()
    }

    /// How the values are stored.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The device, as a handle that creates tensors of this one's type.
    pub fn device(&self) -> Device {
        self.home().defaulting_to(self.dtype())
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The device, without the cost of a handle.
    pub(crate) fn home(&self) -> &Device {
        self.0.storage.device()
    }

    /// A tensor whose values are yet to be written.
    pub(crate) fn empty(op: &'static str, device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        Self::allocate(op, device, shape, dtype, Lifetime::Scratch)
    }

    pub(crate) fn allocate(
        op: &'static str,
        device: &Device,
        shape: &[usize],
        dtype: DType,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let dtype = device.stored(dtype);
        let bytes = checked_len(op, shape)? as u64 * dtype.size() as u64;
        let storage = Arc::new(Storage::new(device, bytes, lifetime)?);
        Ok(Self::over(storage, Layout::contiguous(shape), dtype))
    }

    /// Another view of the same buffer, outside the graph.
    pub(crate) fn view(&self, layout: Layout) -> Self {
        Self::over(self.0.storage.clone(), layout, self.dtype())
    }

    fn over(storage: Arc<Storage>, layout: Layout, dtype: DType) -> Self {
        Self(Arc::new(View { storage, layout, dtype, node: None }))
    }

    /// Whether the values lie in row-major order from the start of the buffer, as most kernels need.
    pub(crate) fn is_contiguous(&self) -> bool {
        self.layout().offset == 0 && self.layout().is_dense()
    }

    /// The type of a result from this tensor and a layer's weight and bias.
    pub(crate) fn promoted_with(&self, weight: Option<&Self>, bias: Option<&Self>) -> DType {
        weight.into_iter().chain(bias).map(Self::dtype).fold(self.dtype(), DType::promote)
    }

    pub(crate) fn shares_buffer(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.storage, &other.0.storage)
    }

    /// Whether no other tensor can see a change to the buffer.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.0.storage) == 1
    }

    /// The same bits as another type of the same size, outside the graph.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn relabeled(&self, dtype: DType) -> Self {
        Self::over(self.0.storage.clone(), self.layout().clone(), dtype)
    }

    pub(crate) fn expect_float(&self, op: &'static str) -> Result<()> {
        if self.dtype().is_float() {
            return Ok(());
        }
        Err(Error::dtype(op, "bf16, f16 or f32 (cast with `to`)", self.dtype()))
    }

    pub(crate) fn expect_indices(&self, op: &'static str, what: &str) -> Result<()> {
        if self.dtype().is_float() {
            Err(Error::dtype(op, format!("{what} of u32 or i32"), self.dtype()))
        } else {
            Ok(())
        }
    }

    /// The error for a tensor whose shape is not `expected`.
    pub(crate) fn wrong_shape(&self, op: &'static str, expected: impl std::fmt::Display) -> Error {
        Error::shape(op, expected, format_args!("{:?}", self.shape()))
    }

    pub(crate) fn binding(&self) -> Binding {
        Binding { buffer: self.0.storage.id(), dtype: self.dtype() }
    }

    /// Queues a kernel. If all its outputs are empty there is nothing to do.
    pub(crate) fn launch(op: &'static str, call: Call<&Self>) -> Result<()> {
        let (kernel, inputs, outputs) = call.split();
        let device = outputs.iter().flatten().next().expect("a kernel has an output").home();
        if inputs.iter().chain(&outputs).flatten().any(|tensor| !tensor.home().is(device)) {
            return Err(Error::argument(op, "tensors on one device", "tensors on two"));
        }
        for input in inputs.iter().flatten() {
            input.check_unchanged()?;
        }
        if outputs.iter().flatten().all(|output| output.numel() == 0) {
            return Ok(());
        }
        let bind = |slot: Option<&Self>| slot.map(Self::binding);
        device.run(Launch { kernel, inputs: inputs.map(bind), outputs: outputs.map(bind) })
    }
}
