//! Every kernel and its parameters: the whole language between ops and back ends.
//!
//! A kernel has one name in `catalogue.rs`, in `shaders/` and in `backend/cpu/`.
//! Kernels trust their parameters; the ops have checked them.

mod catalogue;
mod code;
mod custom;
mod declare;
mod draw;
mod formula;
mod params;
mod walk;
mod work;

pub(crate) use catalogue::{Call, Kernel};
pub(crate) use code::*;
pub(crate) use custom::*;
pub(crate) use declare::Params;
pub(crate) use formula::{Formula, MAP_INPUTS, Source, Term};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use formula::{MAP_NUMBERS, MAP_TERMS};
pub(crate) use params::*;
pub(crate) use work::Work;

use crate::base::DType;

/// The name of a kernel, and of each of its slots.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub name: &'static str,
    pub inputs: &'static [&'static str],
    pub outputs: &'static [&'static str],
}

impl Signature {
    /// Where a slot stands among the inputs and then the outputs of a [`Launch`].
    pub fn place(&self, slot: &str) -> Option<usize> {
        let find = |names: &[&str]| names.iter().position(|&name| name == slot);
        find(self.inputs).or_else(|| Some(MAX_INPUTS + find(self.outputs)?))
    }
}

/// Names a back end's buffer. An id is reused only after its buffer is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(pub usize);

/// A buffer, and the type to read it as.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub buffer: BufferId,
    pub dtype: DType,
}

/// WebGPU promises eight storage buffers and the status takes one, so a launch binds at most seven slots in all.
pub(crate) const MAX_INPUTS: usize = 9;
pub(crate) const MAX_OUTPUTS: usize = 4;

pub(crate) type Inputs<T> = [Option<T>; MAX_INPUTS];
pub(crate) type Outputs<T> = [Option<T>; MAX_OUTPUTS];

/// One run of a kernel. No output shares a buffer with another slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub kernel: Kernel,
    pub inputs: Inputs<Binding>,
    pub outputs: Outputs<Binding>,
}

impl From<Call<Binding>> for Launch {
    fn from(call: Call<Binding>) -> Self {
        let (kernel, inputs, outputs) = call.split();
        Self { kernel, inputs, outputs }
    }
}

impl Launch {
    /// What is bound to the slot of this name, if the kernel has one.
    pub fn slot(&self, name: &str) -> Option<Binding> {
        let place = self.kernel.signature().place(name)?;
        *self.inputs.iter().chain(&self.outputs).nth(place)?
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.inputs.iter().chain(&self.outputs).flatten()
    }
}

/// The longest sum that one invocation may take. Mesa's software drivers silently end a shader's loops after
/// 65,535 turns, and short sums also round less.
pub(crate) const MAX_DEPTH: usize = 16_384;

/// The largest head that attention's workgroup memory holds at WebGPU's default limits.
pub(crate) const MAX_HEAD_DIM: usize = 512;

/// The most rows that `matvec` takes through one reading of its weights.
pub(crate) const MATVEC_ROWS: usize = 8;

/// The tokens in one page of a KV cache.
pub(crate) const PAGE_TOKENS: usize = 16;

/// The length of a [`Span`] in the table of spans.
pub(crate) const SPAN_WORDS: u32 = size_of::<Span>() as u32 / 4;

/// Stands for no slot, and for no expert.
pub(crate) const NONE: u32 = u32::MAX;

/// The tokens that the delta rule takes at a time, and the terms that `delta_gates` gives for them.
pub(crate) const DELTA_CHUNK: usize = 4;
pub(crate) const DELTA_TERMS: usize = 48;
/// The longest key of a delta rule, whose state a GPU holds in registers.
pub(crate) const MAX_DELTA_KEY_DIM: usize = 256;

/// One workgroup of `group` passes over all choices twice for every 128 experts, and its loops are limited.
pub(crate) const MAX_EXPERTS: usize = 512;
pub(crate) const MAX_GROUPED: usize = 4096;

/// The most values that `top_k` picks, and the longest vector that it picks from.
pub(crate) const MAX_TOP_K: usize = 1024;
pub(crate) const MAX_TOP_K_LEN: usize = 1 << 19;

/// The words that `peak` reads for each result, the chains that it computes for each, and the results in a block.
pub(crate) const PEAK_READS: usize = 32;
pub(crate) const PEAK_CHAINS: usize = 24;
pub(crate) const PEAK_BLOCK: usize = 512;

/// How many of the latest lookups with an index out of range a device can name.
pub(crate) const LOGGED_LOOKUPS: u32 = 4096;

/// What a [`BadLookup`] has in place of a length, when it stands for a fault in integer arithmetic.
pub(crate) const OVERFLOWED: u32 = u32::MAX;
pub(crate) const DIVIDED_BY_ZERO: u32 = u32::MAX - 1;

/// So many skipped steps in a row are an error. The count then starts again.
pub(crate) const MAX_SKIPS_IN_A_ROW: u32 = 20;

/// An optimiser's clock before its first step: this step's gradient scale (or −n: skip the step, the nth in a row),
/// the steps skipped, and AdamW's two bias corrections 1 − βᵗ. It lives on the device, which alone knows of skips.
pub(crate) const STEP_CLOCK: [f32; 4] = [1.0, 0.0, 0.0, 0.0];
