//! Runs one warp.
//!
//! Lanes that branch apart become separate paths. The path that is earliest in the code runs first,
//! and paths merge where they meet. A path that reaches a collective operation without all of its
//! members is parked until they arrive.

use super::access::PendingCopy;
use super::clock::Clock;
use super::counters::{Counters, InFlight};
use super::program::{Collective, Instruction, Op, Program};
use super::registers::{LANES, Mask, Registers, lanes_in, vectorised};
use super::shared::Shared;
use super::watch::Watch;
use crate::fault::{Result, ensure, fault};
use crate::memory::Memory;

/// A warp that runs this many instructions of one block is taken to be stuck.
const INSTRUCTION_LIMIT: u64 = 1 << 28;

/// What the warps of a block have in common.
pub struct Context<'a> {
    pub program: &'a Program,
    pub parameters: &'a [u8],
    pub memory: &'a mut Memory,
    pub shared: &'a mut Shared,
    pub clock: &'a mut Clock,
    /// Absent for a kernel that orders its own accesses to global memory.
    pub watch: Option<&'a mut Watch>,
    pub counters: Option<Counters>,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    pc: usize,
    mask: Mask,
}

#[derive(Default)]
pub struct Warp {
    /// The warp's place in its block.
    pub index: usize,
    pub registers: Registers,
    /// Each lane's local memory in turn.
    pub local: Vec<u8>,
    /// The lanes that have not exited.
    pub live: Mask,
    ready: Vec<Path>,
    parked: Vec<Path>,
    pub copies: Vec<PendingCopy>,
    /// How many groups of copies each lane has committed.
    pub committed: [u32; LANES],
    pub instructions: u64,
    /// Empty unless the launch is being counted.
    pub in_flight: InFlight,
    /// The instruction at which the warp stopped, for a barrier or a fault.
    pub pc: usize,
    /// The lane to blame for a fault.
    pub culprit: usize,
}

/// Removes the paths at `pc` and returns their lanes.
fn take_at(paths: &mut Vec<Path>, pc: usize) -> Mask {
    paths.extract_if(.., |path| path.pc == pc).fold(0, |mask, path| mask | path.mask)
}

impl Warp {
    /// Puts the lanes in `live` at the start of the code.
    pub fn start(&mut self, live: Mask) {
        self.ready.clear();
        self.parked.clear();
        self.ready.push(Path { pc: 0, mask: live });
        (self.live, self.committed, self.instructions) = (live, [0; LANES], 0);
        self.in_flight = InFlight::default();
    }

    /// The index in its block of the thread in `lane`.
    #[inline(always)]
    pub fn thread(&self, lane: usize) -> usize {
        self.index * LANES + lane
    }

    /// One lane's values of the first four arguments.
    #[inline(always)]
    pub(super) fn arguments(&self, instruction: &Instruction, lane: usize) -> [u64; 4] {
        let mut words = [0; 4];
        words
            .iter_mut()
            .zip(instruction.arguments())
            .for_each(|(word, &slot)| *word = self.registers.lane(slot, lane));
        words
    }

    /// Runs until every lane has exited or is at the barrier at `self.pc`, from which the next call goes on.
    pub fn run(&mut self, context: &mut Context) -> Result {
        while self.live != 0 {
            if self.ready.is_empty() {
                self.unpark(context)?;
            }
            let pc = self.ready.iter().map(|path| path.pc).min().unwrap_or_default();
            let path = Path { pc, mask: take_at(&mut self.ready, pc) };
            // SAFETY: `cuInit` has checked the CPU's features.
            if unsafe { follow(self, context, path)? } == Stop::AtBarrier {
                break;
            }
        }
        Ok(())
    }

    /// Whether `present` holds every live lane that the lanes in `callers` wait for.
    #[inline(always)]
    fn has_quorum(&self, instruction: &Instruction, callers: Mask, present: Mask) -> bool {
        let members =
            self.registers.get::<u32>(instruction.slots[usize::from(instruction.operands) - 1]);
        self.live & !present == 0
            || lanes_in(callers).all(|lane| members[lane] & self.live & !present == 0)
    }

