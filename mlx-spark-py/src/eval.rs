//! Evaluation, with the GIL released and Ctrl-C heard.

use mlx_spark_array::{Error, ErrorKind, Stream};
use pyo3::prelude::*;

use crate::array::PyArray;
use crate::call::Rest;
use crate::error::Result;
use crate::tree;

/// Runs work of the core that may compute or wait, while other Python threads run.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> mlx_spark_array::Result<T> + Send,
) -> Result<T> {
    Ok(py.detach(work)?)
}

/// Runs Python's signal handlers in the middle of an evaluation. Their exception stops it.
pub fn check_signals() -> mlx_spark_array::Result<()> {
    let stopped =
        |cause| Error::new(ErrorKind::Interrupted, "eval", "stopped by a signal").caused_by(cause);
    Python::try_attach(|py| py.check_signals().map_err(stopped)).unwrap_or(Ok(()))
}

/// Computes every array in the arguments, which may nest in lists, tuples and dicts.
///
/// Ctrl-C stops it between two kernels, and what was not computed stays pending.
pub fn eval(args: Rest<'_>) -> Result<()> {
    if args.len() == 1
        && let Ok(only) = args.get_borrowed_item(0)?.cast_exact::<PyArray>()
    {
        let array = only.get().array();
        return detached(args.py(), || array.eval());
    }
    let arrays = tree::arrays(&args)?;
    detached(args.py(), || mlx_spark_array::eval(&arrays))
}

/// Starts computing every array in the arguments and returns at once.
///
/// A failure is raised when the array is next used, and by `synchronize`.
pub fn async_eval(args: Rest<'_>) -> Result<()> {
    let arrays = tree::arrays(&args)?;
    detached(args.py(), || mlx_spark_array::async_eval(&arrays))
}

/// Waits for the work that has been started on `stream`, or on the default stream.
pub fn synchronize(py: Python<'_>, stream: Option<Stream>) -> Result<()> {
    let stream = stream.unwrap_or_else(Stream::current);
    detached(py, || mlx_spark_array::synchronize(stream))
}

/// Waits for the work on every stream. Streams last as long as the process, so none is freed.
pub fn clear_streams(py: Python<'_>) -> Result<()> {
    let mut streams = Stream::all().into_iter().filter(|stream| stream.device().is_available());
    streams.try_for_each(|stream| synchronize(py, Some(stream)))
}
