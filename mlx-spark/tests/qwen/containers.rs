//! Quantized checkpoints as other tools write them, and the recipe of our own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mlx_spark::io::Arrays;
use mlx_spark::io::safetensors::{self, File, Metadata, StoredDtype, TensorInfo, Writer};
use mlx_spark::qwen::{
    Checkpoint, Config, ConvertOptions, LoadOptions, Model, Packing, Recipe, load_model,
};
use mlx_spark::{Array, Dtype, Stream};
use serde_json::json;

use crate::fixture::*;

#[derive(Clone, Copy)]
enum Scheme {
    QwenFp8,
    ModeloptFp8,
    ModeloptNvfp4,
    CompressedFp8,
    CompressedNvfp4,
}

fn e4m3(code: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(code >> 3 & 15), f32::from(code & 7) / 8.0);
    let size =
        if exponent == 0 { mantissa / 64.0 } else { (1.0 + mantissa) * 2f32.powi(exponent - 7) };
    if code < 128 { size } else { -size }
}

fn e2m1(code: u8) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)]
        * if code & 8 == 0 { 1.0 } else { -1.0 }
}

type Stored = Vec<(&'static str, StoredDtype, Array)>;

/// Random tensors in `scheme`, and the matrix that they stand for by the scheme's definition.
fn random_matrix(scheme: Scheme, name: &str, rows: usize, columns: usize) -> (Stored, Array) {
    let mut units = uniform(0, name);
    let mut draw = |count: usize, low: f64, high: f64| -> Vec<f32> {
        units.by_ref().take(count).map(|unit| (low + unit * (high - low)) as f32).collect()
    };
    let bytes = |values: Vec<f32>| values.into_iter().map(|value| value as u8).collect::<Vec<_>>();
    let floats = |name, values: &[f32], shape: &[usize]| {
        (name, Dtype::F32.into(), Array::from_slice(values, shape).unwrap())
    };
    let eights = |name, dtype, values: &[u8]| {
        (name, dtype, Array::from_slice(values, &[rows, values.len() / rows]).unwrap())
    };
    let places = (0..rows * columns).map(|index| (index, index / columns, index % columns));

    let (stored, values): (Stored, Vec<f32>) = if let Scheme::ModeloptNvfp4
    | Scheme::CompressedNvfp4 = scheme
    {
        let (codes, scales) = (
            bytes(draw(rows * columns / 2, 0.0, 255.9)),
            bytes(draw(rows * columns / 16, 104.0, 126.9)),
        );
        let (weight, factor) = match scheme {
            Scheme::ModeloptNvfp4 => ("weight", floats("weight_scale_2", &[1e-4], &[])),
            _ => ("weight_packed", floats("weight_global_scale", &[1e4], &[1])),
        };
        let values = places
            .map(|(i, ..)| e2m1(codes[i / 2] >> (i % 2 * 4) & 15) * e4m3(scales[i / 16]) * 1e-4)
            .collect();
        let scales = eights("weight_scale", StoredDtype::F8E4M3, &scales);
        (
            vec![
                eights(weight, Dtype::U8.into(), &codes),
                scales,
                factor,
                floats("input_scale", &[7.0], &[]),
            ],
            values,
        )
    } else {
        // 0x7F and 0xFF are NaN.
        let codes: Vec<u8> =
            bytes(draw(rows * columns, 0.0, 253.9)).iter().map(|code| code + code / 127).collect();
        let (name, shape, [down, across]) = match scheme {
            Scheme::QwenFp8 => {
                ("weight_scale_inv", vec![rows.div_ceil(128), columns.div_ceil(128)], [128, 128])
            }
            Scheme::CompressedFp8 => ("weight_scale", vec![rows, 1], [1, columns]),
            _ => ("weight_scale", vec![], [rows, columns]),
        };
        let factors = draw(shape.iter().product(), 4e-4, 1.2e-3);
        let values = places
            .map(|(i, r, c)| {
                e4m3(codes[i]) * factors[r / down * columns.div_ceil(across) + c / across]
            })
            .collect();
        (
            vec![eights("weight", StoredDtype::F8E4M3, &codes), floats(name, &factors, &shape)],
            values,
        )
    };
    (stored, Array::from_slice(&values, &[rows, columns]).unwrap())
}

/// A checkpoint whose MLPs are in the first scheme and whose other projections are in the second,
/// and a dense one with the same values.
fn pair(method: &str, schemes: [Scheme; 2]) -> [Fixture; 2] {
    let fixtures = ["llama", "llama"].map(Fixture::new);
    let [packed_file, dense_file] =
        fixtures.each_ref().map(|fixture| fixture.path().join("model.safetensors"));
    let mut dense = File::open(&dense_file).unwrap().load_all().unwrap();
    let mut packed = Vec::new();
    for (name, value) in &mut dense {
        let mut stored = vec![(name.clone(), value.dtype().into(), value.clone())];
        if let Some(module) =
            name.strip_suffix(".weight").filter(|module| module.ends_with("_proj"))
        {
            let scheme = schemes[usize::from(!name.contains("mlp"))];
            let (parts, values) = random_matrix(scheme, name, value.shape()[0], value.shape()[1]);
            stored = parts
                .into_iter()
                .map(|(part, dtype, array)| (format!("{module}.{part}"), dtype, array))
                .collect();
            *value = values;
        }
        packed.extend(stored);
    }
    safetensors::save(&dense_file, &dense, &Metadata::new()).unwrap();
    fs::remove_file(&packed_file).unwrap();
    let infos = packed.iter().map(|(name, dtype, array)| TensorInfo {
        dtype: *dtype,
        ..TensorInfo::new(name, array.spec())
    });
    let mut writer = Writer::create(&packed_file, infos.collect(), &Metadata::new()).unwrap();
    packed.iter().for_each(|(name, _, array)| writer.append(name, array).unwrap());
    writer.finish().unwrap();
    fixtures[0]
        .edit_config(|config| config["quantization_config"] = json!({"quant_method": method}));
    fixtures
}

fn logits(folder: &Path, dtype: Dtype) -> Array {
    let model = load_model(folder, LoadOptions { dtype: Some(dtype), ..LoadOptions::ALL }).unwrap();
    model.forward(&row(&words(0, 5)), None).unwrap()
}

#[test]
fn fp8_and_nvfp4_load_compressed_and_convert() {
    for (method, schemes) in [
        ("fp8", [Scheme::QwenFp8; 2]),
        ("modelopt", [Scheme::ModeloptNvfp4, Scheme::ModeloptFp8]),
        ("compressed-tensors", [Scheme::CompressedNvfp4, Scheme::CompressedFp8]),
    ] {
        let _stream = own_stream();
        let [packed, dense] = pair(method, schemes);
        let expected = logits(dense.path(), Dtype::F32);
        assert_close(&logits(packed.path(), Dtype::F32), &expected, TOLERANCE, method);
        // Half precision resolves logits of this size to 4e-3 at best.
        assert_close(&logits(packed.path(), Dtype::F16), &expected, 3e-2, method);
        assert_eq!(Stream::current().counters().composed_fast_ops, 0);
        assert!(
            packed.load(Dtype::BF16).weight_bytes()
                < dense.load(Dtype::BF16).weight_bytes() * 2 / 3
        );

        let converted = dense.path().join("converted");
        let options = LoadOptions { dtype: Some(Dtype::F32), ..LoadOptions::ALL };
        let conversion = ConvertOptions { recipe: None, dtype: options.dtype };
        Checkpoint::open(packed.path(), options)
            .unwrap()
            .convert(&converted, conversion, &mut |_, _| {})
            .unwrap();
        assert_close(&logits(&converted, Dtype::F32), &expected, TOLERANCE, method);
    }
}

#[test]
fn a_scale_that_is_missing_is_never_taken_as_one() {
    let [packed, _] = pair("modelopt", [Scheme::ModeloptNvfp4; 2]);
    let file = packed.path().join("model.safetensors");
    let mut bytes = fs::read(&file).unwrap();
    let name = bytes.windows(14).position(|window| window == b"weight_scale_2").unwrap();
    bytes[name + 13] = b'3';
    fs::write(&file, bytes).unwrap();
    let error = Checkpoint::open(packed.path(), LoadOptions::ALL).err().unwrap();
    assert!(error.message().contains("weight_scale_2 is missing"), "{error}");
}

#[test]
fn an_mtp_layer_loads_from_a_folder_of_its_own() {
    let [main, apart] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    mlx_spark::init().unwrap();
    let mut whole = Model::random(small_config(), Dtype::F32, 0).unwrap();
    whole.quantize(Recipe::FOUR_BITS).unwrap();
    whole.save(main.path()).unwrap();
    let all = File::open(main.path().join("model.safetensors")).unwrap().load_all().unwrap();
    let (mtp, rest): (Arrays, Arrays) =
        all.into_iter().partition(|(name, _)| name.starts_with("mtp."));
    let renamed = mtp.iter().map(|(name, value)| (&name[4..], value));
    safetensors::save(apart.path().join("model.safetensors"), renamed, &Metadata::new()).unwrap();
    safetensors::save(main.path().join("model.safetensors"), &rest, &Metadata::new()).unwrap();
    let config =
        json!({"model_type": "qwen3_5_mtp", "quantization": {"bits": 4, "group_size": 64}});
    fs::write(apart.path().join("config.json"), config.to_string()).unwrap();

    let mut model = load_model(main.path(), LoadOptions::ALL).unwrap();
    assert!(
        model.attach_mtp(main.path()).unwrap_err().message().contains("qwen3_5_mtp")
            && !model.has_mtp()
    );
    model.attach_mtp(apart.path()).unwrap();
    let prompt = words(0, 6).into();
    let [ours, theirs] = [model, whole].map(|model| {
        model.mtp_logits(&prompt, &model.prompt_hidden(&prompt, None).unwrap()).unwrap()
    });
    assert_close(&ours, &theirs, 0.0, "MTP logits");
}

#[test]
fn the_mixed_recipe_gives_the_27b_more_bits_where_they_are_cheap() {
    mlx_spark::init().unwrap();
    let [uniform, mixed] = [Recipe::FOUR_BITS.into(), Recipe::Mixed].map(|recipe| {
        let mut model = Model::random(Config::qwen3_8_27b(), Dtype::BF16, 0).unwrap();
        model.quantize(recipe).map(|()| model).unwrap()
    });
    assert!(uniform.config().quantization.as_ref().unwrap().modules.is_empty());
    assert!(mixed.weight_bytes() as f64 <= 1.05 * uniform.weight_bytes() as f64);
    let modules = &mixed.config().quantization.as_ref().unwrap().modules;
    let bits: BTreeMap<_, _> = modules
        .iter()
        .map(|(path, format)| (path.rsplit('.').next().unwrap(), format.bits))
        .collect();
    assert_eq!(bits, [("k_proj", 8), ("lm_head", 8), ("v_proj", 8)].into());
}

#[test]
fn converting_and_quantizing_in_memory_agree() {
    let fixture = Fixture::new("qwen2");
    let converted = fixture.path().join("converted");
    let options = ConvertOptions { recipe: Some(Recipe::Mixed), dtype: None };
    Checkpoint::open(fixture.path(), LoadOptions::ALL)
        .unwrap()
        .convert(&converted, options, &mut |_, _| {})
        .unwrap();
    let entries = Checkpoint::open(&converted, LoadOptions::ALL).unwrap().entries().to_vec();
    assert!(
        entries
            .iter()
            .any(|entry| matches!(entry.packing, Some(Packing::Affine(format)) if format.bits > 4))
    );
    let mut model = fixture.load(Dtype::BF16);
    model.quantize(Recipe::Mixed).unwrap();
    assert_close(
        &model.forward(&row(&words(0, 5)), None).unwrap(),
        &logits(&converted, Dtype::BF16),
        0.0,
        "logits",
    );
}
