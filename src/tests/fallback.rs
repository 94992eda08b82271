//! A variant that a driver refuses or miscompiles gives way to the next, and a kernel without one to the CPU.

use std::sync::{Arc, Mutex};

use super::*;
use crate::backend::gpu::PATCH;
use crate::device::TAKES_SOFTWARE;
use crate::{Error, GenerateOptions, Model, Progress, Result, SelfTest};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/tied");

/// Lines of shaders, each with a wrong one for it.
pub(super) const WRONG_ATTENTION: (&str, &str) = ("totals += weights;", "totals += weights.yxzw;");
pub(super) const WRONG_GATHER: (&str, &str) = ("let row = id - p.first;", "let row = (id - p.first) / 2u;");
const WRONG_TOP_K: (&str, &str) =
    ("put(part, rank, ~found[i].y);", "put(part, p.k - 1u - rank, ~found[i].y);");

fn open_patched(options: &DeviceOptions, patch: (&'static str, &'static str)) -> Device {
    PATCH.set(Some(patch));
    block_on(Device::new(options)).unwrap()
}

fn hardware() -> DeviceOptions {
    gpu_options().kernel("hardware".to_owned())
}

/// The model, and the notes that its loading gave.
fn load(device: &Device) -> Result<(Model, Vec<String>)> {
    let notes = Arc::new(Mutex::new(Vec::new()));
    let heard = notes.clone();
    let listen = move |progress: Progress| {
        if let Progress::Note { message } = progress {
            heard.lock().unwrap().push(message.to_owned());
        }
    };
    let model = block_on(Model::load_with_progress(device, MODEL, &Default::default(), listen))?;
    Ok((model, notes.lock().unwrap().clone()))
}

/// A sampled answer with a fixed seed.
fn answer(model: &Model) -> Vec<u32> {
    let options = GenerateOptions::default().max_tokens(6).temperature(1.0).top_k(5).seed(1);
    let prompt: Vec<u32> = (3..30).collect();
    let mut generation = model.generate(prompt, &options).unwrap();
    std::iter::from_fn(|| block_on(generation.next()).unwrap()).filter_map(|chunk| chunk.token).collect()
}

fn answer_of_the_cpu() -> Vec<u32> {
    answer(&load(&open(&DeviceOptions::default().backend(Backend::Cpu))).unwrap().0)
}

#[test]
fn the_self_test_replaces_only_the_variant_that_is_wrong() {
    assert!(open(&hardware()).kernels().contains(&"matvec_subgroup"), "this test needs subgroups");
    for (patch, failed, next) in [
        (("subgroupAdd(own.values)", "own.values"), "matvec_subgroup", "matvec_workgroup"),
        (("subgroupAdd(own.values)", "nonsense"), "matvec_subgroup", "matvec_workgroup"),
        (("subgroupAdd(result)", "result"), "norm_subgroup", "norm_workgroup"),
    ] {
        let device = open_patched(&hardware(), patch);
        let note = device.info().fallback.unwrap();
        assert!(note.starts_with(&format!("running {next} in place of {failed}")), "{note}");
        assert_eq!((device.dtype(), device.self_test()), (DType::BF16, SelfTest::Failed));
        let left = |name| device.kernels().contains(&name);
        assert!(!left(failed) && left("attention_subgroup"), "{:?}", device.kernels());
    }
}

#[test]
fn a_models_variant_that_is_wrong_or_refused_gives_way_as_it_loads() {
    let right = answer_of_the_cpu();
    for (patch, failed, cause) in [
        (WRONG_ATTENTION, "attention_tiled", "where the CPU gave"),
        ((WRONG_ATTENTION.0, "nonsense"), "attention_tiled", "parsing error"),
        (WRONG_TOP_K, "top_k_workgroup", "where the CPU gave"),
    ] {
        let device = open_patched(&hardware(), patch);
        assert_eq!(device.info().fallback, None);
        let (model, notes) = load(&device).unwrap();
        let [note] = &notes[..] else { panic!("{notes:?}") };
        assert!(note.contains(&format!("in place of {failed}")) && note.contains(cause), "{note}");
        assert_eq!(model.device().info().fallback.as_ref(), Some(note));
        assert_eq!(answer(&model), right, "{note}");
        assert_eq!(load(&device).unwrap().1, [""; 0], "a note is given once");
    }
}

#[test]
fn a_variant_that_is_refused_in_mid_run_gives_way() {
    let device = open_patched(&hardware(), (WRONG_TOP_K.0, "nonsense"));
    let x = upload(&device, DType::F32, &[1.0, 4.0, 2.0, 3.0], &[4]);
    assert_close(&x.topk(2, 0).unwrap().values, &[4.0, 3.0], 0.0, "the largest");
    assert!(device.news()[0].starts_with("running top_k_counting in place of top_k_workgroup"));
}

#[test]
fn a_wrong_kernel_without_another_variant_sends_the_model_to_the_cpu() {
    let error = load(&open_patched(&gpu_options(), WRONG_GATHER)).unwrap_err();
    let names_both = |message: &str| message.starts_with("gather gave") && message.contains("CPU back end");
    assert!(matches!(&error, Error::Gpu { message } if names_both(message)), "{error}");

    TAKES_SOFTWARE.set(true);
    let device = open_patched(&DeviceOptions::default(), WRONG_GATHER);
    assert!(device.is_gpu());
    let (model, notes) = load(&device).unwrap();
    assert!(!model.device().is_gpu() && notes[0].contains("runs on the CPU: gather gave"), "{notes:?}");
    assert_eq!(answer(&model), answer_of_the_cpu());
    assert_eq!(device.live_bytes(), 0);
}

#[test]
fn an_answer_needs_no_shader_that_loading_did_not_compile() {
    for set in ["hardware", "software"] {
        PATCH.set(None);
        let model = load(&open(&gpu_options().kernel(set.to_owned()))).unwrap().0;
        PATCH.set(Some(("@compute", "nonsense")));
        assert_eq!(answer(&model).len(), 6);
        assert_eq!(model.device().info().fallback, None);
    }
}
