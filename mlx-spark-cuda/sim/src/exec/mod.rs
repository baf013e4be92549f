//! Runs a launch: its blocks one after another, and the warps of a block from barrier to barrier.

mod access;
mod clock;
pub mod collective;
mod counters;
pub mod program;
pub mod registers;
mod shared;
mod warp;
mod watch;

use std::sync::Arc;

use clock::Clock;
pub use counters::{Counters, json_members};
use program::{Collective, Input, Op};
use registers::{LANES, Mask};
use shared::Shared;
use warp::{Context, Warp};
use watch::Watch;

use crate::fault::{Fault, Result, fault};
use crate::memory::Memory;
use crate::module::Kernel;

/// A kernel with its configuration and a copy of its arguments.
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub parameters: Vec<u8>,
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).product()
}

fn coordinates(index: u64, shape: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / (x * y)]
}

impl Launch {
    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    pub fn threads(&self) -> u64 {
        volume(self.block)
    }

    /// Gives a warp the inputs that are the same in every block.
    fn prepare(&self, warp: &mut Warp, index: usize) {
        let program = &self.kernel.program;
        warp.index = index;
        warp.registers.reserve(program.rows);
        warp.local.clear();
        warp.local.resize(program.local_bytes * LANES, u8::MAX);
        for &(slot, input) in &program.inputs {
            let mut uniform = |value: u64| warp.registers.fill(slot, Mask::MAX, |_| value);
            match input {
                Input::Constant(value) => uniform(value),
                Input::BlockSize(axis) => uniform(self.block[axis].into()),
                Input::GridSize(axis) => uniform(self.grid[axis].into()),
                Input::Warp => uniform(index as u64),
                Input::DynamicSharedBytes => uniform(self.dynamic_shared_bytes.into()),
                Input::DynamicSharedAddress => uniform(program.dynamic_shared as u64),
                Input::Thread(axis) => {
                    warp.registers.fill(slot, Mask::MAX, |lane| {
                        coordinates((index * LANES + lane) as u64, self.block)[axis]
                    });
                }
                Input::Lane => warp.registers.fill(slot, Mask::MAX, |lane| lane as u64),
                Input::LanesBelow => warp.registers.fill(slot, Mask::MAX, |lane| (1 << lane) - 1),
                Input::Block(_) => {}
            }
        }
    }

    fn run_block(&self, context: &mut Context, warps: &mut [Warp], block: [u64; 3]) -> Result {
        if context.clock.is_running_out() {
            *context.clock = Clock::default();
            context.shared.erase_stamps();
            context.watch.iter_mut().for_each(|watch| watch.forget());
        }
        context.clock.start_block()?;
        for warp in warps.iter_mut() {
            let threads = (self.threads() as usize - warp.thread(0)).min(LANES);
            warp.start(Mask::MAX >> (LANES - threads));
            for &(slot, input) in &context.program.inputs {
                if let Input::Block(axis) = input {
                    warp.registers.set(slot, &[block[axis] as u32; LANES], Mask::MAX);
                }
            }
        }
        loop {
            for warp in warps.iter_mut() {
                warp.run(context).map_err(|fault| self.blame(fault, block, warp))?;
            }
            // Threads that have exited count as having arrived, as they do on hardware.
            let mut waiting: Vec<&mut Warp> =
                warps.iter_mut().filter(|warp| warp.live != 0).collect();
            let Some(pc) = waiting.first().map(|warp| warp.pc) else { return Ok(()) };
            if let Some(stray) = waiting.iter().find(|warp| warp.pc != pc) {
                let line = context.program.code[pc].line + 1;
                return Err(self.blame(
                    fault!(LaunchFailed, "divergent barrier: other warps wait at line {line}"),
                    block,
                    stray,
                ));
            }
            let barrier = &context.program.code[pc];
            if let Op::Collective(Collective::Barrier(Some(reduce))) = barrier.op {
                let votes = waiting
                    .iter()
                    .map(|warp| (warp.registers.mask(barrier.slots[1]) & warp.live).count_ones())
                    .sum();
                let result = reduce(votes, waiting.iter().map(|warp| warp.live.count_ones()).sum());
                waiting.iter_mut().for_each(|warp| {
                    warp.registers.set(barrier.slots[0], &[result; LANES], warp.live)
                });
            }
            context.clock.sync_block()?;
        }
    }

    fn blame(&self, fault: Fault, block: [u64; 3], warp: &Warp) -> Fault {
        let (kernel, line) = (&self.kernel, self.kernel.program.code[warp.pc].line);
        let thread = coordinates(warp.thread(warp.culprit) as u64, self.block);
        let place = format!("kernel {}, block {block:?}, thread {thread:?}", kernel.name);
        Fault { message: format!("{place}: {}\n{}", fault.message, kernel.excerpt(line)), ..fault }
    }
}

/// The registers and shared memory that all launches reuse.
#[derive(Default)]
pub struct Multiprocessor {
    warps: Vec<Warp>,
    shared: Shared,
    clock: Clock,
    watch: Watch,
}

impl Multiprocessor {
    /// Runs `blocks` blocks of a launch, spread evenly from its first to its last, and adds to
    /// `counters` if there are any.
    pub fn run(
        &mut self,
        launch: &Launch,
        blocks: u64,
        memory: &mut Memory,
        counters: Option<Counters>,
    ) -> Result<Option<Counters>> {
        if blocks == 0 {
            return Ok(counters);
        }
        let program = &launch.kernel.program;
        let dynamic =
            program.dynamic_shared..program.dynamic_shared + launch.dynamic_shared_bytes as usize;
        self.shared.lay_out(program.shared.iter().cloned().chain([dynamic]));
        let count = (launch.threads() as usize).div_ceil(LANES);
        self.warps.resize_with(count.max(self.warps.len()), Warp::default);
        let warps = &mut self.warps[..count];
        warps.iter_mut().enumerate().for_each(|(index, warp)| launch.prepare(warp, index));
        self.watch.forget();
        let watch = (!program.has_fences).then_some(&mut self.watch);
        let mut context = Context {
            clock: &mut self.clock,
            watch,
            program,
            parameters: &launch.parameters,
            memory,
            shared: &mut self.shared,
            counters,
        };
        // Hardware promises no order, and the last block first is the one that a mistake least expects.
        for sample in (0..blocks).rev() {
            let index = u128::from(sample) * u128::from(launch.blocks() - 1)
                / u128::from(blocks - 1).max(1);
            launch.run_block(&mut context, warps, coordinates(index as u64, launch.grid))?;
            warps.iter_mut().for_each(|warp| warp.abandon_copies(&mut context));
            if let Some(counters) = &mut context.counters {
                counters.instructions += warps.iter().map(|warp| warp.instructions).sum::<u64>();
                let in_flight = warps.iter().map(|warp| warp.in_flight.peak).sum();
                counters.bytes_in_flight = counters.bytes_in_flight.max(in_flight);
            }
        }
        Ok(context.counters)
    }
}
