//! Running one primitive on computed values: allocation, donation, broadcasting and the backend call.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::{SmallVec, smallvec};

use super::Checks;
use crate::shape::row_major;
use crate::{
    Array, Backend, Error, FastOp, Kernel, Primitive, Program, Register, Result, Shape, Spec, Step,
    Stream, Tensor, Window, bail, ensure, error,
};

/// The outputs of one primitive.
pub(super) type Tensors = SmallVec<[Tensor; 1]>;
type Operands = SmallVec<[Operand; 3]>;

/// A computed input.
pub struct Operand {
    /// The value.
    pub tensor: Tensor,
    /// Whether nothing will read the buffer again, so that an output may overwrite it.
    pub donated: bool,
}

impl Operand {
    /// An input that must stay intact.
    pub fn shared(tensor: Tensor) -> Self {
        Self { tensor, donated: false }
    }

    /// An input that its holder is done with. It is donated unless another view has its buffer.
    pub fn last_use(tensor: Tensor) -> Self {
        Self { donated: tensor.is_sole_owner(), tensor }
    }
}

/// The state of one evaluation, through which all device work goes.
pub struct Executor {
    streams: SmallVec<[Stream; 2]>,
    /// What the current node's outputs depend on.
    pub(super) checks: Checks,
    overwritten: bool,
}