    /// Finds a way forward when every lane is parked.
    fn unpark(&mut self, context: &mut Context) -> Result {
        let code = &context.program.code;
        // The lanes that a path waited for may have exited since.
        if let Some(index) = self
            .parked
            .iter()
            .position(|path| self.has_quorum(&code[path.pc], path.mask, path.mask))
        {
            self.ready.push(self.parked.swap_remove(index));
            return Ok(());
        }
        // `__syncwarp` may be reached at a different place on each side of a branch.
        let is_sync =
            |path: &&Path| matches!(code[path.pc].op, Op::Collective(Collective::SyncWarp));
        let syncing = self.parked.iter().filter(is_sync).fold(0, |mask, path| mask | path.mask);
        let (released, stuck): (Vec<Path>, Vec<Path>) = self
            .parked
            .iter()
            .partition(|path| is_sync(path) && self.has_quorum(&code[path.pc], path.mask, syncing));
        if let (true, Some(path)) = (released.is_empty(), stuck.first()) {
            (self.pc, self.culprit) = (path.pc, path.mask.trailing_zeros() as usize);
            return Err(fault!(
                LaunchFailed,
                "divergent synchronisation: only lanes {:#010x} of the warp arrive",
                path.mask
            ));
        }
        self.parked = stuck;
        self.ready.extend(released.into_iter().map(|path| Path { pc: path.pc + 1, ..path }));
        context.clock.sync_warp(self.index)
    }

    #[inline(always)]
    fn guarded(&self, instruction: &Instruction, mask: Mask) -> Mask {
        instruction
            .guard
            .map_or(mask, |(predicate, flip)| mask & (self.registers.mask(predicate) ^ flip))
    }
}

#[derive(PartialEq)]
enum Stop {
    /// The path has ended, split, been parked or caught up with another.
    Yielded,
    AtBarrier,
}

vectorised! {
    unsafe fn follow(warp: &mut Warp, context: &mut Context, Path { mut pc, mut mask }: Path) -> Result<Stop> {
        let code = &context.program.code;
        let next_path = warp.ready.iter().map(|path| path.pc).min().unwrap_or(usize::MAX);
        while pc < next_path {
            let instruction = &code[pc];
            warp.pc = pc;
            pc += 1;
            warp.instructions += u64::from(instruction.counted);
            let active = warp.guarded(instruction, mask);
            if active == 0 {
                continue;
            }
            warp.culprit = active.trailing_zeros() as usize;
            warp.in_flight.wait_for(&instruction.slots[..instruction.operands.into()]);
            match &instruction.op {
                // SAFETY: the function needs the CPU features that this one does.
                Op::Lanes(run) => unsafe { run(&mut warp.registers, &instruction.slots, active) },
                Op::Scalar(function) => {
                    for lane in lanes_in(active) {
                        warp.registers.set_lane(instruction.slots[0], lane, function(warp.arguments(instruction, lane)));
                    }
                }
                Op::Branch(target) => {
                    ensure!(warp.instructions < INSTRUCTION_LIMIT, Timeout, "the warp seems to be in an endless loop");
                    if active != mask {
                        warp.ready.extend([Path { pc, mask: mask & !active }, Path { pc: *target, mask: active }]);
                        return Ok(Stop::Yielded);
                    }
                    pc = *target;
                }
                Op::Exit => {
                    warp.live &= !active;
                    mask &= !active;
                    if mask == 0 {
                        return Ok(Stop::Yielded);
                    }
                }
                Op::Trap => return Err(fault!(LaunchFailed, "trap")),
                Op::ActiveMask => warp.registers.set(instruction.slots[0], &[active; LANES], active),
                Op::Load(access) => warp.load(context, *access, instruction, active)?,
                Op::Store(access) => warp.store(context, *access, instruction, active)?,
                Op::Atomic(access, update) => warp.atomic(context, *access, update, instruction, active)?,
                Op::CopyAsync { to, from } => warp.copy_async(context, [*to, *from], instruction, active)?,
                Op::CommitCopies => lanes_in(active).for_each(|lane| warp.committed[lane] += 1),
                Op::WaitCopies(newest) => warp.wait_copies(context, *newest, active),
                Op::Collective(collective) => {
                    mask |= take_at(&mut warp.parked, warp.pc);
                    let active = warp.guarded(instruction, mask);
                    if !warp.has_quorum(instruction, active, active) {
                        warp.parked.push(Path { pc: warp.pc, mask: active });
                        warp.ready.extend((mask != active).then_some(Path { pc, mask: mask & !active }));
                        return Ok(Stop::Yielded);
                    }
                    warp.cooperate(context, collective, instruction, active)?;
                    if let Collective::Barrier(_) = collective {
                        warp.ready.push(Path { pc, mask });
                        return Ok(Stop::AtBarrier);
                    }
                }
            }
        }
        warp.ready.push(Path { pc, mask });
        Ok(Stop::Yielded)
    }
}
