//! A run that is stopped and resumed ends where an uninterrupted one does.

use std::ops::Range;

use mlx_spark::nn::{BatchNorm, Dropout, Layer, Linear, ModuleExt, Sequential, value_and_grad};
use mlx_spark::optim::{self, AdamW, Checkpoint, Identity, Optimizer, Progress, Schedule, Sgd};
use mlx_spark::{Result, ops};

use crate::{assert_refused, normal, start};

fn new_run() -> Result<(Sequential, Optimizer)> {
    let model = Sequential::default()
        .then(Linear::new(4, 8, true)?)
        .then(BatchNorm::new(8, 1e-5, 0.1, true)?)
        .then(Dropout::new(0.3)?);
    let warm_up = Schedule::Linear { init: 0.0, end: 0.1, steps: 2 };
    let schedule = warm_up.then(2, Schedule::Cosine { init: 0.1, end: 0.0, steps: 5 });
    Ok((model, Optimizer::new(AdamW::default(), schedule)))
}

fn train(model: &Sequential, optimizer: &mut Optimizer, steps: Range<u64>) -> Result<()> {
    for _ in steps {
        let loss = |m: &Sequential| ops::var(&m.forward(&normal(&[5, 4]))?, .., false, 0);
        let (_, mut gradients) = value_and_grad(model, loss)?;
        optim::clip_grad_norm(&mut gradients, 0.5)?;
        optimizer.update(model, &gradients)?;
        mlx_spark::eval(model.parameters().values().chain(&optimizer.state_arrays()))?;
    }
    Ok(())
}

#[test]
fn resuming_is_exact_and_another_run_is_refused() -> Result<()> {
    start();
    let folder = tempfile::tempdir().unwrap();
    let (path, identity) =
        (folder.path().join("run"), Identity::from([("data".into(), "a".into())]));
    let (model, mut optimizer) = new_run()?;
    train(&model, &mut optimizer, 0..3)?;
    let progress = Progress { position: 3.into(), ..Progress::default() };
    Checkpoint::capture(&model, &optimizer, &identity, progress)?.save(&path)?;
    train(&model, &mut optimizer, 3..6)?;

    let (resumed, mut optimizer) = new_run()?;
    resumed.train(false);
    let saved = Checkpoint::load(&path)?;
    let other_data = Identity::from([("data".into(), "b".into())]);
    assert_refused(saved.clone().restore(&resumed, &mut optimizer, &other_data), "its data is a");
    let mut other = Optimizer::new(Sgd::default(), 0.1);
    assert_refused(saved.clone().restore(&resumed, &mut other, &identity), "its optimizer");
    assert_eq!(saved.restore(&resumed, &mut optimizer, &identity)?.position, 3);
    train(&resumed, &mut optimizer, 3..6)?;
    for (name, value) in model.parameters() {
        assert_eq!(value.to_bytes()?, resumed.parameters()[&name].to_bytes()?, "{name}");
    }
    Ok(())
}
