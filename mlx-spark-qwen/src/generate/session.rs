//! One sequence's state, and the reply that is being generated from it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use mlx_spark_array::{Array, Result, eval};

use super::pipeline::Pipeline;
use super::sampling::{Sampler, Token};
use super::speculation::{Lookahead, Speculator};
use super::{Finish, GenerateOptions, RESERVED_TOKENS, Stats};
use crate::axes::{last_steps, token_row};
use crate::error::invalid;
use crate::model::{Cache, Keep, Mark, Model, Prompt};

/// What a model has computed of one sequence.
#[derive(Clone)]
pub(super) struct State {
    /// The tokens in `cache`, as [`Prompt::keys`] gives them.
    pub keys: Vec<u64>,
    pub cache: Cache,
    /// Present while the MTP layer has followed every token.
    pub lookahead: Option<Lookahead>,
    /// The point to which a rewindable reply can go back.
    pub mark: Option<(Mark, Option<Array>)>,
}

impl State {
    pub fn new(model: &Model, with_mtp: bool) -> Self {
        let lookahead = with_mtp.then(Lookahead::new);
        Self { keys: Vec::new(), cache: model.make_cache(), lookahead, mark: None }
    }

    /// Keeps as long a prefix of `keys` as it can, and forgets the rest.
    fn rewind(&mut self, model: &Model, keys: &[u64], with_mtp: bool) {
        let common = self.keys.iter().zip(keys).take_while(|(held, wanted)| held == wanted).count();
        self.lookahead.take_if(|_| !with_mtp);
        self.mark.take_if(|(mark, _)| mark.len > common);
        if with_mtp && self.lookahead.is_none() {
            *self = Self::new(model, true);
        } else if common < self.keys.len() && (with_mtp || !self.cache.try_truncate(common)) {
            match &self.mark {
                Some((mark, hidden)) => {
                    self.cache.restore(mark);
                    self.lookahead
                        .iter_mut()
                        .for_each(|layer| layer.rewind(mark.len, hidden.clone()));
                }
                None => *self = Self::new(model, with_mtp),
            }
        }
        self.keys.truncate(self.cache.len());
    }

    fn set_mark(&mut self) {
        let hidden = self.lookahead.as_ref().and_then(|layer| layer.hidden.clone());
        self.mark = Some((self.cache.mark(), hidden));
    }

    /// Processes `range` of `prompt`, and returns the last hidden state, which is not yet computed.
    fn read(&mut self, model: &Model, prompt: &Prompt, range: Range<usize>) -> Result<Array> {
        let embedded = prompt.embed(model, range.clone())?;
        let keep = if self.lookahead.is_some() { Keep::All } else { Keep::Last };
        let positions = prompt.positions(range.clone(), 0);
        let hidden =
            model.run(embedded.clone(), positions.as_deref(), keep, Some(&mut self.cache))?;
        if let Some(lookahead) = &mut self.lookahead {
            let positions = prompt.positions(range.start.saturating_sub(1)..range.end - 1, 0);
            lookahead.follow(model, &embedded, &hidden, positions.as_deref())?;
        }
        last_steps(&hidden, 1)
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.cache.arrays().chain(self.lookahead.iter().flat_map(Lookahead::arrays))
    }

    pub fn set_shift(&mut self, shift: i32) {
        self.cache.shift = shift;
        self.lookahead.iter_mut().for_each(|layer| layer.cache.shift = shift);
    }
}

#[derive(Clone)]
enum Decoder {
    Plain(Pipeline),
    Speculative(Box<Speculator>),
}

#[derive(Clone)]
struct Decoding {
    decoder: Decoder,
    remaining: usize,
    stop_tokens: Vec<u32>,
    began: Instant,
}

/// A model with the state of one sequence.
///
/// Each prompt is the whole sequence, and the session processes only what it does not already
/// hold. A clone is a branch, even in the middle of a reply: the two share memory until one moves.
#[derive(Clone)]
pub struct Session {
    pub(super) model: Arc<Model>,
    pub(super) state: State,
    decoding: Option<Decoding>,
    finish: Option<Finish>,
    stats: Stats,
}

impl Session {
    /// A session that holds nothing yet.
    pub fn new(model: impl Into<Arc<Model>>) -> Self {
        let model = model.into();
        Self {
            state: State::new(&model, false),
            model,
            decoding: None,
            finish: None,
            stats: Stats::default(),
        }
    }

