//! Joining elementwise tasks into programs with several outputs.
//!
//! A group runs where its last task stood. A task joins the group of its earliest reader, so all of
//! its other readers run later and no cycle can form.

use std::sync::Arc;

use mlx_spark_array::{Primitive, Program, Register, Step, View};
use mlx_spark_transforms::Slot;
use rustc_hash::FxHashMap;

use crate::simplify::{Schedule, Task};

/// Elementwise tasks of one shape and stream.
#[derive(Clone, Default)]
struct Group {
    /// The tasks, last first.
    members: Vec<usize>,
    /// What they read from outside, constants included.
    inputs: Vec<Slot>,
    /// What they compute that is read outside.
    outputs: Vec<Slot>,
}

/// The first and last position at which a slot is read.
type Readers = Option<(usize, usize)>;

pub(crate) fn fuse(schedule: &mut Schedule) {
    skip_broadcasts(schedule);
    let constants: FxHashMap<Slot, u64> = (schedule.tasks.iter())
        .filter_map(|task| {
            if let Primitive::Constant(_, bits) = task.primitive {
                Some((task.outputs[0], bits))
            } else {
                None
            }
        })
        .collect();
    let groups = form_groups(schedule, &constants);
    let mut tasks: Vec<Option<Task>> =
        std::mem::take(&mut schedule.tasks).into_iter().map(Some).collect();
    for (position, group) in groups.iter().enumerate() {
        if let Some(group) = group {
            let members: Vec<Task> =
                group.members.iter().rev().flat_map(|&member| tasks[member].take()).collect();
            tasks[position] = Some(lower(group, &members, schedule, &constants));
        }
    }
    schedule.tasks = tasks.into_iter().flatten().collect();
    schedule.drop_unused();
}

/// Programs broadcast their inputs anyway, so elementwise tasks read past explicit broadcasts.
fn skip_broadcasts(schedule: &mut Schedule) {
    let mut sources = FxHashMap::<Slot, Slot>::default();
    for task in &mut schedule.tasks {
        let source = |slot: Slot| sources.get(&slot).copied().unwrap_or(slot);
        match task.primitive {
            Primitive::View(View::Broadcast(_)) => {
                _ = sources.insert(task.outputs[0], source(task.inputs[0]))
            }
            Primitive::Map(_) => task.inputs.iter_mut().for_each(|slot| *slot = source(*slot)),
            _ => {}
        }
    }
    schedule.drop_unused();
}

/// The group that runs at each position, where one does.
fn form_groups(schedule: &Schedule, constants: &FxHashMap<Slot, u64>) -> Vec<Option<Group>> {
    let tasks = &schedule.tasks;
    let mut groups: Vec<Option<Group>> = vec![None; tasks.len()];
    let mut readers: Vec<Readers> = vec![None; schedule.specs.len()];
    schedule.outputs.iter().for_each(|&slot| readers[slot] = Some((tasks.len(), tasks.len())));
    for (index, task) in tasks.iter().enumerate().rev() {
        let mut position = index;
        if let Primitive::Map(_) = task.primitive {
            let result = task.outputs[0];
            let (first, last) = readers[result].expect("unused tasks were dropped");
            let joined = (groups.get(first).and_then(Option::as_ref))
                .filter(|_| tasks[first].stream == task.stream)
                .filter(|_| {
                    schedule.specs[tasks[first].outputs[0]].shape == schedule.specs[result].shape
                })
                .map(|group| group.with(index, task, last > first))
                .filter(|group| group.fits(constants));
            position = if joined.is_some() { first } else { index };
            groups[position] = joined.or_else(|| Some(Group::default().with(index, task, true)));
        }
        for &slot in &task.inputs {
            let (first, last) = readers[slot].unwrap_or((position, position));
            readers[slot] = Some((first.min(position), last.max(position)));
        }
    }
    groups
}

impl Group {
    fn with(&self, index: usize, task: &Task, read_outside: bool) -> Self {
        let mut group = self.clone();
        group.members.push(index);
        group.inputs.retain(|&slot| slot != task.outputs[0]);
        for &slot in &task.inputs {
            if !group.inputs.contains(&slot) {
                group.inputs.push(slot);
            }
        }
        group.outputs.extend(read_outside.then_some(task.outputs[0]));
        group
    }

    fn fits(&self, constants: &FxHashMap<Slot, u64>) -> bool {
        self.members.len() + self.inputs.len() <= Program::MAX_INSTRUCTIONS
            && self.inputs.iter().filter(|slot| !constants.contains_key(slot)).count()
                <= Program::MAX_INPUTS
            && self.outputs.len() <= Program::MAX_OUTPUTS
    }
}

/// The one task that does the work of `members`, which are in order.
fn lower(
    group: &Group,
    members: &[Task],
    schedule: &Schedule,
    constants: &FxHashMap<Slot, u64>,
) -> Task {
    let mut program = Program::default();
    let mut registers = FxHashMap::<Slot, Register>::default();
    let mut inputs = Vec::new();
    for task in members {
        let mut register = |slot: &Slot| {
            *registers.entry(*slot).or_insert_with(|| {
                let step =
                    constants.get(slot).map(|&bits| Step::Constant(bits)).unwrap_or_else(|| {
                        inputs.push(*slot);
                        Step::Input(inputs.len() as u8 - 1)
                    });
                program.push(step, schedule.specs[*slot].dtype)
            })
        };
        let arguments: Vec<Register> = task.inputs.iter().map(&mut register).collect();
        if let Primitive::Map(op) = task.primitive {
            let result = task.outputs[0];
            registers.insert(
                result,
                program.push(Step::apply(op, &arguments), schedule.specs[result].dtype),
            );
        }
    }
    program.outputs.extend(group.outputs.iter().map(|slot| registers[slot]));
    let shape = schedule.specs[group.outputs[0]].shape.clone();
    Task {
        primitive: Primitive::Fused(shape, Arc::new(program)),
        stream: members[0].stream,
        inputs,
        outputs: group.outputs.clone(),
    }
}
