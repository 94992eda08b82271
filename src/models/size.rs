//! Refuses a model that cannot fit before its weights are fetched.
//!
//! Only the files' headers say exactly how large a model is. This takes the least that it can be, so that it refuses no
//! model that fits. Reserving the tensors then makes the exact check.

use super::compress::{Compress, Packing, Quantised};
use super::config::Config;
use super::families::Spec;
use super::weights::Weights;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::sources::Source;

/// Counts of a model's values. A config may name sizes whose products fit no integer.
#[derive(Clone, Copy, Default)]
pub(super) struct Values {
    /// Those that the device holds, with tied embeddings counted once.
    pub needed: f64,
    /// Those of the copies of the embeddings that a checkpoint may hold as well.
    pub spare: f64,
}

/// Without a source, the weights are random.
pub(super) async fn check_room(
    device: &Device,
    config: &Config,
    spec: &Spec,
    packing: Option<Packing>,
    source: Option<&dyn Source>,
) -> Result<()> {
    let Some(limit) = device.memory_limit() else { return Ok(()) };
    let free = limit.saturating_sub(device.live_bytes()) as f64;
    let values = count(device, spec).await?;
    let bytes = |dtype: DType, packing: Option<Packing>| {
        let packing = packing.filter(|&packing| packing != Packing::Lossless || dtype == DType::BF16);
        values.needed * packing.map_or(dtype.size() as f64, |packing| packing.bits() / 8.0)
    };
    // Unless the user chose one, this is the narrowest type that the device has.
    let dtype = device.dtype();
    #[cfg(not(target_arch = "wasm32"))]
    let dtype = match source.filter(|_| device.chosen_dtype().is_none() && bytes(DType::F32, None) > free) {
        Some(source) if is_f32(config, values, source).await? => DType::F32,
        _ => dtype,
    };
    let quantised = Quantised::read(config)?;
    let needed = bytes(dtype, quantised.map(|quantised| quantised.least).or(packing));
    if needed <= free {
        return Ok(());
    }

    let narrow = device.stored(DType::BF16);
    let mut ways_out = String::new();
    if bytes(narrow, None) <= free {
        ways_out += "the type bf16, ";
    }
    let says_f16 = names_type(config, "float16") && device.chosen_dtype().is_none();
    let own = device.with_dtype(if says_f16 { DType::F16 } else { dtype });
    for compress in Compress::ALL.into_iter().filter(|_| quantised.is_none()) {
        let packing = compress.packing();
        // The estimate comes first, since it bounds the work of the exact count.
        if bytes(own.dtype(), Some(packing)) <= free
            && let Ok(exact) = exact_bytes(&own, spec, packing).await
            && exact <= free
        {
            let name = compress.name();
            let setting = if cfg!(target_arch = "wasm32") {
                format!("compress: {name:?}")
            } else {
                format!("--compress {name}")
            };
            ways_out += &format!("{setting} ({:.2} MB), ", exact / 1e6);
        }
    }
    let name = source.map_or_else(|| config.file.clone(), |source| source.describe("config.json"));
    let [needed, free] = [needed, free].map(|bytes| bytes / 1e6);
    let message = format!(
        "{name}: this model's weights need at least {needed:.2} MB, and {free:.2} MB of the memory limit is left; \
         use {ways_out}a smaller model or a higher limit"
    );
    Err(Error::OutOfMemory { message })
}

async fn count(device: &Device, spec: &Spec) -> Result<Values> {
    let (recorder, _) = device.recorder();
    let mut weights = Weights::new(&recorder, None, false);
    weights.count = Some(Values::default());
    spec.load(&mut weights).await?;
    Ok(weights.count.unwrap_or_default())
}

/// What the weights would take in the device's type, with the few exceptions that trained weights have.
async fn exact_bytes(device: &Device, spec: &Spec, packing: Packing) -> Result<f64> {
    let (recorder, _) = device.recorder();
    let mut weights = Weights::new(&recorder, None, false).packing(Some(packing));
    spec.load(&mut weights).await?;
    Ok(weights.bytes() as f64 * if packing == Packing::Lossless { 1.003 } else { 1.0 })
}

fn names_type(config: &Config, name: &str) -> bool {
    ["dtype", "torch_dtype"].iter().any(|&key| config.values.get(key).is_some_and(|own| own == name))
}

/// Whether the checkpoint holds f32. A converted one may have kept its config, so the files' size has to agree.
#[cfg(not(target_arch = "wasm32"))]
async fn is_f32(config: &Config, values: Values, source: &dyn Source) -> Result<bool> {
    if !names_type(config, "float32") {
        return Ok(false);
    }
    let stored = crate::sources::Checkpoint::size(source).await? as f64;
    // In 16 bits, even a checkpoint with every copy stays well under three bytes a value.
    Ok(stored >= f64::max(4.0 * values.needed, 3.0 * (values.needed + values.spare)))
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use std::path::Path;

    use pollster::block_on;

    use super::*;
    use crate::models::{Model, families};
    use crate::sources::{Folder, require};
    use crate::{Backend, DeviceOptions};

    #[test]
    fn a_config_gives_the_count_that_is_loaded() {
        let options = DeviceOptions::default().backend(Backend::Cpu).dtype(DType::F32);
        let device = block_on(Device::new(&options)).unwrap();
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let entries = ["llama", "families", "published"]
            .into_iter()
            .flat_map(|group| root.join(group).read_dir().unwrap());
        let folders: Vec<_> =
            entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
        assert!(folders.len() > 14);
        for folder in folders {
            let file = block_on(require(&Folder::new(&folder), "config.json")).unwrap();
            let spec = families::read(&block_on(Config::read(&*file)).unwrap()).unwrap();
            // A real checkpoint may keep apart the embeddings that its config ties.
            let made_up = crate::LoadOptions::default().random_weights(true);
            let [least, real] = [made_up, Default::default()]
                .map(|options| block_on(Model::load(&device, folder.to_str().unwrap(), &options)).unwrap());
            assert_eq!(
                4.0 * block_on(count(&device, &spec)).unwrap().needed,
                least.weight_bytes() as f64,
                "{folder:?}"
            );
            assert!(least.weight_bytes() <= real.weight_bytes(), "{folder:?}");
        }
    }
}
