//! The depth-first walk that computes what some arrays need. It keeps its own stack, so the depth
//! of a graph is limited only by memory.

use std::sync::Arc;

use smallvec::SmallVec;

use super::claim::Claim;
use super::executor::Tensors;
use super::fusion::Region;
use super::interrupt::Poller;
use crate::graph::Computed;
use crate::{Array, ErrorKind, Executor, Node, Operand, Primitive, Result, bail};

/// A claimed node that waits for its inputs.
struct Frame {
    claim: Claim,
    region: Option<Region>,
    /// Whether a transform may still read the node and its inputs.
    traced: bool,
    /// The inputs before this one are computed.
    next_input: usize,
}

/// Computes, or on an asynchronous device queues, each of `roots`.
pub(super) fn compute(roots: &[&Array]) -> Result<()> {
    let mut poller = Poller::default();
    let mut stack = SmallVec::<[Frame; 2]>::new();
    Executor::run(|executor| {
        for root in roots {
            stack.extend(Frame::open(root, &mut poller)?);
            while let Some(top) = stack.last_mut() {
                if let Some(input) = top.input(top.next_input) {
                    match Frame::open(input, &mut poller)? {
                        Some(frame) => stack.push(frame),
                        None => top.next_input += 1,
                    }
                } else if let Some(frame) = stack.pop() {
                    frame.run(executor)?;
                    if !stack.is_empty() || roots.len() > 1 {
                        poller.poll()?;
                    }
                }
            }
        }
        Ok(())
    })
}

impl Frame {
    /// Claims the node behind `array`, or gives `None` if the array is computed.
    fn open(array: &Array, poller: &mut Poller) -> Result<Option<Self>> {
        let claim = loop {
            let node = {
                let state = array.state();
                match &state.outcome {
                    Some(Ok(_)) => return Ok(None),
                    Some(Err(error)) => return Err(error.clone()),
                    None => state.node.clone().expect("a pending array has a node"),
                }
            };
            if let Some(claim) = Claim::acquire(node, poller)? {
                break claim;
            }
        };
        let traced = array.is_traced();
        let region = match claim.node.primitive {
            Primitive::Map(op) => Some(Region::grow(&claim.node, op, !traced)),
            Primitive::Placeholder(_) => bail!(
                Value,
                "eval",
                "this array depends on an argument of compile or vmap, which has no value while the \
                 function is traced; return the array, and evaluate or print it outside"
            ),
            _ => None,
        };
        Ok(Some(Self { claim, region, traced, next_input: 0 }))
    }

    fn input(&self, index: usize) -> Option<&Array> {
        match &self.region {
            Some(region) => region.inputs.get(index).map(|member| &member.array),
            None => self.claim.node.inputs.get(index),
        }
    }

    /// The computed inputs. One is donated if all handles to it are about to go with this node.
    fn operands(&self, executor: &mut Executor) -> Result<SmallVec<[Operand; 3]>> {
        let node = &self.claim.node;
        let mut operand = |array: &Array, handles: usize| {
            let last_use = !self.traced && Arc::strong_count(&array.0) == handles;
            let operand = executor.operand(array, node.stream, last_use)?;
            // A custom op may run many kernels, and decides by reference count what each may reuse.
            if operand.donated && matches!(node.primitive, Primitive::Custom(_)) {
                executor.give_up(array);
            }
            Ok(operand)
        };
        match &self.region {
            Some(region) => {
                region.inputs.iter().map(|member| operand(&member.array, member.uses + 1)).collect()
            }
            None => node.inputs.iter().map(|array| operand(array, 1)).collect(),
        }
    }

    fn run(self, executor: &mut Executor) -> Result<()> {
        let node = &self.claim.node;
        executor.start_node();
        let outcome = self.operands(executor).and_then(|operands| match &self.region {
            Some(region) => executor.map(node.stream, &region.program, operands, &node.specs),
            None => executor.apply(node.stream, &node.primitive, operands, &node.specs),
        });
        let reported = match &outcome {
            // Memory may be free next time, and nothing is lost as long as the inputs are intact.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && !executor.has_overwritten() => {
                return Err(error.clone().in_op(node.primitive.name()));
            }
            Err(error) => Err(error.clone()),
            Ok(_) => Ok(()),
        };
        publish(node, outcome, self.traced, executor);
        self.claim.finish();
        reported
    }
}

fn publish(node: &Node, outcome: Result<Tensors>, keep_graph: bool, executor: &Executor) {
    let store = |index: usize, outcome: Result<Computed>| {
        if let Some(array) = node.output(index) {
            let mut state = array.state();
            state.outcome = Some(outcome);
            // The claim still holds the node, so no graph is dropped under the lock.
            state.node.take_if(|_| !keep_graph);
        }
    };
    match outcome {
        Ok(tensors) => {
            for (index, tensor) in tensors.into_iter().enumerate() {
                store(index, Ok(Computed { tensor, checks: executor.checks().clone() }));
            }
        }
        Err(error) => (0..node.outputs.len()).for_each(|index| store(index, Err(error.clone()))),
    }
}
