//! Each architecture's logits against transformers', however a text is cut up and whatever runs beside it.

use super::*;
use crate::layers::{Cache, Input, PROMPT_CHUNK, Probe, SequenceId};
use crate::{Model, TensorFile};

/// How many tiny models `make_llama.py`, `make_families.py` and `make_published.py` write.
const FAMILIES: usize = 29;

/// Appends tokens to some sequences, and gives the logits of all the rows.
fn feed(model: &Model, cache: &mut Cache, parts: &[(SequenceId, &[u32])]) -> Tensor {
    let ids: Vec<u32> = parts.iter().flat_map(|part| part.1).copied().collect();
    let counts: Vec<_> = parts.iter().map(|&(sequence, ids)| (sequence, ids.len())).collect();
    let input = Input::Ids(model.device().indices(&ids, &[ids.len()]).unwrap());
    let batch = cache.batch(&counts, input, DType::F32).unwrap();
    let hidden = model.network().forward(&batch, Some(cache), &mut Probe::default()).unwrap();
    for &(sequence, _) in parts {
        cache.settle(sequence, cache.len(sequence));
    }
    model.network().logits(&hidden).unwrap()
}

/// With the weights and the cache in f32, within 0.001 of the largest logit's size.
pub(super) fn check_logits(device: &Device, fixture: &str) {
    let folder = format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"));
    let device = device.with_dtype(DType::F32);
    let model = block_on(Model::load(&device, &folder, &Default::default())).unwrap();
    let file = TensorFile::open(format!("{folder}/expected.safetensors")).unwrap();
    let load = |name| block_on(file.load(&device, name)).unwrap();
    let ids = |name| block_on(load(name).to_bits::<u32>()).unwrap();
    let expected: Vec<_> = block_on(load("logits").to_vec()).unwrap().into_iter().map(f64::from).collect();
    let slack = 1e-3 * expected.iter().fold(0.0, |peak, logit| logit.abs().max(peak));

    let prompt = ids("ids");
    let text = ids(if model.has_encoder() { "answer" } else { "ids" });
    let open = |cache: &mut Cache, prompt: &[u32]| {
        let sequence = cache.open(2 * text.len());
        cache.announce(sequence, prompt.len());
        model.network().encode(prompt, (cache, sequence), DType::F32, &mut Probe::default()).unwrap();
        sequence
    };
    for chunk in [PROMPT_CHUNK, 1] {
        let mut cache = model.cache();
        let sequence = open(&mut cache, &prompt);
        let logits: Vec<_> =
            text.chunks(chunk).map(|ids| feed(&model, &mut cache, &[(sequence, ids)])).collect();
        let what = format!("{fixture}, {chunk} at a time");
        assert_close(&Tensor::join(&logits, 0).unwrap(), &expected, slack, &what);
    }

    // Behind another sequence, which takes one token and then two in turn, and so every other page.
    let mut cache = model.cache();
    let other = open(&mut cache, &prompt[1..]);
    let sequence = open(&mut cache, &prompt);
    let mut logits = Vec::new();
    for (i, ids) in text.chunks(1).enumerate() {
        let others = &prompt[..1 + i % 2];
        logits.push(feed(&model, &mut cache, &[(other, others), (sequence, ids)]).narrow(0, others.len(), 1));
    }
    assert_close(&Tensor::join(&logits, 0).unwrap(), &expected, slack, &format!("{fixture} in a batch"));
}

#[test]
fn every_family_matches_transformers() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let folders = ["llama", "families", "published"]
        .into_iter()
        .flat_map(|group| std::fs::read_dir(root.join(group)).unwrap());
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert_eq!(folders.len(), FAMILIES);
    let sets = ["software", "hardware"].map(|set| gpu_options().kernel(set.to_owned()));
    for device in sets.iter().chain([&DeviceOptions::default().backend(Backend::Cpu)]).map(open) {
        for folder in &folders {
            check_logits(&device, folder.strip_prefix(&root).unwrap().to_str().unwrap());
        }
    }
}
