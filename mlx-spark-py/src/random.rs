//! `random.state`.

use mlx_spark_ops::random;
use pyo3::prelude::*;

use crate::array::PyArray;
use crate::error::{Result, raise};

/// The implicit key of whichever thread uses it, as a list of one array.
///
/// Pass it in the `inputs` and `outputs` of `compile` to draw new numbers on each call.
#[pyclass(name = "_RandomState", module = "mlx_spark.core.random", frozen, sequence)]
pub struct RandomState;

#[pymethods]
impl RandomState {
    fn __len__(&self) -> usize {
        1
    }

    fn __getitem__(&self, index: isize) -> Result<PyArray> {
        check(index)?;
        Ok(random::state()?.into())
    }

    fn __setitem__(&self, index: isize, key: &Bound<'_, PyArray>) -> Result<()> {
        check(index)?;
        Ok(random::set_state(key.get().array())?)
    }
}

fn check(index: isize) -> Result<()> {
    if !matches!(index, 0 | -1) {
        raise!(PyIndexError, "[random.state] there is one key, and none at index {index}");
    }
    Ok(())
}
