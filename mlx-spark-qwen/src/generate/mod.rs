//! Generating tokens and text.

mod batch;
mod pipeline;
mod reply;
mod sampling;
mod saved;
mod session;
mod speculation;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use mlx_spark_array::Result;

pub use batch::generate_batch;
pub use reply::{Piece, Reply, generate};
pub use sampling::{Penalty, Sampling, Token};
pub use session::Session;
pub use speculation::{ContextDrafter, DraftContext, Drafter, MtpDrafter};

use crate::config::Config;
use crate::error::invalid;

/// Room for at most this many generated tokens is made along with the prompt's.
const RESERVED_TOKENS: usize = 2048;

/// How a reply is generated.
#[derive(Clone)]
pub struct GenerateOptions {
    /// The most tokens to generate. The model's context also ends a reply.
    pub max_tokens: usize,
    /// How tokens are drawn.
    pub sampling: Sampling,
    /// Tokens that end the reply. [`Reply`] adds the tokenizer's.
    pub stop_tokens: Vec<u32>,
    /// Strings that end a [`Reply`] and are left out of it.
    pub stop_strings: Vec<String>,
    /// Whether tokens come with their log-probabilities.
    pub logprobs: bool,
    /// Prompt tokens a pass. Fewer take less memory.
    pub prefill_step: usize,
    /// Guesses tokens for the model to check several at a time. It never changes the reply.
    pub drafter: Option<Arc<dyn Drafter>>,
    /// The most tokens guessed a pass.
    pub draft_tokens: usize,
    /// Keeps a copy of the recurrent state from just before the prompt's end, so that a later
    /// prompt that drops or rewrites this reply need not start over.
    pub rewindable: bool,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            sampling: Sampling::default(),
            stop_tokens: Vec::new(),
            stop_strings: Vec::new(),
            logprobs: false,
            prefill_step: 512,
            drafter: None,
            draft_tokens: 3,
            rewindable: false,
        }
    }
}

impl GenerateOptions {
    /// Checks `prompt` against the model, and returns how many tokens may follow it.
    pub fn budget(&self, config: &Config, prompt: &[u32]) -> Result<usize> {
        let (len, Config { context, vocab_size, .. }) = (prompt.len(), config);
        if len == 0 {
            return Err(invalid("the prompt is empty"));
        }
        if len > *context {
            return Err(invalid(format!(
                "the prompt has {len} tokens, but the model's context holds {context}; shorten it"
            )));
        }
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= *vocab_size) {
            return Err(invalid(format!(
                "token {token} is outside the model's vocabulary of {vocab_size}"
            )));
        }
        // The last token never enters the cache.
        Ok(self.max_tokens.min(context - len + 1))
    }

    fn chunks(&self, tokens: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = self.prefill_step.max(1);
        tokens
            .clone()
            .step_by(step)
            .map(move |start| start..tokens.end.min(start.saturating_add(step)))
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// At a stop token or a stop string.
    Stop,
    /// At `max_tokens`, or at the end of the model's context.
    Length,
}

/// The work done for a reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Tokens of the prompt that were processed.
    pub prompt_tokens: usize,
    /// Further tokens of the prompt, whose state the session already held.
    pub reused_tokens: usize,
    /// The time to the first token.
    pub prefill_time: Duration,
    /// Tokens generated, a stop token included.
    pub generated_tokens: usize,
    /// The time from the first token to the last.
    pub decode_time: Duration,
    /// Tokens that the drafter guessed.
    pub drafted_tokens: usize,
    /// Guesses that were right. Each spared a pass.
    pub accepted_tokens: usize,
}

impl Stats {
    /// Prompt tokens a second.
    pub fn prefill_rate(&self) -> f64 {
        rate(self.prompt_tokens, self.prefill_time)
    }

    /// Generated tokens a second, after the first of each of `sequences`, which prefill gives.
    pub fn decode_rate(&self, sequences: usize) -> f64 {
        rate(self.generated_tokens.saturating_sub(sequences), self.decode_time)
    }
}

fn rate(tokens: usize, time: Duration) -> f64 {
    if tokens == 0 { 0.0 } else { tokens as f64 / time.as_secs_f64() }
}
