//! Gives registers their rows.
//!
//! PTX has a register for nearly every value. Those that live within straight-line code share rows,
//! which keeps a warp's register file in the host's cache.

use crate::exec::program::{Instruction, Program};
use crate::exec::registers::Slot;

/// The stretch of code that mentions a register.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    /// Whether every lane that passes `first` writes the register there, without reading it.
    starts_fresh: bool,
}

fn mentions(instruction: &mut Instruction) -> impl Iterator<Item = &mut Slot> {
    let operands = &mut instruction.slots[..instruction.operands.into()];
    operands.iter_mut().chain(instruction.guard.as_mut().map(|(predicate, _)| predicate))
}

/// Renumbers `registers` registers by row. `entries` are the instructions that a branch can reach, in order.
pub fn allocate(program: &mut Program, registers: usize, entries: &[usize]) {
    let mut lives: Vec<Option<Life>> = vec![None; registers];
    for (pc, instruction) in program.code.iter_mut().enumerate() {
        let fresh_results =
            if instruction.guard.is_none() { instruction.results.into() } else { 0 };
        for (position, slot) in mentions(instruction).enumerate() {
            let life =
                lives[slot.index()].get_or_insert(Life { first: pc, last: pc, starts_fresh: true });
            life.starts_fresh &= pc > life.first || position < fresh_results;
            life.last = pc;
        }
    }
    let entries_through = |pc: usize| entries.partition_point(|&entry| entry <= pc);
    let is_local =
        |life: Life| life.starts_fresh && entries_through(life.first) == entries_through(life.last);

    let mut assigned: Vec<Option<Slot>> = vec![None; registers];
    // Narrow and wide registers never share rows: lanes on other paths still need their own parts.
    let mut free: [Vec<Slot>; 2] = Default::default();
    let mut fresh = |wide: bool| {
        let row = program.rows;
        program.rows += 1 + usize::from(wide);
        Slot::new(row, wide)
    };
    for (slot, _) in &mut program.inputs {
        *slot = *assigned[slot.index()].insert(fresh(slot.is_wide()));
    }
    for (pc, instruction) in program.code.iter_mut().enumerate() {
        let mut released = Vec::new();
        for slot in mentions(instruction) {
            let (wide, local) =
                (slot.is_wide(), lives[slot.index()].filter(|&life| is_local(life)));
            let mut reuse = || local.and_then(|_| free[usize::from(wide)].pop());
            *slot = *assigned[slot.index()]
                .get_or_insert_with(|| reuse().unwrap_or_else(|| fresh(wide)));
            if local.is_some_and(|life| life.last == pc) && !released.contains(slot) {
                released.push(*slot);
            }
        }
        released.into_iter().for_each(|slot| free[usize::from(slot.is_wide())].push(slot));
    }
}