impl Executor {
    /// Gives `work` an executor, and afterwards flushes the streams that it used.
    pub(crate) fn run<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut executor =
            Self { streams: SmallVec::new(), checks: Checks::default(), overwritten: false };
        let outcome = work(&mut executor);
        let flushed = executor
            .streams
            .iter()
            .try_for_each(|&stream| stream.device().backend()?.flush(stream));
        outcome.and_then(|value| flushed.map(|()| value))
    }

    pub(super) fn start_node(&mut self) {
        (self.checks, self.overwritten) = (Checks::default(), false);
    }

    pub(super) fn checks(&self) -> &Checks {
        &self.checks
    }

    /// Whether the current node has been given an input's memory to write to.
    pub(super) fn has_overwritten(&self) -> bool {
        self.overwritten
    }

    /// Drops a donated array's own reference to its buffer.
    pub(super) fn give_up(&mut self, array: &Array) {
        static GONE: LazyLock<Error> =
            LazyLock::new(|| error!(Value, "eval", "this array's memory was donated"));
        self.overwritten = true;
        array.state().outcome = Some(Err(GONE.clone()));
    }

    /// The backend for work on `stream`.
    #[inline]
    pub fn backend(&mut self, stream: Stream) -> Result<&'static dyn Backend> {
        if !self.streams.contains(&stream) {
            self.streams.push(stream);
        }
        stream.device().backend()
    }

    fn launcher(&mut self, stream: Stream) -> Result<&'static dyn Backend> {
        stream.0.kernels.fetch_add(1, Relaxed);
        self.backend(stream)
    }

    /// A row-major tensor with unspecified contents, on the stream's device.
    pub fn allocate(stream: Stream, spec: &Spec) -> Result<Tensor> {
        let buffer = stream.device().backend()?.allocate(stream, spec.nbytes())?;
        Ok(Tensor::dense(buffer, spec, row_major(&spec.shape)))
    }

    /// Runs `primitive`, moving inputs to the stream's device first.
    ///
    /// # Safety
    /// `outputs` is what [`Primitive::infer`] gives for inputs of these shapes and dtypes. Kernels
    /// index memory by them unchecked.
    pub unsafe fn execute(
        &mut self,
        stream: Stream,
        primitive: &Primitive,
        inputs: impl IntoIterator<Item = Operand>,
        outputs: &[Spec],
    ) -> Result<SmallVec<[Tensor; 1]>> {
        let mut operands: Operands = inputs.into_iter().collect();
        for operand in
            operands.iter_mut().filter(|operand| operand.tensor.device() != stream.device())
        {
            *operand = Operand::last_use(self.transfer(&operand.tensor, stream)?);
        }
        self.apply(stream, primitive, operands, outputs)
    }

    pub(super) fn apply(
        &mut self,
        stream: Stream,
        primitive: &Primitive,
        mut inputs: Operands,
        specs: &[Spec],
    ) -> Result<Tensors> {
        let output = match primitive {
            Primitive::Constant(spec, bits) => {
                return self.map(
                    stream,
                    &Program::single(Step::Constant(*bits), spec.dtype),
                    inputs,
                    specs,
                );
            }
            Primitive::Map(op) => {
                let mut program = Program::default();
                let load =
                    |(i, input): (u8, &Operand)| program.push(Step::Input(i), input.tensor.dtype());
                let arguments: SmallVec<[Register; 3]> = (0..).zip(&inputs).map(load).collect();
                let result = program.push(Step::apply(*op, &arguments), specs[0].dtype);
                program.outputs.push(result);
                return self.map(stream, &program, inputs, specs);
            }
            Primitive::Fused(_, program) => return self.map(stream, program, inputs, specs),
            Primitive::Kernel(kernel) => return self.kernel(stream, kernel, inputs, specs),
            Primitive::Custom(op) => {
                let outputs = op.eval(self, stream, inputs.into_vec(), specs)?;
                let as_inferred = outputs.iter().map(Tensor::spec).eq(specs.iter().cloned());
                ensure!(as_inferred, op.name(), "computed {outputs:?} after inferring {specs:?}");
                return Ok(outputs.into());
            }
            Primitive::Placeholder(_) => bail!(Value, "eval", "a placeholder has no value"),
            Primitive::View(view) => {
                self.view(stream, view, inputs.swap_remove(0).tensor, &specs[0])?
            }
            Primitive::SliceUpdate(window) => {
                let target = self.writable(stream, inputs.swap_remove(0))?;
                self.copy(stream, inputs.swap_remove(0).tensor, target.window(window))?;
                target
            }
            Primitive::Concatenate(axis) => {
                let output = Self::allocate(stream, &specs[0])?;
                let mut start = 0;
                for Operand { tensor, .. } in inputs {
                    let range = start..start + tensor.shape()[*axis];
                    start = range.end;
                    self.copy(
                        stream,
                        tensor,
                        output.window(&Window::along(output.shape(), *axis, range)),
                    )?;
                }
                output
            }
            Primitive::Load(spec, source) => {
                let output = Self::allocate(stream, spec)?;
                if output.size() > 0 {
                    self.backend(stream)?.write(stream, &output, &**source)?;
                }
                output
            }
        };
        Ok(smallvec![output])
    }

    pub(super) fn map(
        &mut self,
        stream: Stream,
        program: &Program,
        mut inputs: Operands,
        specs: &[Spec],
    ) -> Result<Tensors> {
        let shape = &specs[0].shape;
        // Outputs take the layout of the full-size inputs, so that a transposed input is read in order.
        let full = |input: &&Operand| {
            input.tensor.shape() == &**shape && !input.tensor.strides().contains(&0)
        };
        let leader = inputs.iter().find(full).map(|input| &input.tensor);
        let strides = match leader.filter(|tensor| !tensor.is_row_major() && tensor.is_dense()) {
            Some(leader)
                if inputs
                    .iter()
                    .filter(full)
                    .all(|input| input.tensor.strides() == leader.strides()) =>
            {
                Some(crate::Strides::from_slice(leader.strides()))
            }
            _ => None,
        };
        let mut outputs = Tensors::new();
        for spec in specs {
            let donor = inputs.iter_mut().find(|input| {
                let tensor = &input.tensor;
                input.donated
                    && tensor.dtype().size() == spec.dtype.size()
                    && tensor.shape() == &**shape
                    && strides.as_ref().map_or_else(
                        || tensor.is_row_major(),
                        |strides| tensor.strides() == &**strides,
                    )
                    && !wastes_buffer(tensor)
            });
            outputs.push(match donor {
                Some(donor) => {
                    (donor.donated, self.overwritten) = (false, true);
                    donor.tensor.reinterpret(spec).expect("the widths are equal")
                }
                None => {
                    let buffer = stream.device().backend()?.allocate(stream, spec.nbytes())?;
                    Tensor::dense(buffer, spec, strides.clone().unwrap_or_else(|| row_major(shape)))
                }
            });
        }
        if !shape.contains(&0) {
            let inputs: SmallVec<[Tensor; 3]> =
                inputs.into_iter().map(|input| input.tensor.broadcast_to(shape)).collect();
            self.launcher(stream)?.map(stream, program, &inputs, &outputs)?;
        }
        Ok(outputs)
    }

    /// Broadcasts `source` into `destination`.
    fn copy(&mut self, stream: Stream, source: Tensor, destination: Tensor) -> Result<()> {
        if destination.size() == 0 {
            return Ok(());
        }
        let program = Program::single(Step::Input(0), source.dtype());
        self.launcher(stream)?.map(
            stream,
            &program,
            &[source.broadcast_to(destination.shape())],
            &[destination],
        )
    }

    /// A row-major copy of `tensor`, which is on the stream's device.
    pub(super) fn duplicate(&mut self, stream: Stream, tensor: Tensor) -> Result<Tensor> {
        let copy = Self::allocate(stream, &tensor.spec())?;
        self.copy(stream, tensor, copy.clone())?;
        Ok(copy)
    }

    /// The operand's value in row-major memory that may be updated in place.
    fn writable(&mut self, stream: Stream, Operand { tensor, donated }: Operand) -> Result<Tensor> {
        if donated && tensor.is_row_major() {
            self.overwritten = true;
            return Ok(tensor);
        }
        stream.0.copied_bytes.fetch_add(tensor.nbytes() as u64, Relaxed);
        self.duplicate(stream, tensor)
    }

    fn kernel(
        &mut self,
        stream: Stream,
        kernel: &Kernel,
        mut inputs: Operands,
        specs: &[Spec],
    ) -> Result<Tensors> {
        let outputs: Tensors = match kernel {
            Kernel::Scatter { .. } => {
                let target = self.writable(stream, inputs.remove(0))?;
                inputs.insert(0, Operand::shared(target.clone()));
                smallvec![target]
            }
            Kernel::Fast(FastOp::GatedDelta)
                if inputs[5].donated && inputs[5].tensor.is_row_major() =>
            {
                let y = Self::allocate(stream, &specs[0])?;
                self.overwritten = true;
                smallvec![y, inputs[5].tensor.clone()]
            }
            _ => specs.iter().map(|spec| Self::allocate(stream, spec)).collect::<Result<_>>()?,
        };
        if outputs.iter().any(|output| output.size() > 0) {
            let mut inputs: SmallVec<[Tensor; 3]> =
                inputs.into_iter().map(|input| input.tensor).collect();
            broadcast_inputs(kernel, &mut inputs, outputs[0].shape());
            if let Some(check) = self.launcher(stream)?.run(stream, kernel, &inputs, &outputs)? {
                self.checks.add(&[check]);
            }
        }
        Ok(outputs)
    }
}

