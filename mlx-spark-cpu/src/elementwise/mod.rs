//! Elementwise programs, interpreted a tile at a time.
//!
//! Each operation is one vector loop over a few hundred elements. Its result stays in the
//! first-level cache for the next, so a fused chain reads and writes main memory once, and nothing
//! is compiled at run time.

mod binary;
mod cast;
mod plan;
mod small;
mod special;
mod unary;

use std::ops::Range;

use mlx_spark_array::{Buffer, Program, Result, Step, Tensor};
use smallvec::{SmallVec, smallvec};

pub(crate) use cast::{Conversion, Reader};
pub(crate) use special::{complex_logaddexp, logaddexp};

use crate::layout::{self, Block, Tiling};
use crate::memory::{HostBuffer, Stack};
use crate::parallel;
use plan::{Action, Home, Plan};

/// The stack space for one thread's tiles.
const ARENA: usize = 32 << 10;
/// Longer tiles save few calls, and keep the input and output streams from overlapping.
const TILE: usize = 1024;
/// A tile's length when a program needs no temporary space.
const DIRECT_TILE: usize = 8192;

/// Computes `len` dense elements at the first pointer from those at the arguments. Pointers past
/// the loop's own arguments are ignored.
type Loop = unsafe fn(*mut u8, &[*const u8; 3], usize);

/// The [`Loop`] that applies a closure with typed parameters, compiled as `$dispatch` decides.
macro_rules! each {
    ($dispatch:path, |$($x:ident: $type:ty),+| $body:expr) => {{
        unsafe fn run(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
            let [$($x),+, ..] = *arguments;
            $dispatch(#[inline(always)] move || {
                for i in 0..len {
                    // SAFETY: a loop's caller gives it `len` elements of each argument.
                    let ($($x,)+) = unsafe { ($($x.cast::<$type>().add(i).read(),)+) };
                    let result = $body;
                    // SAFETY: and room for `len` results.
                    unsafe { $crate::elementwise::write(output, i, result) };
                }
            })
        }
        run as $crate::elementwise::Loop
    }};
}
use each;

/// # Safety
/// Element `index` of the `T`s at `output` may be written.
#[inline(always)]
unsafe fn write<T>(output: *mut u8, index: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { output.cast::<T>().add(index).write(value) }
}

/// The dispatch for loops that wider vectors would not speed up enough to pay for a second copy.
#[inline(always)]
fn plain(kernel: impl FnOnce()) {
    kernel();
}

/// Runs `program` as [`Backend::map`](mlx_spark_array::Backend::map) describes.
pub(crate) fn map(program: &Program, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    if small::try_map(program, inputs, outputs) {
        return Ok(());
    }
    if let ([only], [output]) = (&program.instructions[..], outputs)
        && let Step::Input(input) = only.step
    {
        layout::copy(&inputs[usize::from(input)], output);
        return Ok(());
    }
    let mut tiling = Tiling::new(outputs, inputs);
    let mut plan = Plan::default();
    plan.lower(program);
    plan.place(&tiling, inputs, outputs);

    let capacity = match plan.slots * plan.widest {
        0 => DIRECT_TILE,
        bytes_per_element => {
            let longest = if tiling.is_transposing() { 2 * TILE } else { TILE };
            1 << (ARENA / bytes_per_element).clamp(Tiling::MIN_CAPACITY, longest).ilog2()
        }
    };
    tiling.cut(capacity);
    let grain = parallel::grain(tiling.tile_size() * plan.cost);
    parallel::try_ranges(tiling.count(), grain, &|tiles| {
        let slot_bytes = capacity * plan.widest;
        let mut stack = Stack::<ARENA>::new();
        let heap =
            (plan.slots * slot_bytes > ARENA).then(|| HostBuffer::new(plan.slots * slot_bytes));
        let heap = heap.transpose()?;
        let arena = heap.as_ref().map_or(stack.address(), HostBuffer::address);
        // SAFETY: the arena has a tile's room for each slot, and these tiles are ours alone.
        unsafe { interpret(&plan, &tiling, tiles, arena, slot_bytes) };
        Ok(())
    })
}

/// Casts `from` into `to`, which has its shape and is ours to write.
pub(crate) fn cast_into(from: &Tensor, to: &Tensor) -> Result<()> {
    let mut program = Program::single(Step::Input(0), from.dtype());
    program.outputs[0] = program.push(Step::Cast(0), to.dtype());
    map(&program, std::slice::from_ref(from), std::slice::from_ref(to))
}

/// # Safety
/// `plan` was placed for `tiling`, `arena` holds its slots, and no other thread has these tiles.
unsafe fn interpret(
    plan: &Plan,
    tiling: &Tiling,
    tiles: Range<usize>,
    arena: *mut u8,
    slot_bytes: usize,
) {
    let ops = &plan.ops[..];
    let mut values: SmallVec<[*const u8; 32]> = smallvec![std::ptr::null(); ops.len()];
    // The tile that each input's slot holds: a broadcast input often needs the same one again.
    let mut gathered = [(std::ptr::null_mut(), 0, 0); Program::MAX_INPUTS + Program::MAX_OUTPUTS];
    let mut is_first = true;
    let values = &mut values[..];
    tiling.visit(tiles, |tile| {
        let (rows, columns) = (tile.rows, tile.columns);
        let fills = std::mem::take(&mut is_first);
        for (index, op) in ops.iter().enumerate() {
            let width = usize::from(op.width);
            let home = match op.home {
                Home::Slot(slot) => arena.wrapping_add(usize::from(slot) * slot_bytes),
                Home::Operand(operand) => tile.block(operand.into()).start,
            };
            values[index] = home;
            let dense = Block::dense(home, width, columns);
            let argument = |position: usize| values[usize::from(op.arguments[position])];
            // SAFETY: every home holds a dense tile of its operation's width. `Plan::place` gives
            // no operation the home of a value that is still needed.
            unsafe {
                match op.action {
                    Action::Apply(run) => {
                        run(home, &[argument(0), argument(1), argument(2)], rows * columns)
                    }
                    Action::Fill(mut bits) if fills => {
                        let element = Block::line((&raw mut bits).cast(), 0);
                        element.copy_to(dense, width, 1, tiling.tile_size());
                    }
                    Action::Load(operand) if matches!(op.home, Home::Slot(_)) => {
                        let block = tile.block(operand.into());
                        let held = &mut gathered[usize::from(operand)];
                        let covered = (rows <= held.1 && columns == held.2)
                            || (rows == 1 && columns <= held.2);
                        if held.0 != block.start || !covered {
                            *held = (block.start, rows, columns);
                            block.copy_to(dense, width, rows, columns);
                        }
                    }
                    Action::Store(operand) if argument(0) != home => {
                        let result = Block::dense(argument(0).cast_mut(), width, columns);
                        result.copy_to(tile.block(operand.into()), width, rows, columns);
                    }
                    Action::Fill(_) | Action::Load(_) | Action::Store(_) => {}
                }
            }
        }
    });
}
