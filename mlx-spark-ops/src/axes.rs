//! A choice of axes.

use std::ops::RangeFull;

use mlx_spark_array::shape::resolve_axes;

use crate::prelude::*;

/// The axes that a function works along. Negative axes count from the end.
///
/// Functions take anything that converts: `..` for every axis, one axis such as `-1`, or several
/// such as `[0, 2]`.
#[derive(Clone, Debug, Default)]
pub struct Axes(Option<Strides>);

impl Axes {
    /// Axes that already count from the front.
    pub fn resolved(axes: &[usize]) -> Self {
        Self(Some(axes.iter().map(|&axis| axis as isize).collect()))
    }

    /// The axes as given, unless all were chosen.
    pub(crate) fn listed(&self) -> Option<&[isize]> {
        self.0.as_deref()
    }

    /// The axes in their given order, checked against `ndim`.
    pub(crate) fn ordered(&self, op: &'static str, ndim: usize) -> Result<AxisList> {
        match self.listed() {
            Some(axes) => resolve_axes(op, axes, ndim),
            None => Ok((0..ndim).collect()),
        }
    }

    /// The axes in increasing order, checked against `ndim`.
    pub(crate) fn sorted(&self, op: &'static str, ndim: usize) -> Result<AxisList> {
        let mut axes = self.ordered(op, ndim)?;
        axes.sort_unstable();
        Ok(axes)
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self(None)
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes[..].into()
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        Some(axes).into()
    }
}

impl From<Option<&[isize]>> for Axes {
    fn from(axes: Option<&[isize]>) -> Self {
        Self(axes.map(Strides::from_slice))
    }
}
