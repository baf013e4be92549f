//! The nodes and values that make up a graph.
//!
//! A pending value owns its node, a node owns its inputs and sees its outputs weakly, so a graph
//! lives exactly as long as something can still ask for its results.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;

use crate::eval::Checks;
use crate::trace::TraceState;
use crate::{Array, Error, Primitive, Spec, Stream, Tensor};

/// Reserves `count` ids and returns the first. Ids grow with time, so they order any graph.
pub(crate) fn next_id(count: usize) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

pub(crate) struct Value {
    pub id: u64,
    pub spec: Spec,
    /// The oldest live trace that this value depends on, which outlasts any others.
    pub trace: Option<Arc<TraceState>>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Present until the value is computed, and after that while it is traced.
    pub node: Option<Arc<Node>>,
    pub outcome: Option<Result<Computed, Error>>,
}

#[derive(Clone)]
pub(crate) struct Computed {
    pub tensor: Tensor,
    pub checks: Checks,
}

/// One application of a primitive.
pub struct Node {
    pub(crate) primitive: Primitive,
    pub(crate) stream: Stream,
    pub(crate) inputs: SmallVec<[Array; 3]>,
    pub(crate) specs: crate::Specs,
    pub(crate) outputs: SmallVec<[Weak<Value>; 1]>,
    /// The id of the first output; the others follow it.
    pub(crate) id: u64,
    /// Who is computing the node; see `eval::claim`.
    pub(crate) status: AtomicU32,
}

impl Node {
    /// The operation.
    pub fn primitive(&self) -> &Primitive {
        &self.primitive
    }

    /// The stream that it runs on.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Its inputs.
    pub fn inputs(&self) -> &[Array] {
        &self.inputs
    }

    /// The shape and dtype of each output.
    pub fn specs(&self) -> &[Spec] {
        &self.specs
    }

    /// The [`Array::id`] of each output. They exceed the ids of all that the node depends on.
    pub fn output_ids(&self) -> std::ops::Range<u64> {
        self.id..self.id + self.specs.len() as u64
    }

    /// Output `index`, unless every handle to it has been dropped.
    pub fn output(&self, index: usize) -> Option<Array> {
        self.outputs[index].upgrade().map(Array)
    }
}

impl Drop for Node {
    /// Unlinks the graph in a loop, as the default recursion would overflow on a deep one.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(Array(value)) = orphans.pop() {
            let state = Arc::into_inner(value).and_then(|value| value.state.into_inner().ok());
            if let Some(mut node) = state.and_then(|state| state.node).and_then(Arc::into_inner) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}
