//! Shapes, axes and broadcasting.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Dtype, Result, bail, ensure};

/// The size of each axis.
pub type Shape = SmallVec<[usize; 4]>;
/// The distance between neighbours on each axis, in elements. It may be zero or negative.
pub type Strides = SmallVec<[isize; 4]>;
/// A list of axes, counted from the front.
pub type Axes = SmallVec<[usize; 4]>;

/// The most axes that an array may have.
pub const MAX_RANK: usize = 64;

/// What is known of a value before it is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spec {
    /// The size of each axis.
    pub shape: Shape,
    /// The element type.
    pub dtype: Dtype,
}

impl Spec {
    /// A spec with a copy of `shape`.
    #[inline]
    pub fn new(shape: &[usize], dtype: Dtype) -> Self {
        Self { shape: copied(shape), dtype }
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the elements take when stored densely.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// Checks the limits on rank and size. Within them, no stride or byte count overflows.
    pub fn validate(&self, op: &'static str) -> Result<()> {
        let rank = self.shape.len();
        ensure!(rank <= MAX_RANK, op, "an array may have {MAX_RANK} axes, not {rank}");
        ensure!(
            checked_size(&self.shape).is_some(),
            op,
            "shape {:?} has more elements than an array can hold (2^59)",
            self.shape
        );
        Ok(())
    }
}

/// `list` as a [`Shape`] or [`Strides`]. For the usual few axes this beats a call of `memcpy`.
#[inline]
pub(crate) fn copied<T: Copy + Default>(list: &[T]) -> SmallVec<[T; 4]> {
    if list.len() > 4 {
        return SmallVec::from_slice(list);
    }
    SmallVec::from_buf_and_len(
        std::array::from_fn(|i| list.get(i).copied().unwrap_or_default()),
        list.len(),
    )
}

/// Whether two shapes are equal, likewise without a call.
#[inline]
pub(crate) fn same(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// The number of elements, if the non-empty axes multiply to at most 2^59.
pub fn checked_size(shape: &[usize]) -> Option<usize> {
    let extent = shape.iter().try_fold(1usize, |total, &size| total.checked_mul(size.max(1)))?;
    (extent <= 1 << 59).then(|| if shape.contains(&0) { 0 } else { extent })
}

/// The strides of a dense array whose last axis varies fastest.
#[inline]
pub fn row_major(shape: &[usize]) -> Strides {
    let mut strides = match shape.len() {
        rank @ 0..=4 => Strides::from_buf_and_len([1; 4], rank),
        rank => Strides::from_elem(1, rank),
    };
    let mut next = 1;
    for (stride, &size) in strides.iter_mut().zip(shape).rev() {
        *stride = next;
        next *= size.max(1) as isize;
    }
    strides
}

/// The shape that `a` and `b` both broadcast to.
pub fn broadcast(op: &'static str, a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            bail!(Value, op, "shapes {a:?} and {b:?} cannot be broadcast together");
        }
    }
    Ok(shape)
}

/// Whether `from` broadcasts to exactly `to`.
pub fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len()
        && from.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == b || a == 1)
}

/// Counts `axis` from the front; a negative one counts from the back.
pub fn resolve_axis(op: &'static str, axis: isize, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as isize } else { axis };
    if !(0..rank as isize).contains(&resolved) {
        bail!(Index, op, "axis {axis} is out of range for an array with {rank} dimensions");
    }
    Ok(resolved as usize)
}

/// [`resolve_axis`] for each of `axes`, which must differ. Their order is kept.
pub fn resolve_axes(op: &'static str, axes: &[isize], rank: usize) -> Result<Axes> {
    let mut resolved = Axes::new();
    for &axis in axes {
        let axis = resolve_axis(op, axis, rank)?;
        ensure!(!resolved.contains(&axis), op, "axis {axis} appears twice in {axes:?}");
        resolved.push(axis);
    }
    Ok(resolved)
}
