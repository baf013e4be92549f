//! Running one primitive on computed values: allocation, donation, broadcasting and the backend call.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::operands::{Operands, Tensors};
use super::{Checks, Operand};
use crate::shape::{row_major, same};
use crate::{
    Array, Backend, Error, FastOp, Kernel, Primitive, Program, Register, Result, Spec, Step,
    Stream, Strides, Tensor, Window, bail, ensure, error,
};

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
    ) -> Result<SmallVec<[Tensor; 3]>> {
        let (mut operands, mut results) = (Operands::default(), Tensors::new());
        for Operand { tensor, donated } in inputs {
            match tensor.device() == stream.device() {
                true => operands.push(tensor, donated),
                false => operands.push(self.transfer(&tensor, stream)?, true),
            }
        }
        self.apply(stream, primitive, &mut operands, outputs, &mut results)?;
        Ok(results)
    }

    /// Runs `primitive` and appends its results to `outputs`.
    pub(super) fn apply(
        &mut self,
        stream: Stream,
        primitive: &Primitive,
        inputs: &mut Operands,
        specs: &[Spec],
        outputs: &mut Tensors,
    ) -> Result<()> {
        match primitive {
            Primitive::Constant(spec, bits) => {
                self.map(
                    stream,
                    &Program::single(Step::Constant(*bits), spec.dtype),
                    inputs,
                    specs,
                    outputs,
                )?;
            }
            Primitive::Map(op) => {
                let mut program = Program::default();
                let load = |(i, input): (u8, &Tensor)| program.push(Step::Input(i), input.dtype());
                let arguments: SmallVec<[Register; 3]> =
                    (0..).zip(&inputs.tensors).map(load).collect();
                let result = program.push(Step::apply(*op, &arguments), specs[0].dtype);
                program.outputs.push(result);
                self.map(stream, &program, inputs, specs, outputs)?;
            }
            Primitive::Fused(_, program) => self.map(stream, program, inputs, specs, outputs)?,
            Primitive::Kernel(kernel) => self.kernel(stream, kernel, inputs, specs, outputs)?,
            Primitive::Custom(op) => {
                outputs.extend(op.eval(self, stream, inputs.drain().collect(), specs)?);
                let as_inferred = outputs.iter().map(Tensor::spec).eq(specs.iter().cloned());
                ensure!(as_inferred, op.name(), "computed {outputs:?} after inferring {specs:?}");
            }
            Primitive::Placeholder(_) => bail!(Value, "eval", "a placeholder has no value"),
            Primitive::View(view) => {
                outputs.push(self.view(stream, view, &inputs.tensors[0], &specs[0])?)
            }
            Primitive::SliceUpdate(window) => {
                outputs.push(self.writable(stream, inputs)?);
                self.copy(stream, inputs.tensors[1].clone(), outputs[0].window(window))?;
            }
            Primitive::Concatenate(axis) => {
                outputs.push(Self::allocate(stream, &specs[0])?);
                let mut start = 0;
                for part in inputs.tensors.drain(..) {
                    let range = start..start + part.shape()[*axis];
                    start = range.end;
                    self.copy(
                        stream,
                        part,
                        outputs[0].window(&Window::along(&specs[0].shape, *axis, range)),
                    )?;
                }
            }
            Primitive::Load(spec, source) => {
                outputs.push(Self::allocate(stream, spec)?);
                if spec.size() > 0 {
                    self.backend(stream)?.write(stream, &outputs[0], &**source)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn map(
        &mut self,
        stream: Stream,
        program: &Program,
        inputs: &mut Operands,
        specs: &[Spec],
        outputs: &mut Tensors,
    ) -> Result<()> {
        let shape = &specs[0].shape[..];
        let permuted = shared_permuted_layout(&inputs.tensors, shape);
        for spec in specs {
            let reusable = |input: &Tensor| {
                input.dtype().size() == spec.dtype.size()
                    && same(input.shape(), shape)
                    && permuted.as_ref().map_or_else(
                        || input.is_row_major(),
                        |strides| input.strides() == &**strides,
                    )
                    && !wastes_buffer(input)
            };
            match inputs
                .tensors
                .iter()
                .zip(&mut inputs.donated)
                .find(|(input, donated)| **donated && reusable(input))
            {
                Some((donor, donated)) => {
                    (*donated, self.overwritten) = (false, true);
                    outputs.extend(donor.reinterpret(spec));
                }
                None => {
                    let buffer = stream.device().backend()?.allocate(stream, spec.nbytes())?;
                    outputs.push(Tensor::dense(
                        buffer,
                        spec,
                        permuted.clone().unwrap_or_else(|| row_major(shape)),
                    ));
                }
            }
        }
        if shape.contains(&0) {
            return Ok(());
        }
        inputs.tensors.iter_mut().for_each(|input| input.expand(shape));
        self.launcher(stream)?.map(stream, program, &inputs.tensors, outputs)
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

    /// The first input's value in row-major memory that may be updated in place.
    fn writable(&mut self, stream: Stream, inputs: &Operands) -> Result<Tensor> {
        let target = inputs.tensors[0].clone();
        if inputs.donated[0] && target.is_row_major() {
            self.overwritten = true;
            return Ok(target);
        }
        stream.0.copied_bytes.fetch_add(target.nbytes() as u64, Relaxed);
        self.duplicate(stream, target)
    }

    fn kernel(
        &mut self,
        stream: Stream,
        kernel: &Kernel,
        inputs: &mut Operands,
        specs: &[Spec],
        outputs: &mut Tensors,
    ) -> Result<()> {
        match kernel {
            Kernel::Scatter { .. } => {
                inputs.tensors[0] = self.writable(stream, inputs)?;
                outputs.push(inputs.tensors[0].clone());
            }
            Kernel::Fast(FastOp::GatedDelta)
                if inputs.donated[5] && inputs.tensors[5].is_row_major() =>
            {
                outputs.extend([Self::allocate(stream, &specs[0])?, inputs.tensors[5].clone()]);
                self.overwritten = true;
            }
            _ => specs.iter().try_for_each(|spec| {
                Self::allocate(stream, spec).map(|output| outputs.push(output))
            })?,
        }
        if outputs.iter().any(|output| output.size() > 0) {
            inputs.broadcast_for(kernel, outputs[0].shape());
            if let Some(check) =
                self.launcher(stream)?.run(stream, kernel, &inputs.tensors, outputs)?
            {
                self.checks.add(&[check]);
            }
        }
        Ok(())
    }
}

/// The strides of the inputs of full size, if all have the same dense ones and those are not
/// row-major. Outputs take them, so that a transposed input is read in order.
fn shared_permuted_layout(inputs: &[Tensor], shape: &[usize]) -> Option<Strides> {
    if inputs.iter().all(Tensor::is_row_major) {
        return None;
    }
    let mut full =
        inputs.iter().filter(|input| input.shape() == shape && !input.strides().contains(&0));
    let leader = full.next().filter(|leader| !leader.is_row_major() && leader.is_dense())?;
    full.all(|input| input.strides() == leader.strides())
        .then(|| Strides::from_slice(leader.strides()))
}

/// Whether keeping `tensor` would keep a much larger buffer alive.
pub(super) fn wastes_buffer(tensor: &Tensor) -> bool {
    tensor.buffer().nbytes() > 2 * tensor.nbytes() + (16 << 10)
}
