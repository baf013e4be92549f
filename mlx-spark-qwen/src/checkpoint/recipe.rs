//! Which matrices are quantized, and to how many bits.

use std::collections::BTreeMap;

use mlx_spark_array::{QuantFormat, QuantMode, Result};

use crate::error::invalid;
use crate::model::TOWER;

/// How much larger than uniform 4 bits the mixed recipe may make the quantized matrices.
const BUDGET: f64 = 0.05;
/// The bits of a 16-bit scale and bias.
const GROUP_OVERHEAD: usize = 32;

/// Where further bits go, in order, wherever they still fit the budget. The head's errors reach the
/// logits undiluted, and values and keys are few but feed every later token. The steps end at 8
/// bits, which a large model reaches, because 4 and 8 have the fastest kernels.
const STEPS: [(Role, usize); 9] = [
    (Role::Head, 5),
    (Role::Values, 5),
    (Role::Keys, 5),
    (Role::Values, 6),
    (Role::Head, 6),
    (Role::Keys, 6),
    (Role::Values, 8),
    (Role::Keys, 8),
    (Role::Head, 8),
];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Head,
    Values,
    Keys,
}

/// A way to quantize a model. None needs calibration data, and all give MLX's affine format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recipe {
    /// One format for every matrix.
    Uniform(QuantFormat),
    /// 4 bits in groups of 64, with up to 5% more bytes spent on the matrices that matter most.
    Mixed,
}

impl From<QuantFormat> for Recipe {
    fn from(format: QuantFormat) -> Self {
        Self::Uniform(format)
    }
}

impl Recipe {
    /// MLX's default format.
    pub const FOUR_BITS: QuantFormat =
        QuantFormat { mode: QuantMode::Affine, bits: 4, group_size: 64 };

    /// The format of most matrices.
    pub fn base(self) -> QuantFormat {
        if let Self::Uniform(format) = self { format } else { Self::FOUR_BITS }
    }

    /// The format of each of the modules that is quantized, given their rows and columns.
    pub(super) fn plan(
        self,
        modules: &BTreeMap<String, [usize; 2]>,
        tied: bool,
    ) -> Result<BTreeMap<String, QuantFormat>> {
        let base = self.base();
        if base.mode != QuantMode::Affine {
            return Err(invalid(format!(
                "models are quantized to the affine format, not to {:?}",
                base.mode
            )));
        }
        base.validate("quantize")?;
        let chosen = modules.iter().filter(|(path, [_, columns])| {
            columns.is_multiple_of(base.group_size) && !is_left_alone(path)
        });
        let mut plan: BTreeMap<_, _> = chosen.map(|(path, _)| (path.clone(), base)).collect();
        if plan.is_empty() {
            return Err(invalid(format!(
                "no matrix of this model can be cut into groups of {}",
                base.group_size
            )));
        }
        let size = |plan: &BTreeMap<String, QuantFormat>| {
            let bits = |(path, format): (&String, &QuantFormat)| {
                modules[path][0]
                    * (modules[path][1] / format.group_size)
                    * (format.bits * format.group_size + GROUP_OVERHEAD)
            };
            plan.iter().map(bits).sum::<usize>() as f64
        };
        let limit = size(&plan) * (1.0 + BUDGET);
        for (role, bits) in STEPS.into_iter().filter(|_| self == Self::Mixed) {
            let mut richer = plan.clone();
            richer
                .iter_mut()
                .filter(|(path, _)| role_of(path, tied) == Some(role))
                .for_each(|(_, format)| format.bits = bits);
            if size(&richer) <= limit {
                plan = richer;
            }
        }
        Ok(plan)
    }
}

/// The tower and the recurrent layers' two gate projections are small, and their errors reach far.
fn is_left_alone(path: &str) -> bool {
    path.starts_with(TOWER) || path.ends_with(".in_proj_a") || path.ends_with(".in_proj_b")
}

fn role_of(path: &str, tied: bool) -> Option<Role> {
    match path.rsplit('.').next()? {
        "lm_head" => Some(Role::Head),
        "embed_tokens" if tied => Some(Role::Head),
        "v_proj" => Some(Role::Values),
        "k_proj" => Some(Role::Keys),
        _ => None,
    }
}
