//! Decoding with the device always one step ahead of the reader.

use mlx_spark_array::{Array, Result, async_eval, eval};
use mlx_spark_ops::{all, isfinite};

use super::sampling::{Drawn, Sampler, Token};
use crate::error::invalid;
use crate::model::{Cache, Keep, Model};

/// Each step is queued on the still unknown result of the one before, and only then is that
/// result read. Building the graph and handling the token so cost the device no time.
#[derive(Clone)]
pub(super) struct Pipeline {
    pub sampler: Sampler,
    pending: Option<Drawn>,
}

impl Pipeline {
    /// Draws the first tokens from the prompts' last `hidden` state, and waits for them.
    pub fn start(model: &Model, hidden: &Array, sampler: Sampler) -> Result<Self> {
        let logits = model.head(hidden)?;
        if !all(&isfinite(&logits)?, .., false)?.item::<bool>()? {
            return Err(invalid(
                "the logits are not finite; the weights are damaged, or overflow this dtype",
            ));
        }
        let first = sampler.draw(&logits)?;
        eval(first.arrays())?;
        Ok(Self { sampler, pending: Some(first) })
    }

    /// The next token of each sequence; none after the last. With `more`, they enter `cache` and
    /// the step after them begins.
    pub fn next(&mut self, model: &Model, cache: &mut Cache, more: bool) -> Result<Vec<Token>> {
        let Some(current) = self.pending.take() else { return Ok(Vec::new()) };
        if more {
            self.sampler.advance(&current.ids)?;
            let hidden = model.run(model.embed(&current.ids)?, None, Keep::All, Some(cache))?;
            let following = self.sampler.draw(&model.head(&hidden)?)?;
            async_eval(following.arrays())?;
            self.pending = Some(following);
        }
        current.read()
    }
}
