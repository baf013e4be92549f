//! The order between the accesses of a launch, for finding races.
//!
//! A watched byte carries a stamp for its last write and one for its reads: when, and by which
//! thread. Time advances at barriers. Accesses by two threads are ordered only by a barrier between
//! them, or by `__syncwarp` if they share a warp; running in lockstep does not count.

use super::registers::LANES;
use crate::fault::{Result, ensure};

/// A time and a thread. Zero stands for no access.
pub type Stamp = u32;

const THREAD: Stamp = 0x3ff;
const WARP: Stamp = 0x3e0;
/// The stamp stands for several threads.
const MANY_LANES: Stamp = 1 << 10;
/// The stamp stands for threads of several warps.
const MANY_WARPS: Stamp = 1 << 11;
pub const ATOMIC: Stamp = 1 << 12;
/// One step of time, which fills the rest of a stamp.
const TICK: Stamp = 1 << 13;

#[derive(Default)]
pub struct Clock {
    /// When this block started.
    started: Stamp,
    /// When the last barrier ended.
    barrier: Stamp,
    /// When each warp last synchronised.
    warps: [Stamp; 32],
}

impl Clock {
    /// Whether the next block should get a new clock, and all stamps be erased.
    pub fn is_running_out(&self) -> bool {
        self.warps.iter().any(|&time| time > Stamp::MAX / 4)
    }

    pub fn start_block(&mut self) -> Result {
        self.sync_block()?;
        self.started = self.barrier;
        Ok(())
    }

    pub fn sync_block(&mut self) -> Result {
        self.barrier = later(self.warps.into_iter().fold(0, Stamp::max))?;
        self.warps.fill(self.barrier);
        Ok(())
    }

    pub fn sync_warp(&mut self, warp: usize) -> Result {
        self.warps[warp] = later(self.warps[warp])?;
        Ok(())
    }

    #[inline(always)]
    pub fn observer(&self, thread: usize) -> Observer {
        Observer {
            thread: thread as Stamp,
            started: self.started,
            barrier: self.barrier,
            now: self.warps[thread / LANES % 32],
        }
    }
}

fn later(time: Stamp) -> Result<Stamp> {
    ensure!(
        time < Stamp::MAX - 2 * TICK,
        Timeout,
        "one block passed more barriers than the simulator can count"
    );
    Ok(time + TICK)
}

/// One thread's view of time.
#[derive(Clone, Copy)]
pub struct Observer {
    thread: Stamp,
    started: Stamp,
    barrier: Stamp,
    now: Stamp,
}

impl Observer {
    /// The stamp of an access by this thread alone.
    #[inline(always)]
    pub fn stamp(self) -> Stamp {
        self.now | self.thread
    }

    /// Whether a stamp is older than this block.
    #[inline(always)]
    pub fn is_foreign(self, stamp: Stamp) -> bool {
        stamp < self.started
    }

    #[inline(always)]
    fn races_across_warps(self, stamp: Stamp) -> bool {
        (stamp >= self.barrier) & ((stamp ^ self.thread) & (WARP | MANY_WARPS) != 0)
    }

    /// Whether a stamp is of another thread of this block, with nothing to order it before now.
    #[inline(always)]
    pub fn races(self, stamp: Stamp) -> bool {
        self.races_across_warps(stamp)
            | (stamp >= self.now) & (stamp & (THREAD | MANY_LANES) != self.thread)
    }

    /// The stamp that stands for an earlier one and for an access by this thread.
    #[inline(always)]
    pub fn join(self, stamp: Stamp) -> Stamp {
        let warps = if self.races_across_warps(stamp) { MANY_WARPS } else { 0 };
        let lanes = if self.races(stamp) { MANY_LANES } else { 0 };
        self.stamp() | warps | lanes
    }

    /// Says how an access races with an `earlier` kind of access that left `stamp`.
    pub fn describe_race(self, access: &str, earlier: &str, stamp: Stamp) -> String {
        let others = if stamp & MANY_LANES == 0 { "" } else { " and others" };
        if self.is_foreign(stamp) {
            format!("{access} of bytes with a {earlier} by another block")
        } else {
            format!(
                "{access} with no barrier since a {earlier} by thread {}{others}",
                stamp & THREAD
            )
        }
    }
}

/// The first stamp that passes a test. The usual case, that none does, is vectorised.
#[inline(always)]
pub fn find(stamps: &[Stamp], test: impl Fn(Stamp) -> bool) -> Option<Stamp> {
    let any = stamps.iter().fold(false, |found, &stamp| found | test(stamp));
    if any { stamps.iter().copied().find(|&stamp| test(stamp)) } else { None }
}
