//! Picks a token from logits, without leaving the device.

use super::reduce::Reduction;
use crate::base::{BoxFuture, DType, Result};
use crate::kernels::{Call, MAX_TOP_K, MAX_TOP_K_LEN, Pick, ReduceOp, TopK};
use crate::tensor::Tensor;

const OP: &str = "pick";

/// A token on the device: its id, then the bits of the largest and the smallest logit that it was drawn from.
#[derive(Clone)]
pub(crate) struct Picked(Tensor);

/// A [`Picked`] on its way to the host.
pub(crate) type TokenReading = BoxFuture<'static, Result<(u32, [f32; 2])>>;

impl Picked {
    /// Its id, as [1].
    pub fn token(&self) -> Tensor {
        self.0.narrow(0, 0, 1)
    }

    /// Starts to read it back, so that work queued from now on does not hold it up.
    pub fn read(&self) -> Result<TokenReading> {
        let reading = self.0.begin_read()?;
        Ok(Box::pin(async {
            let [token, largest, smallest] = bytemuck::pod_read_unaligned::<[u32; 3]>(&reading.await?);
            Ok((token, [largest, smallest].map(f32::from_bits)))
        }))
    }
}

impl Tensor {
    /// Whether `pick` can draw among the `k` largest of `len` logits without reading them all back.
    pub(crate) fn picks_on_device(len: usize, k: usize) -> bool {
        k == 1 || (k <= MAX_TOP_K && len <= MAX_TOP_K_LEN)
    }

    /// Draws among the `p.k` largest of these contiguous f32 logits.
    pub(crate) async fn pick(&self, p: Pick) -> Result<Picked> {
        if !Self::picks_on_device(self.numel(), p.k as usize) {
            let mut all: Vec<_> = (0..).zip(self.to_vec().await?).collect();
            all.sort_by_key(|&(_, value)| std::cmp::Reverse(crate::base::dtype::ordered(value)));
            let values: Vec<_> = all[..p.k as usize].iter().map(|candidate| candidate.1).collect();
            return self.home().indices(&p.draw(&values, |rank| all[rank].0), &[3]).map(Picked);
        }
        let [values, indices] = self.top_k(p.k as usize)?;
        let y = Self::empty(OP, self.home(), &[3], DType::U32)?;
        Self::launch(OP, Call::Pick { p, values: &values, indices: &indices, y: &y })?;
        Ok(Picked(y))
    }

    /// The `k` largest of these contiguous values and their indices, largest first. NaN counts as largest, and of
    /// equal values the earlier wins.
    pub(crate) fn top_k(&self, k: usize) -> Result<[Self; 2]> {
        if k == 1 {
            let (value, index) = Reduction::new(OP, ReduceOp::Max, None).run(self, true)?;
            return Ok([value, index.expect("it was asked for")]);
        }
        let [values, indices] =
            [DType::F32, DType::U32].map(|dtype| Self::empty(OP, self.home(), &[k], dtype));
        let (values, indices, p) = (values?, indices?, TopK { len: self.numel() as u32, k: k as u32 });
        Self::launch(OP, Call::TopK { p, x: self, values: &values, indices: &indices })?;
        Ok([values, indices])
    }
}
