//! One sequence of input: tokens, some of which may stand for images and video.

use std::ops::Range;

use mlx_spark_array::{Array, Result, Window};

use super::{Model, Position};
use crate::axes::{narrow, token_row};
use crate::error::invalid;
use crate::media::{Media, Patches};

/// Tokens, with the rows and positions of any media among them.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    tokens: Vec<u32>,
    spans: Vec<Span>,
    /// Empty for text alone.
    positions: Vec<Position>,
}

/// The pad tokens of one image, or of one group of a video's frames.
#[derive(Clone, Debug)]
struct Span {
    tokens: Range<usize>,
    /// The tower's output, `[1, tokens, width]`.
    rows: Array,
    digest: u64,
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }
}

impl Prompt {
    /// `tokens` already hold one pad token for each row that the tower makes of `media`.
    pub fn with_media(model: &Model, tokens: Vec<u32>, media: &Media) -> Result<Self> {
        if media.is_empty() {
            return Ok(tokens.into());
        }
        let tower =
            model.tower.as_ref().ok_or_else(|| invalid("the model has no vision tower loaded"))?;
        let groups = |all: &[Patches]| {
            let mut groups = Vec::new();
            for patches in all {
                let (rows, grid) = (tower.forward(patches)?, patches.token_grid());
                let count = grid[0] * grid[1];
                for start in (0..patches.tokens()).step_by(count) {
                    groups.push((narrow(&rows, 1, start..start + count)?, grid, patches.digest()));
                }
            }
            Ok::<_, mlx_spark_array::Error>(groups.into_iter())
        };
        let mut kinds = [
            ("image", tower.shape.image_token, groups(&media.images)?),
            ("video", tower.shape.video_token, groups(&media.videos)?),
        ];
        let mismatch = |kind: &str| {
            invalid(format!("the prompt's {kind} pad tokens do not match the {kind}s given"))
        };

        let (mut spans, mut positions, mut next) = (Vec::new(), Vec::<Position>::new(), 0);
        while let Some(&token) = tokens.get(positions.len()) {
            let Some((kind, _, groups)) = kinds.iter_mut().find(|(_, pad, _)| *pad == token) else {
                positions.push([next; 3]);
                next += 1;
                continue;
            };
            let (rows, [height, width], digest) = groups.next().ok_or_else(|| mismatch(kind))?;
            let range = positions.len()..positions.len() + height * width;
            if !tokens.get(range.clone()).is_some_and(|pads| pads.iter().all(|&pad| pad == token)) {
                return Err(mismatch(kind));
            }
            positions.extend(
                (0..height * width)
                    .map(|i| [next, next + (i / width) as i32, next + (i % width) as i32]),
            );
            next += height.max(width) as i32;
            spans.push(Span { tokens: range, rows, digest });
        }
        match kinds.iter().find(|(_, _, groups)| groups.len() > 0) {
            Some((kind, ..)) => Err(mismatch(kind)),
            None => Ok(Self { tokens, spans, positions }),
        }
    }

    /// The token ids.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub(crate) fn len(&self) -> usize {
        self.tokens.len()
    }

    /// What tells each token from any other: its id in the low half, and for a pad, a digest of
    /// the pixels in the high half.
    pub(crate) fn keys(&self) -> Vec<u64> {
        let mut keys: Vec<u64> = self.tokens.iter().map(|&token| token.into()).collect();
        for span in &self.spans {
            keys[span.tokens.clone()].iter_mut().for_each(|key| *key |= span.digest << 32);
        }
        keys
    }

    /// The position after the prompt, less its length.
    pub(crate) fn shift(&self) -> i32 {
        let last = self.positions.iter().flatten().max();
        last.map_or(0, |last| last + 1 - self.len() as i32)
    }

    /// The positions of `range` when the prompt begins at `origin`; none for text alone.
    pub(crate) fn positions(&self, range: Range<usize>, origin: i32) -> Option<Vec<Position>> {
        let positions = self.positions.get(range).filter(|_| !self.spans.is_empty())?;
        Some(positions.iter().map(|position| position.map(|at| at + origin)).collect())
    }

    /// The decoder's input for `range`, `[1, T, width]`.
    pub(crate) fn embed(&self, model: &Model, range: Range<usize>) -> Result<Array> {
        let mut x = model.embed(&token_row(&self.tokens[range.clone()])?)?;
        for Span { tokens, rows, .. } in &self.spans {
            let (start, end) = (tokens.start.max(range.start), tokens.end.min(range.end));
            if start < end {
                let rows =
                    narrow(rows, 1, start - tokens.start..end - tokens.start)?.astype(x.dtype())?;
                x = x.slice_update(
                    Window::along(x.shape(), 1, start - range.start..end - range.start),
                    &rows,
                )?;
            }
        }
        Ok(x)
    }
}
