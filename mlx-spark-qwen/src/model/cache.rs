//! What a model remembers of the tokens that it has seen.

use mlx_spark_array::{Array, Dtype, Result, Window};
use mlx_spark_ops::concatenate;

use super::delta::{Memory, Recurrent};
use crate::axes::{dims, narrow};
use crate::config::{Config, LayerKind};
use crate::error::invalid;

/// Room for keys and values comes in multiples of this many tokens.
const GRAIN: usize = 256;

/// One attention layer's keys and values, each `[B, heads, capacity, size]`.
#[derive(Clone, Default)]
pub(crate) struct KeyValues(Option<[Array; 2]>);

impl KeyValues {
    /// Writes new steps from `start` on, and returns all the steps so far. Nothing else refers to
    /// the buffers, so the evaluator writes in place.
    pub fn append(
        &mut self,
        keys: &Array,
        values: &Array,
        start: usize,
        capacity: usize,
    ) -> Result<(Array, Array)> {
        let [batch, heads, steps, size] = dims(keys)?;
        let room = |tokens| Array::constant(0.0, &[batch, heads, tokens, size], keys.dtype());
        let write = |index: usize, new: &Array| {
            let buffer = match self.0.as_ref().map(|buffers| &buffers[index]) {
                Some(buffer) if buffer.shape()[2] >= capacity => buffer.clone(),
                Some(buffer) => {
                    concatenate(&[narrow(buffer, 2, 0..start)?, room(capacity - start)?], 2)?
                }
                None => room(capacity)?.contiguous()?,
            };
            buffer.slice_update(Window::along(buffer.shape(), 2, start..start + steps), new)
        };
        let buffers = [write(0, keys)?, write(1, values)?];
        let [keys, values] =
            self.0.insert(buffers).each_ref().map(|buffer| narrow(buffer, 2, 0..start + steps));
        Ok((keys?, values?))
    }
}

#[derive(Clone)]
pub(crate) enum LayerState {
    Attention(KeyValues),
    Delta(Recurrent),
}

impl LayerState {
    pub fn attention(&mut self) -> Result<&mut KeyValues> {
        if let Self::Attention(state) = self { Ok(state) } else { Err(foreign_cache()) }
    }

    pub fn delta(&mut self) -> Result<&mut Recurrent> {
        if let Self::Delta(state) = self { Ok(state) } else { Err(foreign_cache()) }
    }

    fn arrays(&self) -> Option<[&Array; 2]> {
        match self {
            Self::Attention(buffers) => buffers.0.as_ref().map(<[Array; 2]>::each_ref),
            Self::Delta(layer) => {
                layer.memory.as_ref().map(|memory| [&memory.history, &memory.state])
            }
        }
    }
}

fn foreign_cache() -> mlx_spark_array::Error {
    invalid("this cache was made by a model with other layers")
}

/// The keys, values and recurrent state of a batch of sequences.
///
/// A clone is a snapshot: it shares memory until one of the two moves on.
#[derive(Clone)]
pub struct Cache {
    layers: Vec<LayerState>,
    len: usize,
    batch: Option<usize>,
    /// The tokens before each sequence's first real one; empty if there are none.
    padding: Vec<usize>,
    /// The next position less `len`. Images take fewer positions than tokens.
    pub(crate) shift: i32,
    reserved: usize,
    /// The length at which tentative steps began.
    tentative_from: Option<usize>,
}

/// A point that a cache can go back to. Keys and values are only cut, so it holds none.
#[derive(Clone)]
pub(crate) struct Mark {
    pub len: usize,
    memories: Vec<Option<Memory>>,
}

impl Cache {
    pub(super) fn new(kinds: &[LayerKind]) -> Self {
        let layer = |kind: &LayerKind| match kind {
            LayerKind::Attention => LayerState::Attention(KeyValues::default()),
            LayerKind::Delta => LayerState::Delta(Recurrent::default()),
        };
        let layers = kinds.iter().map(layer).collect();
        Self {
            layers,
            len: 0,
            batch: None,
            padding: Vec::new(),
            shift: 0,
            reserved: 0,
            tentative_from: None,
        }
    }

    /// Makes this empty cache ignore the first `padding[i]` tokens of sequence `i`, so that
    /// prompts of unequal length can end together.
    pub fn with_left_padding(self, padding: &[usize]) -> Result<Self> {
        if !self.is_empty() {
            return Err(invalid("padding must be set before a cache is used"));
        }
        Ok(Self { batch: Some(padding.len()), padding: padding.to_vec(), ..self })
    }

    /// The tokens of each sequence that the cache holds, padding included.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the cache holds no token.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Has the next pass make room for `tokens` in all, which spares the copies of growing.
    pub fn reserve(&mut self, tokens: usize) {
        self.reserved = self.reserved.max(tokens.min(1 << 30).next_multiple_of(GRAIN));
    }

