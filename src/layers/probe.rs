//! Watches the sizes of activations, for an audit.

use crate::base::Result;
use crate::tensor::Tensor;

/// Collects the largest magnitude that each layer stores, if it is on.
#[derive(Default)]
pub(crate) struct Probe {
    on: bool,
    /// The layer that is running.
    layer: String,
    pub peaks: Vec<(String, Tensor)>,
}

impl Probe {
    pub fn on() -> Self {
        Self { on: true, ..Self::default() }
    }

    pub fn is_on(&self) -> bool {
        self.on
    }

    pub(super) fn enter(&mut self, layer: &str) {
        if self.on {
            layer.clone_into(&mut self.layer);
        }
    }

    /// Sees `activations`, and passes them on.
    pub(super) fn seen(&mut self, activations: Tensor) -> Result<Tensor> {
        self.see(&activations)?;
        Ok(activations)
    }

    pub(super) fn see(&mut self, activations: &Tensor) -> Result<()> {
        if !self.on {
            return Ok(());
        }
        let peak = activations.abs()?.max(None)?;
        match self.peaks.iter_mut().find(|(layer, _)| *layer == self.layer) {
            Some((_, earlier)) => *earlier = earlier.maximum(peak)?,
            None => self.peaks.push((self.layer.clone(), peak)),
        }
        Ok(())
    }
}
