//! Puts a network on a device. On a GPU its shaders compile while the weights load, and are then checked.

use std::sync::Arc;

use super::Network;
use super::compress::Packing;
use super::families::Spec;
use super::rehearsal::rehearse;
use super::sentences::PoolerSpec;
use super::weights::{Stored, Weights};
use crate::backend::recorder::Recording;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::Pooler;
use crate::sources::{Checkpoint, OnProgress, Progress};

pub(super) struct Plan<'a> {
    pub spec: Spec,
    pub pooler: Option<&'a PoolerSpec>,
    /// See [`Weights`] for these three.
    pub checkpoint: Option<&'a Checkpoint>,
    pub keeps_types: bool,
    pub packing: Option<Packing>,
    pub activations: DType,
}

pub(super) struct Placed {
    pub network: Arc<dyn Network>,
    pub pooler: Option<Pooler>,
    /// See [`Weights::by_name`].
    pub by_name: Vec<Stored>,
    pub weight_bytes: u64,
}

impl Plan<'_> {
    /// An [`Error::Gpu`](crate::Error::Gpu) tells that the GPU cannot run one of the network's kernels.
    pub async fn place(&self, device: &Device, on_progress: &OnProgress) -> Result<Placed> {
        let mut weights = Weights::new(device, self.checkpoint, self.keeps_types).packing(self.packing);
        let network = self.spec.load(&mut weights).await?;
        let pooler = self.pooler.map(|pooler| pooler.load(&mut weights)).transpose()?;
        if let Some(packing) = self.packing.filter(|_| !weights.packs_any()) {
            on_progress(Progress::Note { message: packing.why_unused() });
        }
        let by_name = weights.by_name();
        if !device.is_gpu() {
            return Ok(Placed { network, pooler, by_name, weight_bytes: weights.upload(on_progress).await? });
        }
        let recording = self.record(device).await?;
        let compiling = device.start_compiling(&recording.launches);
        let weight_bytes = weights.upload(on_progress).await?;
        if let Some(compiling) = compiling {
            compiling.await;
        }
        device.prove(recording).await?;
        Ok(Placed { network, pooler, by_name, weight_bytes })
    }

    async fn record(&self, device: &Device) -> Result<Recording> {
        let (recorder, recording) = device.recorder();
        let mut weights = Weights::new(&recorder, self.checkpoint, self.keeps_types).packing(self.packing);
        rehearse(&self.spec, self.pooler, &mut weights, device.stored(self.activations)).await?;
        Ok(recording())
    }
}
