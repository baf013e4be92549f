//! Elementwise programs. Each becomes a kernel keyed on its expression, dtypes and way of access.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use mlx_spark_array::{Axes, Dtype, Instruction, Program, Result, Step, Tensor};
use smallvec::SmallVec;

use crate::jit::c_type;
use crate::job::{Job, VECTOR_BYTES};
use crate::layout::Layout;
use crate::memory::address;

/// Below this many elements, one for each thread is as fast, and saves compiling a second kernel.
const VECTOR_THRESHOLD: usize = 8192;
/// More elements for each thread would only lengthen the code.
const WIDEST: usize = 8;

pub(crate) fn map(
    job: Job,
    program: &Program,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<()> {
    let tensors: SmallVec<[&Tensor; 8]> = inputs.iter().chain(outputs).collect();
    let strides: SmallVec<[_; 8]> = tensors.iter().map(|tensor| tensor.strides()).collect();
    let out = &outputs[0];
    let mut axes: Axes = (0..out.ndim()).rev().collect();
    axes.sort_by_key(|&axis| (out.strides()[axis].unsigned_abs(), Reverse(axis)));
    let layout = Layout::over(axes, out.shape(), &strides);

    let widest_element = tensors.iter().map(|tensor| tensor.dtype().size()).max().unwrap_or(1);
    let mut width = (VECTOR_BYTES / widest_element).min(WIDEST);
    let is_vector = |operand: usize, width: usize| {
        let tensor = tensors[operand];
        layout.has_vectors(operand, width)
            && address(tensor).is_aligned(width * tensor.dtype().size())
    };
    let tail = layout.inner_size() % width;
    if layout.size() < VECTOR_THRESHOLD
        || !(inputs.len()..tensors.len()).all(|output| is_vector(output, width))
    {
        width = 1;
    } else if tail > 0 && layout.rank() == 1 {
        return map_with_tail(job, program, &tensors, &layout, tail);
    } else if tail > 0 {
        width = 1;
    }
    let access = |input| match layout.inner_stride(input) {
        _ if width == 1 || is_vector(input, width) => "VECTOR",
        0 => "BROADCAST",
        _ => "STRIDED",
    };

    let mut body = String::with_capacity(512);
    write_body(&mut body, program, width, (0..inputs.len()).map(access))
        .expect("writing to a string cannot fail");
    let layout = layout.clone().in_vectors(width);
    let mut launch = job.generated_kernel("map.cu", "map", body).arg("layout", &layout);
    for (operand, tensor) in tensors.into_iter().enumerate() {
        launch = launch.arg(&format!("t{operand}"), tensor);
    }
    for (register, instruction) in program.instructions.iter().enumerate() {
        if let Step::Constant(bits) = instruction.step {
            launch = launch.arg(&format!("c{register}"), bits);
        }
    }
    launch.cover(layout.size())
}

/// Runs a flat layout as whole vectors, then its last `tail` elements.
fn map_with_tail(
    job: Job,
    program: &Program,
    tensors: &[&Tensor],
    layout: &Layout,
    tail: usize,
) -> Result<()> {
    let bulk = layout.size() - tail;
    for (start, len) in [(0, bulk), (bulk, tail)] {
        let part = |(operand, tensor): (usize, &&Tensor)| {
            let stride = layout.inner_stride(operand);
            tensor.restride(&[len], &[stride], start as isize * stride)
        };
        let parts = tensors.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
        let (inputs, outputs) = parts.split_at(parts.len() - program.outputs.len());
        map(job, program, inputs, outputs)?;
    }
    Ok(())
}

/// Writes the program in the macros of `kernels/map.cu`. Operands are numbered inputs first.
fn write_body<'a>(
    body: &mut String,
    program: &Program,
    width: usize,
    accesses: impl ExactSizeIterator<Item = &'a str>,
) -> fmt::Result {
    let outputs = (accesses.len()..).zip(&program.outputs);
    writeln!(body, "BEGIN({width})")?;
    for (input, access) in accesses.enumerate() {
        writeln!(body, "INPUT({input},{access})")?;
    }
    for (output, &register) in outputs.clone() {
        writeln!(body, "OUTPUT({output},{})", c_type(program.dtype(register)))?;
    }
    body.push_str("EACH {\n");
    for (register, &Instruction { step, dtype }) in program.instructions.iter().enumerate() {
        write!(body, "{} r{register}=", c_type(dtype))?;
        write_step(body, register, step, dtype)?;
    }
    for (output, register) in outputs.clone() {
        writeln!(body, "y{output}[i]=r{register};")?;
    }
    body.push_str("}\n");
    outputs.into_iter().try_for_each(|(output, _)| writeln!(body, "STORE({output})"))
}

fn write_step(body: &mut String, register: usize, step: Step, dtype: Dtype) -> fmt::Result {
    let dtype = c_type(dtype);
    match step {
        Step::Input(input) => writeln!(body, "x{input}[i];"),
        Step::Constant(_) => writeln!(body, "from_bits<{dtype}>(p.c{register});"),
        Step::Cast(x) => writeln!(body, "cast<{dtype}>(r{x});"),
        Step::Unary(op, x) => writeln!(body, "UNARY_STEP({dtype},{},r{x});", op.name()),
        Step::Binary(op, a, b) => writeln!(body, "BINARY_STEP({dtype},{},r{a},r{b});", op.name()),
        Step::Select(condition, a, b) => writeln!(body, "r{condition}?r{a}:r{b};"),
    }
}
