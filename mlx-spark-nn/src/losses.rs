//! Loss functions. Each is computed and reduced in `float32` or better, and has its inputs' dtype.

use std::f64::consts::{LN_2, TAU};
use std::str::FromStr;

use mlx_spark_array::shape::resolve_axis;
use mlx_spark_array::{Array, Dtype, Error, Result, bail, ensure, select};
use mlx_spark_ops as ops;

use crate::activations::{log_softmax, relu, softplus};
use crate::precision::widen;

/// How the losses of the elements are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reduction {
    /// They are returned as they are.
    #[default]
    None,
    /// Their mean.
    Mean,
    /// Their sum.
    Sum,
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "none" => Ok(Self::None),
            "mean" => Ok(Self::Mean),
            "sum" => Ok(Self::Sum),
            _ => bail!(Value, "loss", "reduction must be 'none', 'mean' or 'sum', not {name:?}"),
        }
    }
}

impl Reduction {
    fn apply(self, losses: Array, dtype: Dtype) -> Result<Array> {
        match self {
            Self::None => losses,
            Self::Mean => ops::mean(&losses, .., false)?,
            Self::Sum => ops::sum(&losses, .., false)?,
        }
        .astype(dtype)
    }

    fn apply_weighted(
        self,
        op: &'static str,
        losses: Array,
        weights: Option<&Array>,
        dtype: Dtype,
    ) -> Result<Array> {
        let Some(weights) = weights else { return self.apply(losses, dtype) };
        same_shape(op, ["the weights", "the losses"], weights, &losses)?;
        self.apply(losses * weights, dtype.promote(weights.dtype()))
    }
}

fn same_shape(op: &'static str, [first, second]: [&str; 2], a: &Array, b: &Array) -> Result<()> {
    let (a, b) = (a.shape(), b.shape());
    ensure!(a == b, op, "{first} have shape {a:?}, but {second} {b:?}");
    Ok(())
}

/// `predictions - targets`, and the result's dtype. Broadcasting them is almost always a mistake.
fn residuals(op: &'static str, predictions: &Array, targets: &Array) -> Result<(Array, Dtype)> {
    same_shape(op, ["the predictions", "the targets"], predictions, targets)?;
    let ([predictions, targets], dtype) = widen(op, [predictions, targets])?;
    Ok((predictions - targets, dtype))
}

/// The element of `values` along `axis` that each of `classes` names.
fn chosen(op: &'static str, values: &Array, classes: &Array, axis: isize) -> Result<Array> {
    let position = class_axis(op, values, classes, axis)?;
    ops::take_along_axis(values, &classes.expand_dims(&[position])?, axis)?.squeeze(&[position])
}

/// Resolves `axis`, and checks that `classes` has the shape of `values` without it.
fn class_axis(op: &'static str, values: &Array, classes: &Array, axis: isize) -> Result<usize> {
    let axis = resolve_axis(op, axis, values.ndim())?;
    let (all, given) = (values.shape(), classes.shape());
    let needed = [&all[..axis], &all[axis + 1..]].concat();
    ensure!(given == needed, op, "the targets have shape {given:?}, but {all:?} needs {needed:?}");
    Ok(axis)
}

/// The options of [`cross_entropy`]. By default: no weights, the last axis, no smoothing and no
/// reduction.
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    /// A factor for each loss.
    pub weights: Option<Array>,
    /// The axis of the classes.
    pub axis: isize,
    /// The share of the target that is spread over all classes, in `[0, 1)`.
    pub label_smoothing: f64,
    /// How the losses are combined.
    pub reduction: Reduction,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { weights: None, axis: -1, label_smoothing: 0.0, reduction: Reduction::None }
    }
}

/// The cross-entropy of the softmax of `logits` against `targets`.
///
/// The targets are class indices, shaped like the logits without the class axis, or probabilities,
/// shaped like the logits. `weights` scales each loss, and `label_smoothing` spreads that share of
/// the target evenly over the classes.
pub fn cross_entropy(logits: &Array, targets: &Array, options: &CrossEntropy) -> Result<Array> {
    const OP: &str = "cross_entropy";
    let CrossEntropy { weights, axis, label_smoothing: smoothing, reduction } = options.clone();
    ensure!((0.0..1.0).contains(&smoothing), OP, "label_smoothing is {smoothing}, not in [0, 1)");
    let ([wide], mut dtype) = widen(OP, [logits])?;
    let mut losses = if targets.ndim() == logits.ndim() {
        same_shape(OP, ["the targets", "the logits"], targets, logits)?;
        dtype = dtype.promote(targets.dtype());
        -ops::sum(&(log_softmax(&wide, axis)? * targets), axis, false)?
    } else if dtype == Dtype::F64 {
        -chosen(OP, &log_softmax(logits, axis)?, targets, axis)?
    } else {
        class_axis(OP, logits, targets, axis)?;
        ops::fast::cross_entropy(&ops::moveaxis(&logits.astype(dtype)?, axis, -1)?, targets)?
    };
    if smoothing > 0.0 {
        let uniform = -ops::mean(&log_softmax(&wide, axis)?, axis, false)?;
        losses = losses * (1.0 - smoothing) + uniform * smoothing;
    }
    reduction.apply_weighted(OP, losses, weights.as_ref(), dtype)
}

