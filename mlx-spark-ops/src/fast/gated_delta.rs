//! The gated delta rule, and its definition in chunks.
//!
//! Within a chunk that starts from state `S`, write `G[t]` for the decay up to step `t` and
//! `D[t, j]` for the decay after step `j` up to step `t`. Step `t` adds `u[t] k[t]^T` to the
//! state, where the rows `u` solve the unit triangular system
//!
//! ```text
//! u[t] + beta[t] * sum(j < t) <k[t], D[t, j] k[j]> u[j] = beta[t] * (v[t] - S (G[t] k[t]))
//! ```
//!
//! Decays are formed by multiplication alone, never as ratios or through logarithms, so the
//! result and all its derivatives are exact where a decay is zero.

use mlx_spark_array::{Primitive, Stream};

use crate::prelude::*;

const OP: &str = "gated_delta_update";

/// Steps in a chunk when a head has one decay. Both sizes are powers of two.
const CHUNK: usize = 64;
/// Steps in a chunk when each key feature has its own decay, and `D` is that much larger.
const VECTOR_CHUNK: usize = 16;

/// Runs the gated delta rule over a sequence and returns the outputs and the final state.
///
/// `q` and `k` are `[B, T, Hk, Dk]`, already normalised and scaled, and `v` is `[B, T, Hv, Dv]`,
/// where `Hk` divides `Hv`. Each step multiplies the state `S` by the decay `gamma`, adds
/// `beta (v - S k) k^T` to it, and outputs `S q`. `beta` is `[B, T, Hv]`; so is `gamma`, or it is
/// `[B, T, Hv, Dk]` for a decay on each key feature.
///
/// The state is `[B, Hv, Dv, Dk]`, starts from zeros by default and is kept in `float32` or
/// better. Where the boolean `mask` (`[B, T]`) is false, a step outputs zeros and changes nothing.
pub fn gated_delta_update(
    q: &Array,
    k: &Array,
    v: &Array,
    gamma: &Array,
    beta: &Array,
    initial_state: Option<&Array>,
    mask: Option<&Array>,
) -> Result<(Array, Array)> {
    let [batch, length, _, key_width] = check::dims(OP, "q", q)?;
    let [_, _, heads, value_width] = check::dims(OP, "v", v)?;
    let dtype = q.dtype().promote(k.dtype());
    let wide = dtype.accumulator();
    let state = match initial_state {
        Some(state) => state.astype(wide)?,
        None => zeros(&[batch, heads, value_width, key_width], wide)?,
    };
    let (q, k, v) = (q.astype(dtype)?, k.astype(dtype)?, v.astype(dtype)?);
    let mut inputs = vec![q, k, v, gamma.astype(wide)?, beta.astype(wide)?, state];
    inputs.extend(mask.cloned());

    let mut outputs = if gamma.shape() == [batch, length, heads, key_width] {
        // No kernel takes this decay, so `beta` stands in for it while the rest is checked.
        let decay = std::mem::replace(&mut inputs[3], beta.astype(wide)?);
        Primitive::from(FastOp::GatedDelta).infer(&inputs)?;
        inputs[3] = decay;
        Stream::current().count_composed_fast_op();
        compose(&inputs)?
    } else {
        super::dispatch(FastOp::GatedDelta, &inputs)?
    };
    Ok((outputs.remove(0), outputs.remove(0)))
}

pub(super) fn compose(inputs: &[Array]) -> Result<Vec<Array>> {
    let [q, k, v, gamma, beta, state] = std::array::from_fn(|i| &inputs[i]);
    Ok(Steps { q, k, v, gamma, beta, mask: inputs.get(6) }.run(state)?.into())
}

/// The operands of the rule, with time on axis 1.
struct Steps<'a> {
    q: &'a Array,
    k: &'a Array,
    v: &'a Array,
    gamma: &'a Array,
    beta: &'a Array,
    mask: Option<&'a Array>,
}

impl Steps<'_> {
    /// The output and the final state.
    fn run(&self, state: &Array) -> Result<[Array; 2]> {
        let length = self.v.shape()[1];
        if self.v.size() == 0 {
            return Ok([self.v.clone(), state.clone()]);
        }
        let largest = if self.gamma.ndim() == 4 { VECTOR_CHUNK } else { CHUNK };
        let size = largest.min(length.next_power_of_two());
        let dtype = state.dtype();
        let chunked = |x: &Array, idle: f64| self.chunked(&x.astype(dtype)?, size, idle);
        let (q, k, v) = (chunked(self.q, 0.0)?, chunked(self.k, 0.0)?, chunked(self.v, 0.0)?);
        let (gamma, beta) = (chunked(self.gamma, 1.0)?, chunked(self.beta, 0.0)?);

        let chunks = Chunks::new(&q, &k, &v, &gamma, &beta)?;
        let mut state = state.clone();
        let mut outputs = Vec::new();
        for index in 0..check::part_count(OP, q.shape()[0])? {
            outputs.push(chunks.advance(index, &mut state)?);
        }
        let output = swapaxes(&concatenate(&outputs, 2)?, 1, 2)?;
        let output = narrow(&output, 1, 0, length)?;
        Ok([output.astype(self.q.dtype())?, state])
    }

    /// Lays `x` out as `[chunks, B, Hv, size, features]`. Masked and padded steps hold `idle`.
    fn chunked(&self, x: &Array, size: usize, idle: f64) -> Result<Array> {
        let mut x = if x.ndim() == 3 { expand_dims(x, -1)? } else { x.clone() };
        if let Some(mask) = self.mask {
            x = r#where(expand_dims(mask, [2, 3])?, x, idle)?;
        }
        let [batch, length, own_heads, features] = check::dims(OP, "x", &x)?;
        let (heads, count) = (self.v.shape()[2], length.div_ceil(size));
        let x = pad_axis(&x, 1, (0, count * size - length), idle)?;
        let x = repeat(&x, heads / own_heads, 2)?;
        x.reshape(&[batch, count, size, heads, features])?.transpose(&[1, 0, 3, 2, 4])
    }
}

