//! Every tensor of a checkpoint is loaded, excluded for a reason, or an error that names it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mlx_spark::io::Arrays;
use mlx_spark::io::safetensors::{self, File, INDEX_FILE, Metadata, TensorInfo, Writer};
use mlx_spark::qwen::{Checkpoint, Config, LoadOptions, Part, load_model};
use mlx_spark::{Array, Device, Dtype, ErrorKind, Spec};
use serde_json::{Value, json};

use crate::fixture::*;

/// The names and shapes of Qwen3.8-27B's tensors. In the list, `N` stands for a layer's number.
fn published_tensors() -> Vec<TensorInfo> {
    let list = fs::read_to_string(reference_file("qwen3.8-27b.txt")).unwrap();
    let expand = |line: &str| {
        let (name, shape) = line.split_once(' ').unwrap();
        let shape: Vec<usize> = shape.split(',').map(|size| size.parse().unwrap()).collect();
        let layers = (0..64).filter(|layer| match name {
            _ if !name.contains(".N.") => *layer == 0,
            _ if name.contains("visual") => *layer < 27,
            _ if name.contains("self_attn") => layer % 4 == 3,
            _ => !name.contains("linear_attn") || layer % 4 != 3,
        });
        let spec = Spec::new(&shape, Dtype::BF16);
        layers
            .map(|layer| TensorInfo::new(name.replace(".N.", &format!(".{layer}.")), &spec))
            .collect::<Vec<_>>()
    };
    list.lines().flat_map(expand).collect()
}

/// Shards that have real headers and lengths but no data. Qwen's own config and index are used
/// where they lie beside the repository.
fn sparse_27b() -> tempfile::TempDir {
    mlx_spark::init().unwrap();
    let (folder, tensors) = (tempfile::tempdir().unwrap(), published_tensors());
    let qwen = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/qwen");
    let shard = |(index, tensor): (usize, &TensorInfo)| {
        (tensor.name.clone(), format!("model-{}.safetensors", index / 67))
    };
    let index = json!({"weight_map": tensors.iter().enumerate().map(shard).collect::<Value>()});
    for (name, stand_in) in
        [("config.json", json!(Config::qwen3_8_27b().json())), (INDEX_FILE, index)]
    {
        if fs::copy(qwen.join(name), folder.path().join(name)).is_err() {
            println!("Qwen's own {name} is not in ../shared/qwen; using one with the same sizes");
            fs::write(folder.path().join(name), stand_in.to_string()).unwrap();
        }
    }
    let index: Value = mlx_spark::io::read_json(folder.path().join(INDEX_FILE)).unwrap();
    let mut shards = BTreeMap::<&str, Vec<TensorInfo>>::new();
    for tensor in tensors {
        shards.entry(index["weight_map"][&tensor.name].as_str().unwrap()).or_default().push(tensor);
    }
    for (name, tensors) in shards {
        let (path, data) =
            (folder.path().join(name), tensors.iter().map(TensorInfo::nbytes).sum::<u64>());
        let header = Writer::create(&path, tensors, &Metadata::new())
            .map(|_| fs::read(&path).unwrap()[..8].to_vec());
        let header = 8 + u64::from_le_bytes(header.unwrap().try_into().unwrap());
        fs::File::options().write(true).open(&path).unwrap().set_len(header + data).unwrap();
    }
    folder
}

#[test]
fn all_1199_tensors_of_the_27b_are_accounted_for() {
    let folder = sparse_27b();
    let checkpoint = Checkpoint::open(folder.path(), LoadOptions::default()).unwrap();
    let entries = checkpoint.entries();
    assert_eq!(entries.len(), 1199);
    assert_eq!(entries.iter().map(|entry| entry.stored.nbytes()).sum::<u64>(), 55_562_855_904);
    assert_eq!(
        Part::ALL.map(|part| entries.iter().filter(|entry| entry.part == part).count()),
        [851, 333, 15, 0]
    );
    assert!(entries.iter().all(|entry| entry.loaded == (entry.part == Part::Language)));

    let config = checkpoint.config();
    assert_eq!(config.kv_bytes_per_token(Dtype::BF16), 65_536);
    assert_eq!(config.state_bytes(Dtype::BF16), 150_994_944 + 2_949_120);
    let built_in = Config::qwen3_8_27b();
    assert_eq!(
        (&config.layers, config.attention, config.delta),
        (&built_in.layers, built_in.attention, built_in.delta)
    );
    assert_eq!(
        (config.rope, config.vision, config.norm_eps),
        (built_in.rope, built_in.vision, built_in.norm_eps)
    );

    let whole = Checkpoint::open(folder.path(), LoadOptions::ALL).unwrap().into_model();
    assert_eq!(whole.weight_bytes(), 55_562_855_904);
}

