//! Turning graphs into backend calls.
//!
//! [`eval`] walks the graph on the calling thread and [`async_eval`] on one background thread. There
//! is no global lock: a thread claims each node that it computes, and others wait for that node.

mod background;
mod checks;
mod claim;
mod executor;
mod fusion;
mod interrupt;
mod operands;
mod transfer;
mod views;
mod walk;

use smallvec::SmallVec;

pub(crate) use checks::Checks;
pub use executor::Executor;
pub use interrupt::set_interrupt_hook;
pub use operands::Operand;

use crate::{Array, Result, Stream, Tensor, ensure};

/// Computes `arrays` and waits for them.
pub fn eval<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Result<()> {
    eval_all(&arrays.into_iter().collect::<SmallVec<[_; 4]>>())
}

fn eval_all(arrays: &[&Array]) -> Result<()> {
    background::wait_unless(|| arrays.iter().all(|array| array.is_evaluated()))?;
    walk::compute(arrays)?;
    arrays.iter().try_for_each(|array| finish(array, |_| ()))
}

/// Starts computing `arrays` and returns. A failure is reported when the array is next used, and by
/// [`synchronize`].
pub fn async_eval<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Result<()> {
    let arrays: Vec<Array> = arrays.into_iter().cloned().collect();
    ensure!(
        !arrays.iter().any(Array::is_traced),
        "async_eval",
        "is not allowed inside a transform"
    );
    background::submit(arrays)
}

/// Waits for every [`async_eval`] so far and for the work queued on `stream`, and reports the first
/// failure of those evaluations since the last call.
pub fn synchronize(stream: Stream) -> Result<()> {
    background::wait_unless(|| false)?;
    stream.device().backend()?.synchronize(stream)?;
    background::take_failure()
}

/// Waits for an evaluated array's device and gives its value.
pub(crate) fn settle(array: &Array) -> Result<Tensor> {
    finish(array, Tensor::clone)
}

fn finish<T>(array: &Array, take: impl FnOnce(&Tensor) -> T) -> Result<T> {
    let state = array.state();
    let computed =
        state.outcome.as_ref().expect("the array was evaluated").as_ref().map_err(Clone::clone)?;
    if computed.tensor.device() == crate::Device::Cpu && computed.checks.is_empty() {
        return Ok(take(&computed.tensor));
    }
    let computed = computed.clone();
    drop(state);
    computed.tensor.device().backend()?.wait(computed.tensor.buffer())?;
    computed.checks.wait()?;
    Ok(take(&computed.tensor))
}
