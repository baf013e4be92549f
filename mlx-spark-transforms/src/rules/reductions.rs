//! The derivatives of reductions and scans other than sums.

use mlx_spark_array::{Array, Kernel, ReduceOp, Result, ScanOp, UnaryOp, Window, select};

use super::Call;
use super::build::{equal, flip, masked, positions_along, reduce, take_along, zeros_like};

fn scan(op: ScanOp, x: &Array, axis: usize, reverse: bool, inclusive: bool) -> Result<Array> {
    Array::apply(Kernel::Scan { op, axis, reverse, inclusive }, [x])
}

pub(super) fn reduce_jvp(
    op: ReduceOp,
    axes: &[usize],
    call: &Call,
    tangent: &Array,
) -> Result<Array> {
    let y = &call.outputs[0];
    let (mut x, mut tangent) = (call.inputs[0].astype(y.dtype())?, tangent.astype(y.dtype())?);
    if op == ReduceOp::Prod {
        // The product of the other elements comes from two scans, as a division would fail at zeros.
        for &axis in axes {
            let others = scan(ScanOp::Prod, &x, axis, false, false)?
                * scan(ScanOp::Prod, &x, axis, true, false)?;
            tangent = reduce(ReduceOp::Sum, &(tangent * others), &[axis])?;
            x = reduce(ReduceOp::Prod, &x, &[axis])?;
        }
        return Ok(tangent);
    }
    // Tied extremes share the change evenly, as do the NaNs that made the result one.
    let wide = y.dtype().to_inexact().accumulator();
    let extreme = equal(&x, y)? | !equal(&x, &x)?;
    let ties = reduce(ReduceOp::Sum, &extreme.astype(wide)?, axes)?;
    Ok(reduce(ReduceOp::Sum, &masked(&extreme, &tangent)?.astype(wide)?, axes)? / ties)
}

pub(super) fn scan_jvp(
    op: ScanOp,
    axis: usize,
    reverse: bool,
    inclusive: bool,
    x: &Array,
    tangent: &Array,
) -> Result<Array> {
    if reverse {
        let forward =
            scan_jvp(op, axis, false, inclusive, &flip(x, [axis])?, &flip(tangent, [axis])?)?;
        return flip(&forward, [axis]);
    }
    if !inclusive {
        return shifted(&scan_jvp(op, axis, false, true, x, tangent)?, axis, 1);
    }
    let (y, before) = (scan(op, x, axis, false, true)?, scan(op, x, axis, false, false)?);
    match op {
        ScanOp::Sum => scan(op, tangent, axis, false, true),
        ScanOp::Prod => recurrence(x.clone(), before * tangent, axis),
        ScanOp::LogAddExp => {
            let empty = equal(&y, f64::NEG_INFINITY)?;
            let share = |part: &Array| (part - select(&empty, 0, &y)?).unary(UnaryOp::Exp);
            recurrence(share(&before)?, share(x)? * tangent, axis)
        }
        ScanOp::Max | ScanOp::Min => {
            // Each result follows the latest element that equals it.
            let records = masked(&equal(x, &y)?, &positions_along(x, axis)?)?;
            take_along(tangent, &scan(ScanOp::Max, &records, axis, false, true)?, axis)
        }
    }
}

/// Solves `h[i] = factor[i] h[i - 1] + term[i]` along `axis`, doubling the reach in each round.
fn recurrence(mut factor: Array, mut term: Array, axis: usize) -> Result<Array> {
    let mut reach = 1;
    while reach < term.shape()[axis] {
        term = &term + &factor * shifted(&term, axis, reach)?;
        factor = &factor * shifted(&factor, axis, reach)?;
        reach *= 2;
    }
    Ok(term)
}

/// `x` moved `by` places along `axis`, with zeros coming in at the start.
fn shifted(x: &Array, axis: usize, by: usize) -> Result<Array> {
    let len = x.shape()[axis];
    let kept = len.saturating_sub(by);
    let head = x.slice(Window::along(x.shape(), axis, 0..kept))?;
    zeros_like(x)?.slice_update(Window::along(x.shape(), axis, len - kept..len), &head)
}
