//! A reply as text.

use std::borrow::BorrowMut;

use mlx_spark_array::Result;

use super::{Finish, GenerateOptions, Session, Token};
use crate::model::Prompt;
use crate::text::{TextStream, Tokenizer};

/// One step of a [`Reply`].
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// The text that this token completed, which may be none.
    pub text: String,
    /// The token.
    pub token: Token,
    /// Set on the last piece.
    pub finish: Option<Finish>,
}

/// The pieces of a reply, generated as they are asked for. It owns or borrows its session.
pub struct Reply<S> {
    session: S,
    text: TextStream,
}

impl<S: BorrowMut<Session>> Reply<S> {
    /// Processes `prompt`, as [`Session::start`] does. The reply also ends at the tokenizer's
    /// end-of-text tokens and at the stop strings.
    pub fn start(
        mut session: S,
        tokenizer: &Tokenizer,
        prompt: &Prompt,
        options: &GenerateOptions,
        progress: &mut dyn FnMut(usize, usize) -> Result<()>,
    ) -> Result<Self> {
        let mut options = options.clone();
        options.stop_tokens.extend(tokenizer.eos_tokens());
        session.borrow_mut().start(prompt, &options, progress)?;
        Ok(Self { session, text: tokenizer.stream(&options.stop_strings) })
    }

    /// The session, whose statistics are those of this reply so far.
    pub fn session(&self) -> &Session {
        self.session.borrow()
    }

    fn step(&mut self) -> Result<Option<Piece>> {
        let session = self.session.borrow_mut();
        let Some(token) = session.next_token()? else { return Ok(None) };
        let is_stop_token = session.finish() == Some(Finish::Stop);
        let mut text = if is_stop_token { String::new() } else { self.text.push(token.id)? };
        if self.text.stopped() {
            session.end(Finish::Stop);
        } else if session.finish().is_some() {
            text += &self.text.finish()?;
        }
        Ok(Some(Piece { text, token, finish: session.finish() }))
    }
}

impl<S: BorrowMut<Session>> Iterator for Reply<S> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step().transpose()
    }
}

/// The whole reply to `prompt`.
pub fn generate(
    session: &mut Session,
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    options: &GenerateOptions,
) -> Result<String> {
    Reply::start(session, tokenizer, prompt, options, &mut |_, _| Ok(()))?
        .map(|piece| Ok(piece?.text))
        .collect()
}
