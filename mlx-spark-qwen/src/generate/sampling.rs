//! Choosing the next token. The choice is part of the graph, so decoding never waits for it.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_ops::index::{self, Index, Update};
use mlx_spark_ops::{
    add, argmax, argpartition, argsort, concatenate, cumsum, divide, greater, greater_equal, less,
    logsumexp, max, multiply, negative, random, softmax, subtract, take_along_axis, r#where,
};

use crate::axes::{dims, last_steps, narrow};
use crate::error::invalid;
use crate::json::{Fields, read_optional_object};

/// Discourages tokens that appear among the last `context`, the prompt's included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Penalty {
    /// How strongly; see the fields of [`Sampling`].
    pub strength: f64,
    /// How many tokens to look back.
    pub context: usize,
}

/// How tokens are drawn. The steps apply in Transformers' order: penalties, temperature, top-k,
/// top-p, min-p. The default is greedy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits; 0 always takes the likeliest token.
    pub temperature: f64,
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens whose probabilities reach this sum.
    pub top_p: f64,
    /// Keeps tokens at least this fraction as likely as the likeliest.
    pub min_p: f64,
    /// Divides a repeated token's logit, or multiplies it if negative; 1 does nothing.
    pub repetition: Penalty,
    /// Is taken from a repeated token's logit once.
    pub presence: Penalty,
    /// Is taken from a repeated token's logit for each appearance.
    pub frequency: Penalty,
    /// Makes the draws repeatable.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        let none = Penalty { strength: 0.0, context: 20 };
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition: Penalty { strength: 1.0, ..none },
            presence: none,
            frequency: none,
            seed: None,
        }
    }
}

impl Sampling {
    /// What `generation_config.json` in a model folder recommends.
    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join("generation_config.json");
        let json = read_optional_object(&file)?;
        let fields = Fields::new(&file, &json);
        let greedy = Self::default();
        let temperature = fields.number("temperature")?.unwrap_or(1.0);
        // Transformers, whose setting this is, looks back over the whole sequence.
        let repetition = fields
            .positive("repetition_penalty")?
            .map(|strength| Penalty { strength, context: usize::MAX });
        let sampling = Self {
            temperature: if fields.flag("do_sample")? == Some(true) { temperature } else { 0.0 },
            top_k: fields.whole("top_k", 0, u32::MAX as usize)?.unwrap_or(greedy.top_k),
            top_p: fields.number("top_p")?.unwrap_or(greedy.top_p),
            min_p: fields.number("min_p")?.unwrap_or(greedy.min_p),
            repetition: repetition.unwrap_or(greedy.repetition),
            ..greedy
        };
        sampling.validate().map_err(|error| error.context(file.display()))?;
        Ok(sampling)
    }

    /// Refuses settings that are out of range.
    pub fn validate(&self) -> Result<()> {
        let ranges = [
            ("the temperature", self.temperature, 0.0, 1e3),
            ("top-p", self.top_p, 0.0, 1.0),
            ("min-p", self.min_p, 0.0, 1.0),
            ("the repetition penalty", self.repetition.strength, 1e-3, 1e3),
            ("the presence penalty", self.presence.strength, -1e3, 1e3),
            ("the frequency penalty", self.frequency.strength, -1e3, 1e3),
        ];
        match ranges.iter().find(|(_, value, low, high)| !(low..=high).contains(&value)) {
            Some((name, value, low, high)) => {
                Err(invalid(format!("{name} must be from {low} to {high}, not {value}")))
            }
            None => Ok(()),
        }
    }

    fn has_penalty(&self) -> bool {
        self.repetition.strength != 1.0
            || self.presence.strength != 0.0
            || self.frequency.strength != 0.0
    }
}

/// A generated token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    /// Its id.
    pub id: u32,
    /// Its log-probability under the model, before penalties and temperature, if that was asked for.
    pub logprob: Option<f32>,
}

/// One token for each sequence, not yet computed.
#[derive(Clone)]
pub(super) struct Drawn {
    /// `[B, 1]`
    pub ids: Array,
    logprobs: Option<Array>,
}

impl Drawn {
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        std::iter::once(&self.ids).chain(&self.logprobs)
    }

    pub fn read(&self) -> Result<Vec<Token>> {
        let logprobs =
            self.logprobs.as_ref().map(Array::to_vec::<f32>).transpose()?.unwrap_or_default();
        let ids = self.ids.to_vec::<u32>()?.into_iter().enumerate();
        Ok(ids.map(|(row, id)| Token { id, logprob: logprobs.get(row).copied() }).collect())
    }
}

/// Draws the tokens of one reply. Each step has a random key of its own, so a seed gives the same
/// reply however the steps are grouped into passes.
#[derive(Clone)]
pub(super) struct Sampler {
    settings: Sampling,
    logprobs: bool,
    key: u64,
    /// The tokens so far, `[B, T]`; kept only for penalties.
    history: Option<Array>,
}