/// The cross-entropy of two classes, where `targets` holds the probability of the second.
///
/// The inputs are logits or, without `with_logits`, probabilities, whose logarithms are then kept
/// above -100. `weights` scales each loss.
pub fn binary_cross_entropy(
    inputs: &Array,
    targets: &Array,
    weights: Option<&Array>,
    with_logits: bool,
    reduction: Reduction,
) -> Result<Array> {
    const OP: &str = "binary_cross_entropy";
    same_shape(OP, ["the inputs", "the targets"], inputs, targets)?;
    let ([x, y], dtype) = widen(OP, [inputs, targets])?;
    let losses = if with_logits {
        softplus(&x)? - x * y
    } else {
        let log = |p: &Array| {
            // The logarithm never sees zero, where even a discarded gradient would be NaN.
            let zero = ops::equal(p, 0)?;
            ops::maximum(select(&zero, -100, ops::log(&select(&zero, 1, p)?)?)?, -100)
        };
        -(&y * log(&x)? + (1.0 - &y) * log(&(1.0 - &x))?)
    };
    reduction.apply_weighted(OP, losses, weights, dtype)
}

/// The absolute difference between predictions and targets of the same shape.
pub fn l1_loss(predictions: &Array, targets: &Array, reduction: Reduction) -> Result<Array> {
    let (error, dtype) = residuals("l1_loss", predictions, targets)?;
    reduction.apply(ops::abs(&error)?, dtype)
}

/// The squared difference between predictions and targets of the same shape.
pub fn mse_loss(predictions: &Array, targets: &Array, reduction: Reduction) -> Result<Array> {
    let (error, dtype) = residuals("mse_loss", predictions, targets)?;
    reduction.apply(ops::square(&error)?, dtype)
}

/// `error² / 2` up to `|error| = delta`, and the tangent to that beyond.
fn huber(error: &Array, delta: f64) -> Result<Array> {
    let size = ops::abs(error)?;
    let near = ops::minimum(&size, delta)?;
    Ok(&near * &near * 0.5 + (size - near) * delta)
}

/// `d² / (2 beta)` where the difference `d` is within `beta`, and `|d| - beta / 2` elsewhere.
pub fn smooth_l1_loss(
    predictions: &Array,
    targets: &Array,
    beta: f64,
    reduction: Reduction,
) -> Result<Array> {
    ensure!(beta >= 0.0, "smooth_l1_loss", "beta must not be negative, but is {beta}");
    let (error, dtype) = residuals("smooth_l1_loss", predictions, targets)?;
    reduction
        .apply(if beta == 0.0 { ops::abs(&error)? } else { huber(&error, beta)? / beta }, dtype)
}

/// `d² / 2` where the difference `d` is within `delta`, and `delta (|d| - delta / 2)` elsewhere.
pub fn huber_loss(
    inputs: &Array,
    targets: &Array,
    delta: f64,
    reduction: Reduction,
) -> Result<Array> {
    let ([inputs, targets], dtype) = widen("huber_loss", [inputs, targets])?;
    reduction.apply(huber(&(inputs - targets), delta)?, dtype)
}

/// `log(cosh(inputs - targets))`, without overflow.
pub fn log_cosh_loss(inputs: &Array, targets: &Array, reduction: Reduction) -> Result<Array> {
    let ([inputs, targets], dtype) = widen("log_cosh_loss", [inputs, targets])?;
    let error = inputs - targets;
    reduction.apply(ops::logaddexp(&error, -&error)? - LN_2, dtype)
}

/// The negative of the log-probability in `inputs` that each class index in `targets` names.
pub fn nll_loss(
    inputs: &Array,
    targets: &Array,
    axis: isize,
    reduction: Reduction,
) -> Result<Array> {
    let ([likelihoods], dtype) = widen("nll_loss", [&chosen("nll_loss", inputs, targets, axis)?])?;
    reduction.apply(-likelihoods, dtype)
}

