//! Where the time goes, by kernel.

use serde::Serialize;

use crate::base::Result;
use crate::device::Device;

/// The time that one kernel took.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel's name, with a product's M×K×N.
    pub kernel: String,
    /// How often it was dispatched.
    pub dispatches: u64,
    /// For all of them.
    pub seconds: f64,
}

/// Runs `work`, and gives the time of each kernel that ran on `device` meanwhile, the longest first.
///
/// A GPU is timed by its timestamp queries, with a pass for each dispatch, so the sum leaves out the gaps between
/// them. One that has no such queries is an error.
pub async fn profile(device: &Device, work: impl Future<Output = Result<()>>) -> Result<Vec<KernelTime>> {
    drop(device.profile(true)?);
    let outcome = work.await;
    let timings = device.profile(false)?.await?;
    outcome?;
    let mut times: Vec<KernelTime> = Vec::new();
    for (kernel, seconds) in timings {
        let kernel = kernel.label();
        match times.iter_mut().find(|time| time.kernel == kernel) {
            Some(time) => (time.dispatches, time.seconds) = (time.dispatches + 1, time.seconds + seconds),
            None => times.push(KernelTime { kernel, dispatches: 1, seconds }),
        }
    }
    times.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    Ok(times)
}
