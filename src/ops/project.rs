//! The products of a model's layers: frozen weights with what is fused to them, and adapters.

use super::map::unchanged;
use super::matmul::{Fusion, product};
use super::weight::{Block, Coded, Weight, rows_of};
use crate::base::{DType, Result};
use crate::kernels::{MAX_DEPTH, TILE_ROWS};
use crate::tensor::{Rules, Tensor, no_grad};

/// One invocation sums over an adapter's whole rank, so a larger one gets a dispatch of its own.
const MAX_FUSED_RANK: usize = 1024;
/// The backward pass unpacks about so many values of a compressed matrix at a time.
const UNPACKED_VALUES: usize = 1 << 20;

impl<'a> Fusion<'a> {
    /// Only the addition of `residual`, which must be contiguous.
    pub fn adding(residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..Self::default() }
    }
}

impl Tensor {
    /// A frozen linear layer on `[rows, in]`, with its weight `[out, in]`. For a few rows, as in
    /// decoding, all of `fusion` is one dispatch a block. Gradients reach the input and the residual.
    pub(crate) fn project(&self, weight: &Weight, fusion: Fusion, dtype: DType) -> Result<Self> {
        const OP: &str = "linear";
        let blocks = weight.blocks();
        let matvec = self.fuses_all();
        if let Some((scale, eps)) = fusion.norm.filter(|_| !matvec) {
            let normalized = self.rms_norm_as(scale, eps, self.dtype())?;
            return normalized.project(weight, Fusion { norm: None, ..fusion }, dtype);
        }
        if fusion.gated && !(matvec && blocks.len() == 1 && blocks[0].can_gate()) {
            let both = self.project(weight, Fusion { gated: false, residual: None, ..fusion }, dtype)?;
            let y = both.swiglu_halves()?;
            return fusion.residual.map_or(Ok(y.clone()), |residual| y.add(residual));
        }
        let y = no_grad(|| product(OP, self, &blocks, fusion, dtype))?;
        let mut rules = Rules::default();
        if self.requires_grad() {
            rules = rules.on(self, move |g| g.times_blocks(&blocks));
        }
        Ok(fusion.residual.into_iter().fold(rules, |rules, x| rules.on(x, unchanged)).attach(y))
    }

    /// These rows times a matrix in blocks of rows, in f32. Each part adds its share to those before it. A plain block
    /// is read where it lies, and a compressed one is unpacked a few rows at a time.
    pub(crate) fn times_blocks(&self, blocks: &[Block]) -> Result<Self> {
        let mut sum = None;
        let mut first = 0;
        let mut add = |part: &Self| -> Result<()> {
            let columns = self.narrow(1, first, part.shape()[0]);
            let fusion = Fusion { residual: sum.as_ref(), ..Fusion::default() };
            sum = Some(product(
                "linear",
                &columns,
                &[Block::Dense(part.transpose(0, 1)?)],
                fusion,
                DType::F32,
            )?);
            first += part.shape()[0];
            Ok(())
        };
        for block in blocks {
            let Some(&Coded { code, rows, .. }) = block.coded() else {
                add(block.tensor())?;
                continue;
            };
            let dtype = if code.is_lossless() { DType::BF16 } else { DType::F32 };
            let most = (UNPACKED_VALUES / code.width as usize).next_multiple_of(TILE_ROWS);
            for start in (0..rows).step_by(most) {
                add(&rows_of(std::slice::from_ref(block), start..rows.min(start + most), dtype)?)?;
            }
        }
        Ok(sum.expect("a weight has a block"))
    }

    /// Whether a product of these rows is a matvec, which can fuse all that a layer does. The backward pass would
    /// need what that does not store.
    fn fuses_all(&self) -> bool {
        self.home().uses_matvec(self.shape()[0], true)
            && self.shape()[1] <= MAX_DEPTH
            && !self.requires_grad()
    }

    /// As `project`, with an adapter's `[down, up]` beside the weight. For a few rows it costs one more dispatch.
    pub(crate) fn project_adapted(
        &self,
        weight: &Weight,
        [down, up]: &[Self; 2],
        fusion: Fusion,
        dtype: DType,
    ) -> Result<Self> {
        let is_trained = down.records_gradient() || up.records_gradient();
        let has_exceptions = |block: &Block| block.coded().is_some_and(|coded| coded.code.is_lossless());
        let has_exceptions = weight.blocks().iter().any(has_exceptions);
        let optional =
            [has_exceptions, fusion.bias.is_some(), fusion.residual.is_some(), fusion.norm.is_some()];
        let has_slots = optional.into_iter().filter(|&is_bound| is_bound).count() <= 2;
        if self.fuses_all() && !is_trained && has_slots && up.shape()[1] <= MAX_FUSED_RANK {
            let only_norm = Fusion { norm: fusion.norm, ..Fusion::default() };
            let low = product("linear", self, &[Block::Dense(down.detach())], only_norm, DType::F32)?;
            return self.project(
                weight,
                Fusion { update: Some([&low, &up.compact("linear")?]), ..fusion },
                dtype,
            );
        }
        // The update joins as a residual, which a fused gate would come before.
        debug_assert!(!fusion.gated || fusion.residual.is_none());
        let x = match fusion.norm {
            Some((scale, eps)) => self.rms_norm_as(scale, eps, self.dtype())?,
            None => self.clone(),
        };
        let update = x.project_low_rank(down, up, fusion.residual)?;
        let y = x.project(weight, Fusion { bias: fusion.bias, ..Fusion::adding(&update) }, dtype)?;
        if fusion.gated { y.swiglu_halves() } else { Ok(y) }
    }

    /// self · `down`ᵀ · `up`ᵀ + `residual` in f32, for `[rows, in]`, `[rank, in]` and `[out, rank]`.
    fn project_low_rank(&self, down: &Self, up: &Self, residual: Option<&Self>) -> Result<Self> {
        const OP: &str = "linear";
        /// a · bᵀ, perhaps as a transposed view: kernels waste less on few rows than on few columns.
        fn thin(a: &Tensor, b: &Tensor) -> Result<Tensor> {
            let product = |a: &Tensor, b: &Tensor| {
                product(OP, a, &[Block::Dense(b.detach())], Fusion::default(), DType::F32)
            };
            if a.shape()[0] <= b.shape()[0] { product(a, b) } else { product(b, a)?.transpose(0, 1) }
        }
        let x = self.detach();
        let a = down.detach();
        let b = up.detach();
        let rules =
            Rules::default().on(self, move |g| g.matmul(&a)).on(down, move |g| g.transpose(0, 1)?.matmul(&x));
        let narrow = rules.attach(thin(&self.detach(), &down.detach())?);

        let kept = narrow.detach();
        let y = product(
            OP,
            &kept,
            &[Block::Dense(up.detach())],
            Fusion { residual, ..Fusion::default() },
            DType::F32,
        )?;
        let rules = Rules::default()
            .on(&narrow, move |g| thin(g, &b.transpose(0, 1)?))
            .on(up, move |g| thin(&g.transpose(0, 1)?, &kept.transpose(0, 1)?));
        Ok(residual.into_iter().fold(rules, |rules, x| rules.on(x, unchanged)).attach(y))
    }
}
