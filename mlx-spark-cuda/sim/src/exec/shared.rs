//! A block's shared memory, with its checks for bounds, unwritten reads and races.

use std::ops::Range;

use super::clock::{ATOMIC, Observer, Stamp, find};
use crate::fault::{Fault, Result, fault};

/// The write stamp of bytes that a `cp.async` has yet to deliver. It is ordered before nothing.
const IN_FLIGHT: Stamp = !ATOMIC;

/// What other blocks left behind counts as unwritten, so nothing is cleared between blocks.
#[derive(Default)]
pub struct Shared {
    bytes: Vec<u8>,
    writes: Vec<Stamp>,
    reads: Vec<Stamp>,
    variables: Vec<Range<usize>>,
}

impl Shared {
    /// Sets the address ranges that the blocks of a launch may use.
    pub fn lay_out(&mut self, variables: impl Iterator<Item = Range<usize>>) {
        self.variables = variables.filter(|variable| !variable.is_empty()).collect();
        let len =
            self.variables.iter().map(|variable| variable.end).fold(self.bytes.len(), usize::max);
        self.bytes.resize(len, 0);
        self.writes.resize(len, 0);
        self.reads.resize(len, 0);
    }

    pub fn erase_stamps(&mut self) {
        self.writes.fill(0);
        self.reads.fill(0);
    }

    /// The variable that holds all of `len` bytes at `address`.
    #[inline(always)]
    pub fn variable(&self, address: usize, len: usize) -> Result<Range<usize>> {
        let found = self
            .variables
            .iter()
            .find(|variable| variable.start <= address && address + len <= variable.end);
        found.cloned().ok_or_else(|| self.out_of_bounds(address, len))
    }

    #[cold]
    fn out_of_bounds(&self, address: usize, len: usize) -> Fault {
        match self
            .variables
            .iter()
            .min_by_key(|v| v.start.abs_diff(address).min(v.end.abs_diff(address)))
        {
            Some(near) => {
                let (offset, size) = (address as i64 - near.start as i64, near.len());
                fault!(
                    IllegalAddress,
                    "out of bounds: {len} bytes at byte {offset} of a shared array of {size}"
                )
            }
            None => fault!(IllegalAddress, "out of bounds: the launch has no shared memory"),
        }
    }

    #[inline(always)]
    pub fn read(&mut self, me: Observer, address: usize, value: &mut [u8]) -> Result {
        let span = address..address + value.len();
        if let Some(stamp) =
            find(&self.writes[span.clone()], |stamp| me.is_foreign(stamp) | me.races(stamp))
        {
            return Err(explain(me, "read", "write", stamp));
        }
        self.reads[span.clone()].iter_mut().for_each(|stamp| *stamp = me.join(*stamp));
        value.copy_from_slice(&self.bytes[span]);
        Ok(())
    }

    #[inline(always)]
    pub fn write(&mut self, me: Observer, address: usize, value: &[u8]) -> Result {
        let span = address..address + value.len();
        self.check_no_readers(me, span.clone())?;
        // Threads may all store one value, such as a flag: every order gives the same result.
        if let Some(stamp) = find(&self.writes[span.clone()], |stamp| me.races(stamp))
            && (stamp == IN_FLIGHT || self.bytes[span.clone()] != *value)
        {
            return Err(explain(me, "write", "write", stamp));
        }
        self.writes[span.clone()].fill(me.stamp());
        self.bytes[span].copy_from_slice(value);
        Ok(())
    }

    /// Bytes for an atomic update, which races only with accesses that are not atomic.
    pub fn update(&mut self, me: Observer, span: Range<usize>) -> Result<&mut [u8]> {
        self.check_no_readers(me, span.clone())?;
        if let Some(stamp) = find(&self.writes[span.clone()], |stamp| {
            me.is_foreign(stamp) || stamp & ATOMIC == 0 && me.races(stamp)
        }) {
            return Err(explain(me, "atomic update", "write", stamp));
        }
        self.writes[span.clone()].iter_mut().for_each(|stamp| *stamp = me.join(*stamp) | ATOMIC);
        Ok(&mut self.bytes[span])
    }

    /// Makes bytes that were just written unusable until [`Self::deliver`].
    pub fn hold(&mut self, span: Range<usize>) {
        self.writes[span].fill(IN_FLIGHT);
    }

    /// Completes an asynchronous copy, as a write at this moment.
    pub fn deliver(&mut self, me: Observer, span: Range<usize>) {
        self.writes[span].fill(me.stamp());
    }

    #[inline(always)]
    fn check_no_readers(&self, me: Observer, span: Range<usize>) -> Result {
        find(&self.reads[span], |stamp| me.races(stamp))
            .map_or(Ok(()), |stamp| Err(explain(me, "write", "read", stamp)))
    }
}

#[cold]
fn explain(me: Observer, access: &str, earlier: &str, stamp: Stamp) -> Fault {
    if stamp == IN_FLIGHT {
        fault!(LaunchFailed, "{access} of shared memory whose cp.async has not been waited for")
    } else if me.is_foreign(stamp) {
        fault!(LaunchFailed, "{access} of unwritten shared memory")
    } else {
        fault!(LaunchFailed, "shared-memory race: {}", me.describe_race(access, earlier, stamp))
    }
}
