//! The depth-first walk that computes what some arrays need. It keeps its own stack, so the depth
//! of a graph is limited only by memory.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::claim::Claim;
use super::fusion::Region;
use super::interrupt::Poller;
use super::operands::{Operands, Tensors};
use crate::graph::Computed;
use crate::{Array, ErrorKind, Executor, Node, Primitive, Result, bail};

/// A claimed node that waits for its inputs.
struct Frame {
    claim: Claim,
    /// Whether the node is elementwise, and so has an entry in [`Walk::regions`].
    fused: bool,
    /// Whether a transform may still read the node and its inputs.
    traced: bool,
    /// The inputs before this one are computed.
    next_input: usize,
}

/// What a walk finds at an array.
enum Found {
    Computed,
    /// Another thread has the array's node.
    Busy,
    Claimed(Frame),
}

/// About what it takes to give up a frame and descend to it again.
const FRAME_COST: Duration = Duration::from_nanos(500);

#[derive(Default)]
struct Walk {
    /// The path from a root to the current node.
    frames: SmallVec<[Frame; 8]>,
    regions: SmallVec<[Region; 1]>,
}

/// Computes, or on an asynchronous device queues, each of `roots`.
pub(super) fn compute(roots: &[&Array]) -> Result<()> {
    let (mut walk, mut poller, mut started) = (Walk::default(), Poller::default(), false);
    Executor::run(|executor| {
        for root in roots {
            loop {
                if walk.frames.is_empty() {
                    match Frame::open(root)? {
                        Found::Computed => break,
                        Found::Busy => {}
                        Found::Claimed(frame) => walk.push(frame),
                    }
                }
                // An evaluation of one step never reads the clock.
                if std::mem::take(&mut started)
                    && poller.is_due(FRAME_COST * walk.frames.len() as u32)
                {
                    walk = Walk::default();
                    poller.ask()?;
                    continue;
                }
                walk.step(executor)?;
                started = true;
            }
        }
        Ok(())
    })
}

impl Walk {
    fn push(&mut self, frame: Frame) {
        if let Primitive::Map(op) = frame.claim.node.primitive {
            self.regions.push(Region::default());
            let top = self.regions.len() - 1;
            self.regions[top].grow(&frame.claim.node, op, !frame.traced);
        }
        self.frames.push(frame);
    }

    /// Descends to a node whose inputs are computed and runs it, unless another thread is in the way.
    fn step(&mut self, executor: &mut Executor) -> Result<()> {
        while let Some(top) = self.frames.last_mut() {
            let region = self.regions.last().filter(|_| top.fused);
            let input = match region {
                Some(region) => region.inputs.get(top.next_input).map(|member| &member.array),
                None => top.claim.node.inputs.get(top.next_input),
            };
            let Some(input) = input else {
                let (outcome, fused) = (top.run(region, executor), top.fused);
                // Dropping these releases the inputs, which makes their buffers free or donatable.
                self.regions.truncate(self.regions.len() - usize::from(fused));
                self.frames.pop();
                return outcome;
            };
            match Frame::open(input)? {
                Found::Computed => top.next_input += 1,
                Found::Busy => break,
                Found::Claimed(frame) => self.push(frame),
            }
        }
        Ok(())
    }
}

impl Frame {
    /// Claims the node behind `array`, unless the array is computed.
    #[inline]
    fn open(array: &Array) -> Result<Found> {
        let mut state = array.state();
        let node = match &state.outcome {
            Some(Ok(_)) => {
                // A graph kept for a transform that has ended would live as long as the array.
                let stale_graph = state.node.take_if(|_| !array.is_traced());
                drop((state, stale_graph));
                return Ok(Found::Computed);
            }
            Some(Err(error)) => return Err(error.clone()),
            None => state.node.clone().expect("a pending array has a node"),
        };
        drop(state);
        let Some(claim) = Claim::acquire(node)? else { return Ok(Found::Busy) };
        if let Primitive::Placeholder(_) = claim.node.primitive {
            bail!(
                Value,
                "eval",
                "this array depends on an argument of compile or vmap, which has no value while the \
                 function is traced; return the array, and evaluate or print it outside"
            );
        }
        let fused = matches!(claim.node.primitive, Primitive::Map(_));
        Ok(Found::Claimed(Self { claim, fused, traced: array.is_traced(), next_input: 0 }))
    }

    fn run(&mut self, region: Option<&Region>, executor: &mut Executor) -> Result<()> {
        let node = &self.claim.node;
        let mut outputs = Tensors::new();
        executor.start_node();
        let outcome = self.execute(region, executor, &mut outputs);
        match &outcome {
            // Memory may be free next time, and nothing is lost as long as the inputs are intact.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && !executor.has_overwritten() => {
                return Err(error.clone().in_op(node.primitive.name()));
            }
            Err(error) => {
                (0..node.outputs.len()).for_each(|index| self.publish(index, Err(error.clone())))
            }
            Ok(()) => {
                for (index, tensor) in outputs.drain(..).enumerate() {
                    self.publish(index, Ok(Computed { tensor, checks: executor.checks.clone() }));
                }
            }
        }
        self.claim.finish();
        outcome
    }

    fn execute(
        &self,
        region: Option<&Region>,
        executor: &mut Executor,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let Node { primitive, stream, specs, inputs: arrays, .. } = &*self.claim.node;
        let mut inputs = Operands::default();
        // An input is donated if all handles to it are about to go with this node.
        let is_last_use =
            |array: &Array, handles: usize| !self.traced && Arc::strong_count(&array.0) == handles;
        if let Some(region) = region {
            for member in &region.inputs {
                executor.add_operand(
                    &mut inputs,
                    &member.array,
                    *stream,
                    is_last_use(&member.array, member.uses + 1),
                )?;
            }
            return executor.map(*stream, &region.program, &mut inputs, specs, outputs);
        }
        for array in arrays {
            executor.add_operand(&mut inputs, array, *stream, is_last_use(array, 1))?;
        }
        // A custom op may run many kernels, and decides by reference count what each may reuse.
        if let Primitive::Custom(_) = primitive {
            arrays
                .iter()
                .zip(&inputs.donated)
                .filter(|(_, donated)| **donated)
                .for_each(|(array, _)| executor.give_up(array));
        }
        executor.apply(*stream, primitive, &mut inputs, specs, outputs)
    }

    #[inline]
    fn publish(&self, index: usize, outcome: Result<Computed>) {
        if let Some(array) = self.claim.node.output(index) {
            let mut state = array.state();
            state.outcome = Some(outcome);
            // The claim still holds the node, so no graph is dropped under the lock.
            state.node.take_if(|_| !self.traced);
        }
    }
}
