//! The one attention, with its gradient. The public op, every model and training all come here.
//!
//! Queries, keys and values are views `[items, length, heads, dim]`, or `[rows, heads, dim]` where spans lie end to
//! end. Their last axis is contiguous, and is from 1 to [`MAX_HEAD_DIM`](crate::kernels::MAX_HEAD_DIM) long.

mod dense;
mod gradient;
mod rotary;
mod spans;

pub use dense::AttentionOptions;
pub(crate) use rotary::{Heads, Rotation};
pub(crate) use spans::{PagedSpan, Spans};

use crate::base::{DType, Result};
use crate::device::Device;
use crate::kernels::{Attention, Call, Span};
use crate::tensor::Tensor;

const OP: &str = "attention";

/// One query's keys are split only past so many, since joining them costs a dispatch, and at most so many ways
/// while a back end's ranges are long enough.
const UNSPLIT_KEYS: u32 = 128;
const DECODE_SPLITS: u32 = 32;

/// Which keys a query sees, by their distance from its own position. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub behind: Option<usize>,
    pub ahead: Option<usize>,
}

impl Window {
    pub const ALL: Self = Self { behind: None, ahead: None };

    /// The query's own key and those before it, `size` in all.
    pub fn causal(size: Option<usize>) -> Self {
        Self { behind: size.map(|size| size - 1), ahead: Some(0) }
    }

    /// The keys within `reach` of the query on either side.
    pub fn around(reach: Option<usize>) -> Self {
        Self { behind: reach, ahead: reach }
    }
}

/// What is added to the scores. In u32 it instead hides the keys where it is zero.
#[derive(Clone)]
pub(crate) enum Mask {
    /// A view `[items, queries, heads, keys]`, whose first query is at `position`.
    Dense { values: Tensor, position: usize },
    /// Contiguous `[distances, heads]`. A query's own key has row `own`, and later keys the later rows.
    ByDistance { table: Tensor, own: usize },
}

/// How queries attend.
#[derive(Clone)]
pub(crate) struct Pattern {
    pub spans: Spans,
    pub window: Window,
    pub scale: f64,
    /// Holds each score within this, through tanh. It excludes a mask.
    pub cap: Option<f64>,
    pub mask: Option<Mask>,
}

impl Pattern {
    /// softmax(`q` · `keys`ᵀ · scale + mask) · `values` within each span, as `[rows, heads, dim]` in `dtype`.
    /// The query heads are a multiple of the keys'. A query that sees no key gives zeros.
    pub fn attend(&self, q: &Tensor, keys: &Tensor, values: &Tensor, dtype: DType) -> Result<Tensor> {
        let p = self.params(q, keys, values);
        let shape = [self.spans.rows(), p.heads as usize, p.value_dim as usize];
        let needs_gradient = [q, keys, values].into_iter().chain(self.mask()).any(Tensor::records_gradient);
        // The gradient wants the result unrounded. Heads of odd width would share words.
        let in_f32 = needs_gradient || shape[2] % 2 == 1;
        let y = Tensor::empty(OP, q.home(), &shape, if in_f32 { DType::F32 } else { dtype })?;
        let stats = needs_gradient.then(|| Tensor::empty(OP, q.home(), &[shape[0], shape[1], 2], DType::F32));
        let stats = stats.transpose()?;
        self.launch(p, &y, stats.as_ref(), |p, y, stats| {
            let spans = &self.spans.table;
            Tensor::launch(OP, Call::Attention { p, q, keys, values, spans, mask: self.mask(), y, stats })
        })?;
        match stats {
            Some(stats) => self.with_gradient(p, [q, keys, values], y, stats).to(dtype),
            None => y.to(dtype),
        }
    }

    fn mask(&self) -> Option<&Tensor> {
        self.mask
            .as_ref()
            .map(|(Mask::Dense { values: tensor, .. } | Mask::ByDistance { table: tensor, .. })| tensor)
    }

    /// The parameters that all launches share.
    fn params(&self, q: &Tensor, keys: &Tensor, values: &Tensor) -> Attention {
        let from_end = |x: &Tensor, axis: usize| x.shape()[x.dim() - axis] as u32;
        let reach = |limit: Option<usize>| limit.unwrap_or(usize::MAX).min(i32::MAX as usize) as u32;
        let (mask, mask_key) = match &self.mask {
            None => Default::default(),
            Some(Mask::Dense { values, position }) => {
                let [offset, item, head, query] = strides(values);
                let offset = offset.wrapping_sub((*position as u32).wrapping_mul(query));
                ([offset, item, head, query], values.layout().strides[3] as u32)
            }
            Some(Mask::ByDistance { table, own }) => {
                let heads = table.shape()[1] as u32;
                ([*own as u32 * heads, 0, 1, heads.wrapping_neg()], heads)
            }
        };
        Attention {
            q: strides(q),
            k: strides(keys),
            v: strides(values),
            mask,
            mask_key,
            paged: self.spans.paged.into(),
            heads: from_end(q, 2),
            kv_heads: from_end(keys, 2),
            head_dim: from_end(q, 1),
            value_dim: from_end(values, 1),
            behind: reach(self.window.behind),
            ahead: reach(self.window.ahead),
            scale: self.scale as f32,
            cap: self.cap.unwrap_or(0.0) as f32,
            ..Attention::default()
        }
    }

