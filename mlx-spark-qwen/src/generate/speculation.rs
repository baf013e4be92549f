//! Speculative decoding: guess a few tokens cheaply, then check them all in one pass.
//!
//! The model draws its own token at every guessed position, with the random key that plain
//! decoding would use there, and a guess stands only while it equals the draw. So the reply is
//! that of plain decoding, whether greedy or sampled, whatever the drafter does.

use std::collections::VecDeque;
use std::sync::Arc;

use mlx_spark_array::{Array, Result, async_eval, eval};
use mlx_spark_ops::{argmax, concatenate};

use super::sampling::{Drawn, Sampler, Token};
use super::session::State;
use super::{GenerateOptions, Stats};
use crate::axes::{last_steps, narrow, token_row};
use crate::error::invalid;
use crate::model::{Cache, Keep, Model, Mtp, Position};

/// The most tokens guessed a pass, whatever is asked for.
const MAX_DEPTH: usize = 16;
/// The assumed cost of guessing and checking one token, in plain decoding steps. Measured times
/// would make the grouping of steps, and with it the rounding, differ from run to run.
const GUESS_COST: f64 = 0.2;
/// How much of the record of acceptance outlasts each pass.
const RECORD_DECAY: f64 = 0.9;
/// While guessing does not pay, one guess is tried after this many plain steps.
const PROBE_INTERVAL: usize = 16;

/// Guesses how a sequence continues.
pub trait Drafter: Send + Sync {
    /// Up to `count` tokens to follow `context.tokens`.
    fn draft(&self, context: DraftContext, count: usize) -> Result<Vec<u32>>;

    /// Whether the session must run the model's MTP layer over the sequence.
    fn uses_mtp(&self) -> bool {
        false
    }
}

/// What a [`Drafter`] may look at.
pub struct DraftContext<'a> {
    /// The sequence so far.
    pub tokens: &'a [u32],
    /// The model that will check the guesses.
    pub model: &'a Model,
    lookahead: Option<&'a mut Lookahead>,
}

/// Guesses that the latest few tokens continue as they did when they last appeared. It pays where
/// a reply quotes or edits its prompt.
pub struct ContextDrafter;

impl Drafter for ContextDrafter {
    fn draft(&self, context: DraftContext, count: usize) -> Result<Vec<u32>> {
        let tokens = context.tokens;
        let earlier = &tokens[..tokens.len().saturating_sub(1)];
        let after_match = |len: usize| {
            let ending = &tokens[tokens.len().checked_sub(len)?..];
            Some(earlier.windows(len).rposition(|window| window == ending)? + len)
        };
        let source =
            [4, 3, 2].into_iter().find_map(after_match).map_or(&[][..], |start| &tokens[start..]);
        Ok(source.iter().copied().cycle().take(count).collect())
    }
}

/// Guesses with the checkpoint's multi-token prediction layer.
pub struct MtpDrafter;

impl Drafter for MtpDrafter {
    fn draft(&self, context: DraftContext, count: usize) -> Result<Vec<u32>> {
        let DraftContext { tokens, model, lookahead } = context;
        let (Some(mtp), Some(Lookahead { cache, hidden: Some(hidden) })) = (&model.mtp, lookahead)
        else {
            return Err(invalid("the MTP layer has not followed this sequence"));
        };
        let (held, mut hidden) = (cache.len(), hidden.clone());
        let mut chain = vec![token_row(&tokens[tokens.len() - 1..])?];
        for step in 0..count {
            hidden = mtp.forward(
                model.config(),
                &hidden,
                &model.embed(&chain[step])?,
                None,
                Some(cache),
            )?;
            chain.push(argmax(&model.head(&hidden)?, 2, false)?);
        }
        // These slots are written again from the model's own hidden states.
        cache.try_truncate(held);
        Ok(concatenate(&chain, 1)?.to_vec()?.split_off(1))
    }

    fn uses_mtp(&self) -> bool {
        true
    }
}

/// The MTP layer's view of a sequence. A slot needs the token after its own, so the layer's cache
/// is one token behind the model's.
#[derive(Clone)]
pub(super) struct Lookahead {
    pub cache: Cache,
    /// The model's hidden state at the last token, which has no slot yet.
    pub hidden: Option<Array>,
}

impl Lookahead {
    pub fn new() -> Self {
        Self { cache: Mtp::make_cache(), hidden: None }
    }

    /// Takes in the tokens that the model has just turned from `embedded` into `hidden`.
    /// `positions` are those of the slots that this completes.
    pub fn follow(
        &mut self,
        model: &Model,
        embedded: &Array,
        hidden: &Array,
        positions: Option<&[Position]>,
    ) -> Result<()> {
        let states =
            concatenate(&self.hidden.iter().chain([hidden]).cloned().collect::<Vec<_>>(), 1)?;
        let slots = states.shape()[1] - 1;
        if let Some(mtp) = model.mtp.as_ref().filter(|_| slots > 0) {
            // Only the keys and values are ever computed.
            let (states, following) = (narrow(&states, 1, 0..slots)?, last_steps(embedded, slots)?);
            mtp.forward(model.config(), &states, &following, positions, Some(&mut self.cache))?;
        }
        self.hidden = Some(last_steps(hidden, 1)?.contiguous()?);
        Ok(())
    }

