//! A block's shared memory, and the detection of races on it.
//!
//! Each byte carries a stamp for its last write and one for its reads: when, and by which thread.
//! Time advances at barriers. Two accesses by different threads are ordered only by a barrier
//! between them, or by `__syncwarp` if they share a warp; running in lockstep does not count.

use std::ops::Range;

use super::registers::LANES;
use crate::fault::{Fault, Result, ensure, fault};

const THREAD: u32 = 0x3ff;
const WARP: u32 = 0x3e0;
/// The stamp stands for several threads of one warp.
const MANY_LANES: u32 = 1 << 10;
/// The stamp stands for threads of several warps.
const MANY_WARPS: u32 = 1 << 11;
const ATOMIC: u32 = 1 << 12;
/// One step of time, which fills the rest of a stamp.
const TICK: u32 = 1 << 13;
/// The write stamp of bytes that a `cp.async` has yet to deliver. It is ordered before nothing.
const IN_FLIGHT: u32 = !ATOMIC;

#[derive(Default)]
pub struct Shared {
    bytes: Vec<u8>,
    writes: Vec<u32>,
    reads: Vec<u32>,
    variables: Vec<Range<usize>>,
    /// When this block started. Older stamps were left by other blocks.
    started: u32,
    /// When the last barrier ended.
    barrier: u32,
    /// When each warp last synchronised.
    warp_times: [u32; 32],
}

/// One thread's view of time.
#[derive(Clone, Copy)]
struct Observer {
    thread: u32,
    barrier: u32,
    now: u32,
}

impl Observer {
    /// Whether a stamp may be of another warp since the last barrier.
    #[inline(always)]
    fn races_across_warps(self, stamp: u32) -> bool {
        (stamp >= self.barrier) & ((stamp ^ self.thread) & (WARP | MANY_WARPS) != 0)
    }

    #[inline(always)]
    fn races(self, stamp: u32) -> bool {
        self.races_across_warps(stamp)
            | (stamp >= self.now) & (stamp & (THREAD | MANY_LANES) != self.thread)
    }

    /// The stamp that stands for an earlier one and for an access by this thread.
    #[inline(always)]
    fn join(self, stamp: u32) -> u32 {
        let warps = if self.races_across_warps(stamp) { MANY_WARPS } else { 0 };
        let lanes = if self.races(stamp) { MANY_LANES } else { 0 };
        self.now | self.thread | warps | lanes
    }
}

/// Whether any stamp passes a test, without the early exit that would stop vectorisation.
#[inline(always)]
fn any(stamps: &[u32], test: impl Fn(u32) -> bool) -> bool {
    stamps.iter().fold(false, |found, &stamp| found | test(stamp))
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

    /// Starts a block, for which nothing has been written yet.
    pub fn start_block(&mut self) -> Result {
        if self.warp_times.iter().any(|&time| time > u32::MAX / 4) {
            self.writes.fill(0);
            self.reads.fill(0);
            self.warp_times.fill(0);
        }
        self.sync_block()?;
        self.started = self.barrier;
        Ok(())
    }

    pub fn sync_block(&mut self) -> Result {
        self.barrier = later(self.warp_times.into_iter().fold(0, u32::max))?;
        self.warp_times.fill(self.barrier);
        Ok(())
    }

    pub fn sync_warp(&mut self, warp: usize) -> Result {
        self.warp_times[warp] = later(self.warp_times[warp])?;
        Ok(())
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
    fn observer(&self, thread: usize) -> Observer {
        Observer {
            thread: thread as u32,
            barrier: self.barrier,
            now: self.warp_times[thread / LANES % 32],
        }
    }

    #[inline(always)]
    pub fn read(&mut self, thread: usize, address: usize, value: &mut [u8]) -> Result {
        let (me, span, started) =
            (self.observer(thread), address..address + value.len(), self.started);
        let suspect = |stamp| (stamp < started) | me.races(stamp);
        if any(&self.writes[span.clone()], suspect) {
            return Err(self.explain("read", "write", &self.writes[span], suspect));
        }
        self.reads[span.clone()].iter_mut().for_each(|stamp| *stamp = me.join(*stamp));
        value.copy_from_slice(&self.bytes[span]);
        Ok(())
    }

    #[inline(always)]
    pub fn write(&mut self, thread: usize, address: usize, value: &[u8]) -> Result {
        let (me, span) = (self.observer(thread), address..address + value.len());
        self.check_no_readers(me, span.clone())?;
        let mut stamp = me.now | me.thread;
        if any(&self.writes[span.clone()], |stamp| me.races(stamp)) {
            // Threads may all store one value, such as a flag: every order gives the same result.
            if self.bytes[span.clone()] != *value || self.writes[span.clone()].contains(&IN_FLIGHT)
            {
                return Err(
                    self.explain("write", "write", &self.writes[span], |stamp| me.races(stamp))
                );
            }
            stamp |= me.join(self.writes[address]) & MANY_LANES;
        }
        self.writes[span.clone()].fill(stamp);
        self.bytes[span].copy_from_slice(value);
        Ok(())
    }

    /// Bytes for an atomic update, which races only with accesses that are not atomic.
    pub fn update(&mut self, thread: usize, span: Range<usize>) -> Result<&mut [u8]> {
        let me = self.observer(thread);
        self.check_no_readers(me, span.clone())?;
        let suspect = |stamp| stamp < self.started || stamp & ATOMIC == 0 && me.races(stamp);
        if any(&self.writes[span.clone()], suspect) {
            return Err(self.explain("atomic update", "write", &self.writes[span], suspect));
        }
        self.writes[span.clone()].iter_mut().for_each(|stamp| *stamp = me.join(*stamp) | ATOMIC);
        Ok(&mut self.bytes[span])
    }

    /// Makes bytes that were just written unusable until [`Self::deliver`].
    pub fn hold(&mut self, span: Range<usize>) {
        self.writes[span].fill(IN_FLIGHT);
    }

    /// Completes an asynchronous copy, as a write by `thread` at this moment.
    pub fn deliver(&mut self, thread: usize, span: Range<usize>) {
        let me = self.observer(thread);
        self.writes[span].fill(me.now | me.thread);
    }

    #[inline(always)]
    fn check_no_readers(&self, me: Observer, span: Range<usize>) -> Result {
        let (reads, suspect) = (&self.reads[span], |stamp| me.races(stamp));
        if any(reads, suspect) {
            Err(self.explain("write", "read", reads, suspect))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn explain(
        &self,
        access: &str,
        earlier: &str,
        stamps: &[u32],
        suspect: impl Fn(u32) -> bool,
    ) -> Fault {
        let stamp = stamps.iter().copied().find(|&stamp| suspect(stamp)).unwrap_or_default();
        if stamp == IN_FLIGHT {
            fault!(LaunchFailed, "{access} of shared memory whose cp.async has not been waited for")
        } else if stamp < self.started {
            fault!(LaunchFailed, "{access} of unwritten shared memory")
        } else {
            let others = if stamp & (MANY_LANES | MANY_WARPS) == 0 { "" } else { " and others" };
            let thread = stamp & THREAD;
            fault!(
                LaunchFailed,
                "shared-memory race: {access} with no barrier since a {earlier} by thread {thread}{others}"
            )
        }
    }
}

fn later(time: u32) -> Result<u32> {
    ensure!(
        time < u32::MAX - 2 * TICK,
        Timeout,
        "one block passed more barriers than the simulator can count"
    );
    Ok(time + TICK)
}
