//! Array functions whose Python arguments or results come in several forms.

use mlx_spark_array::{Array, ArrayLike, Dtype, Scalar};
use mlx_spark_ops::fast::{self, AttentionOptions};
use mlx_spark_ops::linalg::{self, NormOrder};
use mlx_spark_ops::{self as ops, Axes, ConvOptions, PadMode, random};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::call::{FromPython, ToPython, sequence};
use crate::error::{Result, raise};

/// Whether `object` is a list or tuple of lists or tuples.
fn is_nested(object: &Bound<'_, PyAny>) -> bool {
    sequence(object).is_some_and(|items| items.iter().any(|item| sequence(item).is_some()))
}

/// Whether `object` is one number rather than several.
fn is_single(object: &Bound<'_, PyAny>) -> bool {
    object.len().is_err()
}

/// The numbers from `start` up to `stop`, `step` apart. A first positional argument is `start`, or
/// if it is the only bound it is `stop` and the numbers start from 0.
///
/// The dtype defaults to `float32` if any argument is a float, and otherwise to `int32`, or to
/// `int64` if an argument needs it.
pub fn arange(
    bound: Option<Scalar>,
    start: Option<Scalar>,
    stop: Option<Scalar>,
    step: Option<Scalar>,
    dtype: Option<Dtype>,
) -> Result<Array> {
    let (start, stop) = match (bound, start, stop) {
        (Some(start), None, Some(stop)) | (None, Some(start), Some(stop)) => (start, stop),
        (Some(stop), None, None) | (None, None, Some(stop)) => (Scalar::Int(0), stop),
        _ => raise!(PyTypeError, "[arange] give stop, or start and stop"),
    };
    Ok(ops::arange(start, stop, step.unwrap_or(Scalar::Int(1)), dtype)?)
}

/// `exp(a)` divided by its sum over `axis`. It is always computed in `float32` or better, so
/// `precise` changes nothing.
pub fn softmax(a: &Array, axis: Axes, _precise: bool) -> Result<Array> {
    Ok(ops::softmax(a, axis)?)
}

fn degrees_of_freedom(op: &'static str, ddof: isize, correction: Option<isize>) -> Result<isize> {
    if ddof != 0 && correction.is_some() {
        raise!(PyValueError, "[{op}] give only one of ddof and correction");
    }
    Ok(correction.unwrap_or(ddof))
}

/// The variance over `axis`: the summed squared distance from the mean, divided by the number of
/// elements less `ddof`. `correction` is another name for `ddof`.
pub fn var(
    a: &Array,
    axis: Axes,
    keepdims: bool,
    ddof: isize,
    correction: Option<isize>,
) -> Result<Array> {
    Ok(ops::var(a, axis, keepdims, degrees_of_freedom("var", ddof, correction)?)?)
}

/// The standard deviation over `axis`: the square root of `var`.
pub fn std(
    a: &Array,
    axis: Axes,
    keepdims: bool,
    ddof: isize,
    correction: Option<isize>,
) -> Result<Array> {
    Ok(ops::std(a, axis, keepdims, degrees_of_freedom("std", ddof, correction)?)?)
}

/// The smallest `size` distinct elements of `a` in order, padded with `fill_value` (by default the
/// smallest element). Every NaN is distinct.
///
/// The flags add, in a tuple: where each first occurs in the flattened `a`, each element's
/// position in the result, and how often each occurs, which is 0 for padding.
pub fn unique<'py>(
    py: Python<'py>,
    a: &Array,
    size: usize,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    fill_value: Option<ArrayLike>,
) -> Result<Bound<'py, PyAny>> {
    let ops::Unique { values, index, inverse, counts } = ops::unique(a, size, fill_value)?;
    let parts =
        [(true, values), (return_index, index), (return_inverse, inverse), (return_counts, counts)];
    let wanted =
        parts.into_iter().filter(|(wanted, _)| *wanted).map(|(_, part)| part.to_python(py));
    match &wanted.collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only.clone()),
        several => Ok(PyTuple::new(py, several)?.into_any()),
    }
}

macro_rules! at_least {
    ($($(#[$doc:meta])* $name:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name<'py>(py: Python<'py>, arys: &[Array]) -> Result<Bound<'py, PyAny>> {
            match arys {
                [only] => ops::$name(only).to_python(py),
                several => Vec::from_iter(several.iter().map(ops::$name)).to_python(py),
            }
        }
    )+};
}

at_least! {
    /// Makes each scalar a vector of one element. Several arrays give a list.
    atleast_1d;
    /// Makes each scalar or vector a matrix of one row. Several arrays give a list.
    atleast_2d;
    /// Gives each array of fewer than three axes the shape of `atleast_2d` and a last axis of
    /// length 1. Several arrays give a list.
    atleast_3d;
}

