//! Operations in which the lanes of a warp exchange data.

use super::access::EMPTY;
use super::program::{Access, Collective, Instruction, Shuffle, Slots};
use super::registers::{LANES, Mask, Registers, lanes_in, vectorised};
use super::warp::{Context, Warp};
use crate::fault::{Result, ensure};
use crate::float::{Format, widen_bf16, widen_f16};

/// What a shuffle reads from a lane that takes no part: a NaN, since the value is undefined.
const UNDEFINED: u32 = u32::MAX;

impl Warp {
    /// Performs a collective operation whose members have all arrived.
    #[inline(always)]
    pub(super) fn cooperate(
        &mut self,
        context: &mut Context,
        collective: &Collective,
        instruction: &Instruction,
        active: Mask,
    ) -> Result {
        let (slots, arguments) = (&instruction.slots, instruction.arguments());
        let members: [Mask; LANES] = *self.registers.get(arguments[arguments.len() - 1]);
        let named = (0..LANES).fold(0, |named, lane| named | members[lane] & 1 << lane);
        ensure!(
            active & !named == 0,
            LaunchFailed,
            "lanes {:#010x} are not in their own member mask",
            active & !named
        );
        if let Collective::LoadMatrix { .. }
        | Collective::StoreMatrix { .. }
        | Collective::Matrix(_) = collective
        {
            ensure!(
                active == Mask::MAX,
                LaunchFailed,
                "a matrix instruction needs a whole warp, not lanes {active:#010x}"
            );
        }
        match collective {
            Collective::Barrier(_) => {}
            Collective::SyncWarp => context.clock.sync_warp(self.index)?,
            Collective::Shuffle(mode) => shuffle(&mut self.registers, slots, *mode, active),
            Collective::Vote(decide) => {
                let ballot = self.registers.mask(slots[1]) & active;
                self.registers.set(
                    slots[0],
                    &members.map(|voters| decide(ballot & voters, active & voters)),
                    active,
                );
            }
            Collective::Reduce(combine) => {
                let values: [u32; LANES] = *self.registers.get(slots[1]);
                let values_of =
                    |lanes| lanes_in(lanes & active).map(|lane| u64::from(values[lane]));
                let reduce =
                    |lane: usize| values_of(members[lane]).reduce(|a, b| combine([a, b, 0, 0]));
                self.registers.fill(slots[0], active, |lane| reduce(lane).unwrap_or_default());
            }
            Collective::MatchAny => {
                let values: [u64; LANES] =
                    std::array::from_fn(|lane| self.registers.lane(slots[1], lane));
                let equals = |lane: usize| {
                    lanes_in(members[lane] & active)
                        .filter(move |&other| values[other] == values[lane])
                };
                self.registers
                    .fill(slots[0], active, |lane| equals(lane).map(|other| 1 << other).sum());
            }
            Collective::LoadMatrix { access, transposed } => {
                self.load_matrices(context, *access, *transposed, instruction)?
            }
            Collective::StoreMatrix { access, transposed } => {
                self.store_matrices(context, *access, *transposed, instruction)?
            }
            Collective::Matrix(run) => {
                // SAFETY: `cuInit` has checked the CPU's features.
                unsafe { run(&mut self.registers, slots, active) };
                if let Some(counters) = &mut context.counters {
                    counters.matrix_instructions += 1;
                }
            }
        }
        Ok(())
    }

    /// `ldmatrix`: each group of eight lanes gives the row addresses of one 8x8 matrix.
    fn load_matrices(
        &mut self,
        context: &mut Context,
        access: Access,
        transposed: bool,
        instruction: &Instruction,
    ) -> Result {
        let (addresses, mut rows) = (self.addresses(access, instruction.arguments()[0]), EMPTY);
        self.transfer::<false>(
            context,
            access,
            &addresses,
            row_lanes(instruction.results().len()),
            &mut rows,
        )?;
        for (&result, matrix) in instruction.results().iter().zip(rows.chunks(8)) {
            let words = matrix.as_flattened().as_chunks().0;
            let fragment = std::array::from_fn(|lane| u32::from_le_bytes(words[lane]));
            self.registers.set(
                result,
                &if transposed { transpose(&fragment) } else { fragment },
                Mask::MAX,
            );
        }
        Ok(())
    }

    /// `stmatrix`, the inverse of `ldmatrix`.
    fn store_matrices(
        &mut self,
        context: &mut Context,
        access: Access,
        transposed: bool,
        instruction: &Instruction,
    ) -> Result {
        let arguments = instruction.arguments();
        let (fragments, mut rows) = (&arguments[1..arguments.len() - 1], EMPTY);
        for (&fragment, matrix) in fragments.iter().zip(rows.chunks_mut(8)) {
            let fragment = self.registers.get(fragment);
            let fragment = if transposed { transpose(fragment) } else { *fragment };
            matrix
                .as_flattened_mut()
                .copy_from_slice(fragment.map(u32::to_le_bytes).as_flattened());
        }
        self.transfer::<true>(
            context,
            access,
            &self.addresses(access, arguments[0]),
            row_lanes(fragments.len()),
            &mut rows,
        )
    }
}