#[test]
fn a_model_that_cannot_fit_is_refused_with_the_figures() {
    mlx_spark::init().unwrap();
    let mut config = Config::qwen3_8_27b();
    (config.intermediate_size, config.layers) = (1 << 19, config.layers.repeat(16));
    let error = mlx_spark::qwen::Model::random(config, Dtype::BF16, 0)
        .unwrap()
        .materialize(&mut |_| {})
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let device = Device::current().backend().unwrap().info().unwrap().name;
    assert!(
        ["need 16", "is available", &device, "convert -q"]
            .iter()
            .all(|part| error.message().contains(part)),
        "{error}"
    );
}

fn refusal(folder: &Path) -> String {
    load_model(folder, LoadOptions::default())
        .err()
        .expect("the model should not load")
        .message()
        .to_owned()
}

#[test]
fn wrong_tensors_are_named() {
    const NORM: &str = "model.language_model.layers.1.input_layernorm.weight";
    let fixture = Fixture::new("qwen3_5-0");
    let file = fixture.path().join("model.safetensors");
    let original = File::open(&file).unwrap().load_all().unwrap();
    let write = |tensors: Arrays| safetensors::save(&file, &tensors, &Metadata::new()).unwrap();
    let with = |name: &str, shape: &[usize], dtype| {
        let mut tensors = original.clone();
        tensors.insert(name.to_owned(), Array::constant(0, shape, dtype).unwrap());
        tensors
    };
    let without = |part: &str| {
        original.clone().into_iter().filter(|(name, _)| !name.contains(part)).collect()
    };
    for (tensors, cause) in [
        (without(NORM), format!("tensor {NORM} is missing")),
        (without("mtp.fc"), "tensor mtp.fc.weight is missing".into()),
        (
            without("visual.merger.norm.bias"),
            "tensor model.visual.merger.norm.bias is missing".into(),
        ),
        (
            with(NORM, &[127], Dtype::BF16),
            format!("{NORM} has shape [127], but config.json implies [128]"),
        ),
        (with(NORM, &[128], Dtype::I32), format!("{NORM} is I32")),
        (
            with("lm_head.weight_scale", &[1], Dtype::F32),
            "unknown tensor lm_head.weight_scale".into(),
        ),
        (with("lm_head.scales", &[512, 2], Dtype::BF16), "unknown tensor lm_head.scales".into()),
        (
            with("lm_head.weight", &[512, 16], Dtype::U32),
            "lm_head is quantized, but config.json".into(),
        ),
        (with("language_model.lm_head.weight", &[512, 128], Dtype::BF16), "under two names".into()),
    ] {
        write(tensors);
        assert!(
            refusal(fixture.path()).contains(&cause),
            "{} does not say {cause}",
            refusal(fixture.path())
        );
    }

    // Re-saving in Transformers drops the MTP layer, and text-only copies drop the tower.
    for part in ["mtp.", "visual"] {
        write(without(part));
        assert_eq!(fixture.load(Dtype::BF16).has_mtp(), part != "mtp.");
    }
}

#[test]
fn damaged_folders_are_explained() {
    let fixture = Fixture::new("llama");
    let (folder, weights) = (fixture.path(), fixture.path().join("model.safetensors"));
    let says = |folder: &Path, causes: &[&str]| {
        assert!(causes.iter().all(|cause| refusal(folder).contains(cause)), "{}", refusal(folder));
    };
    says(&folder.join("typo"), &["typo", "does not exist"]);
    says(&weights, &["is a file"]);
    says(Path::new("nobody/no-model"), &["mlx-spark download nobody/no-model"]);

    fixture.edit_config(|config| config["num_hidden_layers"] = 1.into());
    says(folder, &["unknown tensor model.layers.1."]);
    fixture.edit_config(|config| config["num_hidden_layers"] = 3.into());
    says(folder, &["model.layers.2.", "is missing"]);
    fixture.edit_config(|config| config["num_hidden_layers"] = 2.into());

    let length = weights.metadata().unwrap().len();
    fs::File::options().write(true).open(&weights).unwrap().set_len(length - 100).unwrap();
    says(folder, &["model.safetensors", "truncated"]);
    fs::write(
        folder.join(INDEX_FILE),
        json!({"weight_map": {"x": "model-2.safetensors"}}).to_string(),
    )
    .unwrap();
    says(folder, &["model-2.safetensors is missing"]);
    fs::remove_file(folder.join("config.json")).unwrap();
    says(folder, &["config.json"]);
}
