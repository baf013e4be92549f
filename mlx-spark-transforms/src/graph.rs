//! A function's graph as plain data, apart from any arrays that it was traced on.

use mlx_spark_array::{Array, Node, Primitive, Result, Spec, Stream, unobserved};

use crate::tape::{ById, nodes_between};

/// A value of a [`Graph`]: its arguments come first, then what it captured, then each step's outputs.
pub type Slot = usize;

/// One application of a primitive in a [`Graph`].
#[derive(Clone, Debug)]
pub struct Step {
    /// The operation.
    pub primitive: Primitive,
    /// Where it runs.
    pub stream: Stream,
    /// What it reads.
    pub inputs: Vec<Slot>,
    /// What it gave when traced. Its outputs take the next slots.
    pub outputs: Vec<Spec>,
}

/// The steps of a function, each after those that it depends on.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The arguments that it was traced with.
    pub arguments: Vec<Spec>,
    /// Arrays that it read besides its arguments: those it closed over, and those that it made
    /// without using an argument.
    pub captured: Vec<Array>,
    /// The operations.
    pub steps: Vec<Step>,
    /// What it returns.
    pub outputs: Vec<Slot>,
}

impl Graph {
    /// Records how `outputs` were computed from `arguments`. An array that is not `inside` the
    /// function, as [`Trace::may_reach`](mlx_spark_array::Trace::may_reach) tells, is captured.
    pub fn record(inside: impl Fn(&Array) -> bool, arguments: &[Array], outputs: &[Array]) -> Self {
        let nodes = nodes_between(inside, arguments, outputs, Node::inputs);
        let mut slots: ById<Slot> = arguments.iter().map(Array::id).zip(0..).collect();
        let computed: rustc_hash::FxHashSet<u64> =
            nodes.iter().flat_map(|node| node.output_ids()).collect();
        let mut captured = Vec::new();
        for array in nodes.iter().flat_map(|node| node.inputs()).chain(outputs) {
            if !computed.contains(&array.id()) {
                slots.entry(array.id()).or_insert_with(|| {
                    captured.push(array.clone());
                    arguments.len() + captured.len() - 1
                });
            }
        }
        slots.extend(
            nodes.iter().flat_map(|node| node.output_ids()).zip(arguments.len() + captured.len()..),
        );
        let slots_of = |arrays: &[Array]| arrays.iter().map(|array| slots[&array.id()]).collect();
        let step = |node: &std::sync::Arc<Node>| Step {
            primitive: node.primitive().clone(),
            stream: node.stream(),
            inputs: slots_of(node.inputs()),
            outputs: node.specs().to_vec(),
        };
        Self {
            arguments: unobserved(|| {
                arguments.iter().map(|argument| argument.spec().clone()).collect()
            }),
            captured,
            steps: nodes.iter().map(step).collect(),
            outputs: slots_of(outputs),
        }
    }

    /// Builds the steps anew on `arguments`. They may differ in size from the traced ones, as far as
    /// each primitive allows.
    pub fn apply(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        self.apply_to([arguments, &self.captured].concat())
    }

    /// As [`Graph::apply`], given the arguments and then what to use for the captured arrays.
    pub(crate) fn apply_to(&self, mut values: Vec<Array>) -> Result<Vec<Array>> {
        for step in &self.steps {
            let _stream = step.stream.enter();
            let inputs: Vec<Array> = step.inputs.iter().map(|&slot| values[slot].clone()).collect();
            values.extend(crate::rules::rebuild(&step.primitive, &inputs)?);
        }
        Ok(self.outputs.iter().map(|&slot| values[slot].clone()).collect())
    }
}
