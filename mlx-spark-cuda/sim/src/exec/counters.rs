//! What a launch did, in the units that decide its speed on hardware.

use super::registers::{LANES, Mask, lanes_in};

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;

/// Traffic in one direction between the threads and global memory.
#[derive(Default)]
pub struct Traffic {
    /// The distinct bytes of each warp's request.
    bytes: u64,
    /// The part of `bytes` that moved 16 at a time.
    vector_bytes: u64,
    /// The distinct 32-byte sectors of each warp's request.
    sectors: u64,
}

impl Traffic {
    pub fn record(&mut self, addresses: &[u64; LANES], mask: Mask, len: usize) {
        let mut units: Vec<u64> = lanes_in(mask).map(|lane| addresses[lane]).collect();
        units.sort_unstable();
        units.dedup();
        let bytes = (units.len() * len) as u64;
        self.bytes += bytes;
        self.vector_bytes += if len == 16 { bytes } else { 0 };
        units.dedup_by_key(|address| *address / SECTOR_BYTES);
        self.sectors += units.len() as u64;
    }
}

/// The counts of one launch. Instructions and requests are those of whole warps.
#[derive(Default)]
pub struct Counters {
    pub instructions: u64,
    pub matrix_instructions: u64,
    pub async_copies: u64,
    pub read: Traffic,
    pub written: Traffic,
    shared_requests: u64,
    /// The passes through the banks beyond those that the size of each request needs.
    bank_conflicts: u64,
}

impl Counters {
    /// Counts a request to shared memory, which serves 128 bytes' worth of lanes at a time.
    pub fn record_shared(&mut self, addresses: &[u64; LANES], mask: Mask, len: usize) {
        self.shared_requests += 1;
        let together = BANKS / len.div_ceil(4);
        for first in (0..LANES).step_by(together) {
            let group = mask & (Mask::MAX >> (LANES - together)) << first;
            // Accesses are aligned, so two collide in all their banks if they do in the first.
            let mut words: Vec<u64> = lanes_in(group).map(|lane| addresses[lane] / 4).collect();
            words.sort_unstable();
            words.dedup();
            let mut depths = [0u64; BANKS];
            words.into_iter().for_each(|word| depths[word as usize % BANKS] += 1);
            self.bank_conflicts += depths.into_iter().fold(1, u64::max) - 1;
        }
    }

    /// Each count with its name.
    pub fn fields(&self) -> [(&'static str, u64); 11] {
        [
            ("instructions", self.instructions),
            ("matrix_instructions", self.matrix_instructions),
            ("async_copies", self.async_copies),
            ("read_bytes", self.read.bytes),
            ("read_vector_bytes", self.read.vector_bytes),
            ("read_sectors", self.read.sectors),
            ("written_bytes", self.written.bytes),
            ("written_vector_bytes", self.written.vector_bytes),
            ("written_sectors", self.written.sectors),
            ("shared_requests", self.shared_requests),
            ("bank_conflicts", self.bank_conflicts),
        ]
    }
}