    /// The model.
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// The tokens whose state the session holds.
    pub fn tokens(&self) -> Vec<u32> {
        self.state.keys.iter().map(|&key| key as u32).collect()
    }

    /// The work done for the latest reply.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Why the latest reply ended, if it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Processes `prompt` and begins a reply, which [`Self::next_token`] gives out.
    ///
    /// `progress` is told the tokens done and their total before each pass. If it fails, the work
    /// so far is kept.
    pub fn start(
        &mut self,
        prompt: &Prompt,
        options: &GenerateOptions,
        progress: &mut dyn FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        let began = Instant::now();
        let remaining = options.budget(self.model.config(), prompt.tokens())?;
        let sampler =
            Sampler::new(options.sampling, options.logprobs, token_row(prompt.tokens())?)?;
        let with_mtp = options.drafter.as_ref().is_some_and(|drafter| drafter.uses_mtp());
        if with_mtp && !self.model.has_mtp() {
            return Err(invalid("this model has no MTP layer loaded to draft with"));
        }

        (self.decoding, self.finish) = (None, None);
        let (keys, last) = (prompt.keys(), prompt.len() - 1);
        // The last token is always processed, because logits are not kept.
        self.state.rewind(&self.model, &keys[..last], with_mtp);
        self.state.set_shift(prompt.shift());
        self.state.cache.reserve(prompt.len() + remaining.min(RESERVED_TOKENS));
        let reused_tokens = self.state.keys.len();
        let split = if options.rewindable { last } else { reused_tokens };
        let mut hidden = None;
        for chunk in options.chunks(reused_tokens..split).chain(options.chunks(split..prompt.len()))
        {
            progress(chunk.start, prompt.len())?;
            if options.rewindable && chunk.start == last {
                self.state.set_mark();
            }
            let is_last = chunk.end == prompt.len();
            hidden = Some(self.guarded(|session| {
                let hidden = session.state.read(&session.model, prompt, chunk.clone())?;
                session.state.keys.extend(&keys[chunk]);
                eval(session.state.arrays().chain(is_last.then_some(&hidden)))?;
                Ok(hidden)
            })?);
        }

        let mut pipeline =
            Pipeline::start(&self.model, &hidden.expect("the last token is processed"), sampler)?;
        let decoder = match &options.drafter {
            None => Decoder::Plain(pipeline),
            Some(drafter) => {
                let first = pipeline.next(&self.model, &mut self.state.cache, false)?[0];
                let speculator = Speculator::new(
                    drafter.clone(),
                    options,
                    pipeline.sampler,
                    prompt.tokens(),
                    first,
                );
                Decoder::Speculative(Box::new(speculator))
            }
        };
        let prompt_tokens = prompt.len() - reused_tokens;
        self.stats = Stats {
            prompt_tokens,
            reused_tokens,
            prefill_time: began.elapsed(),
            ..Stats::default()
        };
        let stop_tokens = options.stop_tokens.clone();
        self.decoding = Some(Decoding { decoder, remaining, stop_tokens, began: Instant::now() });
        if remaining == 0 {
            self.end(Finish::Length);
        }
        Ok(())
    }

    /// The reply's next token, or none once it has ended. A stop token is given out too.
    pub fn next_token(&mut self) -> Result<Option<Token>> {
        self.guarded(|session| {
            let Self { model, state, decoding: Some(decoding), stats, .. } = session else {
                return Ok(None);
            };
            decoding.remaining -= 1;
            let token = match &mut decoding.decoder {
                Decoder::Plain(pipeline) => {
                    let token = pipeline.next(model, &mut state.cache, decoding.remaining > 0)?[0];
                    state.keys.resize(state.cache.len(), token.id.into());
                    token
                }
                Decoder::Speculative(speculator) => {
                    speculator.next(model, state, decoding.remaining, stats)?
                }
            };
            stats.generated_tokens += 1;
            stats.decode_time = decoding.began.elapsed();
            if decoding.stop_tokens.contains(&token.id) {
                session.end(Finish::Stop);
            } else if decoding.remaining == 0 {
                session.end(Finish::Length);
            }
            Ok(Some(token))
        })
    }

    pub(super) fn end(&mut self, finish: Finish) {
        (self.decoding, self.finish) = (None, Some(finish));
    }

    /// A failed pass leaves failed arrays in the cache, so the session then starts afresh.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|_| *self = Self::new(self.model.clone()))
    }
}