    /// Goes back to when the model held `len` tokens, the last with this `hidden` state.
    pub fn rewind(&mut self, len: usize, hidden: Option<Array>) {
        self.cache.try_truncate(len.saturating_sub(1));
        self.hidden = hidden;
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.cache.arrays().chain(&self.hidden)
    }
}

/// Chooses how many tokens to guess from how recent guesses fared.
#[derive(Clone)]
struct Depth {
    limit: usize,
    right: f64,
    judged: f64,
    plain_steps: usize,
}

impl Depth {
    fn choose(&mut self) -> usize {
        let chance = self.right / self.judged;
        let speed = |depth: usize| {
            let tokens: f64 = (0..=depth).map(|guesses| chance.powi(guesses as i32)).sum();
            tokens / (1.0 + GUESS_COST * depth as f64)
        };
        let best = (0..=self.limit).max_by(|&a, &b| speed(a).total_cmp(&speed(b))).unwrap_or(0);
        self.plain_steps = if best == 0 { (self.plain_steps + 1) % PROBE_INTERVAL } else { 0 };
        if self.plain_steps == 0 { best.max(1).min(self.limit) } else { 0 }
    }

    /// Guesses after the first wrong one were never judged.
    fn record(&mut self, drafted: usize, accepted: usize) {
        if drafted > 0 {
            self.right = RECORD_DECAY * self.right + accepted as f64;
            self.judged = RECORD_DECAY * self.judged + drafted.min(accepted + 1) as f64;
        }
    }
}

/// The state of one speculative reply.
#[derive(Clone)]
pub(super) struct Speculator {
    drafter: Arc<dyn Drafter>,
    depth: Depth,
    sampler: Sampler,
    stop_tokens: Vec<u32>,
    /// The sequence so far. All but the last are in the cache.
    tokens: Vec<u32>,
    ready: VecDeque<Token>,
}

impl Speculator {
    pub fn new(
        drafter: Arc<dyn Drafter>,
        options: &GenerateOptions,
        sampler: Sampler,
        prompt: &[u32],
        first: Token,
    ) -> Self {
        Self {
            drafter,
            depth: Depth {
                limit: options.draft_tokens.min(MAX_DEPTH),
                right: 1.6,
                judged: 2.0,
                plain_steps: 0,
            },
            sampler,
            stop_tokens: options.stop_tokens.clone(),
            tokens: [prompt, &[first.id]].concat(),
            ready: [first].into(),
        }
    }

    /// The next token, after which `remaining` more are wanted.
    pub fn next(
        &mut self,
        model: &Model,
        state: &mut State,
        remaining: usize,
        stats: &mut Stats,
    ) -> Result<Token> {
        if self.ready.is_empty() {
            let guesses = self.guess(model, state, remaining)?;
            let accepted = self.check(model, state, &guesses)?;
            self.depth.record(guesses.len(), accepted);
            stats.drafted_tokens += guesses.len();
            stats.accepted_tokens += accepted;
        }
        Ok(self.ready.pop_front().expect("a pass gives at least one token"))
    }

    fn guess(&mut self, model: &Model, state: &mut State, most: usize) -> Result<Vec<u32>> {
        let count = self.depth.choose().min(most);
        if count == 0 {
            return Ok(Vec::new());
        }
        let context =
            DraftContext { tokens: &self.tokens, model, lookahead: state.lookahead.as_mut() };
        let known = |&token: &u32| (token as usize) < model.config().vocab_size;
        Ok(self.drafter.draft(context, count)?.into_iter().take(count).take_while(known).collect())
    }

    /// Runs the last token and `guesses`, keeps what plain decoding would have, and returns how
    /// many guesses were right.
    fn check(&mut self, model: &Model, state: &mut State, guesses: &[u32]) -> Result<usize> {
        let inputs = [&self.tokens[self.tokens.len() - 1..], guesses].concat();
        let ids = token_row(&inputs)?;
        let embedded = model.embed(&ids)?;
        if !guesses.is_empty() {
            state.cache.begin_tentative();
        }
        let hidden = model.run(embedded.clone(), None, Keep::All, Some(&mut state.cache))?;
        let logits = model.head(&hidden)?;
        let mut rows: Vec<(Drawn, Sampler)> = Vec::new();
        for row in 0..inputs.len() {
            self.sampler.advance(&narrow(&ids, 1, row..row + 1)?)?;
            rows.push((
                self.sampler.draw(&narrow(&logits, 1, row..row + 1)?)?,
                self.sampler.clone(),
            ));
        }
        eval(rows.iter().flat_map(|(drawn, _)| drawn.arrays()))?;

        for (row, (drawn, sampler)) in rows.into_iter().enumerate() {
            let token = drawn.read()?[0];
            self.ready.push_back(token);
            self.tokens.push(token.id);
            self.sampler = sampler;
            if guesses.get(row) != Some(&token.id) || self.stop_tokens.contains(&token.id) {
                break;
            }
        }
        let kept = self.ready.len();
        state.cache.accept(kept)?;
        state.keys.extend(inputs[..kept].iter().map(|&token| u64::from(token)));
        if let Some(lookahead) = &mut state.lookahead {
            lookahead.follow(
                model,
                &narrow(&embedded, 1, 0..kept)?,
                &narrow(&hidden, 1, 0..kept)?,
                None,
            )?;
        }
        async_eval(state.arrays())?;
        Ok(kept - 1)
    }
}
