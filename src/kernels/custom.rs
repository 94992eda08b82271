//! A user's own kernel, which only a GPU can run.

use bytemuck::{Pod, Zeroable};

use super::Binding;

/// WebGPU promises eight storage buffers, and the status takes one.
pub(crate) const MAX_CUSTOM_TENSORS: usize = 7;
pub(crate) const MAX_CUSTOM_PARAMS: usize = 32;

/// The user's WGSL, and the names by which it knows its arguments.
#[derive(Debug)]
pub(crate) struct CustomSource {
    pub code: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub params: Vec<String>,
    /// Without one, the code has a function `each`.
    pub entry_point: Option<String>,
}

/// One tensor's sizes, as `lib/custom_load.wgsl` reads them.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CustomSizes {
    len: u32,
    dim: u32,
    unused: [u32; 2],
    shape: [u32; 8],
}

impl CustomSizes {
    pub fn of(shape: &[usize]) -> Self {
        let mut sizes =
            Self { len: shape.iter().product::<usize>() as u32, dim: shape.len() as u32, ..Self::default() };
        for (size, &length) in sizes.shape.iter_mut().zip(shape) {
            *size = length as u32;
        }
        sizes
    }

    pub fn len(&self) -> u32 {
        self.len
    }
}

/// One run. Its tensors are contiguous, and no output shares a buffer.
pub(crate) struct CustomLaunch<'a> {
    pub source: &'a CustomSource,
    /// Both of these have the inputs first.
    pub bindings: Vec<Binding>,
    pub sizes: [CustomSizes; MAX_CUSTOM_TENSORS],
    pub params: &'a [f32],
    /// For the user's own entry point.
    pub workgroups: Option<[u32; 3]>,
}