/// The negative log-likelihood of `targets` under normal distributions with means `inputs` and
/// variances `vars`, raised to at least `eps`. `full` includes the constant `log(2π) / 2`.
pub fn gaussian_nll_loss(
    inputs: &Array,
    targets: &Array,
    vars: &Array,
    full: bool,
    eps: f64,
    reduction: Reduction,
) -> Result<Array> {
    const OP: &str = "gaussian_nll_loss";
    same_shape(OP, ["the inputs", "the variances"], inputs, vars)?;
    let (error, dtype) = residuals(OP, inputs, targets)?;
    let dtype = dtype.promote(vars.dtype());
    let vars = ops::maximum(vars.astype(dtype.accumulator())?, eps)?;
    let constant = if full { TAU.ln() } else { 0.0 };
    reduction.apply((ops::log(&vars)? + &error * &error / vars + constant) * 0.5, dtype)
}

/// The Kullback-Leibler divergence of `inputs` from `targets`, both log-probabilities along `axis`.
/// A class that the target rules out adds nothing.
pub fn kl_div_loss(
    inputs: &Array,
    targets: &Array,
    axis: isize,
    reduction: Reduction,
) -> Result<Array> {
    let ([inputs, targets], dtype) = widen("kl_div_loss", [inputs, targets])?;
    let gap = select(&ops::equal(&targets, f64::NEG_INFINITY)?, 0, &targets - inputs)?;
    reduction.apply(ops::sum(&(ops::exp(&targets)? * gap), axis, false)?, dtype)
}

/// By how much each anchor fails to be `margin` nearer to its positive than to its negative.
/// Distances are `p`-norms along `axis`, with `eps` added before the root.
#[expect(clippy::too_many_arguments, reason = "these are the parameters that MLX users know")]
pub fn triplet_loss(
    anchors: &Array,
    positives: &Array,
    negatives: &Array,
    axis: isize,
    p: f64,
    margin: f64,
    eps: f64,
    reduction: Reduction,
) -> Result<Array> {
    ensure!(p > 0.0, "triplet_loss", "p must be positive, not {p}");
    let ([anchors, positives, negatives], dtype) =
        widen("triplet_loss", [anchors, positives, negatives])?;
    let distance = |other: Array| {
        let powers = ops::power(ops::abs(&(&anchors - other))?, p)?;
        ops::power(ops::sum(&powers, axis, false)? + eps, p.recip())
    };
    let gap = ops::subtract(distance(positives)?, distance(negatives)?)?;
    reduction.apply(relu(&(gap + margin))?, dtype)
}

/// `max(0, 1 - inputs * targets)`, for targets of -1 or 1.
pub fn hinge_loss(inputs: &Array, targets: &Array, reduction: Reduction) -> Result<Array> {
    let ([inputs, targets], dtype) = widen("hinge_loss", [inputs, targets])?;
    reduction.apply(relu(&(1.0 - inputs * targets))?, dtype)
}

/// The cosine of the angle between vectors along `axis`. The product of their lengths is raised to
/// at least `eps`.
pub fn cosine_similarity_loss(
    x1: &Array,
    x2: &Array,
    axis: isize,
    eps: f64,
    reduction: Reduction,
) -> Result<Array> {
    let ([x1, x2], dtype) = widen("cosine_similarity_loss", [x1, x2])?;
    let dot = |a: &Array, b: &Array| ops::sum(&(a * b), axis, false);
    let length = |x: &Array| {
        // The root never sees zero, where its gradient is infinite.
        let squared = dot(x, x)?;
        let zero = ops::equal(&squared, 0)?;
        select(&zero, 0, ops::sqrt(&select(&zero, 1, squared)?)?)
    };
    let lengths = ops::maximum(ops::multiply(length(&x1)?, length(&x2)?)?, eps)?;
    reduction.apply(ops::divide(dot(&x1, &x2)?, lengths)?, dtype)
}

/// `max(0, margin - targets * (inputs1 - inputs2))`: a target of 1 asks that the first input rank
/// higher, and -1 the second.
pub fn margin_ranking_loss(
    inputs1: &Array,
    inputs2: &Array,
    targets: &Array,
    margin: f64,
    reduction: Reduction,
) -> Result<Array> {
    const OP: &str = "margin_ranking_loss";
    same_shape(OP, ["the inputs", "the targets"], inputs1, targets)?;
    let (lead, dtype) = residuals(OP, inputs1, inputs2)?;
    reduction.apply(relu(&(margin - lead * targets))?, dtype.promote(targets.dtype()))
}