/// The shape that arrays of all of `shapes` broadcast to.
pub fn broadcast_shapes(shapes: Vec<Vec<usize>>) -> Result<Vec<usize>> {
    Ok(ops::broadcast_shapes(&Vec::from_iter(shapes.iter().map(Vec::as_slice)))?)
}

/// The same values stored densely, copied only if they are not already. The result is always
/// row-major, whatever `allow_col_major` says.
pub fn contiguous(a: &Array, _allow_col_major: bool) -> Result<Array> {
    Ok(ops::contiguous(a)?)
}

/// The same values as `inputs`, whose evaluation also evaluates `dependencies`.
pub fn depends<'py>(
    inputs: &Bound<'py, PyAny>,
    dependencies: &Bound<'py, PyAny>,
) -> Result<Bound<'py, PyAny>> {
    let arrays = |object| match sequence(object) {
        Some(_) => Vec::from_python(object),
        None => Ok(vec![Array::from_python(object)?]),
    };
    let mut outputs = ops::depends(&arrays(inputs)?, &arrays(dependencies)?)?;
    match sequence(inputs) {
        Some(_) => outputs.to_python(inputs.py()),
        None => outputs.remove(0).to_python(inputs.py()),
    }
}

/// Adds elements before and after each axis.
///
/// `pad_width` is one width, one `(before, after)` pair, or a pair for each axis. `mode` is
/// `"constant"` for `constant_values`, `"edge"` for the nearest element, or `"reflect"` or
/// `"symmetric"` for a mirror image that leaves out or repeats the outermost element.
pub fn pad(
    a: &Array,
    pad_width: &Bound<'_, PyAny>,
    mode: PadMode,
    constant_values: ArrayLike,
) -> Result<Array> {
    let widths = match is_nested(pad_width) || pad_width.len().is_ok_and(|count| count == 0) {
        true => Vec::from_python(pad_width)?,
        false => vec![<[usize; 2]>::from_python(pad_width)?.into()],
    };
    Ok(ops::pad(a, &widths, mode, constant_values)?)
}

/// Cuts `axis` into a number of equal parts, or before each of a list of indices.
pub fn split(a: &Array, indices_or_sections: &Bound<'_, PyAny>, axis: isize) -> Result<Vec<Array>> {
    Ok(match is_single(indices_or_sections) {
        true => ops::split(a, usize::from_python(indices_or_sections)?, axis)?,
        false => ops::split_at(a, &Vec::from_python(indices_or_sections)?, axis)?,
    })
}

/// The order in which `einsum` would contract the operands, and a summary of what that saves.
///
/// Each entry holds positions in the list of operands. Those operands are removed from the list,
/// and their product is appended to it.
pub fn einsum_path<'py>(
    py: Python<'py>,
    subscripts: &str,
    operands: &[Array],
) -> Result<Bound<'py, PyAny>> {
    let (path, summary) = ops::einsum_path(subscripts, operands)?;
    (Vec::from_iter(path.into_iter().map(|step| PyTuple::new(py, step))), summary).to_python(py)
}

/// Multiplies the matrices of `a` at `lhs_indices` by those of `b` at `rhs_indices`.
///
/// Indices count through an operand's flattened leading axes, and default to all of its matrices.
/// The two broadcast together. Products are always grouped, so `sorted_indices` changes nothing.
pub fn gather_mm(
    a: &Array,
    b: &Array,
    lhs_indices: Option<&Array>,
    rhs_indices: Option<&Array>,
    _sorted_indices: bool,
) -> Result<Array> {
    Ok(ops::gather_mm(a, b, lhs_indices, rhs_indices)?)
}

/// Sums the products over some axes: a number `n` pairs the last `n` of `a` with the first `n` of
/// `b`, and two lists pair the axes that they name.
pub fn tensordot(a: &Array, b: &Array, axes: &Bound<'_, PyAny>) -> Result<Array> {
    let (left, right): (Vec<isize>, Vec<isize>) = if is_single(axes) {
        let count = isize::from_python(axes)?;
        if !(0..=a.ndim().min(b.ndim()) as isize).contains(&count) {
            raise!(
                PyValueError,
                "[tensordot] shapes {:?} and {:?} lack {count} axes",
                a.shape(),
                b.shape()
            );
        }
        ((-count..0).collect(), (0..count).collect())
    } else {
        FromPython::from_python(axes)?
    };
    Ok(ops::tensordot(a, b, &left, &right)?)
}

/// The distances of a convolution, each for one spatial axis or for all.
pub struct Spacing<'a> {
    pub stride: &'a [usize],
    pub kernel_dilation: &'a [usize],
    pub input_dilation: &'a [usize],
}

