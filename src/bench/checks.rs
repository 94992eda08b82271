//! Checks every kernel variant of a GPU against the CPU back end.

use serde::Serialize;

use super::variant_speed::{VariantSpeed, variant_speed};
use super::workload;
use crate::backend::gpu::{Adapter, TILES, Tile, Variant};
use crate::backend::recorder::Recording;
use crate::base::{DType, Error, Result};
use crate::device::{Backend, Device, DeviceOptions, Replay, steps};
use crate::kernels::Launch;

/// How one kernel, or one variant of it, did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelCheck {
    /// The variant's name, or the kernel's if it has only one.
    pub kernel: &'static str,
    /// How many of its shaders were checked. It has one for each mix of types, layouts and tiles.
    pub shaders: usize,
    /// The largest difference from the CPU in those that passed, as a share of the largest result.
    pub largest_error: f32,
    /// What first went wrong, if anything did.
    pub failure: Option<String>,
    /// For the variants that a model spends its time in, if they passed.
    pub speed: Option<VariantSpeed>,
}

/// Runs each kernel and each variant on the GPU and on the CPU back end, from the same inputs, and times the main ones.
///
/// It opens devices of its own, without a self-test or a fallback. The list is empty if `options` leave no GPU to
/// check. `on_result` gets each result as it comes.
pub async fn check_kernels(
    options: &DeviceOptions,
    mut on_result: impl FnMut(&KernelCheck),
) -> Result<Vec<KernelCheck>> {
    let is_software = match options.backend {
        Backend::Cpu => return Ok(Vec::new()),
        Backend::Gpu => Adapter::best().await?.is_software(),
        Backend::Auto if Adapter::best().await.is_ok_and(|adapter| !adapter.is_software()) => false,
        Backend::Auto => return Ok(Vec::new()),
    };
    let thorough = !is_software || options.kernel.as_deref() == Some("hardware");
    let open = async |kernel: Option<&str>| {
        Device::untested(&options.clone().dtype(DType::BF16).kernel(kernel.map(str::to_owned))).await
    };

    let device = open(None).await?;
    let variants: Vec<_> = device.kernels().iter().filter_map(|name| Variant::named(name)).collect();
    let mut checks = Checks::default();
    let recording = record(&device, thorough).await?;
    checks.run(&device, recording, &|name| Variant::named(name).is_none(), None).await?;
    let mut results = checks.results;
    results.sort_by_key(|check| check.kernel);
    results.iter().for_each(&mut on_result);
    drop(device);

    for variant in variants {
        let mut checks = Checks::default();
        let device = open(Some(variant.name())).await?;
        let outcome = checks.variant(&device, variant, thorough, is_software).await;
        let check = checks.of(variant.name());
        // A driver's refusal shows as a note, since the next variant took over.
        let failure = device.news().pop().or(check.failure.take());
        check.failure = failure.or(outcome.err().map(|error| error.to_string()));
        on_result(check);
        results.push(check.clone());
    }
    Ok(results)
}

async fn record(device: &Device, thorough: bool) -> Result<Recording> {
    let (recorder, recording) = device.recorder();
    workload::everything(&recorder, thorough).await?;
    Ok(recording())
}

#[derive(Default)]
struct Checks {
    results: Vec<KernelCheck>,
    shaders: Vec<u64>,
}

impl Checks {
    fn of(&mut self, kernel: &'static str) -> &mut KernelCheck {
        let at = self.results.iter().position(|check| check.kernel == kernel).unwrap_or_else(|| {
            self.results.push(KernelCheck {
                kernel,
                shaders: 0,
                largest_error: 0.0,
                failure: None,
                speed: None,
            });
            self.results.len() - 1
        });
        &mut self.results[at]
    }

    /// With `thorough`, a product's variant is checked in each of its tiles.
    async fn variant(
        &mut self,
        device: &Device,
        variant: Variant,
        thorough: bool,
        small: bool,
    ) -> Result<()> {
        let is_own = |name: &str| name == variant.name();
        self.run(device, record(device, thorough).await?, &is_own, None).await?;
        for tile in TILES.into_iter().filter(|tile| thorough && tile.variant == variant) {
            let (recorder, recording) = device.recorder();
            workload::product(&recorder, if variant.is_matvec() { 1 } else { 133 })?;
            self.run(device, recording(), &is_own, Some(tile)).await?;
        }
        let check = self.of(variant.name());
        if check.failure.is_none() && check.shaders > 0 {
            check.speed = variant_speed(device, variant, small).await?;
        }
        Ok(())
    }

    /// Replays a recording, and checks each new shader of the kernels that are `wanted`.
    async fn run(
        &mut self,
        device: &Device,
        mut recording: Recording,
        wanted: &(dyn Fn(&str) -> bool + Sync),
        tile: Option<Tile>,
    ) -> Result<()> {
        let launches = std::mem::take(&mut recording.launches);
        let is_wanted = |step: &[Launch]| wanted(device.route(&step[0]).name);
        device.force(tile);
        let own: Vec<_> = steps(&launches).filter(|step| is_wanted(step)).flatten().copied().collect();
        device.compile(&own).await;
        let mut replay = Replay::new(recording)?;
        for step in steps(&launches) {
            device.force(tile);
            let known = self.shaders.len();
            for launch in step.iter().filter(|_| is_wanted(step)) {
                let shader = device.route(launch).shader;
                self.shaders.extend(Some(shader).filter(|shader| !self.shaders.contains(shader)));
            }
            let new = self.shaders.len() - known;
            if new == 0 {
                replay.follow(step)?;
                continue;
            }
            let check = self.of(device.route(&step[0]).name);
            check.shaders += new;
            match replay.check(device, step).await {
                Ok(error) => check.largest_error = check.largest_error.max(error),
                Err(Error::Gpu { message }) => _ = check.failure.get_or_insert(message),
                Err(error) => return Err(error),
            }
        }
        device.force(None);
        Ok(())
    }
}