fn row_lanes(matrices: usize) -> Mask {
    Mask::MAX >> (LANES - 8 * matrices)
}

/// Transposes an 8x8 matrix of 16-bit values, of which each lane holds two neighbours in a row.
#[inline(always)]
fn transpose(fragment: &[u32; LANES]) -> [u32; LANES] {
    let element =
        |row: usize, column: usize| fragment[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| {
        element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16
    })
}

/// `movmatrix`.
pub fn move_matrix(registers: &mut Registers, slots: &Slots, mask: Mask) {
    registers.set(slots[0], &transpose(registers.get(slots[1])), mask);
}

#[inline(always)]
fn shuffle(registers: &mut Registers, slots: &Slots, mode: Shuffle, active: Mask) {
    let [result, in_range, values, distances, controls, members, ..] = *slots;
    let [values, distances, controls, members] =
        [values, distances, controls, members].map(|slot| registers.get::<u32>(slot));
    let (mut words, mut valid) = ([0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let (me, distance) = (lane as i32, (distances[lane] & 31) as i32);
        let (clamp, segment) = ((controls[lane] & 31) as i32, (controls[lane] >> 8 & 31) as i32);
        let limit = me & segment | clamp & !segment;
        let source = match mode {
            Shuffle::Up => me - distance,
            Shuffle::Down => me + distance,
            Shuffle::Butterfly => me ^ distance,
            Shuffle::Index => me & segment | distance & !segment,
        };
        let reachable = if let Shuffle::Up = mode { source >= limit } else { source <= limit };
        let source = if reachable { source as usize % LANES } else { lane };
        words[lane] =
            if (active & members[lane]) >> source & 1 == 1 { values[source] } else { UNDEFINED };
        valid[lane] = u32::from(reachable);
    }
    registers.set(result, &words, active);
    registers.set(in_range, &valid, active);
}

/// A type of the factors of `mma`.
pub trait Factor {
    /// How many one register holds.
    const PACKED: usize;
    /// The value in the low bits of `bits`.
    fn value(bits: u32) -> f32;
}

macro_rules! factors {
    ($($name:ident, $packed:literal, $value:expr;)+) => {$(
        pub struct $name;
        impl Factor for $name {
            const PACKED: usize = $packed;
            #[inline(always)]
            fn value(bits: u32) -> f32 {
                $value(bits)
            }
        }
    )+};
}

factors! {
    Tf32, 1, |bits: u32| Format::Tf32.decode(bits.into()) as f32;
    F16, 2, |bits| widen_f16(bits as u16);
    Bf16, 2, |bits| widen_bf16(bits as u16);
    E4m3, 4, |bits: u32| Format::E4m3.decode(bits.into()) as f32;
    E5m2, 4, |bits: u32| Format::E5m2.decode(bits.into()) as f32;
}

vectorised! {
    /// `mma.m16n8k*` with float32 sums, where each lane holds `HALVES` registers of B.
    ///
    /// The four lanes of a quad hold one row of A, or one column of B, `PACKED` values each. The sum
    /// has a fixed order and a rounding at each step; hardware aligns and truncates instead.
    pub unsafe fn multiply<F: Factor, const HALVES: usize>(registers: &mut Registers, slots: &Slots, mask: Mask) {
        let (results, a, b, c) = (&slots[..4], &slots[4..], &slots[4 + 2 * HALVES..], &slots[4 + 3 * HALVES..]);
        let unpack = |slot, index: usize| {
            let mut values = [0.0; LANES];
            for (value, bits) in values.iter_mut().zip(registers.get::<u32>(slot)) {
                *value = F::value(bits >> (index * 32 / F::PACKED));
            }
            values
        };
        // The sums are held as in their registers: the upper and lower rows, even and odd columns.
        let mut sums: [[f32; LANES]; 4] = std::array::from_fn(|index| registers.get(c[index]).map(f32::from_bits));
        for half in 0..HALVES {
            for index in 0..F::PACKED {
                let (rows, columns) = ([unpack(a[2 * half], index), unpack(a[2 * half + 1], index)], unpack(b[half], index));
                for member in 0..4 {
                    for (part, sum) in sums.iter_mut().enumerate() {
                        for (lane, sum) in sum.iter_mut().enumerate() {
                            let column = lane % 4 * 2 + part % 2;
                            *sum = rows[part / 2][lane / 4 * 4 + member].mul_add(columns[column * 4 + member], *sum);
                        }
                    }
                }
            }
        }
        for (&result, sum) in results.iter().zip(&sums) {
            registers.set(result, &sum.map(f32::to_bits), mask);
        }
    }
}
