//! Device memory and pinned host memory.
//!
//! Device addresses are made up, so the host cannot read them, and are never used twice, so a stale
//! pointer always faults. Each byte has a bit that says whether it has been written.

use std::collections::VecDeque;
use std::ops::Range;

use crate::fault::{Fault, Result, ensure, fault};

const FIRST_ADDRESS: u64 = 0x2000_0000_0000;
/// All that `cuMemAlloc` promises.
const DEVICE_ALIGNMENT: u64 = 256;
const HOST_ALIGNMENT: usize = 4096;
/// The unmapped gap between allocations.
const GUARD_BYTES: u64 = 1 << 20;
/// How many freed allocations are remembered, to name them in a fault.
const FREED_HISTORY: usize = 4096;
/// What a copy to the host shows of unwritten memory: a NaN in every float format.
const POISON: u8 = 0xff;

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Device,
    PinnedHost,
}

/// One live allocation.
pub struct Allocation {
    pub start: u64,
    pub len: usize,
    pub place: Place,
    /// Empty until first touched, so that tests can allocate more than the host has.
    storage: Vec<u8>,
    /// The padding ahead of the first byte in `storage`.
    skip: usize,
    /// A bit for each byte, so an aligned access of up to 16 bytes needs one word.
    written: Vec<u16>,
}

impl Allocation {
    /// The bytes, and the bits that say which have been written.
    #[inline]
    pub fn contents(&mut self) -> (&mut [u8], &mut [u16]) {
        if self.storage.is_empty() {
            self.storage = vec![0; self.len];
            self.written = vec![0; self.len.div_ceil(16)];
        }
        (&mut self.storage[self.skip..][..self.len], &mut self.written)
    }

    /// The fault for reading the unwritten byte at `offset`.
    pub fn unwritten(&self, offset: usize) -> Fault {
        fault!(
            LaunchFailed,
            "read of unwritten global memory at byte {offset} of an allocation of {}",
            self.len
        )
    }
}

/// The word and the bits in it for each part of a range of bytes.
fn words(bytes: Range<usize>) -> impl Iterator<Item = (usize, u16)> {
    (bytes.start / 16..bytes.end.div_ceil(16)).map(move |word| {
        let below = |byte: usize| ((1u32 << byte.saturating_sub(word * 16).min(16)) - 1) as u16;
        (word, below(bytes.end) & !below(bytes.start))
    })
}

/// The offsets of the unwritten bytes in a range.
fn unwritten(written: &[u16], bytes: Range<usize>) -> impl Iterator<Item = usize> {
    let missing = words(bytes)
        .map(|(word, bits)| (word, bits & !written[word]))
        .filter(|(_, bits)| *bits != 0);
    missing.flat_map(|(word, bits)| {
        (0..16).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word * 16 + bit)
    })
}

/// All memory that a kernel can reach through a global address.
pub struct Memory {
    /// Sorted by address.
    live: Vec<Allocation>,
    freed: VecDeque<Range<u64>>,
    next_address: u64,
    /// Whether reading an unwritten byte is a fault.
    pub checks_reads: bool,
}

impl Memory {
    pub fn new(checks_reads: bool) -> Self {
        Self { live: Vec::new(), freed: VecDeque::new(), next_address: FIRST_ADDRESS, checks_reads }
    }

    /// The bytes that are allocated in one place.
    pub fn used(&self, place: Place) -> u64 {
        self.live.iter().filter(|a| a.place == place).map(|a| a.len as u64).sum()
    }

    /// Allocates `len` bytes, which must be more than none.
    pub fn allocate(&mut self, len: usize, place: Place) -> u64 {
        let mut allocation =
            Allocation { start: 0, len, place, storage: Vec::new(), skip: 0, written: Vec::new() };
        if place == Place::Device {
            allocation.start =
                self.next_address.next_multiple_of(2 * DEVICE_ALIGNMENT) + DEVICE_ALIGNMENT;
            self.next_address = allocation.start + len as u64 + GUARD_BYTES;
        } else {
            // The host's own writes cannot be seen, so all of it counts as written.
            allocation.written = vec![u16::MAX; len.div_ceil(16)];
            allocation.storage = vec![0; len + HOST_ALIGNMENT];
            let address = allocation.storage.as_mut_ptr().expose_provenance();
            allocation.skip = address.next_multiple_of(HOST_ALIGNMENT) - address;
            allocation.start = (address + allocation.skip) as u64;
        }
        let start = allocation.start;
        self.live.insert(self.live.partition_point(|a| a.start < start), allocation);
        start
    }

