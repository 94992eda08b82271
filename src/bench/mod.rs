//! Measurements of a device. Every report serialises to the JSON that the command line prints.

mod ceilings;
#[cfg(feature = "models")]
mod checks;
mod compare;
mod doctor;
mod kernels;
#[cfg(feature = "models")]
mod model;
#[cfg(feature = "models")]
mod profile;
#[cfg(feature = "models")]
mod variant_speed;
#[cfg(feature = "models")]
mod workload;

#[cfg(all(test, feature = "models"))]
pub(crate) use ceilings::peak;
pub use ceilings::{Ceilings, ceilings};
#[cfg(feature = "models")]
pub use checks::{KernelCheck, check_kernels};
pub use compare::{CompareOptions, Comparison, compare};
pub use doctor::{Diagnosis, doctor};
pub use kernels::{Bound, KernelSpeed, MatmulSpeed, kernels, kernels_against, matmul};
#[cfg(feature = "models")]
pub use model::{ModelOptions, ModelSpeed, model, standard_model};
#[cfg(feature = "models")]
pub use profile::{KernelTime, profile};
#[cfg(feature = "models")]
pub use variant_speed::VariantSpeed;
use web_time::Instant;

use crate::base::Result;
use crate::device::Device;
use crate::tensor::Tensor;

/// A batch of runs lasts at least this long, so that the readback at its end hardly counts.
const BATCH_SECONDS: f64 = 0.1;

/// The seconds that one run of `work` takes: after a warm-up, the best of three batches.
async fn time(device: &Device, work: &(dyn Fn() -> Result<Tensor> + Sync)) -> Result<f64> {
    let batch = async |runs: u32| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| work().map(drop))?;
        device.synchronize().await?;
        Result::<_>::Ok(start.elapsed().as_secs_f64() / f64::from(runs))
    };
    batch(1).await?;
    let mut runs = 1;
    let mut best = batch(1).await?;
    while best * f64::from(runs) < BATCH_SECONDS && runs < 1 << 16 {
        runs *= 4;
        best = batch(runs).await?;
    }
    for _ in 0..2 {
        best = best.min(batch(runs).await?);
    }
    Ok(best)
}
