//! Each architecture's logits against transformers', for a whole text and token by token.

use super::*;
use crate::engine::Runner;
use crate::{Model, TensorFile};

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

    let has_encoder = model.0.network.decoder_start().is_some();
    let text = ids(if has_encoder { "answer" } else { "ids" });
    for chunk in [crate::models::PROMPT_CHUNK, 1] {
        let mut runner = Runner::new(&model, text.len()).unwrap();
        runner.session.encode(&ids("ids"), &mut runner.probe).unwrap();
        let hidden = text.chunks(chunk).map(|chunk| runner.feed(chunk).unwrap()).collect::<Vec<_>>();
        let logits: Vec<_> = hidden.iter().map(|hidden| runner.session.logits(hidden).unwrap()).collect();
        assert_close(
            &Tensor::join(&logits, 0).unwrap(),
            &expected,
            slack,
            &format!("{fixture}, {chunk} at a time"),
        );
    }
}

#[test]
fn every_family_matches_transformers() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let folders =
        ["llama", "families"].into_iter().flat_map(|group| std::fs::read_dir(root.join(group)).unwrap());
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert_eq!(folders.len(), 14);
    let sets = ["software", "hardware"].map(|set| gpu_options().kernel(set.to_owned()));
    for device in sets.iter().chain([&DeviceOptions::default().backend(Backend::Cpu)]).map(open) {
        for folder in &folders {
            check_logits(&device, folder.strip_prefix(&root).unwrap().to_str().unwrap());
        }
    }
}
