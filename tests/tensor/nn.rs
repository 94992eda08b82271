//! The public layers and parameter groups, against what `make_nn.py` recorded from PyTorch.

use std::collections::HashMap;

use brainfloat::{
    AdamWOptions, Conv1dOptions, Conv2dOptions, DType, Device, GroupOptions, Optimizer, Result, SgdOptions,
    Tensor, checkpoint, nn,
};

use crate::common::{block_on, devices, everywhere, fixture};

fn network(root: &nn::Parameters) -> Result<impl Fn(&Tensor) -> Result<Tensor> + use<>> {
    let embed = nn::Embedding::new(&root.at("embed"), 11, 6)?;
    let conv = nn::Conv1d::new(&root.at("conv"), 6, 4, 3, Conv1dOptions::default().padding(1).groups(2))?;
    let (image, blocks) = (root.at("image"), root.at("blocks"));
    let filter =
        nn::Conv2d::without_bias(&image.at(0), 1, 4, [2, 3], Conv2dOptions::default().stride([1, 2]))?;
    let batch_norm = nn::BatchNorm::new(&image.at(1), 4)?;
    let group_norm = nn::GroupNorm::new(&image.at(3), 2, 4)?;
    let linear = nn::Linear::new(&blocks.at(0), 24, 6)?;
    let layer_norm = nn::LayerNorm::new(&blocks.at(1), 6)?;
    let mut rms_norm = nn::RmsNorm::new(&blocks.at(2), 6)?;
    rms_norm.eps = 1e-6;
    let head = nn::Linear::tied(&root.at("head"), &embed.weight)?;
    Ok(move |ids: &Tensor| {
        let x = conv.forward(&embed.forward(ids)?.transpose(1, 2)?)?.unsqueeze(1)?;
        let x = group_norm.forward(&batch_norm.forward(&filter.forward(&x)?)?.tanh()?)?.flatten(1)?;
        head.forward(&rms_norm.forward(&layer_norm.forward(&linear.forward(&x)?)?)?)
    })
}

async fn recorded(device: &Device, name: &str) -> Result<Vec<(String, Tensor)>> {
    device.load(fixture(&format!("nn/{name}.safetensors"))).await
}

async fn assert_close(name: &str, got: &Tensor, wanted: &Tensor) -> Result<()> {
    assert_eq!(got.shape(), wanted.shape(), "{name}");
    let (got, wanted) = (got.to_vec().await?, wanted.to_vec().await?);
    assert!(got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4), "{name}: {got:?}, not {wanted:?}");
    Ok(())
}

#[test]
fn a_network_loads_trains_and_saves_as_in_pytorch() -> Result<()> {
    for device in devices() {
        block_on(async {
            let root = nn::Parameters::new(&device.with_dtype(DType::F32), 0);
            let forward = network(&root)?;
            root.load_state_dict(&recorded(device, "before").await?)?;
            let run: HashMap<_, _> = recorded(device, "run").await?.into_iter().collect();
            let all = root.all();
            let vectors: Vec<_> = all.iter().filter(|tensor| tensor.dim() == 1).collect();
            let options = AdamWOptions::default().learning_rate(0.01).weight_decay(0.5).eps(1e-3);
            let mut optimizer = Optimizer::adamw(&all.iter().collect::<Vec<_>>(), &options)?
                .with_group(&vectors, &GroupOptions::default().learning_rate(0.03).weight_decay(0.0))?;
            for _ in 0..3 {
                optimizer.step(&forward(&run["ids"])?.cross_entropy(&run["labels"], None)?.backward()?)?;
            }
            root.set_training(false);
            assert_close("logits", &forward(&run["ids"])?, &run["logits"]).await?;
            let mut wanted: HashMap<_, _> = recorded(device, "after").await?.into_iter().collect();
            for (name, tensor) in root.state_dict() {
                assert_close(&name, &tensor, &wanted.remove(&name).expect("PyTorch has this name")).await?;
            }
            assert!(wanted.is_empty());
            Ok::<_, brainfloat::Error>(())
        })?;
    }
    Ok(())
}

#[test]
fn a_state_dict_that_does_not_fit_is_named_and_changes_nothing() -> Result<()> {
    let device = &devices()[1];
    let root = nn::Parameters::new(device, 0);
    drop(network(&root)?);
    let first = || block_on(root.all()[0].to_vec());
    let (before, state) = (first()?, block_on(recorded(device, "before"))?);
    let without = |name: &str| state.iter().filter(|entry| entry.0 != name).cloned().collect::<Vec<_>>();
    let with = |name: &str| [without(name), vec![(name.to_owned(), device.ones(&[2]).unwrap())]].concat();
    for (name, wrong) in
        [("conv.bias", without("conv.bias")), ("conv.bias", with("conv.bias")), ("x", with("x"))]
    {
        assert!(root.load_state_dict(&wrong).unwrap_err().to_string().contains(&format!("{name:?}")));
        assert_eq!(first()?, before);
    }
    root.load_state_dict(&without("embed.weight"))?;
    assert_ne!(first()?, before);
    assert!(nn::Linear::new(&root.at("head"), 1, 1).unwrap_err().to_string().contains("head.weight"));
    Ok(())
}

#[test]
fn weights_that_are_loaded_under_an_optimiser_stay() {
    everywhere(async |device| {
        let root = nn::Parameters::new(device, 0);
        let weight = nn::RmsNorm::new(&root, 2)?.weight;
        let mut optimizer = Optimizer::sgd(&[&weight], &SgdOptions::default().learning_rate(1.0))?;
        root.load_state_dict(&[("weight".into(), device.tensor(&[5.0, 1.0], &[2])?)])?;
        optimizer.step(&weight.sum(None)?.backward()?)?;
        assert_eq!(weight.to_vec().await?, [4.0, 0.0]);
        Ok(())
    });
}

#[test]
fn first_weights_and_dropout_follow_the_seed() -> Result<()> {
    let device = devices()[1].with_dtype(DType::F32);
    let weights =
        |seed| block_on(nn::Linear::new(&nn::Parameters::new(&device, seed), 25, 40)?.weight.to_vec());
    assert!(weights(1)? == weights(1)? && weights(1)? != weights(2)?);
    assert!((0.19..=0.2).contains(&weights(1)?.iter().fold(0.0, |most, value| value.abs().max(most))));

    let root = nn::Parameters::new(&device, 0);
    let (dropout, x) = (nn::Dropout::new(&root, 0.5), device.ones(&[64])?.with_grad()?);
    let dropped = || block_on(dropout.forward(&x)?.to_vec());
    assert!(dropped()? != dropped()? && dropped()?.iter().all(|value| [0.0, 2.0].contains(value)));
    let inner = dropout.clone();
    let again = checkpoint(&[&x], move |inputs| inner.forward(&inputs[0]))?.sum(None)?.backward();
    assert!(again.unwrap_err().to_string().contains("fixed seed"));
    root.set_training(false);
    assert_eq!(dropped()?, [1.0; 64]);
    Ok(())
}
