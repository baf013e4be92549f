//! `bench`: time loading, prefill and decoding on random tokens.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::{ValueEnum, value_parser};
use mlx_spark_array::{Device, Dtype, Result, Stream};
use mlx_spark_ops::random;
use mlx_spark_qwen::{Config, GenerateOptions, Model, Session, Stats, generate_batch};
use serde_json::json;

use super::convert::QuantizeArgs;
use super::options::{self, Draft, DraftArgs, Float, ModelArgs};
use super::output::{self, Bytes};
use super::{Outcome, fail};

#[derive(Clone, Copy, ValueEnum)]
enum Synthetic {
    /// The text model of Qwen3.8-27B
    #[value(name = "qwen3.8-27b")]
    Whole,
    /// A sixteenth of it: 4 layers at their real widths, and a sixteenth of the vocabulary
    #[value(name = "qwen3.8-27b-slice")]
    Slice,
}

#[derive(clap::Args)]
pub struct Args {
    /// A model folder, or a hub name that `download` has fetched
    #[arg(long, required_unless_present = "synthetic")]
    model: Option<PathBuf>,
    /// Time random weights of this shape instead
    #[arg(long, conflicts_with = "model")]
    synthetic: Option<Synthetic>,
    /// Compute in this dtype [default: the checkpoint's]
    #[arg(long)]
    dtype: Option<Float>,
    #[command(flatten)]
    quantize: QuantizeArgs,
    /// Tokens in each prompt
    #[arg(long, short, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    prompt_tokens: u32,
    /// Decoding steps to time after each prompt
    #[arg(long, short, default_value_t = 32)]
    generation_tokens: u32,
    /// Sequences decoded together
    #[arg(long, short, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    batch_size: u16,
    /// Timed runs, after one short untimed one
    #[arg(long, short, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    num_trials: u16,
    /// Prompt tokens a pass
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    prefill_step_size: u32,
    /// Print the settings, medians and samples as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    draft: DraftArgs,
}

pub fn run(args: Args) -> Outcome {
    let batch = usize::from(args.batch_size);
    if batch > 1 && args.draft.draft != Draft::Off {
        return fail("speculation decodes one sequence; leave out --batch-size or --draft");
    }
    let began = Instant::now();
    let model = Arc::new(args.load()?);
    let load_seconds = began.elapsed().as_secs_f64();

    let options = args.draft.apply(GenerateOptions {
        // Prefill gives the first token.
        max_tokens: args.generation_tokens as usize + 1,
        prefill_step: args.prefill_step_size as usize,
        ..GenerateOptions::default()
    });
    let (length, context) = (args.prompt_tokens as usize, model.config().context);
    if length + args.generation_tokens as usize > context {
        return fail(format!(
            "the prompt and the reply do not fit the model's context of {context} tokens"
        ));
    }
    let ids = random::randint(
        0,
        model.config().vocab_size as u32,
        &[batch, length],
        None,
        Some(&random::key(0)?),
    )?;
    let prompts: Vec<Vec<u32>> = ids.to_vec()?.chunks(length).map(<[u32]>::to_vec).collect();
    let short: Vec<_> = prompts.iter().map(|prompt| prompt[..length.min(32)].to_vec()).collect();
    trial(&model, &short, &GenerateOptions { max_tokens: 4, ..options.clone() })?;

    let before = Stream::current().counters();
    let mut trials = Vec::new();
    for number in 1..=args.num_trials {
        let stats = trial(&model, &prompts, &options)?;
        output::note!(
            "Trial {number}: prefill {:.2}, decode {:.2} tokens a second",
            stats.prefill_rate(),
            stats.decode_rate(batch)
        );
        trials.push(stats);
    }
    let after = Stream::current().counters();

    let prefill: Vec<f64> = trials.iter().map(Stats::prefill_rate).collect();
    let decode: Vec<f64> = trials.iter().map(|stats| stats.decode_rate(batch)).collect();
    let (device, peak) = (Device::current().backend()?.info()?.name, options::peak_bytes()?);
    let weights = model.weight_bytes() as u64;
    if !args.json {
        return output::line(format_args!(
            "Device   {device}\nLoad     {load_seconds:.2} s, {} of weights\n\
             Prefill  {:.2} tokens a second\n\
             Decode   {:.2} tokens a second\nPeak     {}",
            Bytes(weights),
            median(&prefill),
            median(&decode),
            Bytes(peak)
        ));
    }
    output::json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "device": device,
        "dtype": model.dtype()?.name(),
        "q_bits": model.config().quantization.as_ref().map(|formats| formats.default.bits),
        "synthetic": args.synthetic.is_some(),
        "prompt_tokens": length,
        "generation_tokens": args.generation_tokens,
        "batch_size": batch,
        "load_seconds": load_seconds,
        "prefill_tps": median(&prefill),
        "decode_tps": median(&decode),
        "weight_bytes": weights,
        "peak_bytes": peak,
        "copied_bytes": after.copied_bytes - before.copied_bytes,
        "composed_fast_ops": after.composed_fast_ops - before.composed_fast_ops,
        "drafted_tokens": trials.iter().map(|stats| stats.drafted_tokens).sum::<usize>(),
        "accepted_tokens": trials.iter().map(|stats| stats.accepted_tokens).sum::<usize>(),
        "samples": {"prefill_tps": prefill, "decode_tps": decode},
    }))
}

impl Args {
    fn load(&self) -> Outcome<Model> {
        let mtp = self.draft.uses_mtp();
        let mut model = match &self.model {
            Some(path) => self
                .draft
                .model(ModelArgs { model: path.clone(), dtype: self.dtype }.open(false, mtp)?)?,
            None => {
                let mut config = Config::qwen3_8_27b();
                config.mtp = mtp;
                if let Some(Synthetic::Slice) = self.synthetic {
                    config.layers.truncate(4);
                    config.vocab_size /= 16;
                }
                Model::random(config, self.dtype.map_or(Dtype::BF16, Dtype::from), 0)?
            }
        };
        if let Some(recipe) = self.quantize.recipe() {
            model.quantize(recipe)?;
        }
        Ok(options::load(model)?)
    }
}

fn trial(model: &Arc<Model>, prompts: &[Vec<u32>], options: &GenerateOptions) -> Result<Stats> {
    let [prompt] = prompts else { return Ok(generate_batch(model, prompts, options)?.1) };
    let mut session = Session::new(model.clone());
    session.start(&prompt.clone().into(), options, &mut |_, _| Ok(()))?;
    while session.next_token()?.is_some() {}
    Ok(session.stats())
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}
