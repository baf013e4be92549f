//! Decoding a reply while it is being generated.

use mlx_spark_array::Result;
use tokenizers::{DecodeOptions, DecodeStream};

use super::tokenizer::tokenizer_error;

/// Gives out a reply's text as its tokens arrive. It never splits a character, and holds back
/// text that may turn out to begin a stop string.
pub struct TextStream {
    tokenizer: tokenizers::Tokenizer,
    decoder: DecodeStream,
    /// Tokens that the decoder has taken without giving text.
    undecoded: Vec<u32>,
    held: String,
    stops: Vec<String>,
    stopped: bool,
}

impl TextStream {
    pub(super) fn new(tokenizer: tokenizers::Tokenizer, stops: &[String]) -> Self {
        Self {
            decoder: tokenizer.decode_stream(Vec::new(), DecodeOptions::default()),
            tokenizer,
            undecoded: Vec::new(),
            held: String::new(),
            stops: stops.iter().filter(|stop| !stop.is_empty()).cloned().collect(),
            stopped: false,
        }
    }

    /// Takes the next token and returns the text that is now certain, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        if self.stopped {
            return Ok(String::new());
        }
        self.undecoded.push(token);
        let text = match self.decoder.step(&[token]) {
            Ok(text) => text,
            // After a stray byte, a byte-fallback decoder rewrites text that it has already given.
            Err(_) => {
                self.decoder = self.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
                let rest = self.tokenizer.decode(&self.undecoded, &DecodeOptions::default());
                Some(rest.map_err(tokenizer_error)?)
            }
        };
        if let Some(text) = text {
            self.undecoded.clear();
            self.hold(&text);
        }
        let may_begin_stop = |&start: &usize| {
            !self.stopped && self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]))
        };
        let certain = self.held.char_indices().map(|(start, _)| start).find(may_begin_stop);
        Ok(self.held.drain(..certain.unwrap_or(self.held.len())).collect())
    }

    /// Whether a stop string has appeared. Neither it nor what follows is given out.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// Ends the reply and returns what was held back. An unfinished character becomes U+FFFD.
    pub fn finish(&mut self) -> Result<String> {
        let rest =
            self.tokenizer.decode(&std::mem::take(&mut self.undecoded), &DecodeOptions::default());
        self.hold(&rest.map_err(tokenizer_error)?);
        Ok(std::mem::take(&mut self.held))
    }

    fn hold(&mut self, text: &str) {
        self.held.push_str(text);
        if let Some(start) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(start);
            self.stopped = true;
        }
    }
}
