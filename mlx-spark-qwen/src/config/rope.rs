//! Rotary positions, and the ways of stretching them over a longer context.

use std::f64::consts::TAU;

use mlx_spark_array::Result;

use super::MAX_CONTEXT;
use crate::json::Fields;

/// Rotary positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeConfig {
    /// How many leading dimensions of a head rotate.
    pub dims: usize,
    /// The base of the frequencies.
    pub theta: f64,
    /// How many pairs follow time, height and width, when tokens have three positions.
    pub sections: [usize; 3],
    /// How the slow pairs are slowed further.
    pub scaling: Option<RopeScaling>,
}

/// Pairs that turn fewer than `slow_turns` times over the original context are slowed by `factor`.
/// Those that turn more than `fast_turns` times are left alone, and those between are blended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeScaling {
    /// Whether the blend is linear in the pair's index, as in YaRN, or in its turns, as in Llama 3.
    pub yarn: bool,
    /// How much the slow pairs are slowed.
    pub factor: f64,
    /// The context that the model was first trained for.
    pub original_context: usize,
    /// The lower end of the blend.
    pub slow_turns: f64,
    /// The upper end of the blend.
    pub fast_turns: f64,
    /// The factor on the rotated dimensions of queries and keys.
    pub gain: f64,
}

impl RopeConfig {
    /// The angle a position of each pair.
    pub fn frequencies(&self) -> Vec<f64> {
        let pairs = (self.dims / 2) as f64;
        let frequency = |pair: f64| {
            let plain = self.theta.powf(-pair / pairs);
            let Some(RopeScaling {
                yarn, factor, original_context, slow_turns, fast_turns, ..
            }) = self.scaling
            else {
                return plain;
            };
            let turns_at_rate_one = original_context as f64 / TAU;
            let slowed = if yarn {
                let pair_with = |turns: f64| pairs * (turns_at_rate_one / turns).log(self.theta);
                let first = pair_with(fast_turns).floor().max(0.0);
                let last = pair_with(slow_turns).ceil().min(2.0 * pairs - 1.0);
                (pair - first) / (last - first).max(1e-3)
            } else {
                (fast_turns - plain * turns_at_rate_one) / (fast_turns - slow_turns)
            };
            plain * (1.0 - slowed.clamp(0.0, 1.0) * (1.0 - 1.0 / factor))
        };
        (0..self.dims / 2).map(|pair| frequency(pair as f64)).collect()
    }

    /// The factor on the rotated dimensions.
    pub fn gain(&self) -> f64 {
        self.scaling.map_or(1.0, |scaling| scaling.gain)
    }

    /// The context that YaRN gives, which its users do not write into `max_position_embeddings`.
    pub(super) fn extended_context(&self) -> usize {
        let yarn = self.scaling.filter(|scaling| scaling.yarn);
        yarn.map_or(0, |yarn| (yarn.original_context as f64 * yarn.factor) as usize)
            .min(MAX_CONTEXT)
    }

    /// Transformers 5 keeps these settings in `rope_parameters`; earlier versions keep them beside
    /// the other fields and in `rope_scaling`.
    pub(super) fn parse(
        text: &Fields,
        hybrid: bool,
        head_dim: usize,
        context: usize,
    ) -> Result<Self> {
        let mut theta = text.positive("rope_theta")?;
        let mut fraction = text.positive("partial_rotary_factor")?;
        let (mut sections, mut scaling) = ([11, 11, 10], None);
        for fields in
            [text.object("rope_scaling")?, text.object("rope_parameters")?].iter().flatten()
        {
            fields.require("mrope_interleaved", true)?;
            theta = fields.positive("rope_theta")?.or(theta);
            fraction = fields.positive("partial_rotary_factor")?.or(fraction);
            scaling = RopeScaling::parse(fields, context)?.or(scaling);
            match fields.wholes("mrope_section")?[..] {
                [] => {}
                [time, height, width] => sections = [time, height, width].map(|n| n as usize),
                _ => return Err(fields.invalid("mrope_section", "must list three numbers")),
            }
        }
        let fraction = fraction.unwrap_or(if hybrid { 0.25 } else { 1.0 });
        let dims = (head_dim as f64 * fraction) as usize;
        if dims == 0 || dims > head_dim || dims % 2 == 1 || (!hybrid && dims != head_dim) {
            let problem =
                format!("of {fraction} cannot rotate {dims} of a head's {head_dim} dimensions");
            return Err(text.invalid("partial_rotary_factor", problem));
        }
        Ok(Self { dims, theta: theta.unwrap_or(1e4), sections, scaling })
    }
}

impl RopeScaling {
    fn parse(fields: &Fields, context: usize) -> Result<Option<Self>> {
        let key = if fields.get("rope_type").is_some() { "rope_type" } else { "type" };
        let (yarn, [slow, fast], fast_default) = match fields.text(key)? {
            None | Some("default") => return Ok(None),
            Some("yarn") => (true, ["beta_slow", "beta_fast"], 32.0),
            Some("llama3") => (false, ["low_freq_factor", "high_freq_factor"], 4.0),
            Some(_) => return Err(fields.refuse(key, "default, yarn and llama3")),
        };
        fields.require("truncate", true)?;
        if let Some(key) =
            ["mscale", "mscale_all_dim"].into_iter().find(|key| fields.get(key).is_some())
        {
            return Err(fields.refuse(key, "attention_factor"));
        }
        let factor = fields.positive("factor")?.filter(|&factor| factor >= 1.0);
        let factor =
            factor.ok_or_else(|| fields.invalid("factor", "must be given, and be at least 1"))?;
        let (slow_turns, fast_turns) =
            (fields.positive(slow)?.unwrap_or(1.0), fields.positive(fast)?.unwrap_or(fast_default));
        if slow_turns >= fast_turns {
            return Err(fields.invalid(fast, format!("must be greater than {slow}")));
        }
        Ok(Some(Self {
            yarn,
            factor,
            original_context: fields
                .whole("original_max_position_embeddings", 1, MAX_CONTEXT)?
                .unwrap_or(context),
            slow_turns,
            fast_turns,
            gain: if yarn {
                fields.positive("attention_factor")?.unwrap_or(1.0 + 0.1 * factor.ln())
            } else {
                1.0
            },
        }))
    }
}