/// Slides `weight` (`[O, taps.., C / groups]`) over `input` (`[N, spatial.., C]`) along one to
/// three spatial axes. The result is `[N, positions.., O]`.
///
/// `padding` applies to both sides, or is a pair of lists for before and after; a negative amount
/// crops. The dilations are the distances between taps and between input elements. `flip` reverses
/// the taps, as a mathematical convolution does.
pub fn conv_general(
    input: &Array,
    weight: &Array,
    spacing: Spacing,
    padding: &Bound<'_, PyAny>,
    groups: usize,
    flip: bool,
) -> Result<Array> {
    let (before, after): (Vec<isize>, Vec<isize>) = match is_nested(padding) {
        true => FromPython::from_python(padding)?,
        false => Vec::from_python(padding).map(|both| (both.clone(), both))?,
    };
    if before.len() != after.len() {
        raise!(PyValueError, "[conv_general] paddings {before:?} and {after:?} do not pair up");
    }
    let padding = &Vec::from_iter(before.into_iter().zip(after));
    let Spacing { stride, kernel_dilation, input_dilation } = spacing;
    let options = ConvOptions { stride, padding, kernel_dilation, input_dilation, groups, flip };
    Ok(ops::conv_general(input, weight, options)?)
}

/// Shuffles an array along `axis`, or for a number `x` gives `0` to `x - 1` in a random order.
pub fn permutation(x: &Bound<'_, PyAny>, axis: isize, key: Option<&Array>) -> Result<Array> {
    Ok(match is_single(x) {
        true => random::shuffled_indices(usize::from_python(x)?, key)?,
        false => random::permutation(&Array::from_python(x)?, axis, key)?,
    })
}

/// The norm of the vectors along one axis, or of the matrices along two.
///
/// Without `ord` it is the square root of the summed squares, over any number of axes. For vectors,
/// `ord` is the power `p` of `sum(abs(x)**p)**(1/p)`, where 0 counts non-zero elements. For matrices
/// it is `"fro"`, `"nuc"`, or 1, `inf` or 2 for the largest column sum, row sum or singular value,
/// whose negatives give the smallest.
pub fn norm(
    a: &Array,
    ord: Option<&Bound<'_, PyAny>>,
    axis: Axes,
    keepdims: bool,
) -> Result<Array> {
    let ord = match ord {
        Some(name) if name.is_instance_of::<PyString>() => {
            Some(String::from_python(name)?.parse()?)
        }
        Some(power) => Some(NormOrder::Power(f64::from_python(power)?)),
        None => None,
    };
    Ok(linalg::norm(a, ord, axis, keepdims)?)
}

/// The singular value decomposition `(U, S, Vt)`, or without `compute_uv` only `S`.
///
/// `U` and `Vt` are square and unitary, and `S` holds the `k` singular values in decreasing order,
/// so that `a = U[:, :k] @ diag(S) @ Vt[:k]`.
pub fn svd<'py>(py: Python<'py>, a: &Array, compute_uv: bool) -> Result<Bound<'py, PyAny>> {
    if compute_uv { linalg::svd(a).to_python(py) } else { linalg::svdvals(a).to_python(py) }
}

/// Which keys each query sees, as Python says it.
pub struct Visibility<'a, 'py> {
    pub window_size: isize,
    pub mask: Option<&'a Bound<'py, PyAny>>,
}

/// `softmax(scale * q @ k.T) @ v` for queries `[B, H, T, D]`, keys `[B, G, S, D]` and values
/// `[B, G, S, E]`, where `G` divides `H`. The last query stands at the position of the last key.
///
/// `mask` is `"causal"`, booleans that are true where a key is seen, or numbers to add to the
/// scores. A positive `window_size` hides keys that far away or further. A query that sees no key
/// gives zeros. `sinks` holds one more score for each head, which has no value. `force_fused` raises
/// if the device has no kernel for these inputs.
pub fn attention(
    q: &Array,
    k: &Array,
    v: &Array,
    scale: f32,
    visibility: Visibility,
    sinks: Option<&Array>,
    force_fused: bool,
) -> Result<Array> {
    let Visibility { window_size, mask } = visibility;
    let causal = mask.is_some_and(|mask| mask.is_instance_of::<PyString>());
    let mask = match mask {
        Some(name) if causal && name.eq("causal")? => None,
        Some(name) if causal => {
            raise!(
                PyValueError,
                "[scaled_dot_product_attention] the only named mask is 'causal', not '{name}'"
            )
        }
        other => other.map(Array::from_python).transpose()?,
    };
    let window_size = window_size.try_into().ok();
    let options = AttentionOptions { causal, window_size, mask: mask.as_ref(), sinks, force_fused };
    Ok(fast::scaled_dot_product_attention(q, k, v, scale, options)?)
}
