//! Ordering and searching. The order is increasing, with NaN last.

use mlx_spark_array::ScatterOp;

use crate::prelude::*;

fn order(
    op: &'static str,
    a: &Array,
    axis: Option<isize>,
    kth: Option<isize>,
    indices: bool,
) -> Result<Array> {
    let (a, axis) = check::axis_or_flat(op, a, axis)?;
    let kth = kth.map(|kth| position(op, kth, a.shape()[axis])).transpose()?;
    Array::apply(Kernel::Sort { axis, indices, kth }, [&a])
}

/// Sorts along `axis`, or sorts the flattened array. NaN goes last.
pub fn sort(a: &Array, axis: impl Into<Option<isize>>) -> Result<Array> {
    order("sort", a, axis.into(), None, false)
}

/// The `uint32` positions that sort `a` along `axis`. Equal elements keep their order.
pub fn argsort(a: &Array, axis: impl Into<Option<isize>>) -> Result<Array> {
    order("argsort", a, axis.into(), None, true)
}

/// Rearranges `axis` so that position `kth` holds the element that sorting would put there, with
/// nothing larger before it and nothing smaller after it.
pub fn partition(a: &Array, kth: isize, axis: impl Into<Option<isize>>) -> Result<Array> {
    order("partition", a, axis.into(), Some(kth), false)
}

/// The `uint32` positions that [`partition`] `a` around `kth`.
pub fn argpartition(a: &Array, kth: isize, axis: impl Into<Option<isize>>) -> Result<Array> {
    order("argpartition", a, axis.into(), Some(kth), true)
}

/// The `k` largest elements along `axis`, in no particular order.
pub fn topk(a: &Array, k: usize, axis: impl Into<Option<isize>>) -> Result<Array> {
    let (a, axis) = check::axis_or_flat("topk", a, axis.into())?;
    let length = a.shape()[axis];
    ensure!(k <= length, "topk", "cannot take {k} elements from an axis of length {length}");
    let a = if k == 0 { a } else { partition(&a, (length - k) as isize, axis as isize)? };
    narrow(&a, axis, length - k, k)
}

check::named_choices! {
    /// Where [`searchsorted`] places a value among its equals.
    Side "side" {
        /// Before them.
        #[default]
        Left "left",
        /// After them.
        Right "right",
    }
}

/// For each of `values`, the `uint32` position at which inserting it keeps the one-dimensional
/// `sorted_sequence` in order. `side` is `"left"` for the first such position or `"right"` for
/// the last.
pub fn searchsorted(sorted_sequence: &Array, values: &Array, side: Side) -> Result<Array> {
    /// Up to this many values, one pass over the sequence for each beats a chain of gathers.
    const FEW_VALUES: usize = 4;
    let [length] = check::dims("searchsorted", "the sequence", sorted_sequence)?;
    let goes_before = |element: &Array, value: &Array| match side {
        Side::Left => precedes(element, value),
        Side::Right => logical_not(&precedes(value, element)?),
    };
    if values.size() <= FEW_VALUES || length == 0 {
        let before = goes_before(sorted_sequence, &expand_dims(values, -1)?)?;
        return sum(&before, -1, false)?.astype(Dtype::U32);
    }
    // A binary search on all values at once, settling one bit of each answer a step.
    let mut count = zeros(values.shape(), Dtype::U32)?;
    for bit in (0..=length.ilog2()).rev() {
        let guess = minimum(add(&count, 1usize << bit)?, length)?;
        let element = take(sorted_sequence, &subtract(&guess, 1)?, 0)?;
        count = r#where(goes_before(&element, values)?, guess, count)?;
    }
    Ok(count)
}

fn precedes(a: &Array, b: &Array) -> Result<Array> {
    bitwise_or(less(a, b)?, less(isnan(a)?, isnan(b)?)?)
}

/// The distinct elements of an array. Those that the caller never reads are never computed.
#[derive(Clone, Debug)]
pub struct Unique {
    /// The elements in increasing order, then the fill value.
    pub values: Array,
    /// Where each first occurs in the flattened input, as `uint32`.
    pub index: Array,
    /// For each input element, its `uint32` position in `values`, clamped to the last one.
    pub inverse: Array,
    /// How often each occurs, as `int32`; 0 for the fill value.
    pub counts: Array,
}

/// The smallest `size` distinct elements of `a`, padded with `fill_value` (by default the
/// smallest element). The size is given so that nothing needs evaluating. Every NaN is distinct.
pub fn unique(a: &Array, size: usize, fill_value: Option<ArrayLike>) -> Result<Unique> {
    const OP: &str = "unique";
    let fill = fill_value.map(|value| cast(value, a.dtype())).transpose()?;
    ensure!(fill.iter().all(|fill| fill.size() == 1), OP, "the fill value must be one number");
    let fill = fill.map(|fill| fill.reshape(&[])).transpose()?;
    let (length, slots) = (a.size(), check::total_length(OP, &[size, 1])?);
    if length == 0 {
        ensure!(fill.is_some() || size == 0, OP, "an empty input needs a fill value");
        return Ok(Unique {
            values: fill
                .map_or_else(|| zeros(&[0], a.dtype()), |fill| full(&[size], fill, None))?,
            index: zeros(&[size], Dtype::U32)?,
            inverse: zeros(a.shape(), Dtype::U32)?,
            counts: zeros(&[size], Dtype::I32)?,
        });
    }
    let order = argsort(a, None)?;
    let sorted = take(a, &order, None)?;
    let changes =
        not_equal(narrow(&sorted, 0, 1, length - 1)?, narrow(&sorted, 0, 0, length - 1)?)?;
    let rank = cumsum(&pad_axis(&changes, 0, (1, 0), false)?, 0, false, true, Dtype::U32)?;

    // Elements beyond `size` all go to one spare slot.
    let slot = [minimum(&rank, size.min(length))?];
    let tally = scatter(&zeros(&[slots], Dtype::I32)?, &slot, 1, 0, ScatterOp::Add)?;
    let counts = narrow(&tally, 0, 0, size)?;
    let used = greater(&counts, 0)?;
    let index = take(&order, &r#where(&used, cumsum(&counts, 0, false, false, None)?, 0)?, 0)?;
    let values = take(a, &index, None)?;
    let values = if let Some(fill) = fill { r#where(used, values, fill)? } else { values };
    let rank = minimum(rank, size.clamp(1, length) - 1)?;
    let inverse = scatter(&zeros_like(&rank, None)?, &[order], rank, 0, ScatterOp::Replace)?;
    Ok(Unique { values, index, inverse: inverse.reshape(a.shape())?, counts })
}
