//! `perplexity`: how well a model predicts a text, and how far it is from a baseline.

use std::path::{Path, PathBuf};

use clap::value_parser;
use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_ops::{argmax, equal, exp, logsumexp, multiply, subtract, sum, take_along_axis};
use mlx_spark_qwen::{Cache, Model, Tokenizer};
use serde_json::{Value, json};

use super::options::{self, ModelArgs};
use super::{Context, Outcome, fail, output};

/// Positions scored a pass. Each has a row of logits, which for Qwen is 1 MB.
const STEP: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// A model to compare with, such as the one that was quantized
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// Held-out UTF-8 text; a .jsonl file has one document a line, under "text"
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Tokens in each window, which starts with no context
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    sequence_length: u32,
    /// Score at most this many windows
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    num_samples: Option<u32>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Sums over the scored tokens.
#[derive(Default)]
struct Sums {
    tokens: usize,
    nll: f64,
    baseline_nll: f64,
    kl: f64,
    top_1_agreement: f64,
}

pub fn run(args: Args) -> Outcome {
    let documents = documents(&args.data)?;
    let open = |model: &PathBuf| {
        let checkpoint =
            ModelArgs { model: model.clone(), dtype: args.model.dtype }.open(false, false)?;
        let tokenizer = Tokenizer::read(checkpoint.folder())?;
        let tokens = documents
            .iter()
            .map(|text| tokenizer.encode(text, true))
            .collect::<Result<Vec<_>>>()?;
        Result::<_>::Ok((checkpoint.into_model(), tokens))
    };
    let (model, tokens) = open(&args.model.model)?;
    let baseline = match args.baseline.as_ref().map(open).transpose()? {
        Some((other, theirs))
            if theirs != tokens || other.config().vocab_size != model.config().vocab_size =>
        {
            return fail(
                "the two models have different vocabularies, so their predictions cannot be compared",
            );
        }
        other => other.map(|(baseline, _)| baseline),
    };
    let length = args.sequence_length as usize;
    // Neighbouring windows share a token, so that every token but a document's first is predicted.
    let windows = tokens.iter().flat_map(|all| {
        (1..all.len()).step_by(length).map(|at| &all[at - 1..all.len().min(at + length)])
    });
    let windows: Vec<_> =
        windows.take(args.num_samples.map_or(usize::MAX, |count| count as usize)).collect();
    if windows.is_empty() {
        return fail(format!("{} holds no text of two or more tokens", args.data.display()));
    }

    let (model, baseline) = (options::load(model)?, baseline.map(options::load).transpose()?);
    let mut sums = Sums::default();
    for window in output::count_progress("Scoring", windows.len()).wrap_iter(windows.into_iter()) {
        sums.add_window(&model, baseline.as_ref(), window)?;
    }

    let mean = |sum: f64| sum / sums.tokens as f64;
    let mut results = vec![("nll", mean(sums.nll)), ("perplexity", mean(sums.nll).exp())];
    if baseline.is_some() {
        results.extend([
            ("baseline_nll", mean(sums.baseline_nll)),
            ("baseline_perplexity", mean(sums.baseline_nll).exp()),
            ("kl", mean(sums.kl)),
            ("top_1_agreement", mean(sums.top_1_agreement)),
        ]);
    }
    if results.iter().any(|(_, value)| !value.is_finite()) {
        return fail(
            "the logits are not finite; the weights are damaged, or overflow this --dtype",
        );
    }
    if args.json {
        let values = results.into_iter().map(|(name, value)| (name, json!(value)));
        return output::json(&[("tokens", json!(sums.tokens))].into_iter().chain(values).collect());
    }
    output::line(format_args!("{:20} {}", "tokens", sums.tokens))?;
    results.iter().try_for_each(|(name, value)| output::line(format_args!("{name:20} {value:.4}")))
}

fn documents(file: &Path) -> Outcome<Vec<String>> {
    let text = options::read_text(file)?.replace("\r\n", "\n");
    if !file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl")) {
        return Ok(vec![text]);
    }
    let document = |(index, line): (usize, &str)| {
        let place = format!("{}, line {}", file.display(), index + 1);
        match serde_json::from_str::<Value>(line).context(&place)?["text"].as_str() {
            Some(text) => Ok(text.to_owned()),
            None => fail(format!("{place}: expected an object with a string under \"text\"")),
        }
    };
    text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(document).collect()
}

impl Sums {
    fn add_window(
        &mut self,
        model: &Model,
        baseline: Option<&Model>,
        window: &[u32],
    ) -> Result<()> {
        let mut cache = model.make_cache();
        let mut baseline = baseline.map(|model| (model, model.make_cache()));
        for (inputs, targets) in
            window[..window.len() - 1].chunks(STEP).zip(window[1..].chunks(STEP))
        {
            self.tokens += targets.len();
            let targets = Array::from_slice(targets, &[1, targets.len(), 1])?;
            let total = |x: Array| sum(&x, .., false)?.item::<f64>();
            let ours = log_probabilities(model, inputs, &mut cache)?;
            self.nll -= total(take_along_axis(&ours, &targets, 2)?)?;
            if let Some((model, cache)) = &mut baseline {
                let theirs = log_probabilities(model, inputs, cache)?;
                self.baseline_nll -= total(take_along_axis(&theirs, &targets, 2)?)?;
                self.kl += total(multiply(exp(&theirs)?, subtract(&theirs, &ours)?)?)?;
                self.top_1_agreement +=
                    total(equal(argmax(&ours, 2, false)?, argmax(&theirs, 2, false)?)?)?;
            }
        }
        Ok(())
    }
}

fn log_probabilities(model: &Model, tokens: &[u32], cache: &mut Cache) -> Result<Array> {
    let logits = model
        .forward(&Array::from_slice(tokens, &[1, tokens.len()])?, Some(cache))?
        .astype(Dtype::F32)?;
    let result = subtract(&logits, logsumexp(&logits, 2, true)?)?;
    result.eval().map(|()| result)
}
