//! Races on global memory within one launch.
//!
//! An allocation is watched from the launch's first write to it, so weights and other inputs cost
//! nothing. No barrier orders two blocks. An atomic counts as a read: it races with plain writes
//! only, since a compare-and-swap loop starts from a plain read.

use std::collections::BTreeMap;

use super::clock::{Observer, Stamp, find};
use crate::fault::{Result, fault};

/// No aligned access crosses a page.
const PAGE_BYTES: usize = 512;
/// Past this many pages, which take 256 MiB of stamps, the older accesses are forgotten.
const PAGE_LIMIT: usize = 1 << 16;

struct Page {
    writes: [Stamp; PAGE_BYTES],
    reads: [Stamp; PAGE_BYTES],
}

#[derive(Default)]
pub struct Watch {
    /// The starts of the allocations that have been written.
    allocations: Vec<u64>,
    pages: Vec<Page>,
    /// Each page's place in `pages`, by its number.
    places: BTreeMap<u64, usize>,
    /// The entry of `places` that was used last.
    recent: Option<(u64, usize)>,
}

/// Whether a stamp is of another block or of an unordered thread.
#[inline(always)]
fn races(me: Observer, stamp: Stamp) -> bool {
    (stamp != 0) & me.is_foreign(stamp) | me.races(stamp)
}

#[inline(always)]
fn check(me: Observer, access: &str, earlier: &str, stamps: &[Stamp]) -> Result {
    let race = |stamp| {
        Err(fault!(
            LaunchFailed,
            "global-memory race: {}",
            me.describe_race(access, earlier, stamp)
        ))
    };
    find(stamps, |stamp| races(me, stamp)).map_or(Ok(()), race)
}

impl Watch {
    pub fn forget(&mut self) {
        self.allocations.clear();
        self.pages.clear();
        self.places.clear();
        self.recent = None;
    }

    /// Whether an access to the allocation at `start` must be checked.
    #[inline(always)]
    pub fn covers(&mut self, start: u64, is_write: bool) -> bool {
        if self.pages.len() > PAGE_LIMIT {
            self.forget();
        }
        let is_known = self.allocations.contains(&start);
        self.allocations.extend((is_write && !is_known).then_some(start));
        is_write || is_known
    }

    /// The write stamps and the read stamps of an aligned access.
    #[inline(always)]
    fn stamps(&mut self, address: u64, len: usize) -> (&mut [Stamp], &mut [Stamp]) {
        let (number, offset) = (address / PAGE_BYTES as u64, address as usize % PAGE_BYTES);
        let place = self
            .recent
            .filter(|recent| recent.0 == number)
            .map_or_else(|| self.turn_to(number), |recent| recent.1);
        let Page { writes, reads } = &mut self.pages[place];
        (&mut writes[offset..offset + len], &mut reads[offset..offset + len])
    }

    fn turn_to(&mut self, number: u64) -> usize {
        let place = *self.places.entry(number).or_insert(self.pages.len());
        if place == self.pages.len() {
            self.pages.push(Page { writes: [0; PAGE_BYTES], reads: [0; PAGE_BYTES] });
        }
        self.recent = Some((number, place));
        place
    }

    #[inline(always)]
    pub fn read(&mut self, me: Observer, address: u64, len: usize) -> Result {
        let (writes, reads) = self.stamps(address, len);
        check(me, "read", "write", writes)?;
        // Another block's stamp is kept, since nothing will ever be ordered after it.
        reads.iter_mut().for_each(|stamp| {
            *stamp = if *stamp != 0 && me.is_foreign(*stamp) { *stamp } else { me.join(*stamp) }
        });
        Ok(())
    }

    /// Threads may all store one value, so only a write that `changes` the bytes races with another.
    #[inline(always)]
    pub fn write(&mut self, me: Observer, address: u64, len: usize, changes: bool) -> Result {
        let (writes, reads) = self.stamps(address, len);
        check(me, "write", "read", reads)?;
        if changes {
            check(me, "write", "write", writes)?;
        }
        writes.fill(me.stamp());
        Ok(())
    }
}