impl Sampler {
    /// In `prompts`, `[B, T]`, padding is the id one past the vocabulary.
    pub fn new(settings: Sampling, logprobs: bool, prompts: Array) -> Result<Self> {
        settings.validate()?;
        let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(0));
        // The multiplier sets the keys of neighbouring seeds far apart.
        let key = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Ok(Self { settings, logprobs, key, history: settings.has_penalty().then_some(prompts) })
    }

    /// Moves on to the step after `ids`, `[B, 1]`.
    pub fn advance(&mut self, ids: &Array) -> Result<()> {
        self.key = self.key.wrapping_add(1);
        self.history = self
            .history
            .take()
            .map(|history| concatenate(&[history, ids.clone()], 1))
            .transpose()?;
        Ok(())
    }

    /// Draws from `logits`, `[B, 1, V]`.
    pub fn draw(&self, logits: &Array) -> Result<Drawn> {
        let logits = logits.squeeze(&[1])?.astype(Dtype::F32)?;
        let scores = self.penalised(logits.clone())?;
        // Below this, dividing could overflow, and the draw is certain anyway.
        let ids = if self.settings.temperature < 1e-6 {
            argmax(&scores, 1, true)?
        } else {
            self.sample(divide(scores, self.settings.temperature)?)?
        };
        let logprobs =
            || subtract(take_along_axis(&logits, &ids, 1)?, logsumexp(&logits, 1, true)?);
        Ok(Drawn { logprobs: self.logprobs.then(logprobs).transpose()?, ids })
    }

    fn penalised(&self, mut scores: Array) -> Result<Array> {
        let Some(history) = &self.history else { return Ok(scores) };
        let ([batch, vocabulary], [_, steps]) = (dims(&scores)?, dims(history)?);
        let counts = |penalty: Penalty| {
            let rows = Array::from_slice(&(0..batch as u32).collect::<Vec<_>>(), &[batch, 1])?;
            let recent = [rows, last_steps(history, penalty.context.min(steps))?].map(Index::Array);
            let zeros = Array::constant(0.0, &[batch, vocabulary + 1], Dtype::F32)?;
            narrow(&index::update(&zeros, &recent, 1.0, Update::Add)?, 1, 0..vocabulary)
        };
        let Sampling { repetition, presence, frequency, .. } = self.settings;
        if repetition.strength != 1.0 {
            let (raised, lowered) =
                (multiply(&scores, repetition.strength)?, divide(&scores, repetition.strength)?);
            let repeated = r#where(less(&scores, 0.0)?, raised, lowered)?;
            scores = r#where(greater(counts(repetition)?, 0.0)?, repeated, scores)?;
        }
        if presence.strength != 0.0 {
            scores = r#where(
                greater(counts(presence)?, 0.0)?,
                subtract(&scores, presence.strength)?,
                &scores,
            )?;
        }
        if frequency.strength != 0.0 {
            scores = subtract(scores, multiply(counts(frequency)?, frequency.strength)?)?;
        }
        Ok(scores)
    }

    fn sample(&self, mut scores: Array) -> Result<Array> {
        let Sampling { top_k, top_p, min_p, .. } = self.settings;
        // mlx-lm's users switch top-p off with 0.
        let nucleus = top_p > 0.0 && top_p < 1.0;
        // The ids of the columns that are left, likeliest first. Only the top k are sorted.
        let mut candidates = None;
        if (1..scores.shape()[1]).contains(&top_k) {
            let top =
                narrow(&argpartition(&negative(&scores)?, top_k as isize - 1, 1)?, 1, 0..top_k)?;
            let order = argsort(&negative(&take_along_axis(&scores, &top, 1)?)?, 1)?;
            candidates = Some(take_along_axis(&top, &order, 1)?);
        } else if nucleus {
            candidates = Some(argsort(&negative(&scores)?, 1)?);
        }
        if let Some(candidates) = &candidates {
            scores = take_along_axis(&scores, candidates, 1)?;
        }
        if nucleus {
            let likelier = cumsum(&softmax(&scores, 1)?, 1, false, false, None)?;
            scores = r#where(less(likelier, top_p)?, scores, f64::NEG_INFINITY)?;
        }
        if min_p > 0.0 {
            let floor = add(max(&scores, 1, true)?, min_p.ln())?;
            scores = r#where(greater_equal(&scores, floor)?, scores, f64::NEG_INFINITY)?;
        }
        let column = random::categorical(&scores, 1, None, None, Some(&random::key(self.key)?))?
            .expand_dims(&[1])?;
        candidates.map_or(Ok(column.clone()), |candidates| take_along_axis(&candidates, &column, 1))
    }
}
