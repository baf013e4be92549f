//! `demo`: train a tiny model of Qwen's architecture, quantize it and generate from it.

mod vocabulary;

use std::path::{Path, PathBuf};
use std::time::Instant;

use mlx_spark_array::{Array, Device, Dtype, Result, eval};
use mlx_spark_io::{StagedDir, write_atomic};
use mlx_spark_nn::losses::{CrossEntropy, cross_entropy};
use mlx_spark_nn::{ModuleExt, value_and_grad};
use mlx_spark_ops::{add, divide, mean};
use mlx_spark_optim::{AdamW, Optimizer, Schedule, clip_grad_norm};
use mlx_spark_qwen::{
    Config, GenerateOptions, Model, Prompt, Recipe, Session, Tokenizer, generate, load,
};
use serde_json::{Value, json};

use super::output::{self, Bytes};
use super::{Context, Failure, Outcome};

const STORY: &str = include_str!("story.txt");
const PROMPT: &str = "The keeper";
const LEARNING_RATE: f64 = 3e-3;

#[derive(clap::Args)]
pub struct Args {
    /// Keep the quantized model in this new folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Training steps
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    iters: u32,
    /// The seed of the first weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print the losses, sizes and text as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
    let folder = args.output.clone().unwrap_or_else(|| scratch.path().join("model"));
    let staged = StagedDir::new(&folder)?;
    let say = |line: String| match if args.json { Ok(()) } else { output::line(line) } {
        // The folder is still wanted when the reader has had enough.
        Err(Failure::ReaderGone) if args.output.is_some() => Ok(()),
        outcome => outcome,
    };

    let end_of_text = write_tokenizer(staged.path())?;
    let tokens =
        [Tokenizer::read(staged.path())?.encode(STORY.trim_end(), false)?, vec![end_of_text]]
            .concat();
    let mut model = Model::random(config(end_of_text)?, Dtype::F32, args.seed)?;
    let parameters: usize = model.parameters().values().map(Array::size).sum();
    let device = Device::current().backend()?.info()?.name;
    say(format!(
        "Training a Qwen-architecture model of {parameters} parameters on {} tokens, on {device}",
        tokens.len()
    ))?;

    let began = Instant::now();
    let schedule = Schedule::Cosine { init: LEARNING_RATE, end: 0.0, steps: args.iters.into() };
    let mut optimizer = Optimizer::new(AdamW::default(), schedule);
    let mut losses = Vec::new();
    for step in 1..=args.iters {
        let loss = train_step(&model, &mut optimizer, &tokens)?;
        if step == 1 || step.is_multiple_of(args.iters.div_ceil(10)) || step == args.iters {
            say(format!("  step {step:4}  loss {loss:.4}"))?;
        }
        losses.push(loss);
    }
    let seconds = began.elapsed().as_secs_f64();

    let trained_bytes = model.weight_bytes() as u64;
    model.quantize(Recipe::FOUR_BITS)?;
    let quantized_bytes = model.weight_bytes() as u64;
    model.save(staged.path())?;
    staged.commit()?;
    say(format!(
        "Trained in {seconds:.1} s. Quantized to 4 bits: from {} to {}",
        Bytes(trained_bytes),
        Bytes(quantized_bytes)
    ))?;

    // From here on it is a model folder like any other.
    let (model, tokenizer) = load(&folder)?;
    let options = GenerateOptions { max_tokens: tokens.len(), ..GenerateOptions::default() };
    let prompt = tokenizer.encode(PROMPT, true)?.into();
    let text =
        PROMPT.to_owned() + &generate(&mut Session::new(model), &tokenizer, &prompt, &options)?;
    say(format!("The quantized model continues \"{PROMPT}\":\n\n{text}"))?;

    if let Some(folder) = &args.output {
        output::note!(
            "\nKept it. Try: mlx-spark generate --model {} --prompt \"{PROMPT}\"",
            folder.display()
        );
    }
    if args.json {
        output::json(&json!({
            "device": device, "parameters": parameters, "losses": losses, "train_seconds": seconds,
            "trained_bytes": trained_bytes, "quantized_bytes": quantized_bytes, "text": text,
        }))?;
    }
    Ok(())
}

/// Writes the tokenizer's files, and returns the token that ends a text.
fn write_tokenizer(folder: &Path) -> Result<u32> {
    let (tokenizer, end_of_text) = vocabulary::tokenizer_json(STORY);
    let settings =
        json!({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": vocabulary::END_OF_TEXT});
    write_atomic(folder.join("tokenizer.json"), tokenizer.to_string().as_bytes())?;
    write_atomic(folder.join("tokenizer_config.json"), format!("{settings:#}\n").as_bytes())?;
    Ok(end_of_text as u32)
}

/// One period of Qwen3.8's layers, three recurrent and one of attention, with its MTP layer.
///
/// With the usual epsilon, the norm after a recurrent head magnifies an output near zero, and so
/// small a model learns to rely on a sign there that quantization flips.
fn config(end_of_text: u32) -> Result<Config> {
    let text = json!({
        "model_type": "qwen3_5_text", "vocab_size": (end_of_text + 1).next_multiple_of(64),
        "eos_token_id": end_of_text, "hidden_size": 128, "intermediate_size": 256,
        "max_position_embeddings": 4096, "rms_norm_eps": 1e-3,
        "num_hidden_layers": 4, "full_attention_interval": 4, "mtp_num_hidden_layers": 1,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64,
        "linear_num_key_heads": 1, "linear_key_head_dim": 64, "linear_conv_kernel_dim": 4,
        "linear_num_value_heads": 2, "linear_value_head_dim": 64,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000, "partial_rotary_factor": 0.25},
    });
    let fields: [(&str, Value); 3] = [
        ("model_type", "qwen3_5".into()),
        ("tie_word_embeddings", false.into()),
        ("text_config", text),
    ];
    Config::from_json(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// Teaches the model each next token, and its MTP layer each token after that.
fn train_step(model: &Model, optimizer: &mut Optimizer, tokens: &[u32]) -> Result<f32> {
    let inputs = Prompt::from(tokens[..tokens.len() - 1].to_vec());
    let loss = |logits: Array, targets: &[u32]| {
        let targets = Array::from_slice(targets, &[1, targets.len()])?;
        mean(&cross_entropy(&logits, &targets, &CrossEntropy::default())?, .., false)
    };
    let (loss, mut gradients) = value_and_grad(model, |model| {
        let hidden = model.prompt_hidden(&inputs, None)?;
        let both = add(
            loss(model.head(&hidden)?, &tokens[1..])?,
            loss(model.mtp_logits(&inputs, &hidden)?, &tokens[2..])?,
        )?;
        divide(both, 2.0)
    })?;
    clip_grad_norm(&mut gradients, 1.0)?;
    optimizer.update(model, &gradients)?;
    eval(model.parameters().values().chain(&optimizer.state_arrays()).chain([&loss]))?;
    loss.item()
}
