//! Generating for several prompts at once.

use std::time::Instant;

use mlx_spark_array::{Array, Result, eval};
use mlx_spark_ops::minimum;

use super::pipeline::Pipeline;
use super::sampling::{Sampler, Token};
use super::{GenerateOptions, RESERVED_TOKENS, Stats};
use crate::axes::narrow;
use crate::error::invalid;
use crate::model::{Keep, Model};

/// The tokens that follow each of `prompts`, which may differ in length, and the totals of the
/// work. A reply that ends at a stop token includes it.
pub fn generate_batch(
    model: &Model,
    prompts: &[Vec<u32>],
    options: &GenerateOptions,
) -> Result<(Vec<Vec<Token>>, Stats)> {
    if prompts.is_empty() || options.drafter.is_some() || !options.stop_strings.is_empty() {
        return Err(invalid(
            "a batch needs a prompt, and takes neither a drafter nor stop strings",
        ));
    }
    let began = Instant::now();
    let mut budget = usize::MAX;
    for prompt in prompts {
        budget = budget.min(options.budget(model.config(), prompt)?);
    }
    let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
    let padding: Vec<usize> = prompts.iter().map(|prompt| longest - prompt.len()).collect();
    let pad = model.config().vocab_size as u32;
    let rows = prompts
        .iter()
        .zip(&padding)
        .map(|(prompt, &count)| [&vec![pad; count], &prompt[..]].concat());
    let padded = Array::from_slice(&rows.flatten().collect::<Vec<_>>(), &[prompts.len(), longest])?;
    let ids = minimum(&padded, pad - 1)?;
    let sampler = Sampler::new(options.sampling, options.logprobs, padded)?;

    let mut cache = model.make_cache().with_left_padding(&padding)?;
    cache.reserve(longest + budget.min(RESERVED_TOKENS));
    let mut hidden = None;
    for chunk in options.chunks(0..longest) {
        eval(cache.arrays())?;
        hidden = Some(model.run(
            model.embed(&narrow(&ids, 1, chunk)?)?,
            None,
            Keep::Last,
            Some(&mut cache),
        )?);
    }
    let mut pipeline = Pipeline::start(model, &hidden.expect("no prompt is empty"), sampler)?;
    let prefill_time = began.elapsed();

    let mut replies = vec![Vec::<Token>::new(); prompts.len()];
    let is_open =
        |reply: &[Token]| reply.last().is_none_or(|last| !options.stop_tokens.contains(&last.id));
    for step in 1..=budget {
        let tokens = pipeline.next(model, &mut cache, step < budget)?;
        for (reply, token) in replies.iter_mut().zip(tokens).filter(|(reply, _)| is_open(reply)) {
            reply.push(token);
        }
        if !replies.iter().any(|reply| is_open(reply)) {
            break;
        }
    }
    let stats = Stats {
        prompt_tokens: prompts.iter().map(Vec::len).sum(),
        prefill_time,
        generated_tokens: replies.iter().map(Vec::len).sum(),
        decode_time: began.elapsed() - prefill_time,
        ..Stats::default()
    };
    Ok((replies, stats))
}