/// What each chunk does to the state that it is given. Axis 0 counts chunks.
struct Chunks {
    /// The updates `u` that a zero state would give.
    free_updates: Array,
    /// Maps the state to what it takes away from those updates.
    state_keys: Array,
    /// Maps the state to its share of the output.
    state_queries: Array,
    /// Maps the updates to their share of the output.
    scores: Array,
    /// The keys, decayed to the end of the chunk.
    final_keys: Array,
    final_decay: Array,
}

impl Chunks {
    fn new(q: &Array, k: &Array, v: &Array, gamma: &Array, beta: &Array) -> Result<Self> {
        let size = q.shape()[3];
        // Row t, column j + 1 is D[t, j]; column 0 is G[t].
        let after = expand_dims(&tri(size, Some(size + 1), 0, Dtype::Bool)?, -1)?;
        let decays = running_product(&r#where(after, expand_dims(gamma, 4)?, 1.0)?, 3)?;
        let (from_start, between) = (pick(&decays, 4, 0)?, narrow(&decays, 4, 1, size)?);

        let against_keys = |x: &Array| match between.shape()[5] {
            1 => multiply(matmul(x, &matrix_transpose(k)?)?, squeeze(&between, -1)?),
            _ => {
                let keys = multiply(&between, expand_dims(k, 3)?)?;
                squeeze(&matmul(&keys, &expand_dims(x, -1)?)?, -1)
            }
        };
        let coupling = multiply(against_keys(k)?, beta)?;
        let solver = multiply(unit_lower_inverse(&coupling)?, matrix_transpose(beta)?)?;
        Ok(Self {
            free_updates: matmul(&solver, v)?,
            state_keys: matmul(&solver, &multiply(k, &from_start)?)?,
            state_queries: multiply(q, &from_start)?,
            scores: tril(&against_keys(q)?, 0)?,
            final_keys: multiply(k, pick(&between, 3, size - 1)?)?,
            final_decay: narrow(&from_start, 3, size - 1, 1)?,
        })
    }

    /// Moves `state` past chunk `index` and returns that chunk's output.
    fn advance(&self, index: usize, state: &mut Array) -> Result<Array> {
        let at = |x: &Array| pick(x, 0, index);
        let memory = matrix_transpose(state)?;
        let updates = subtract(at(&self.free_updates)?, matmul(&at(&self.state_keys)?, &memory)?)?;
        let written = matmul(&matrix_transpose(&updates)?, &at(&self.final_keys)?)?;
        *state = add(multiply(&*state, at(&self.final_decay)?)?, written)?;
        add(matmul(&at(&self.state_queries)?, &memory)?, matmul(&at(&self.scores)?, &updates)?)
    }
}

/// The cumulative product along `axis` by repeated doubling, whose derivatives divide by nothing.
fn running_product(x: &Array, axis: usize) -> Result<Array> {
    let length = x.shape()[axis];
    (0..length.ilog2()).try_fold(x.clone(), |x, level| {
        let shift = 1 << level;
        multiply(pad_axis(&narrow(&x, axis, 0, length - shift)?, axis, (shift, 0), 1.0)?, x)
    })
}

/// The inverse of the identity plus the strict lower triangle of `a`.
///
/// Diagonal blocks are merged in pairs, which is as stable as substitution. The shorter Neumann
/// product cancels catastrophically when keys repeat.
fn unit_lower_inverse(a: &Array) -> Result<Array> {
    let size = a.shape()[a.ndim() - 1];
    (0..size.ilog2()).try_fold(identity(size, a.dtype())?, |inverse, level| {
        let joins = |cell: usize| {
            let (row, column) = ((cell / size) >> level, (cell % size) >> level);
            row % 2 == 1 && column + 1 == row
        };
        let cells: Vec<bool> = (0..size * size).map(joins).collect();
        let links = r#where(vector(&cells)?.reshape(&[size, size])?, a, 0.0)?;
        subtract(&inverse, matmul(&inverse, &matmul(&links, &inverse)?)?)
    })
}
