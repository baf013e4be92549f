//! Running totals and differences along an axis.

use mlx_spark_array::ScanOp;

use crate::prelude::*;

fn scan(
    name: &'static str,
    op: ScanOp,
    a: &Array,
    axis: Option<isize>,
    reverse: bool,
    inclusive: bool,
) -> Result<Array> {
    let (a, axis) = check::axis_or_flat(name, a, axis)?;
    let op = match (op, a.dtype()) {
        (ScanOp::Sum, Dtype::Bool) => ScanOp::Max,
        (ScanOp::Prod, Dtype::Bool) => ScanOp::Min,
        _ => op,
    };
    Array::apply(Kernel::Scan { op, axis, reverse, inclusive }, [&a])
}

/// The running sum along `axis`, or along the flattened array.
///
/// `reverse` runs from the end, and `inclusive` counts each element in its own result. The input
/// is first cast to `dtype`; by default only booleans change, to `int32`.
pub fn cumsum(
    a: &Array,
    axis: impl Into<Option<isize>>,
    reverse: bool,
    inclusive: bool,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    let default = if a.dtype() == Dtype::Bool { Dtype::I32 } else { a.dtype() };
    let a = a.astype(dtype.into().unwrap_or(default))?;
    scan("cumsum", ScanOp::Sum, &a, axis.into(), reverse, inclusive)
}

/// The running product along `axis`, with the options of [`cumsum`].
pub fn cumprod(
    a: &Array,
    axis: impl Into<Option<isize>>,
    reverse: bool,
    inclusive: bool,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    let a = a.astype(dtype.into().unwrap_or(a.dtype()))?;
    scan("cumprod", ScanOp::Prod, &a, axis.into(), reverse, inclusive)
}

macro_rules! scans {
    ($($(#[$doc:meta])* $name:ident $op:ident $dtype:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(
            a: &Array,
            axis: impl Into<Option<isize>>,
            reverse: bool,
            inclusive: bool,
        ) -> Result<Array> {
            let dtype: fn(Dtype) -> Dtype = $dtype;
            let a = a.astype(dtype(a.dtype()))?;
            scan(stringify!($name), ScanOp::$op, &a, axis.into(), reverse, inclusive)
        }
    )+};
}

scans! {
    /// The running maximum along `axis`, with the options of [`cumsum`]. NaN carries forward.
    cummax Max |dtype| dtype;
    /// The running minimum along `axis`, with the options of [`cumsum`]. NaN carries forward.
    cummin Min |dtype| dtype;
    /// `log(cumsum(exp(a)))` without overflow, with the options of [`cumsum`].
    logcumsumexp LogAddExp Dtype::to_inexact;
}

/// The differences of neighbours along `axis`, taken `n` times. Each time shortens the axis by one.
pub fn diff(a: &Array, n: usize, axis: isize) -> Result<Array> {
    const MAX_ORDER: usize = 1 << 16;
    let axis = check::axis("diff", axis, a.ndim())?;
    if n >= a.shape()[axis] {
        return narrow(a, axis, 0, 0);
    }
    ensure!(n <= MAX_ORDER, "diff", "cannot take {n} differences; the limit is {MAX_ORDER}");
    (0..n).try_fold(a.clone(), |a, _| {
        let length = a.shape()[axis] - 1;
        subtract(narrow(&a, axis, 1, length)?, narrow(&a, axis, 0, length)?)
    })
}
