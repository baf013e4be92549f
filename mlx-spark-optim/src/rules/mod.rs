//! The standard methods. Their defaults, and the names of their state, are MLX's.

mod adafactor;
mod adaptive;
mod momentum;

pub use adafactor::Adafactor;
pub use adaptive::{AdaDelta, Adagrad, Adam, AdamW, Adamax, RmsProp};
pub use momentum::{Lion, Muon, Sgd};

use mlx_spark_array::{Array, Result, Shape, ensure};

/// Slots that each have the parameter's shape.
fn alike(names: &[&'static str], shape: &[usize]) -> Vec<(&'static str, Shape)> {
    names.iter().map(|&name| (name, Shape::from_slice(shape))).collect()
}

/// Keeps the share `decay` of `average`, and takes the rest from `value`.
fn blend(average: &Array, decay: f64, value: &Array) -> Array {
    average * decay + value * (1.0 - decay)
}

/// `w` less the share `learning_rate * weight_decay` of itself.
fn decayed(w: &Array, weight_decay: f64, learning_rate: &Array) -> Array {
    if weight_decay == 0.0 { w.clone() } else { w * (1.0 - learning_rate * weight_decay) }
}

/// The gradient of the loss plus the penalty `weight_decay * w² / 2`.
fn penalized(g: &Array, weight_decay: f64, w: &Array) -> Array {
    if weight_decay == 0.0 { g.clone() } else { g + w * weight_decay }
}

/// With no `eps`, a zero gradient would give zero divided by zero.
fn check_eps(op: &'static str, eps: f64) -> Result<()> {
    ensure!(eps > 0.0, op, "eps must be >0, not {eps}");
    Ok(())
}

fn check_decays(op: &'static str, name: &str, decays: &[f64]) -> Result<()> {
    let valid = decays.iter().all(|decay| (0.0..1.0).contains(decay));
    ensure!(valid, op, "{name} must be >=0 and <1, not {decays:?}");
    Ok(())
}
