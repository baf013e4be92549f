//! The array handle, and the building of nodes.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use crate::graph::{Computed, State, Value, next_id};
use crate::trace::TraceState;
use crate::{
    CustomOp, Dtype, Node, Primitive, Result, Scalar, Shared, Source, Spec, Stream, Tensor, ensure,
    lock, unobserved,
};

/// An immutable n-dimensional array whose value is computed when it is needed.
///
/// A clone is another handle to the same value, and so also a snapshot: an update gives a new array,
/// and reuses the old one's memory only if no handle to it remains.
#[derive(Clone)]
pub struct Array(pub(crate) Arc<Value>);

type Inputs = SmallVec<[Array; 3]>;
type Outputs = SmallVec<[Array; 1]>;

impl Array {
    /// Applies a primitive that has one output, on the current stream.
    #[inline]
    pub fn apply<'a>(
        primitive: impl Into<Primitive>,
        inputs: impl IntoIterator<Item = &'a Array>,
    ) -> Result<Self> {
        Self::build_one(primitive.into(), inputs.into_iter().cloned().collect(), None)
    }

    /// Applies a primitive with any number of outputs, on the current stream.
    pub fn apply_many<'a>(
        primitive: impl Into<Primitive>,
        inputs: impl IntoIterator<Item = &'a Array>,
    ) -> Result<Vec<Self>> {
        let mut outputs = Outputs::new();
        Self::build(primitive.into(), inputs.into_iter().cloned().collect(), None, &mut outputs)?;
        Ok(outputs.into_vec())
    }

    /// Applies a user's primitive, on the current stream.
    pub fn apply_custom(op: Arc<dyn CustomOp>, inputs: &[Array]) -> Result<Vec<Self>> {
        Self::apply_many(Primitive::Custom(Shared(op)), inputs)
    }

    /// An array filled with `value`, converted as [`ScalarOp::Cast`](crate::ScalarOp::Cast) converts.
    pub fn constant(value: impl Into<Scalar>, shape: &[usize], dtype: Dtype) -> Result<Self> {
        Self::apply(Primitive::Constant(Spec::new(shape, dtype), value.into().to_bits(dtype)), [])
    }

    /// An array whose row-major bytes are read from `source` when it is evaluated, straight into the
    /// memory of the current device.
    pub fn from_source(source: Arc<dyn Source>, shape: &[usize], dtype: Dtype) -> Result<Self> {
        Self::apply(Primitive::Load(Spec::new(shape, dtype), Shared(source)), [])
    }

    /// An array that is already computed.
    pub fn from_tensor(tensor: Tensor) -> Self {
        let spec = tensor.spec();
        let state = State {
            node: None,
            outcome: Some(Ok(Computed { tensor, checks: Default::default() })),
        };
        Self(Arc::new(Value { id: next_id(1), spec, trace: None, state: Mutex::new(state) }))
    }

    pub(crate) fn traced(
        primitive: Primitive,
        inputs: &[Array],
        trace: &Arc<TraceState>,
    ) -> Result<Self> {
        Self::build_one(primitive, inputs.into(), Some(trace))
    }

    pub(crate) fn build_one(
        primitive: Primitive,
        inputs: Inputs,
        trace: Option<&Arc<TraceState>>,
    ) -> Result<Self> {
        let (name, mut outputs) = (primitive.name(), Outputs::new());
        Self::build(primitive, inputs, trace, &mut outputs)?;
        ensure!(outputs.len() == 1, name, "has {} outputs; use Array::apply_many", outputs.len());
        Ok(outputs.swap_remove(0))
    }

    #[inline(always)]
    fn build(
        primitive: Primitive,
        inputs: Inputs,
        trace: Option<&Arc<TraceState>>,
        arrays: &mut Outputs,
    ) -> Result<()> {
        let specs = unobserved(|| primitive.infer(&inputs))?;
        let inherited = inputs.iter().filter_map(|input| input.0.trace.as_ref());
        let trace = inherited
            .chain(trace)
            .filter(|trace| trace.is_live())
            .min_by_key(|trace| trace.first_id);
        let id = next_id(specs.len());
        let mut outputs = SmallVec::new();
        for (id, spec) in (id..).zip(&specs) {
            let spec = Spec::new(&spec.shape, spec.dtype);
            let value =
                Arc::new(Value { id, spec, trace: trace.cloned(), state: Mutex::default() });
            outputs.push(Arc::downgrade(&value));
            arrays.push(Self(value));
        }
        let (stream, status) = (Stream::current(), AtomicU32::default());
        let node = Arc::new(Node { primitive, stream, inputs, specs, outputs, id, status });
        if let Some((last, others)) = arrays.split_last() {
            others.iter().for_each(|array| array.state().node = Some(node.clone()));
            last.state().node = Some(node);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// The shape and dtype.
    #[inline]
    pub fn spec(&self) -> &Spec {
        if let Some(trace) = &self.0.trace {
            trace.note_sizes_read();
        }
        &self.0.spec
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.spec().shape
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> Dtype {
        self.0.spec.dtype
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.0.spec.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.spec().size()
    }

    /// The bytes that the elements take when stored densely.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.spec().nbytes()
    }

    /// A number shared only by clones, and larger than that of any array this one depends on.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The node that computes this array. Unless the array is traced, evaluation forgets the node and
    /// may overwrite its inputs, so only their shapes and identities can be relied on.
    pub fn origin(&self) -> Option<Arc<Node>> {
        self.state().node.clone()
    }

    /// Whether the array depends on an argument of a transform that is still running.
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.0.trace.as_ref().is_some_and(|trace| trace.is_live())
    }

    /// Whether the value has been computed or queued on its device, or has failed.
    pub fn is_evaluated(&self) -> bool {
        self.state().outcome.is_some()
    }

    /// The number that fills this array, if it is a constant that has not been evaluated.
    pub fn as_constant(&self) -> Option<Scalar> {
        match self.state().node.as_deref()?.primitive {
            Primitive::Constant(_, bits) => Some(Scalar::from_bits(bits, self.dtype())),
            _ => None,
        }
    }
}

impl AsRef<Array> for Array {
    fn as_ref(&self) -> &Array {
        self
    }
}

impl fmt::Debug for Array {
    /// Shows the dtype and shape, and computes nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({}, {:?})", self.dtype(), self.shape())
    }
}
