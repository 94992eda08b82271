//! Attention's gradient. It keeps two numbers a query from the forward pass, and computes the weights again.

use super::{OP, Pattern, range};
use crate::base::{DType, Result};
use crate::kernels::{Attention, Call, GradientOf};
use crate::tensor::Tensor;

impl Pattern {
    /// Attaches the gradient to the f32 result `y`, whose softmax had these `stats`.
    pub(super) fn with_gradient(
        &self,
        p: Attention,
        operands: [&Tensor; 3],
        y: Tensor,
        stats: Tensor,
    ) -> Tensor {
        let inputs: Vec<&Tensor> = operands.into_iter().chain(self.mask()).collect();
        let backward =
            Backward { pattern: self.clone(), p, operands: operands.map(Tensor::clone), y: y.clone(), stats };
        y.with_joint_rule(&inputs, move |g| backward.run(g))
    }
}

struct Backward {
    pattern: Pattern,
    p: Attention,
    /// The queries, keys and values.
    operands: [Tensor; 3],
    y: Tensor,
    stats: Tensor,
}

impl Backward {
    /// The gradients of those of the queries, keys, values and mask that need one, if `g` is the result's.
    fn run(&self, g: &Tensor) -> Result<Vec<Tensor>> {
        let [q, keys, values] = &self.operands;
        let [heads, kv_heads, head_dim, value_dim] =
            [self.p.heads, self.p.kv_heads, self.p.head_dim, self.p.value_dim].map(|n| n as usize);
        let empty = |shape: &[usize]| Tensor::empty(OP, g.home(), shape, DType::F32);
        // Softmax's gradient needs each query's Σ weight · its gradient, which is also this.
        let centers = g.mul(&self.y)?.sum(-1)?.unsqueeze(-1)?;
        let upstream = g.cat(&[&self.stats, &centers, &centers], -1)?;
        let rows = self.pattern.spans.rows();

        let mut gradients = Vec::new();
        if q.requires_grad() {
            let of_q = empty(&[rows, heads, head_dim])?;
            self.launch(GradientOf::Queries, &upstream, &of_q)?;
            gradients.push(of_q.reshape(q.shape())?);
        }
        if keys.requires_grad() || values.requires_grad() {
            let both = empty(&[&keys.shape()[..keys.dim() - 2], &[kv_heads, head_dim + value_dim]].concat())?;
            self.launch(GradientOf::Keys, &upstream, &both)?;
            let last = both.dim() - 1;
            gradients.extend(keys.requires_grad().then(|| both.narrow(last, 0, head_dim)));
            gradients.extend(values.requires_grad().then(|| both.narrow(last, head_dim, value_dim)));
        }
        if let Some(mask) = self.pattern.mask().filter(|mask| mask.requires_grad()) {
            // Only a dense mask can need a gradient, and its spans all have the same keys.
            let of_scores = g.home().with_dtype(DType::F32).zeros(mask.shape())?;
            self.launch(GradientOf::Scores, &upstream, &of_scores)?;
            gradients.push(of_scores);
        }
        Ok(gradients)
    }

    /// Fills `y`, a range of the others at a time.
    fn launch(&self, op: GradientOf, upstream: &Tensor, y: &Tensor) -> Result<()> {
        let [q, keys, values] = &self.operands;
        let spans = &self.pattern.spans.table;
        let mask = self.pattern.mask();
        let mut p = Attention { range: range(y.home(), &self.p, false, 0), splits: 1, ..self.p };
        for (first_span, run) in self.pattern.spans.runs() {
            p.first_span = first_span as u32;
            p.spans = run.len() as u32;
            p.queries = run.iter().map(|span| span.queries).max().unwrap_or(0);
            p.keys = run.iter().map(|span| span.keys).max().unwrap_or(0);
            let others = if op == GradientOf::Keys { p.queries * (p.heads / p.kv_heads) } else { p.keys };
            for first_other in (0..others).step_by(p.range as usize) {
                p.first_other = first_other;
                Tensor::launch(OP, Call::AttentionGrad { op, p, q, keys, values, spans, mask, upstream, y })?;
            }
        }
        Ok(())
    }
}
