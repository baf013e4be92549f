//! The rearrangements that other operations are built on. Axes here count from the front;
//! `mlx-spark-ops` has the forms that take negative axes and inferred sizes.

use crate::{Array, Axes, Dtype, Primitive, Result, Shape, Spec, View, Window};

impl Array {
    /// The same elements, in row-major order, under `shape`.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Spec::new(shape, self.dtype()).validate("reshape")?;
        let sizes = shape.iter().map(|&size| size as isize).collect();
        self.view_unless(
            self.shape() == shape,
            View::Reshape { axis: 0, count: self.ndim(), sizes },
        )
    }

    /// The array whose axis `i` is this one's axis `order[i]`.
    pub fn transpose(&self, order: &[usize]) -> Result<Self> {
        self.view_unless(
            order.iter().copied().eq(0..self.ndim()),
            View::Transpose(Axes::from_slice(order)),
        )
    }

    /// The array repeated to `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.view_unless(self.shape() == shape, View::Broadcast(Shape::from_slice(shape)))
    }

    /// The array without `axes`, which increase and have size 1.
    pub fn squeeze(&self, axes: &[usize]) -> Result<Self> {
        self.view_unless(axes.is_empty(), View::Squeeze(Axes::from_slice(axes)))
    }

    /// The array with axes of size 1 at these increasing positions of the result.
    pub fn expand_dims(&self, axes: &[usize]) -> Result<Self> {
        self.view_unless(axes.is_empty(), View::ExpandDims(Axes::from_slice(axes)))
    }

    /// The block that `window` selects.
    pub fn slice(&self, window: Window) -> Result<Self> {
        Self::apply(View::Slice(window), [self])
    }

    /// This array with `update`, of the same dtype, broadcast into `window`. If no other handle to
    /// this array remains when the result is evaluated, its memory is updated in place.
    pub fn slice_update(&self, window: Window, update: &Array) -> Result<Self> {
        Self::apply(Primitive::SliceUpdate(window), [self, update])
    }

    /// The same bytes as `dtype`. The last axis takes up a change of width.
    pub fn bitcast(&self, dtype: Dtype) -> Result<Self> {
        self.view_unless(self.dtype() == dtype, View::Bitcast(dtype))
    }

    /// The same value, row-major, and no longer keeping a much larger array's memory alive.
    pub fn contiguous(&self) -> Result<Self> {
        Self::apply(View::Contiguous, [self])
    }

    /// The same value, which differentiation treats as a constant.
    pub fn stop_gradient(&self) -> Result<Self> {
        Self::apply(View::StopGradient, [self])
    }

    fn view_unless(&self, unchanged: bool, view: View) -> Result<Self> {
        if unchanged { Ok(self.clone()) } else { Self::apply(view, [self]) }
    }
}
