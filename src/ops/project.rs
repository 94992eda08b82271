//! The products of a model's layers: frozen weights with what is fused to them, and adapters.

use super::map::unchanged;
use super::matmul::{Fusion, product};
use crate::base::{DType, Result};
use crate::kernels::MAX_DEPTH;
use crate::tensor::{Rules, Tensor, no_grad};

impl<'a> Fusion<'a> {
    /// Only the addition of `residual`, which must be contiguous.
    pub fn adding(residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..Self::default() }
    }
}

impl Tensor {
    /// A frozen linear layer on `[rows, in]`, with its weight `[out, in]` in blocks of rows. For a few rows, as in
    /// decoding, all of `fusion` is one dispatch a block. Gradients reach the input and the residual.
    pub(crate) fn project(&self, blocks: &[Self], fusion: Fusion, dtype: DType) -> Result<Self> {
        const OP: &str = "linear";
        // The backward pass needs what fusing the norm and the gate would not store.
        let matvec = self.shape()[0] <= self.home().tuning().matvec_rows
            && self.shape()[1] <= MAX_DEPTH
            && !self.requires_grad();
        if let Some((weight, eps)) = fusion.norm.filter(|_| !matvec) {
            let normalized = self.rms_norm_as(weight, eps, self.dtype())?;
            return normalized.project(blocks, Fusion { norm: None, ..fusion }, dtype);
        }
        if fusion.gated && !(matvec && blocks.len() == 1) {
            let both = self.project(blocks, Fusion { gated: false, residual: None, ..fusion }, dtype)?;
            let y = both.swiglu_halves()?;
            return fusion.residual.map_or(Ok(y.clone()), |residual| y.add(residual));
        }
        let y = no_grad(|| product(OP, self, blocks, fusion, dtype))?;
        let mut rules = Rules::default();
        if self.requires_grad() {
            let blocks = blocks.to_vec();
            rules = rules.on(self, move |g| {
                // Each block is read where it lies, and adds its share to those before it.
                let (mut sum, mut first) = (None, 0);
                for block in &blocks {
                    let (columns, weight) = (g.narrow(1, first, block.shape()[0]), block.transpose(0, 1)?);
                    let fusion = Fusion { residual: sum.as_ref(), ..Fusion::default() };
                    sum = Some(product(OP, &columns, &[weight], fusion, DType::F32)?);
                    first += block.shape()[0];
                }
                Ok(sum.expect("a weight has a block"))
            });
        }
        Ok(fusion.residual.into_iter().fold(rules, |rules, x| rules.on(x, unchanged)).attach(y))
    }

    /// self · `down`ᵀ · `up`ᵀ + `residual` in f32, for `[rows, in]`, `[rank, in]` and `[out, rank]`.
    pub(crate) fn project_low_rank(&self, down: &Self, up: &Self, residual: Option<&Self>) -> Result<Self> {
        const OP: &str = "linear";
        /// a · bᵀ, perhaps as a transposed view: kernels waste less on few rows than on few columns.
        fn thin(a: &Tensor, b: &Tensor) -> Result<Tensor> {
            let product =
                |a: &Tensor, b: &Tensor| product(OP, a, &[b.detach()], Fusion::default(), DType::F32);
            if a.shape()[0] <= b.shape()[0] { product(a, b) } else { product(b, a)?.transpose(0, 1) }
        }
        let (x, a, b) = (self.detach(), down.detach(), up.detach());
        let rules =
            Rules::default().on(self, move |g| g.matmul(&a)).on(down, move |g| g.transpose(0, 1)?.matmul(&x));
        let narrow = rules.attach(thin(&self.detach(), &down.detach())?);

        let kept = narrow.detach();
        let y = product(OP, &kept, &[up.detach()], Fusion { residual, ..Fusion::default() }, DType::F32)?;
        let rules = Rules::default()
            .on(&narrow, move |g| thin(g, &b.transpose(0, 1)?))
            .on(up, move |g| thin(&g.transpose(0, 1)?, &kept.transpose(0, 1)?));
        Ok(residual.into_iter().fold(rules, |rules, x| rules.on(x, unchanged)).attach(y))
    }
}
