//! The argument checks that shape inference shares.

use crate::{Array, Dtype, Result, bail, ensure, error};

/// One application of a primitive, under the name that its errors carry.
#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub op: &'static str,
    pub inputs: &'a [Array],
}

impl<'a> Signature<'a> {
    pub fn exactly<const N: usize>(self) -> Result<&'a [Array; N]> {
        self.count(N)?;
        Ok(self.at_least()?.0)
    }

    pub fn at_least<const N: usize>(self) -> Result<(&'a [Array; N], &'a [Array])> {
        let given = self.inputs.len();
        let too_few = || error!(Value, self.op, "needs at least {N} arrays, got {given}");
        self.inputs.split_first_chunk().ok_or_else(too_few)
    }

    pub fn count(self, expected: usize) -> Result<()> {
        let given = self.inputs.len();
        ensure!(given == expected, self.op, "needs {expected} arrays, got {given}");
        Ok(())
    }

    pub fn same_dtype(self, arrays: &[Array]) -> Result<()> {
        for pair in arrays.windows(2) {
            let (a, b) = (pair[0].dtype(), pair[1].dtype());
            ensure!(a == b, self.op, "needs inputs of one dtype, got {a} and {b}");
        }
        Ok(())
    }

    /// Checks that the operation is defined on `array`'s dtype.
    pub fn dtype(self, array: &Array, allowed: impl FnOnce(Dtype) -> bool) -> Result<Dtype> {
        ensure!(allowed(array.dtype()), self.op, "is not defined for {} inputs", array.dtype());
        Ok(array.dtype())
    }

    /// The size of `axis`.
    pub fn axis(self, axis: usize, array: &Array) -> Result<usize> {
        match array.shape().get(axis) {
            Some(&size) => Ok(size),
            None => {
                bail!(Index, self.op, "axis {axis} is out of range for shape {:?}", array.shape())
            }
        }
    }

    /// Checks that `axes` increase and are below `rank`.
    pub fn sorted_axes(self, axes: &[usize], rank: usize) -> Result<()> {
        let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < rank);
        ensure!(valid, self.op, "{axes:?} are not increasing axes of {rank} dimensions");
        Ok(())
    }

    /// The shape of `array`, which must have `N` axes.
    pub fn dims<const N: usize>(self, name: &str, array: &Array) -> Result<[usize; N]> {
        let shape = array.shape();
        shape
            .try_into()
            .map_err(|_| error!(Value, self.op, "{name} needs {N} axes, got shape {shape:?}"))
    }

    /// The leading axes of `array` and its last `N`.
    pub fn tail<const N: usize>(self, array: &'a Array) -> Result<(&'a [usize], [usize; N])> {
        match array.shape().split_last_chunk() {
            Some((batch, last)) => Ok((batch, *last)),
            None => bail!(Value, self.op, "needs at least {N} axes, got shape {:?}", array.shape()),
        }
    }

    /// Checks that the input called `name` has exactly this shape and dtype.
    pub fn expect(self, name: &str, array: &Array, shape: &[usize], dtype: Dtype) -> Result<()> {
        ensure!(
            array.shape() == shape && array.dtype() == dtype,
            self.op,
            "{name} must be {dtype} of shape {shape:?}, got {} of shape {:?}",
            array.dtype(),
            array.shape()
        );
        Ok(())
    }
}
