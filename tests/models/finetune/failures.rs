//! Runs that are refused, or that fail.

use super::*;

#[test]
fn a_run_that_cannot_work_is_refused() {
    let device = &devices()[1];
    let (plain, t5) = (load(device, with_tokenizer(MISTRAL).path()), load(device, fixture("families/t5")));
    let (model, options) = (adapted(device, MISTRAL), FinetuneOptions::default);
    let small = load(&open(&cpu_options().memory_limit(1 << 20)), with_tokenizer(MISTRAL).path());
    let late = Dataset::parse("late", r#"{"prompt": "ten tokens", "completion": "a"}"#).unwrap();
    for (model, data, options, cause) in [
        (&plain, &late, options().max_length(8), "late: all 1 examples were skipped"),
        (
            &plain,
            &data(),
            options().targets(vec!["proj".into()]),
            "among q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj, got",
        ),
        (&plain, &data(), options().batch_size(0), "a batch"),
        (&plain, &data(), options().learning_rate(f64::NAN), "learning rate"),
        (&model, &data(), options().rank(4), "the rank (3), alpha (5)"),
        (&model, &data(), options().targets(vec!["q_proj".into()]), "targets of the model's adapter"),
        (&small, &data(), options().rank(1024), "an adapter of rank 1024 needs"),
        (&t5, &data(), options(), "decoder-only"),
    ] {
        let error = model.finetune(data, None, &options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_loss_that_is_not_finite_fails_the_run_and_keeps_the_last_good_adapter() {
    let (model, lora) = (with_tokenizer(MISTRAL), adapter_of(MISTRAL));
    // The first update ruins the adapter, whether or not another step follows it.
    for steps in [1, 5] {
        let out = tempfile::tempdir().unwrap();
        let flags = format!("--steps {steps} --learning-rate 1e30 --schedule constant --lora {lora}");
        assert_fails(
            &mut command(&model, out.path(), &flags),
            &["not finite after 1 step", "last good adapter"],
        );
        assert_logits(
            &load_with(&wide(&devices()[1]), model.path(), &text(&out)).unwrap(),
            MISTRAL,
            "logits",
        );
    }
    let (damaged, out) = (model.scale("layers.0.mlp.up_proj.weight", f64::NAN), tempfile::tempdir().unwrap());
    assert_fails(&mut command(&damaged, out.path(), ""), &["not finite", "damaged"]);
    assert_eq!(out.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_gradient_that_is_not_finite_fails_the_run() {
    // Logits of this size leave the loss finite, and take the gradients' norm past the range of f32.
    let steep = with_tokenizer(MISTRAL).scale("lm_head.weight", 1e25);
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let model = load_with(&wide(&device), steep.path(), &adapter_of(MISTRAL)).unwrap();
        let mut training = model.finetune(&data(), None, &pefts_options().warmup(0)).unwrap();
        assert!(
            matches!(finish(&mut training), Err(Error::Overflow { message }) if message.contains("gradient"))
        );
        assert!(block_on(training.next()).is_err());
        assert_eq!(logits(&block_on(training.model()).unwrap(), &[3, 4]), logits(&model, &[3, 4]));
    }
}

#[test]
fn f16_activations_that_overflow_fail_the_run_where_bf16_learns() {
    let loud = with_tokenizer(MISTRAL).scale("layers.0.mlp.down_proj.weight", 1e5);
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let [narrow, wide] = [DType::F16, DType::BF16].map(|activations| {
            let options = LoadOptions::default().activations(activations);
            let model = block_on(Model::load(&device, loud.path(), &options)).unwrap();
            finish(
                &mut model
                    .finetune(&data(), None, &FinetuneOptions::default().steps(1).batch_size(1))
                    .unwrap(),
            )
        });
        assert!(narrow.unwrap_err().to_string().contains("use bf16") && wide.is_ok());
    }
}