    /// Cuts the work into launches of `kernel`, which together fill `y` and `stats`.
    fn launch(
        &self,
        p: Attention,
        y: &Tensor,
        stats: Option<&Tensor>,
        kernel: impl Fn(Attention, &Tensor, Option<&Tensor>) -> Result<()>,
    ) -> Result<()> {
        let device = y.home();
        for (first_span, run) in self.spans.runs() {
            let mut p = Attention { first_span: first_span as u32, spans: run.len() as u32, ..p };
            let longest = run.iter().map(|span| span.queries).max().unwrap_or(0);
            let most_keys = keys_seen(&Attention { queries: longest, ..p }, run).max().unwrap_or(0);
            p.range = range(device, &p, longest == 1, most_keys);
            // With blocks of this many queries, the partial results take about as much memory as `y` does.
            let most_splits = most_keys.div_ceil(p.range);
            let block = longest.div_ceil(most_splits.max(1)).max(256);
            for first_query in (0..longest).step_by(block as usize) {
                p.first_query = first_query;
                p.queries = block.min(longest - first_query);
                p.keys = keys_seen(&p, run).max().unwrap_or(0);
                p.splits = p.keys.div_ceil(p.range).max(1);
                p.mean_keys = mean_keys(&p, run);
                if p.splits == 1 {
                    kernel(p, y, stats)?;
                    continue;
                }
                // Room to spare, so that decoding finds the same buffers as its context grows.
                let room =
                    if longest == 1 { p.splits.next_power_of_two().max(DECODE_SPLITS) } else { p.splits };
                let [room, rows, heads] = [room, p.spans * p.queries, p.heads].map(|n| n as usize);
                let partial =
                    &Tensor::empty(OP, device, &[room, rows, heads, p.value_dim as usize], DType::F32)?;
                let partial_stats = &Tensor::empty(OP, device, &[room, rows, heads, 2], DType::F32)?;
                kernel(p, partial, Some(partial_stats))?;
                let spans = &self.spans.table;
                Tensor::launch(OP, Call::AttentionMerge { p, partial, partial_stats, spans, y, stats })?;
            }
        }
        Ok(())
    }
}

/// How many of `keys` one workgroup takes.
fn range(device: &Device, p: &Attention, decoding: bool, keys: u32) -> u32 {
    let cuts = device.cuts();
    let mut most = if decoding { cuts.decode_keys } else { cuts.prompt_keys } as u32;
    // Heads wider than 128 loop over their values too, and a GPU's loops are limited.
    if device.is_gpu() && p.head_dim.max(p.value_dim) > 128 {
        most = most.min(1024);
    }
    if !decoding || cuts.decode_workgroups == 0 || keys <= UNSPLIT_KEYS {
        return most;
    }
    // One query has only a workgroup a head, so it takes several ranges to fill a GPU.
    let splits_at_256 = (cuts.decode_workgroups as u32).div_ceil(p.spans * p.heads).next_power_of_two();
    (256 / splits_at_256).max(keys.div_ceil(DECODE_SPLITS).next_multiple_of(8)).min(most)
}

/// An operand's offset, and its strides by item, head and row. Where spans lie end to end, a span's item is its
/// first row.
fn strides(x: &Tensor) -> [u32; 4] {
    let layout = x.layout();
    let stride = |axis: usize| layout.strides[axis];
    let rank = x.dim();
    [layout.offset, stride(0), stride(rank - 2), stride(rank - 3)].map(|n| n as u32)
}

/// For each span, how many keys the launch's queries see between them.
fn keys_seen<'a>(p: &'a Attention, run: &'a [Span]) -> impl Iterator<Item = u32> + 'a {
    run.iter().map(|span| {
        let first = (span.position + p.first_query).saturating_sub(p.behind);
        let end = span.position + span.queries.min(p.first_query + p.queries) + p.ahead;
        end.min(span.keys).saturating_sub(first)
    })
}

/// How many keys the launch's middle query sees, on average over the spans.
fn mean_keys(p: &Attention, run: &[Span]) -> u32 {
    let middle = Attention { first_query: p.first_query + (p.queries - 1) / 2, queries: 1, ..*p };
    (keys_seen(&middle, run).map(u64::from).sum::<u64>() / run.len() as u64) as u32
}
