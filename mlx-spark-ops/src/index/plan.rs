//! Lowers an index to a strided window followed by at most one gather or scatter.

use mlx_spark_array::{AxisRange, ScatterOp};

use super::{Index, OP, fit};
use crate::prelude::*;

/// An index resolved against a shape.
#[derive(Default)]
pub(super) struct Plan {
    ranges: Vec<AxisRange>,
    /// Axes of the window that a position removes.
    dropped: AxisList,
    /// Positions of the new axes, once the dropped ones are gone.
    inserted: AxisList,
    /// The axes that `arrays` index, once the new ones are in.
    indexed: AxisList,
    arrays: Vec<Array>,
    /// Whether other entries stand between the arrays, which puts the arrays' axes first.
    separated: bool,
}

impl Plan {
    pub fn new(shape: &[usize], index: &[Index]) -> Result<Self> {
        let used: usize = index.iter().map(axes_used).sum();
        ensure!(used <= shape.len(), OP, "{used} indices are too many for shape {shape:?}");
        let ellipses = index.iter().filter(|entry| matches!(entry, Index::Ellipsis)).count();
        ensure!(ellipses <= 1, OP, "an index may have only one ellipsis, not {ellipses}");

        // Beside an array, a position acts as an array of no axes.
        let has_arrays = index.iter().any(|entry| matches!(entry, Index::Array(_)));
        let is_lookup =
            |entry: &Index| has_arrays && matches!(entry, Index::At(_) | Index::Array(_));
        let after_first_run =
            index.iter().skip_while(|e| !is_lookup(e)).skip_while(|e| is_lookup(e));
        let mut plan =
            Self { separated: after_first_run.into_iter().any(is_lookup), ..Self::default() };
        for entry in index {
            let rest = &shape[plan.ranges.len()..];
            match entry {
                Index::At(at) if has_arrays => {
                    plan.look_up(rest[0], to_array(position(OP, *at, rest[0])?)?);
                }
                Index::At(at) => {
                    let at = position(OP, *at, rest[0])?;
                    plan.dropped.push(plan.ranges.len());
                    plan.ranges.push((at..at + 1).into());
                }
                Index::Slice { start, stop, step } => {
                    plan.ranges.push(clamped_range(*start, *stop, *step, rest[0])?);
                }
                Index::Ellipsis => plan.keep(&rest[..shape.len() - used]),
                Index::NewAxis => plan.inserted.push(plan.next_axis()),
                Index::Array(mask) if mask.dtype() == Dtype::Bool => plan.mask(mask, rest)?,
                Index::Array(array) => plan.look_up(rest[0], array.clone()),
            }
        }
        plan.keep(&shape[plan.ranges.len()..]);
        Ok(plan)
    }

    pub fn has_arrays(&self) -> bool {
        !self.arrays.is_empty()
    }

    pub fn read(&self, a: &Array) -> Result<Array> {
        let view = self.view(a)?;
        if self.has_arrays() { gather(&view, &self.arrays, self.axis() as isize) } else { Ok(view) }
    }

    /// Combines `value` into `a`. Without arrays, `op` must be `Replace`.
    pub fn write(&self, a: &Array, value: &Array, op: ScatterOp) -> Result<Array> {
        let view = self.view(a)?;
        let block = if self.has_arrays() {
            let axis = self.axis();
            let looked_up = common_shape(OP, self.arrays.iter().map(Array::shape))?;
            let (before, after) =
                (&view.shape()[..axis], &view.shape()[axis + self.arrays.len()..]);
            let value = fit(value, &[before, &looked_up, after].concat())?;
            let written = scatter(&view, &self.arrays, value, axis as isize, op)?;
            let mut restored = AxisList::from_elem(0, view.ndim());
            self.order(view.ndim()).iter().enumerate().for_each(|(to, &from)| restored[from] = to);
            written.transpose(&restored)?
        } else {
            with_rank(&fit(value, view.shape())?, view.ndim())?
        };
        let block = block.squeeze(&self.inserted)?;
        let block = block.expand_dims(&self.dropped)?;
        if self.is_whole(a) && block.shape() == a.shape() {
            return Ok(block);
        }
        a.slice_update(self.window(), &block)
    }

    /// The part of `a` that the entries other than arrays select, with the indexed axes together.
    fn view(&self, a: &Array) -> Result<Array> {
        let block = if self.is_whole(a) { a.clone() } else { a.slice(self.window())? };
        let block = block.squeeze(&self.dropped)?;
        let block = block.expand_dims(&self.inserted)?;
        block.transpose(&self.order(block.ndim()))
    }

    fn window(&self) -> Window {
        Window(self.ranges[..].into())
    }

    fn is_whole(&self, a: &Array) -> bool {
        self.ranges.iter().zip(a.shape()).all(|(range, &length)| *range == (0..length).into())
    }

    fn order(&self, rank: usize) -> AxisList {
        let first = if self.separated { &self.indexed[..] } else { &[] };
        first.iter().copied().chain(other_axes(first, rank)).collect()
    }

    /// The first indexed axis of the view.
    fn axis(&self) -> usize {
        if self.separated { 0 } else { self.indexed[0] }
    }

    fn next_axis(&self) -> usize {
        self.ranges.len() - self.dropped.len() + self.inserted.len()
    }

    fn keep(&mut self, lengths: &[usize]) {
        self.ranges.extend(lengths.iter().map(|&length| AxisRange::from(0..length)));
    }

    fn look_up(&mut self, length: usize, positions: Array) {
        self.indexed.push(self.next_axis());
        self.arrays.push(positions);
        self.keep(&[length]);
    }

    fn mask(&mut self, mask: &Array, rest: &[usize]) -> Result<()> {
        check_mask(mask, rest)?;
        if mask.ndim() == 0 {
            self.indexed.push(self.next_axis());
            self.inserted.push(self.next_axis());
            self.arrays.extend(nonzero(&with_rank(mask, 1)?)?);
            return Ok(());
        }
        for (positions, &length) in nonzero(mask)?.into_iter().zip(rest) {
            self.look_up(length, positions);
        }
        Ok(())
    }
}

pub(super) fn check_mask(mask: &Array, lengths: &[usize]) -> Result<()> {
    if !lengths.starts_with(mask.shape()) {
        bail!(Index, OP, "a mask of shape {:?} does not match the axes {lengths:?}", mask.shape());
    }
    Ok(())
}

fn axes_used(entry: &Index) -> usize {
    match entry {
        Index::Ellipsis | Index::NewAxis => 0,
        Index::Array(mask) if mask.dtype() == Dtype::Bool => mask.ndim(),
        _ => 1,
    }
}

/// The positions that a Python slice selects on an axis of `length`.
fn clamped_range(
    start: Option<isize>,
    stop: Option<isize>,
    step: isize,
    length: usize,
) -> Result<AxisRange> {
    ensure!(step != 0, OP, "the step of a slice must not be 0");
    let length = length as isize;
    let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let clamp = |bound: isize| (if bound < 0 { bound + length } else { bound }).clamp(low, high);
    let (start, stop) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    let distance = ((stop - start) * step.signum()).max(0) as usize;
    let len = distance.div_ceil(step.unsigned_abs());
    Ok(AxisRange { start: start.max(0) as usize, step: if len > 1 { step } else { 1 }, len })
}
