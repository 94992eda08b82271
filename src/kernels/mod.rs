//! Every kernel and its parameters: the whole language between ops and back ends.
//!
//! A kernel has one name here, in `shaders/` and in `backend/cpu/`. Its shader's header gives the shapes.
//! Kernels trust their parameters; the ops have checked them.

mod declare;
mod draw;
mod params;
#[cfg(feature = "models")]
mod work;

pub(crate) use declare::Params;
pub(crate) use params::*;
#[cfg(feature = "models")]
pub(crate) use work::Work;

use crate::base::DType;

/// Each variant lists its inputs, then its outputs, in the order of [`Launch`]'s slots. `?` may be absent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kernel {
    /// q, keys, values → y, stats?
    Attention(Attention),
    /// partial, stats → y
    AttentionMerge(Attention),
    /// squares → clock
    BeginStep(Step),
    /// x? → y
    Ceiling(Ceiling),
    /// x → y
    Copy(Walk),
    /// → y
    Fill(FillOp, Fill),
    /// x → y
    Fold(Windows),
    /// x, index, earlier? → y
    Gather(Gather),
    /// a?, b?, c? → y
    Map(MapOp, Walk),
    /// a, b, bias?, residual? → y
    Matmul(Matmul),
    /// a, b, bias?, residual?, norm? → y
    Matvec(Matmul),
    /// x → y
    Paste(Paste),
    /// values, indices → y
    Pick(Pick),
    /// x, center?, origins? → y, indices?
    Reduce(ReduceOp, Reduce),
    /// x, weight → y
    RmsNorm(RmsNorm),
    /// qkv, table, norms? → q, keys, values
    Rope(Rope),
    /// qkv, table, norms? → y, stats?, keys, values
    RopeAttention(Attention),
    /// x, index → y
    ScatterAdd(Gather),
    /// gradient, clock → weight, master?, first?, second?
    Step(Step),
    /// x → values, indices
    TopK(TopK),
    /// x → y
    Unfold(Windows),
}

impl Kernel {
    /// Whether this build has no use for it. Asking first keeps its code out of the npm package's smaller build.
    #[inline(always)]
    pub fn is_left_out(&self) -> bool {
        use Kernel::*;
        let for_models =
            matches!(self, Attention(_) | AttentionMerge(_) | Pick(_) | Rope(_) | RopeAttention(_) | TopK(_));
        for_models && !cfg!(feature = "models")
    }
}

/// Names a back end's buffer. An id is reused only after its buffer is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(u32);

impl From<u32> for BufferId {
    fn from(id: u32) -> Self {
        Self(id)
    }
}

impl From<BufferId> for u32 {
    fn from(id: BufferId) -> Self {
        id.0
    }
}

/// A buffer, and the type to read it as.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub buffer: BufferId,
    pub dtype: DType,
}

pub(crate) const MAX_INPUTS: usize = 5;
pub(crate) const MAX_OUTPUTS: usize = 4;

/// One run of a kernel. No output shares a buffer with another slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub kernel: Kernel,
    pub inputs: [Option<Binding>; MAX_INPUTS],
    pub outputs: [Option<Binding>; MAX_OUTPUTS],
}

impl Launch {
    pub fn new(
        kernel: Kernel,
        inputs: impl IntoIterator<Item = Option<Binding>>,
        outputs: impl IntoIterator<Item = Option<Binding>>,
    ) -> Self {
        let (mut inputs, mut outputs) = (inputs.into_iter(), outputs.into_iter());
        Self {
            kernel,
            inputs: std::array::from_fn(|_| inputs.next().flatten()),
            outputs: std::array::from_fn(|_| outputs.next().flatten()),
        }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.inputs.iter().chain(&self.outputs).flatten()
    }
}

/// The longest sum that one invocation may take. Mesa's software drivers silently end a shader's loops after
/// 65,535 turns, and short sums also round less.
pub(crate) const MAX_DEPTH: usize = 16_384;

/// The largest head that attention's workgroup memory holds at WebGPU's default limits.
pub(crate) const MAX_HEAD_DIM: usize = 256;

/// The most values that `top_k` picks, and the longest vector that it picks from.
pub(crate) const MAX_TOP_K: usize = 1024;
pub(crate) const MAX_TOP_K_LEN: usize = 1 << 19;

/// The words that `ceiling` reads for each result, the chains that it computes for each, and the results in a block.
pub(crate) const CEILING_READS: usize = 32;
pub(crate) const CEILING_CHAINS: usize = 24;
pub(crate) const CEILING_BLOCK: usize = 512;

/// How many of the latest lookups with an index out of range a device can name.
pub(crate) const LOGGED_LOOKUPS: u32 = 4096;

/// So many skipped steps in a row are an error. The count then starts again.
pub(crate) const MAX_SKIPS_IN_A_ROW: u32 = 20;

/// An optimiser's clock before its first step: this step's gradient scale (or −n: skip the step, the nth in a row),
/// the steps skipped, and AdamW's two bias corrections 1 − βᵗ. It lives on the device, which alone knows of skips.
pub(crate) const STEP_CLOCK: [f32; 4] = [1.0, 0.0, 0.0, 0.0];
