//! Tiny models. Those with a reference are rebuilt from the recipes of `reference/models.py`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mlx_spark::io::safetensors::{self, File, Metadata};
use mlx_spark::qwen::{Config, GenerateOptions, LoadOptions, Model, Session, Token, load_model};
use mlx_spark::{Array, Device, Dtype, Stream, StreamGuard, Window, bf16};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Transformers in `float32` and the formulas in `float64` differ by 2e-5 on these models, whose
/// logits reach 5; the subtlest known mistake moves them by 4e-3.
pub const TOLERANCE: f32 = 2e-4;

/// Installs the backends and gives the test a stream of its own, so that its counters are its own.
pub fn own_stream() -> StreamGuard {
    mlx_spark::init().unwrap();
    Stream::new(Device::current()).unwrap().enter()
}

pub fn reference_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/qwen/reference").join(name)
}

/// SplitMix64, started from the seed and the Adler-32 of the name, as floats in [0, 1).
pub fn uniform(seed: u64, name: &str) -> impl Iterator<Item = f64> + use<> {
    let (low, high) = name.bytes().fold((1, 0), |(low, high), byte| {
        let low = (low + u64::from(byte)) % 65521;
        (low, (high + low) % 65521)
    });
    let mut state = seed << 32 | high << 16 | low;
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((x ^ x >> 31) >> 40) as f64 / f64::from(1 << 24)
    })
}

/// A model folder in the published layout, and Transformers' results for it.
pub struct Fixture {
    pub folder: TempDir,
    pub seed: u64,
    reference: File,
}

impl Fixture {
    pub fn new(name: &str) -> Self {
        mlx_spark::init().unwrap();
        let reference = File::open(reference_file(&format!("{name}.safetensors"))).unwrap();
        let recipe: Value = serde_json::from_str(&reference.metadata()["fixture"]).unwrap();
        let (folder, seed) = (tempfile::tempdir().unwrap(), recipe["seed"].as_u64().unwrap());
        for (name, contents) in recipe["files"].as_object().unwrap() {
            std::fs::write(folder.path().join(name), format!("{contents:#}")).unwrap();
        }
        let tensors = recipe["tensors"].as_object().unwrap().iter();
        let tensors: Vec<_> =
            tensors.map(|(name, recipe)| (name, tensor(seed, name, recipe))).collect();
        let tensors = tensors.iter().map(|(name, tensor)| (name, tensor));
        safetensors::save(folder.path().join("model.safetensors"), tensors, &Metadata::new())
            .unwrap();
        Self { folder, seed, reference }
    }

    /// Adds a byte-level tokenizer with Qwen's special tokens, and a chat template.
    pub fn with_tokenizer(self) -> Self {
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../mlx-spark-qwen/tests/qwen/reference");
        for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
            std::fs::copy(source.join(name), self.path().join(name)).unwrap();
        }
        let tokenizer = mlx_spark::qwen::Tokenizer::read(self.path()).unwrap();
        self.edit_config(|config| {
            config["image_token_id"] = tokenizer.token_id("<|image_pad|>").into();
            config["video_token_id"] = tokenizer.token_id("<|video_pad|>").into();
        });
        self
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn edit_config(&self, edit: impl FnOnce(&mut Value)) {
        let file = self.path().join("config.json");
        let mut config = mlx_spark::io::read_json(&file).unwrap();
        edit(&mut config);
        std::fs::write(file, config.to_string()).unwrap();
    }

    pub fn load(&self, dtype: Dtype) -> Model {
        load_model(self.path(), LoadOptions { dtype: Some(dtype), ..LoadOptions::ALL }).unwrap()
    }

    pub fn expected(&self, name: &str) -> Array {
        self.reference.load(name).unwrap()
    }

    pub fn tokens(&self, name: &str) -> Vec<u32> {
        self.expected(name).to_vec().unwrap()
    }
}

fn tensor(seed: u64, name: &str, recipe: &Value) -> Array {
    let shape: Vec<usize> = serde_json::from_value(recipe["shape"].clone()).unwrap();
    let [from, to]: [usize; 2] = serde_json::from_value(recipe["quiet"].clone()).unwrap();
    let [centre, width] = ["centre", "width"].map(|key| recipe[key].as_f64().unwrap());
    let value = |(index, unit): (usize, f64)| {
        let value = centre + width * (unit - 0.5);
        bf16::from_f32(if from <= index && index < to { value * 0.002 } else { value } as f32)
    };
    let values: Vec<bf16> =
        uniform(seed, name).take(shape.iter().product()).enumerate().map(value).collect();
    Array::from_slice(&values, &shape).unwrap()
}

pub const SMALL_VOCABULARY: usize = 64;

/// Both kinds of layer and an MTP layer, small enough to run many times on the simulator.
pub fn small_config() -> Config {
    let json = json!({
        "model_type": "qwen3_5_text", "vocab_size": SMALL_VOCABULARY,
        "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 40_000,
        "num_hidden_layers": 3, "mtp_num_hidden_layers": 1,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64,
        "linear_num_key_heads": 1, "linear_key_head_dim": 32,
        "linear_num_value_heads": 2, "linear_value_head_dim": 32,
    });
    Config::from_json(json.as_object().unwrap().clone()).unwrap()
}

pub fn small_model(seed: u64) -> Arc<Model> {
    mlx_spark::init().unwrap();
    Arc::new(Model::random(small_config(), Dtype::F32, seed).unwrap())
}

/// Random tokens of the small model.
pub fn words(seed: u64, count: usize) -> Vec<u32> {
    uniform(seed, "words").take(count).map(|unit| (unit * SMALL_VOCABULARY as f64) as u32).collect()
}

pub fn row(tokens: &[u32]) -> Array {
    Array::from_slice(tokens, &[1, tokens.len()]).unwrap()
}

pub fn steps(x: &Array, range: std::ops::Range<usize>) -> Array {
    x.slice(Window::along(x.shape(), 1, range)).unwrap()
}

/// Greedy, with log-probabilities, which show differences too small to change a token.
pub fn greedy(max_tokens: usize) -> GenerateOptions {
    GenerateOptions { max_tokens, logprobs: true, ..GenerateOptions::default() }
}

pub fn reply(session: &mut Session, prompt: &[u32], options: &GenerateOptions) -> Vec<Token> {
    session.start(&prompt.to_vec().into(), options, &mut |_, _| Ok(())).unwrap();
    rest_of_reply(session)
}

pub fn rest_of_reply(session: &mut Session) -> Vec<Token> {
    std::iter::from_fn(|| session.next_token().unwrap()).collect()
}

pub fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

#[track_caller]
pub fn assert_same_reply(actual: &[Token], expected: &[Token]) {
    assert_eq!(ids(actual), ids(expected));
    for (a, b) in actual.iter().zip(expected) {
        assert!((a.logprob.unwrap() - b.logprob.unwrap()).abs() < TOLERANCE, "{a:?} is not {b:?}");
    }
}

pub fn differences(actual: &Array, expected: &Array) -> Vec<f32> {
    let (actual, expected) = (actual.to_vec::<f32>().unwrap(), expected.to_vec::<f32>().unwrap());
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().all(|value| value.is_finite()));
    actual.iter().zip(expected).map(|(a, b)| (a - b).abs()).collect()
}

#[track_caller]
pub fn assert_close(actual: &Array, expected: &Array, tolerance: f32, what: &str) {
    let worst = differences(actual, expected).into_iter().fold(0.0, f32::max);
    println!("{what}: off by {worst:e}");
    assert!(worst <= tolerance, "{what}: off by {worst}, over {tolerance}");
}
