//! The vision tower, which turns patches of pixels into rows of the decoder's input.

use mlx_spark_array::{Array, Result};
use mlx_spark_nn::activations::{gelu, gelu_approx};
use mlx_spark_nn::{Param, Projection, module};
use mlx_spark_ops::{add, fast, matmul, multiply, sum, take};

use super::pass::Angles;
use super::{Parts, TOWER};
use crate::axes::{dims, narrow, swap_heads_and_steps};
use crate::config::VisionConfig;
use crate::media::Patches;

const NORM_EPS: f32 = 1e-6;
const ROPE_BASE: f64 = 1e4;

/// A weight with a bias for each of its rows.
struct Affine {
    weight: Param,
    bias: Param,
}

module!(Affine { weight, bias });

impl Affine {
    fn assemble(parts: &mut dyn Parts, path: &str, shape: &[usize]) -> Result<Self> {
        let weight = parts.tensor(&format!("{path}.weight"), shape)?;
        Ok(Self { weight, bias: parts.tensor(&format!("{path}.bias"), &shape[..1])? })
    }

    fn layer_norm(&self, x: &Array) -> Result<Array> {
        fast::layer_norm(x, Some(&self.weight.get()), Some(&self.bias.get()), NORM_EPS)
    }
}

struct Mlp {
    linear_fc1: Projection,
    linear_fc2: Projection,
}

module!(Mlp { linear_fc1, linear_fc2 });

impl Mlp {
    fn assemble(
        parts: &mut dyn Parts,
        path: &str,
        [inputs, inner, outputs]: [usize; 3],
    ) -> Result<Self> {
        Ok(Self {
            linear_fc1: parts.projection(&format!("{path}.linear_fc1"), inputs, inner, true)?,
            linear_fc2: parts.projection(&format!("{path}.linear_fc2"), inner, outputs, true)?,
        })
    }

    fn forward(&self, x: &Array, activation: fn(&Array) -> Result<Array>) -> Result<Array> {
        self.linear_fc2.forward(&activation(&self.linear_fc1.forward(x)?)?)
    }
}

struct Block {
    norm1: Affine,
    qkv: Projection,
    proj: Projection,
    norm2: Affine,
    mlp: Mlp,
}

module!(Block { norm1, qkv as "attn.qkv", proj as "attn.proj", norm2, mlp });

impl Block {
    fn assemble(parts: &mut dyn Parts, path: &str, shape: &VisionConfig) -> Result<Self> {
        let at = |name: &str| format!("{path}.{name}");
        let width = shape.hidden_size;
        Ok(Self {
            norm1: Affine::assemble(parts, &at("norm1"), &[width])?,
            qkv: parts.projection(&at("attn.qkv"), width, 3 * width, true)?,
            proj: parts.projection(&at("attn.proj"), width, width, true)?,
            norm2: Affine::assemble(parts, &at("norm2"), &[width])?,
            mlp: Mlp::assemble(parts, &at("mlp"), [width, shape.intermediate_size, width])?,
        })
    }

    /// Axis 0 of `x` counts groups of frames, between which no attention passes.
    fn forward(&self, x: &Array, heads: usize, angles: &Angles) -> Result<Array> {
        let [groups, patches, width] = dims(x)?;
        let qkv = self.qkv.forward(&self.norm1.layer_norm(x)?)?;
        let qkv =
            swap_heads_and_steps(&qkv.reshape(&[groups, patches, 3 * heads, width / heads])?)?;
        let part = |index: usize| narrow(&qkv, 1, index * heads..(index + 1) * heads);
        let (q, k) = (angles.rotate(&part(0)?)?, angles.rotate(&part(1)?)?);
        let scale = ((width / heads) as f32).powf(-0.5);
        let attended =
            fast::scaled_dot_product_attention(&q, &k, &part(2)?, scale, Default::default())?;
        let x = add(x, self.proj.forward(&swap_heads_and_steps(&attended)?.reshape(x.shape())?)?)?;
        add(&x, self.mlp.forward(&self.norm2.layer_norm(&x)?, gelu_approx)?)
    }
}

