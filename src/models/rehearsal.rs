//! Goes through a network's work on a device that only records, which shows the kernels that it will need.

use super::families::{self, Spec};
use super::sentences::PoolerSpec;
use super::weights::Weights;
use super::{Compress, Config, Network};
use crate::base::{DType, Result};
use crate::device::Device;
use crate::kernels::Pick;
use crate::layers::{Batch, Input, Linear, PROMPT_CHUNK, Pooler, Probe};

/// The tokens of each step, and how many candidates its draw has: a short prompt and a sampled token, then a whole
/// chunk and a token whose keys come in several ranges.
pub(crate) const STEPS: [(usize, usize); 4] = [(24, 1), (1, 50), (PROMPT_CHUNK, 1), (1, 1)];

/// The lengths of the texts that an embedding model reads: a query by itself, and then some documents.
const TEXTS: [&[usize]; 2] = [&[7], &[24, 9, 40]];

/// Answers a made-up prompt, or reads made-up texts. The weights are never read, so `weights` belongs to a recorder.
pub(super) async fn rehearse(
    spec: &Spec,
    pooler: Option<&PoolerSpec>,
    weights: &mut Weights<'_>,
    activations: DType,
) -> Result<()> {
    let network = spec.load(weights).await?;
    let device = weights.device();
    // A step that is too large for the device is for the real run to avoid or to report.
    if let Some(pooler) = pooler {
        let pooler = pooler.load(weights)?;
        _ = TEXTS.iter().try_for_each(|lengths| read(&*network, &pooler, device, activations, lengths));
    }
    if network.generates() {
        _ = answer(&*network, device, activations, &STEPS).await;
    }
    Ok(())
}

/// As `rehearse`, for a model that has only a config, and with steps such as [`STEPS`].
pub(crate) async fn rehearse_config(
    recorder: &Device,
    config: &Config,
    steps: &[(usize, usize)],
) -> Result<()> {
    let network = families::read(config)?.load(&mut Weights::new(recorder, None, false)).await?;
    answer(&*network, recorder, DType::F32, steps).await
}

/// A compressed layer on a recorder.
pub(crate) fn compressed_layer(
    recorder: &Device,
    compress: Compress,
    [rows, width]: [usize; 2],
) -> Result<Linear> {
    Weights::new(recorder, None, false).packing(Some(compress.packing())).linear(
        &[("layer".into(), rows)],
        width,
        false,
    )
}

async fn answer(
    network: &dyn Network,
    device: &Device,
    activations: DType,
    steps: &[(usize, usize)],
) -> Result<()> {
    let ids = |count: usize| made_up_ids(network, count);
    let probe = &mut Probe::default();
    let mut cache = network.stack().cache(device);
    let sequence = cache.open(steps.iter().map(|step| step.0).sum());
    network.encode(&ids(steps[0].0), (&mut cache, sequence), activations, probe)?;
    for &(count, candidates) in steps {
        let input = Input::Ids(device.indices(&ids(count), &[count])?);
        let batch = cache.batch(&[(sequence, count)], input, activations)?;
        let hidden = network.forward(&batch, Some(&cache), probe)?;
        cache.settle(sequence, cache.len(sequence));
        let k = candidates.min(network.vocabulary()) as u32;
        let draw = Pick { k, temperature: 1.0, top_p: 1.0, random: 0.371, ..Pick::default() };
        network.logits(&hidden.narrow(0, count - 1, 1))?.pick(&[draw]).await?;
    }
    Ok(())
}

fn read(
    network: &dyn Network,
    pooler: &Pooler,
    device: &Device,
    activations: DType,
    lengths: &[usize],
) -> Result<()> {
    let ids = made_up_ids(network, lengths.iter().sum());
    let batch = Batch::of_texts(Input::Ids(device.indices(&ids, &[ids.len()])?), lengths, activations)?;
    let hidden = network.stack().finish(network.forward(&batch, None, &mut Probe::default())?)?;
    pooler.forward(&hidden, lengths, 0).map(drop)
}

fn made_up_ids(network: &dyn Network, count: usize) -> Vec<u32> {
    (0..count).map(|i| (i % network.vocabulary()) as u32).collect()
}
