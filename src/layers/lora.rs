//! A LoRA adapter's weights for one linear layer, on the device.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Linear;
use crate::base::{DType, Result};
use crate::tensor::Tensor;

/// One module's A [rank, in] and B [out, rank] on the host. It adds scale · B · A to the module's weight.
#[derive(Clone, PartialEq)]
pub(crate) struct Factors {
    pub a: Vec<f32>,
    pub b: Vec<f32>,
}

/// The factors of the modules that a [`Linear`] stacks, stacked too, so that they all cost two products.
#[derive(Clone)]
pub(crate) struct Lora {
    /// A [targets · rank, in] and B [out, rank], in f32. The rows of B outside the targets are zero.
    pub weights: [Tensor; 2],
    /// [out, targets, 1]: the scale where a row belongs to a target, and zero elsewhere.
    spread: Tensor,
    /// Each adapted module, and its rows.
    targets: Vec<(String, Range<usize>)>,
}

impl Lora {
    /// `None` if `factors`, whose shapes have been checked, has none of the layer's modules.
    pub fn new(linear: &Linear, factors: &BTreeMap<String, Factors>, scale: f32) -> Result<Option<Self>> {
        let (mut targets, mut out) = (Vec::new(), 0);
        for (module, rows) in &*linear.modules {
            targets.extend(factors.contains_key(module).then(|| (module.clone(), out..out + rows)));
            out += rows;
        }
        let Some((first, _)) = targets.first() else { return Ok(None) };
        let count = targets.len();
        let rank = factors[first].a.len() / linear.width();
        let mut a = Vec::new();
        let mut b = vec![0.0; out * rank];
        let mut spread = vec![0.0; out * count];
        for (target, (module, rows)) in targets.iter().enumerate() {
            a.extend_from_slice(&factors[module].a);
            b[rows.start * rank..rows.end * rank].copy_from_slice(&factors[module].b);
            rows.clone().for_each(|row| spread[row * count + target] = scale);
        }
        let device = linear.weight.device().with_dtype(DType::F32);
        let weights = [device.tensor(&a, &[count * rank, linear.width()])?, device.tensor(&b, &[out, rank])?];
        Ok(Some(Self { weights, spread: device.tensor(&spread, &[out, count, 1])?, targets }))
    }

    /// The layer's [`update`](Linear::update): A, and the scaled blocks of B along a diagonal.
    pub fn update(&self) -> Result<[Tensor; 2]> {
        let [a, b] = &self.weights;
        Ok([a.clone(), b.unsqueeze(1)?.mul(&self.spread)?.flatten(1)?])
    }

    /// The adapted modules' names.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn modules(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|target| &*target.0)
    }

    /// Reads each module's factors back into `factors`.
    pub async fn read(&self, factors: &mut BTreeMap<String, Factors>) -> Result<()> {
        let [a, b] = &self.weights;
        let rank = b.shape()[1];
        let a = a.to_vec().await?;
        let b = b.to_vec().await?;
        for ((module, rows), a) in self.targets.iter().zip(a.chunks(a.len() / self.targets.len())) {
            let b = b[rows.start * rank..rows.end * rank].to_vec();
            factors.insert(module.clone(), Factors { a: a.to_vec(), b });
        }
        Ok(())
    }
}
