//! What a launch did, in the units that decide its speed on hardware.

use std::collections::{BTreeMap, HashSet};

use super::registers::{LANES, Mask, Slot, lanes_in};

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;

/// A warp's request to one memory: which lanes move `len` bytes, and where.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub addresses: &'a [u64; LANES],
    pub mask: Mask,
    pub len: usize,
}

impl Request<'_> {
    /// The distinct units of `unit` bytes in which the accesses of `lanes` start.
    fn units(self, lanes: Mask, unit: u64) -> Vec<u64> {
        let mut units: Vec<u64> =
            lanes_in(self.mask & lanes).map(|lane| self.addresses[lane] / unit).collect();
        units.sort_unstable();
        units.dedup();
        units
    }

    pub fn distinct_bytes(self) -> u64 {
        (self.units(Mask::MAX, 1).len() * self.len) as u64
    }
}

/// Traffic in one direction between the threads and one allocation.
#[derive(Default)]
struct Traffic {
    /// The distinct bytes of each request.
    bytes: u64,
    /// The part of `bytes` that moved 16 at a time.
    vector_bytes: u64,
    /// The distinct sectors of each request.
    sectors: u64,
    /// The sectors of all requests together.
    footprint: HashSet<u64>,
}

impl Traffic {
    fn counts(&self) -> [u64; 4] {
        [self.bytes, self.vector_bytes, self.sectors, self.footprint.len() as u64]
    }
}

/// The counts of one launch. Instructions and requests are those of whole warps.
#[derive(Default)]
pub struct Counters {
    pub instructions: u64,
    pub matrix_instructions: u64,
    pub async_copies: u64,
    /// The most that any block's warps had in flight, each at its own peak.
    pub bytes_in_flight: u64,
    /// Reads and writes, by the start and the size of their allocation.
    global: BTreeMap<(u64, usize), [Traffic; 2]>,
    shared_requests: u64,
    /// The passes through the banks beyond those that the size of each request needs.
    bank_conflicts: u64,
}

/// The members of a JSON object, without its braces.
pub fn json_members(counts: impl IntoIterator<Item = (impl std::fmt::Display, u64)>) -> String {
    counts
        .into_iter()
        .map(|(name, count)| format!(r#""{name}":{count}"#))
        .collect::<Vec<_>>()
        .join(",")
}

fn traffic_members([read, written]: [[u64; 4]; 2]) -> String {
    let names = |direction| {
        ["bytes", "vector_bytes", "sectors", "distinct_sectors"]
            .map(|unit| format!("{direction}_{unit}"))
    };
    json_members(
        names("read").into_iter().zip(read).chain(names("written").into_iter().zip(written)),
    )
}

impl Counters {
    pub fn record_global(&mut self, allocation: (u64, usize), is_write: bool, request: Request) {
        let traffic = &mut self.global.entry(allocation).or_default()[usize::from(is_write)];
        let (bytes, sectors) = (request.distinct_bytes(), request.units(Mask::MAX, SECTOR_BYTES));
        traffic.bytes += bytes;
        traffic.vector_bytes += if request.len == 16 { bytes } else { 0 };
        traffic.sectors += sectors.len() as u64;
        traffic.footprint.extend(sectors);
    }

    /// Counts a request to shared memory, which serves 128 bytes' worth of lanes at a time.
    pub fn record_shared(&mut self, request: Request) {
        self.shared_requests += 1;
        let together = BANKS / request.len.div_ceil(4);
        for first in (0..LANES).step_by(together) {
            // Accesses are aligned, so two collide in all their banks if they do in the first.
            let mut depths = [0u64; BANKS];
            request
                .units((Mask::MAX >> (LANES - together)) << first, 4)
                .into_iter()
                .for_each(|word| depths[word as usize % BANKS] += 1);
            self.bank_conflicts += depths.into_iter().fold(1, u64::max) - 1;
        }
    }

    /// The counts as members of a JSON object.
    pub fn to_json(&self) -> String {
        let (mut total, mut allocations) = ([[0; 4]; 2], Vec::new());
        for ((_, size), traffic) in &self.global {
            let counts = traffic.each_ref().map(Traffic::counts);
            total
                .as_flattened_mut()
                .iter_mut()
                .zip(counts.as_flattened())
                .for_each(|(sum, count)| *sum += count);
            allocations.push(format!(r#"{{"size":{size},{}}}"#, traffic_members(counts)));
        }
        let counts = json_members([
            ("instructions", self.instructions),
            ("matrix_instructions", self.matrix_instructions),
            ("async_copies", self.async_copies),
            ("bytes_in_flight", self.bytes_in_flight),
            ("shared_requests", self.shared_requests),
            ("bank_conflicts", self.bank_conflicts),
        ]);
        format!(r#"{counts},{},"allocations":[{}]"#, traffic_members(total), allocations.join(","))
    }
}

/// A warp's global loads whose results it has not yet needed, in the order of the PTX.
#[derive(Default)]
pub struct InFlight {
    /// The result registers and the bytes of each load, the oldest first.
    loads: Vec<(Vec<Slot>, u64)>,
    /// The most bytes so far, asynchronous copies included.
    pub peak: u64,
}

impl InFlight {
    pub fn issue(&mut self, results: &[Slot], bytes: u64) {
        self.loads.push((results.to_vec(), bytes));
    }

    pub fn note_peak(&mut self, copied_bytes: usize) {
        self.peak =
            self.peak.max(copied_bytes as u64 + self.loads.iter().map(|load| load.1).sum::<u64>());
    }

    /// Waits for the loads into any of `registers`, and for all that are older.
    #[inline(always)]
    pub fn wait_for(&mut self, registers: &[Slot]) {
        if let Some(newest) =
            self.loads.iter().rposition(|load| load.0.iter().any(|slot| registers.contains(slot)))
        {
            self.loads.drain(..=newest);
        }
    }
}
