//! Names, ties, freezing, modes and slots.

use mlx_spark::nn::{self, *};
use mlx_spark::optim::{Adam, Optimizer};
use mlx_spark::quant::{QuantizedLinear, quantize_module};
use mlx_spark::{Array, Result, eval, ops};

use crate::{assert_close, assert_refused, normal, start};

struct Tied {
    embed: Table,
    hidden: Vec<Projection>,
    head: Projection,
}

nn::module!(Tied { embed, hidden as "layers", head });

impl Tied {
    fn new() -> Result<Self> {
        let embed = Embedding::new(8, 64)?;
        let head = Projection::new(Linear::from_weights(embed.weight.clone(), None));
        let hidden = vec![Projection::new(Linear::new(64, 64, true)?)];
        Ok(Self { embed: Table::new(embed), hidden, head })
    }

    fn logits(&self) -> Result<Array> {
        let ids = Array::from_slice(&[1, 5], &[2])?;
        self.head.forward(&self.hidden[0].forward(&self.embed.forward(&ids)?)?)
    }

    fn gradients(&self) -> Result<Parameters> {
        Ok(value_and_grad(self, |model| ops::sum(&ops::square(&model.logits()?)?, .., false))?.1)
    }
}

#[test]
fn a_tied_parameter_is_listed_once_and_gets_both_gradients() -> Result<()> {
    start();
    let mut model = Tied::new()?;
    let tied = model.gradients()?;
    assert!(tied.keys().eq(["embed.weight", "layers.0.bias", "layers.0.weight"]));
    model.head.replace(Linear::from_weights(model.parameters()["embed.weight"].clone(), None));
    let apart = model.gradients()?;
    assert_close(&tied["embed.weight"], &(&apart["embed.weight"] + &apart["head.weight"]), 1e-6);

    model.hidden.freeze();
    let frozen = model.gradients()?;
    assert!(frozen.keys().eq(["embed.weight", "head.weight"]));
    assert_close(&frozen["embed.weight"], &apart["embed.weight"], 0.0);
    Ok(())
}

#[test]
fn a_bad_load_changes_nothing() -> Result<()> {
    start();
    let model = Tied::new()?;
    let (before, mut weights) = (model.logits()?, Tied::new()?.parameters());
    weights.insert("layers.0.weight".into(), normal(&[2]));
    assert_refused(model.load_weights(&weights, true), "layers.0.weight has shape [2]");
    weights.remove("layers.0.weight");
    assert_refused(model.load_weights(&weights, true), "1 parameters are missing");
    weights.insert("typo".into(), normal(&[2]));
    assert_refused(model.update(&weights), "typo");
    assert_close(&model.logits()?, &before, 0.0);
    Ok(())
}

#[test]
fn adapters_on_a_quantized_base_train_alone_and_merge() -> Result<()> {
    start();
    let mut model = Tied::new()?;
    let dense = model.logits()?;
    let format = ops::quant_format("affine", Some(32), Some(8))?;
    quantize_module(&mut model, &mut |_| Some(format))?;
    assert!(model.head.downcast_ref::<QuantizedLinear>().is_some());
    assert!(!model.parameters().contains_key("head.weight"), "the tie is kept");
    assert_close(&model.logits()?, &dense, 5e-3);

    Lora::default().attach(&mut model.hidden[0])?;
    let gradients = model.gradients()?;
    assert!(gradients.keys().eq(["layers.0.lora_a", "layers.0.lora_b"]));
    Optimizer::new(Adam::default(), 1e-3).update(&model, &gradients)?;
    let (x, slot) = (normal(&[3, 64]), &model.hidden[0]);
    assert_close(&slot.to_dense()?.forward(&x)?, &slot.forward(&x)?, 1e-5);
    Ok(())
}

/// Fits noise for a few steps, and requires the loss to fall by a fifth.
fn assert_learns<M: Module>(model: M, forward: impl Fn(&M) -> Result<Array>) -> Result<()> {
    let target = normal(forward(&model)?.shape());
    let mut optimizer = Optimizer::new(Adam::default(), 0.01);
    let mut history = Vec::new();
    for _ in 0..25 {
        let loss = |m: &M| losses::mse_loss(&forward(m)?, &target, losses::Reduction::Mean);
        let (loss, gradients) = value_and_grad(&model, loss)?;
        optimizer.update(&model, &gradients)?;
        eval(model.parameters().values().chain(&optimizer.state_arrays()))?;
        history.push(loss.item::<f32>()?);
    }
    assert!(history[24] < 0.8 * history[0], "{}: {history:?}", std::any::type_name::<M>());
    Ok(())
}

#[test]
fn every_layer_learns() -> Result<()> {
    start();
    let (images, x) = (normal(&[2, 4, 4, 2]), normal(&[2, 3, 8]));
    let convolutional = Sequential::default()
        .then(Conv2d::new(2, 8, [3, 3], 1, true)?)
        .then(GroupNorm::new(2, 8, 1e-5, true)?)
        .then(PRelu::new(8, 0.25)?)
        .then(ConvTranspose::new(8, 4, [2, 2], true)?)
        .then(InstanceNorm::new(4, 1e-5, true)?)
        .then(RmsNorm::new(4, 1e-5)?);
    assert_learns(convolutional, |model| model.forward(&images))?;
    assert_learns(Rnn::new(8, 8, true)?, |model| model.forward(&x))?;
    assert_learns(Gru::new(8, 8, true)?, |model| model.forward(&x))?;
    assert_learns(Lstm::new(8, 8, true)?, |model| model.forward(&x))?;
    assert_learns(Bilinear::new(8, 8, 2, true)?, |model| model.forward(&x, &x))?;
    let mask = functional::causal_mask(3, x.dtype())?;
    let config = TransformerConfig { checkpoint: true, ..TransformerConfig::new(8, 2) };
    assert_learns(Transformer::new(1, 1, config)?, |m| m.forward(&x, &x, [None, Some(&mask), None]))
}
