//! The streaming converter.

use std::fs;
use std::path::Path;

use mlx_spark::io::safetensors::{self, Checkpoint, TensorInfo};
use mlx_spark::io::{read_json, sha256_file, write_atomic};
use mlx_spark::quant::{Conversion, Target};
use mlx_spark::{Array, Dtype, Result, bail, ops};
use serde_json::{Value, json};

use crate::{assert_close, assert_refused, normal, start};

fn source(folder: &Path, last: Array) -> Result<Checkpoint> {
    let matrix = || normal(&[37, 128]);
    let (a, b, odd, norm) = (matrix(), matrix(), normal(&[4, 40]), normal(&[8]));
    let tensors = [("a", &a), ("b", &b), ("odd", &odd), ("norm", &norm), ("x", &a), ("z", &last)];
    safetensors::save(folder.join("model.safetensors"), tensors, &Default::default())?;
    write_atomic(folder.join("config.json"), br#"{"model_type": "test"}"#)?;
    write_atomic(folder.join("tokenizer.json"), b"{}")?;
    Checkpoint::open(folder)
}

fn rule(info: &TensorInfo) -> Result<Option<Target>> {
    let format = |bits| ops::quant_format("affine", None, Some(bits)).map(Some);
    let target =
        Target { dtype: Some(Dtype::BF16), ..Target::new(format!("{}.weight", info.name)) };
    Ok(match info.name.as_str() {
        "x" => None,
        "norm" => Some(Target {
            transform: Some(Box::new(|w| Ok(w + 1))),
            folder: "sub".into(),
            ..target
        }),
        "b" => Some(Target { quantization: format(8)?, ..target }),
        _ => Some(Target { quantization: format(4)?, ..target }),
    })
}

#[test]
fn blocks_and_shards_give_what_quantizing_whole_tensors_does() -> Result<()> {
    start();
    let root = tempfile::tempdir().unwrap();
    let (source, out) = (source(root.path(), normal(&[2, 64]))?, root.path().join("out"));
    let mut conversion = Conversion::new(&source, &out);
    (conversion.block_bytes, conversion.shard_bytes) = (5 * 512, 4000);
    let mut finished = false;
    let report = conversion.run(&mut rule, &mut |progress| {
        finished = progress.done == progress.total;
        Ok(())
    })?;
    assert!(finished);
    assert_eq!(report.left_alone, ["norm.weight", "odd.weight"]);
    assert_eq!(report.dropped, ["x"]);

    let written = Checkpoint::open(&out)?;
    assert!(written.files().count() > 1);
    for (name, bits) in [("a", 4), ("b", 8)] {
        let format = ops::quant_format("affine", None, Some(bits))?;
        let whole = ops::quantize(&source.load(name)?.astype(Dtype::BF16)?, format, None)?;
        for (part, expected) in ["weight", "scales", "biases"].iter().zip(whole.parts()) {
            assert_eq!(written.load(&format!("{name}.{part}"))?.to_bytes()?, expected.to_bytes()?);
        }
    }
    let norm = Checkpoint::open(out.join("sub"))?.load("norm.weight")?;
    assert_close(&norm, &(source.load("norm")? + 1), 0.02);
    let config: Value = read_json(out.join("config.json"))?;
    let eight = json!({ "group_size": 64, "bits": 8, "mode": "affine" });
    let section = json!({ "group_size": 64, "bits": 4, "mode": "affine", "b": eight });
    assert_eq!((&config["model_type"], &config["quantization"]), (&json!("test"), &section));
    assert!(out.join("tokenizer.json").exists());
    for (name, hash) in &report.output_sha256 {
        assert_eq!(&sha256_file(out.join(name))?, hash);
    }
    assert_refused(
        Conversion::new(&source, &out).run(&mut rule, &mut |_| Ok(())),
        "already exists",
    );
    Ok(())
}

#[test]
fn a_failure_leaves_nothing() -> Result<()> {
    start();
    let root = tempfile::tempdir().unwrap();
    let source = source(root.path(), normal(&[2, 64]) / 0.0)?;
    let conversion = || Conversion::new(&source, root.path().join("out"));
    assert_refused(
        conversion().run(&mut rule, &mut |_| Ok(())),
        "z has values that are not finite",
    );
    assert_refused(
        conversion().run(&mut rule, &mut |_| bail!(Interrupted, "test", "stop")),
        "stop",
    );
    let mut same_name = |_: &TensorInfo| Ok(Some(Target::new("w")));
    assert_refused(conversion().run(&mut same_name, &mut |_| Ok(())), "would be named w");
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 3);
    Ok(())
}
