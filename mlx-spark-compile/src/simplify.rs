//! Removing steps that change nothing, repeat another, or lead nowhere.

use std::ops::Range;

use mlx_spark_array::{Primitive, Spec, Stream, View};
use mlx_spark_transforms::{Graph, Slot};
use rustc_hash::FxHashMap;

/// How many earlier steps on the same inputs are compared with a new one. It keeps the pass linear
/// on a graph that cuts one array into thousands of slices.
const LOOKBACK: usize = 16;

/// A step that names its outputs, so that steps can be dropped and merged without renumbering.
pub(crate) struct Task {
    pub primitive: Primitive,
    pub stream: Stream,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// A function as tasks over the slots of its [`Graph`].
pub(crate) struct Schedule {
    /// The shape and dtype of every slot.
    pub specs: Vec<Spec>,
    pub tasks: Vec<Task>,
    pub outputs: Vec<Slot>,
}

pub(crate) fn simplify(graph: &Graph, outputs: &[Slot]) -> Schedule {
    let mut specs = graph.arguments.clone();
    specs.extend(graph.captured.iter().map(|array| array.spec().clone()));
    let mut merger = Merger {
        same_as: (0..specs.len()).collect(),
        tasks: Vec::new(),
        alike: FxHashMap::default(),
    };

    // A constant that is a task can become part of a program, and holds no memory between calls.
    for (slot, array) in (graph.arguments.len()..).zip(&graph.captured) {
        if let Some(node) = array.origin().filter(|_| array.as_constant().is_some()) {
            merger.add(node.primitive(), node.stream(), Vec::new(), slot..slot + 1);
        }
    }
    for step in &graph.steps {
        let outputs = specs.len()..specs.len() + step.outputs.len();
        specs.extend_from_slice(&step.outputs);
        merger.same_as.extend(outputs.clone());
        let resolved =
            |slots: &[Slot]| slots.iter().map(|&slot| merger.same_as[slot]).collect::<Vec<_>>();
        // An identity with further inputs stays: it keeps a recomputation apart from its original.
        let unchanged =
            matches!(step.primitive, Primitive::View(View::Identity | View::StopGradient))
                && step.inputs.len() == 1;
        match step.passed_through().or(unchanged.then_some(&step.inputs)) {
            Some(sources) => merger.alias(outputs, resolved(sources)),
            None => merger.add(&step.primitive, step.stream, resolved(&step.inputs), outputs),
        }
    }
    let outputs = outputs.iter().map(|&slot| merger.same_as[slot]).collect();
    let mut schedule = Schedule { specs, tasks: merger.tasks, outputs };
    schedule.drop_unused();
    schedule
}

struct Merger {
    /// The first slot that holds each slot's value.
    same_as: Vec<Slot>,
    tasks: Vec<Task>,
    /// Tasks by their inputs and, for constants, their value.
    alike: FxHashMap<(Vec<Slot>, u64), Vec<usize>>,
}

impl Merger {
    fn alias(&mut self, slots: Range<Slot>, sources: Vec<Slot>) {
        self.same_as[slots].copy_from_slice(&sources);
    }

    fn add(
        &mut self,
        primitive: &Primitive,
        stream: Stream,
        inputs: Vec<Slot>,
        outputs: Range<Slot>,
    ) {
        let value = if let Primitive::Constant(_, bits) = primitive { *bits } else { 0 };
        let alike = self.alike.entry((inputs.clone(), value)).or_default();
        let mut earlier = alike.iter().rev().take(LOOKBACK).map(|&task| &self.tasks[task]);
        if let Some(twin) =
            earlier.find(|task| task.stream == stream && task.primitive == *primitive)
        {
            let sources = twin.outputs.clone();
            return self.alias(outputs, sources);
        }
        alike.push(self.tasks.len());
        self.tasks.push(Task {
            primitive: primitive.clone(),
            stream,
            inputs,
            outputs: outputs.collect(),
        });
    }
}

impl Schedule {
    /// Drops the tasks that no output depends on.
    pub fn drop_unused(&mut self) {
        let mut needed = vec![false; self.specs.len()];
        self.outputs.iter().for_each(|&slot| needed[slot] = true);
        self.tasks.reverse();
        self.tasks.retain(|task| {
            let keep = task.outputs.iter().any(|&slot| needed[slot]);
            task.inputs.iter().for_each(|&slot| needed[slot] |= keep);
            keep
        });
        self.tasks.reverse();
    }
}
