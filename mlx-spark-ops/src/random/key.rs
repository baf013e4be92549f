//! Keys, and the implicit key of each thread.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};

use crate::prelude::*;

thread_local! {
    static STATE: RefCell<Option<Array>> = const { RefCell::new(None) };
}

/// Makes a key from a seed: two `uint32` words, the high one first.
pub fn key(seed: u64) -> Result<Array> {
    vector(&[(seed >> 32) as u32, seed as u32])
}

/// Restarts the calling thread's implicit sequence of keys from `seed`.
pub fn seed(seed: u64) -> Result<()> {
    set_state(key(seed)?)
}

/// The key from which the calling thread's next implicit key will be split.
///
/// A thread that has not called [`seed`] starts from the operating system's entropy.
pub fn state() -> Result<Array> {
    if let Some(state) = STATE.with_borrow(Clone::clone) {
        return Ok(state);
    }
    let fresh = key(RandomState::new().hash_one(0u8))?;
    STATE.set(Some(fresh.clone()));
    Ok(fresh)
}

/// Replaces the calling thread's [`state`], to resume a run or to trace through it.
pub fn set_state(state: Array) -> Result<()> {
    check_key("random.state", &state)?;
    STATE.set(Some(state));
    Ok(())
}

/// Derives `num` independent keys from `key`, as the rows of a `[num, 2]` array.
pub fn split(key: &Array, num: usize) -> Result<Array> {
    bits(&[num, 2], Some(key))
}

/// Uniformly random `uint32` words.
pub fn bits(shape: &[usize], key: Option<&Array>) -> Result<Array> {
    let key = key.cloned().map_or_else(next_key, Ok)?;
    check_key("random", &key)?;
    Spec::new(shape, Dtype::U32).validate("random")?;
    Array::apply(Kernel::RandomBits(shape.iter().product()), [&key])?.reshape(shape)
}

/// Advances the calling thread's [`state`] and returns the key split off from it.
pub fn next_key() -> Result<Array> {
    let pair = split(&state()?, 2)?;
    set_state(pick(&pair, 0, 0)?)?;
    pick(&pair, 0, 1)
}

fn check_key(op: &'static str, key: &Array) -> Result<()> {
    ensure!(
        key.dtype() == Dtype::U32 && key.shape() == [2],
        op,
        "a key is a uint32 array of shape [2], but got {} of shape {:?}",
        key.dtype(),
        key.shape()
    );
    Ok(())
}