/// Whether keeping `tensor` would keep a much larger buffer alive.
pub(super) fn wastes_buffer(tensor: &Tensor) -> bool {
    tensor.buffer().nbytes() > 2 * tensor.nbytes() + (16 << 10)
}

/// Expands the inputs that `kernel` promises its backend broadcast.
fn broadcast_inputs(kernel: &Kernel, inputs: &mut [Tensor], output: &[usize]) {
    let expand = |tensor: &mut Tensor, shape: &[usize]| {
        if tensor.shape() != shape {
            *tensor = tensor.clone().broadcast_to(shape);
        }
    };
    match *kernel {
        Kernel::Matmul => {
            for matrix in inputs {
                let mut shape = Shape::from_slice(&output[..output.len() - 2]);
                shape.extend_from_slice(&matrix.shape()[matrix.ndim() - 2..]);
                expand(matrix, &shape);
            }
        }
        Kernel::Gather { .. } => {
            let rank = inputs[1].ndim();
            inputs[1..].iter_mut().for_each(|index| expand(index, &output[..rank]));
        }
        Kernel::Scatter { axis, .. } => {
            let (values, indices) = inputs.split_at_mut(2);
            let size = |i: usize| {
                indices.iter().map(|index| index.shape()[i]).find(|&size| size != 1).unwrap_or(1)
            };
            let mut shape: Shape =
                output[..axis].iter().copied().chain((axis..indices[0].ndim()).map(size)).collect();
            indices.iter_mut().for_each(|index| expand(index, &shape));
            shape.extend_from_slice(&output[axis + indices.len()..]);
            expand(&mut values[1], &shape);
        }
        Kernel::Fast(FastOp::Attention(attention)) if attention.mask => {
            let scores = [output[0], output[1], output[2], inputs[1].shape()[2]];
            expand(&mut inputs[3], &scores);
        }
        _ => {}
    }
}