    /// The arrays that hold the state, for `eval`.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.layers.iter().filter_map(LayerState::arrays).flatten()
    }

    pub(crate) fn next_position(&self) -> i32 {
        self.len as i32 + self.shift
    }

    pub(super) fn padding_for(&self, batch: usize) -> Result<&[usize]> {
        match self.batch {
            Some(own) if own != batch => {
                Err(invalid(format!("the cache holds {own} sequences, not {batch}")))
            }
            _ => Ok(&self.padding),
        }
    }

    /// The capacity for a pass that ends at `end`. It grows by half, so that each token is copied
    /// a constant number of times on average.
    pub(super) fn capacity_for(&self, end: usize) -> usize {
        let capacity = self.layers.iter().find_map(|layer| match layer {
            LayerState::Attention(KeyValues(Some([keys, _]))) => Some(keys.shape()[2]),
            _ => None,
        });
        match (capacity.unwrap_or(0), end.max(self.reserved)) {
            (capacity, needed) if needed <= capacity => capacity,
            (capacity, needed) => needed.max(capacity + capacity / 2).next_multiple_of(GRAIN),
        }
    }

    pub(super) fn states_for(&self, layers: usize) -> Result<Vec<LayerState>> {
        if self.layers.len() == layers { Ok(self.layers.clone()) } else { Err(foreign_cache()) }
    }

    pub(super) fn advance(&mut self, layers: Vec<LayerState>, batch: usize, steps: usize) {
        self.layers = layers;
        self.batch = Some(batch);
        self.len += steps;
    }

    fn recurrent_layers(&mut self) -> impl Iterator<Item = &mut Recurrent> {
        self.layers.iter_mut().filter_map(|layer| layer.delta().ok())
    }

    /// Makes the next pass tentative: [`Self::accept`] then says how much of it stands.
    pub(crate) fn begin_tentative(&mut self) {
        self.tentative_from = Some(self.len);
    }

    pub(super) fn is_tentative(&self) -> bool {
        self.tentative_from.is_some()
    }

    /// Keeps the first `count` steps of the tentative pass, which must be at least one.
    pub(crate) fn accept(&mut self, count: usize) -> Result<()> {
        let len = self.tentative_from.take().map_or(self.len, |from| from + count);
        let rejected = std::mem::replace(&mut self.len, len) > len;
        for layer in self.recurrent_layers() {
            if let Some(steps) = layer.tentative.take().filter(|_| rejected) {
                layer.memory = Some(steps.run(count)?.1);
            }
        }
        Ok(())
    }

    pub(crate) fn mark(&mut self) -> Mark {
        Mark {
            len: self.len,
            memories: self.recurrent_layers().map(|layer| layer.memory.clone()).collect(),
        }
    }

    pub(crate) fn restore(&mut self, mark: &Mark) {
        self.len = mark.len;
        self.recurrent_layers()
            .zip(&mark.memories)
            .for_each(|(layer, memory)| layer.memory.clone_from(memory));
    }

    /// Forgets the tokens from `len` on, which only a cache without recurrent state can do.
    pub(crate) fn try_truncate(&mut self, len: usize) -> bool {
        let possible = len == self.len
            || self.layers.iter().all(|layer| matches!(layer, LayerState::Attention(_)));
        if possible {
            self.len = len;
        }
        possible
    }

    /// The state without its spare room: two arrays a layer.
    pub(crate) fn export(&self) -> Result<Vec<Array>> {
        let trimmed = |layer: &LayerState, array: &Array| match layer {
            LayerState::Attention(_) => narrow(array, 2, 0..self.len),
            LayerState::Delta(_) => Ok(array.clone()),
        };
        let arrays = self
            .layers
            .iter()
            .flat_map(|layer| layer.arrays().into_iter().flatten().map(move |a| (layer, a)));
        arrays.map(|(layer, array)| trimmed(layer, array)).collect()
    }

    /// Fills this empty cache with `len` tokens of one sequence. `read` gives the arrays of
    /// [`Self::export`] in turn, and is told the shape and dtype that each must have.
    pub(crate) fn import(
        &mut self,
        config: &Config,
        dtype: Dtype,
        len: usize,
        mut read: impl FnMut(&[usize], Dtype) -> Result<Array>,
    ) -> Result<()> {
        let steps = [1, config.attention.kv_heads, len, config.attention.head_dim];
        for layer in &mut self.layers {
            match layer {
                LayerState::Attention(buffers) => {
                    buffers.0 = Some([read(&steps, dtype)?, read(&steps, dtype)?])
                }
                LayerState::Delta(layer) => {
                    let Memory { history, state } = Memory::empty(&config.delta, 1, dtype)?;
                    let (history, state) =
                        (read(history.shape(), dtype)?, read(state.shape(), state.dtype())?);
                    layer.memory = Some(Memory { history, state });
                }
            }
        }
        (self.len, self.batch) = (len, Some(1));
        Ok(())
    }
}