    pub fn free(&mut self, address: u64, place: Place) -> Result {
        let index = self
            .live
            .binary_search_by_key(&address, |a| a.start)
            .ok()
            .filter(|&i| self.live[i].place == place);
        let index = index.ok_or_else(|| {
            fault!(InvalidValue, "{address:#x} does not start a live {place:?} allocation")
        })?;
        self.freed.truncate(FREED_HISTORY);
        self.freed.push_front(address..address + self.live.remove(index).len as u64);
        Ok(())
    }

    fn index(&self, address: u64) -> Option<usize> {
        let index = self.live.partition_point(|a| a.start <= address).checked_sub(1)?;
        (address - self.live[index].start < self.live[index].len as u64).then_some(index)
    }

    /// Where `address` lives, if it is allocated.
    pub fn place(&self, address: u64) -> Option<Place> {
        self.index(address).map(|index| self.live[index].place)
    }

    /// The allocation that holds all of `len` bytes at `address`, and their offset in it.
    #[inline]
    pub fn find(&mut self, address: u64, len: usize) -> Result<(&mut Allocation, usize)> {
        let found =
            self.index(address).map(|index| (index, (address - self.live[index].start) as usize));
        match found {
            Some((index, offset)) if len <= self.live[index].len - offset => {
                Ok((&mut self.live[index], offset))
            }
            _ => Err(self.explain(address, len)),
        }
    }

    #[cold]
    fn explain(&self, address: u64, len: usize) -> Fault {
        if self.index(address).is_none() && self.freed.iter().any(|range| range.contains(&address))
        {
            return fault!(IllegalAddress, "use after free: {len} bytes at {address:#x}");
        }
        let distance = |a: &&Allocation| {
            a.start.saturating_sub(address).max(address.saturating_sub(a.start + a.len as u64))
        };
        match self.live.iter().min_by_key(distance).filter(|a| distance(a) < GUARD_BYTES) {
            Some(near) => {
                let offset = address.wrapping_sub(near.start) as i64;
                fault!(
                    IllegalAddress,
                    "out of bounds: {len} bytes at byte {offset} of an allocation of {}",
                    near.len
                )
            }
            None => fault!(
                IllegalAddress,
                "out of bounds: {len} bytes at {address:#x}, which is near no allocation"
            ),
        }
    }

    /// Bytes that are about to be computed with, and so must have been written.
    pub fn read(&mut self, address: u64, len: usize) -> Result<&[u8]> {
        let checks_reads = self.checks_reads;
        let (allocation, offset) = self.find(address, len)?;
        let first_unwritten = unwritten(allocation.contents().1, offset..offset + len).next();
        match first_unwritten {
            Some(offset) if checks_reads => Err(allocation.unwritten(offset)),
            _ => Ok(&allocation.contents().0[offset..][..len]),
        }
    }

    /// Bytes that the caller will overwrite.
    pub fn write(&mut self, address: u64, len: usize) -> Result<&mut [u8]> {
        let (allocation, offset) = self.find(address, len)?;
        let (bytes, written) = allocation.contents();
        words(offset..offset + len).for_each(|(word, bits)| written[word] |= bits);
        Ok(&mut bytes[offset..][..len])
    }

    /// A copy for the host. Copying padding is harmless, so unwritten bytes are only poisoned.
    pub fn snapshot(&mut self, address: u64, len: usize) -> Result<Vec<u8>> {
        let checks_reads = self.checks_reads;
        let (allocation, offset) = self.find(address, len)?;
        let (bytes, written) = allocation.contents();
        let mut copy = bytes[offset..][..len].to_vec();
        if checks_reads {
            unwritten(written, offset..offset + len).for_each(|byte| copy[byte - offset] = POISON);
        }
        Ok(copy)
    }

    /// Copies between allocations. On the device, what was unwritten stays so.
    pub fn copy(&mut self, to: u64, from: u64, len: usize) -> Result {
        ensure!(
            to.abs_diff(from) >= len as u64,
            InvalidValue,
            "the source and the destination of a copy overlap"
        );
        let bytes = self.snapshot(from, len)?;
        self.write(to, len)?.copy_from_slice(&bytes);
        if self.checks_reads && self.place(to) == Some(Place::Device) {
            let (source, start) = self.find(from, len)?;
            let holes: Vec<usize> = unwritten(source.contents().1, start..start + len).collect();
            let (destination, offset) = self.find(to, len)?;
            let written = destination.contents().1;
            holes
                .into_iter()
                .map(|hole| hole - start + offset)
                .for_each(|byte| written[byte / 16] &= !(1 << (byte % 16)));
        }
        Ok(())
    }
}