pub(crate) struct Tower {
    /// Its weight is `[width, frames, y, x, colour]`.
    patch_embed: Affine,
    pos_embed: Param,
    blocks: Vec<Block>,
    merger_norm: Affine,
    merger: Mlp,
    pub shape: VisionConfig,
}

module!(Tower {
    patch_embed as "patch_embed.proj", pos_embed as "pos_embed.weight",
    blocks, merger_norm as "merger.norm", merger
});

impl Tower {
    pub(super) fn assemble(
        parts: &mut dyn Parts,
        shape: VisionConfig,
        text_width: usize,
    ) -> Result<Self> {
        let at = |name: &str| format!("{TOWER}.{name}");
        let (width, side) = (shape.hidden_size, shape.patch_size);
        let merged = width * shape.merge_size.pow(2);
        Ok(Self {
            patch_embed: Affine::assemble(
                parts,
                &at("patch_embed.proj"),
                &[width, shape.patch_frames, side, side, 3],
            )?,
            pos_embed: parts
                .tensor(&at("pos_embed.weight"), &[shape.position_side.pow(2), width])?,
            blocks: (0..shape.depth)
                .map(|index| Block::assemble(parts, &at(&format!("blocks.{index}")), &shape))
                .collect::<Result<_>>()?,
            merger_norm: Affine::assemble(parts, &at("merger.norm"), &[width])?,
            merger: Mlp::assemble(parts, &at("merger"), [merged, merged, text_width])?,
            shape,
        })
    }

    /// One row for each of the tokens that stand for `patches`: `[1, tokens, text width]`.
    pub fn forward(&self, patches: &Patches) -> Result<Array> {
        let weight = self.patch_embed.weight.get();
        let width = self.shape.hidden_size;
        let weight = weight.reshape(&[width, weight.size() / width])?.transpose(&[1, 0])?;
        let embedded = add(
            matmul(&patches.values()?.astype(weight.dtype())?, &weight)?,
            self.patch_embed.bias.get(),
        )?;

        let places = patches.places();
        let angles = self.angles(&places)?;
        let mut x = add(embedded, self.learned_positions(&places, patches.patch_grid())?)?;
        for block in &self.blocks {
            x = block.forward(&x, self.shape.heads, &angles)?;
        }
        let merged = [1, patches.tokens(), width * self.shape.merge_size.pow(2)];
        self.merger.forward(&self.merger_norm.layer_norm(&x)?.reshape(&merged)?, gelu)
    }

    /// The first half of a head's pairs turn with the row, and the rest with the column.
    fn angles(&self, places: &[[usize; 2]]) -> Result<Angles> {
        let quarter = self.shape.hidden_size / self.shape.heads / 4;
        let rates: Vec<f64> =
            (0..quarter).map(|i| ROPE_BASE.powf(-(i as f64) / quarter as f64)).collect();
        let angles =
            places.iter().flatten().flat_map(|&at| rates.iter().map(move |rate| at as f64 * rate));
        Angles::new(&angles.collect::<Vec<_>>(), 2 * quarter)
    }

    /// The square table of positions, stretched bilinearly over the grid of patches.
    fn learned_positions(&self, places: &[[usize; 2]], grid: [usize; 2]) -> Result<Array> {
        let side = self.shape.position_side;
        let neighbours = |at: usize, count: usize| {
            let exact = (at * (side - 1)) as f64 / (count - 1).max(1) as f64;
            [
                (exact as usize, 1.0 - exact.fract()),
                ((exact as usize + 1).min(side - 1), exact.fract()),
            ]
        };
        let (mut rows, mut weights) = (Vec::new(), Vec::new());
        for &[y, x] in places {
            for (row, down) in neighbours(y, grid[0]) {
                for (column, across) in neighbours(x, grid[1]) {
                    rows.push((row * side + column) as u32);
                    weights.push((down * across) as f32);
                }
            }
        }
        let table = self.pos_embed.get();
        let corners = take(&table, &Array::from_slice(&rows, &[places.len(), 4])?, 0)?;
        let weighted = multiply(corners, Array::from_slice(&weights, &[places.len(), 4, 1])?)?;
        sum(&weighted, 1, false)?.astype(table.dtype())
    }
}
