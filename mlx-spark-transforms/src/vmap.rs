//! Vectorisation: a function of one example becomes a function of a batch, with no loop.

use mlx_spark_array::shape::resolve_axis;
use mlx_spark_array::{Array, Primitive, Result, Spec, Trace, ensure, error, unobserved};

use crate::custom::{Mode, followed_inputs};
use crate::rules::{Batch, move_axis, with_batch_axis};
use crate::tape::{ById, nodes_between};

/// Applies `function` to each slice of `inputs` along `in_axes` and stacks the results along
/// `out_axes`.
///
/// An input whose axis is `None` is passed whole. An output whose axis is `None` must be the same for
/// every slice, and is given once. A list of one axis serves every input or output.
pub fn vmap(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    inputs: &[Array],
    in_axes: &[Option<isize>],
    out_axes: &[Option<isize>],
) -> Result<Vec<Array>> {
    // Axes out of range are bad values here, not bad indices: they are not used to index anything.
    let resolve = |axis, rank| {
        resolve_axis("vmap", axis, rank)
            .map_err(|cause| error!(Value, "vmap", "{}", cause.message()))
    };
    let in_axes = one_each("in_axes", in_axes, inputs.len())?;
    let to_front = |(input, axis): (&Array, &Option<isize>)| match axis {
        Some(axis) => move_axis(input, resolve(*axis, input.ndim())?, 0),
        None => Ok(input.clone()),
    };
    let leading = inputs.iter().zip(&in_axes).map(to_front).collect::<Result<Vec<_>>>()?;
    let batched: Vec<bool> = in_axes.iter().map(Option::is_some).collect();
    let (sized, outputs) = vectorise(function, &leading, &batched)?;
    let out_axes = one_each("out_axes", out_axes, outputs.len())?;
    let place = |((output, batched), axis): ((Array, bool), Option<isize>)| match axis {
        Some(axis) => {
            let output = with_batch_axis(&output, batched, &sized)?;
            move_axis(&output, 0, resolve(axis, output.ndim())?)
        }
        None if batched => {
            Err(error!(Value, "vmap", "an output that differs over the batch needs an out axis"))
        }
        None => Ok(output),
    };
    outputs.into_iter().zip(out_axes).map(place).collect()
}

fn one_each(name: &str, axes: &[Option<isize>], count: usize) -> Result<Vec<Option<isize>>> {
    if let [axis] = axes {
        return Ok(vec![*axis; count]);
    }
    ensure!(axes.len() == count, "vmap", "{name} has {} entries for {count} arrays", axes.len());
    Ok(axes.to_vec())
}

/// [`vmap`] over the first axis of the inputs marked in `batched`, and of every output.
pub(crate) fn vmap_leading(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    inputs: &[Array],
    batched: &[bool],
) -> Result<Vec<Array>> {
    let in_axes: Vec<_> = batched.iter().map(|&batched| batched.then_some(0)).collect();
    vmap(function, inputs, &in_axes, &[Some(0)])
}

/// An input that has the batch axis, and each output with whether it has the batch as its first axis.
fn vectorise(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    inputs: &[Array],
    batched: &[bool],
) -> Result<(Array, Vec<(Array, bool)>)> {
    let mapped: Vec<&Array> = inputs
        .iter()
        .zip(batched)
        .filter(|(_, batched)| **batched)
        .map(|(input, _)| input)
        .collect();
    ensure!(!mapped.is_empty(), "vmap", "at least one input must have an axis to map over");
    let sizes: Vec<usize> = unobserved(|| mapped.iter().map(|input| input.shape()[0]).collect());
    ensure!(
        sizes.iter().all(|&size| size == sizes[0]),
        "vmap",
        "the mapped axes differ in size: {sizes:?}"
    );

    let trace = Trace::begin();
    let mut batches = ById::default();
    let mut arguments = inputs.to_vec();
    for (argument, _) in arguments.iter_mut().zip(batched).filter(|(_, batched)| **batched) {
        let spec = unobserved(|| Spec::new(&argument.shape()[1..], argument.dtype()));
        let example = trace.placeholder(spec)?;
        batches.insert(example.id(), std::mem::replace(argument, example));
    }
    let outputs = function(&arguments)?;

    let lookup = |batches: &ById<Array>, array: &Array| match batches.get(&array.id()) {
        Some(batch) => (batch.clone(), true),
        None => (array.clone(), false),
    };
    for node in nodes_between(
        |array| trace.may_reach(array),
        &arguments,
        &outputs,
        |node| followed_inputs(node, Mode::Batch),
    ) {
        let (inputs, batched): (Vec<_>, Vec<_>) =
            node.inputs().iter().map(|input| lookup(&batches, input)).unzip();
        if batched.contains(&true) {
            let _stream = node.stream().enter();
            let results = Batch { node: &node, inputs, batched, sized: mapped[0] }.apply()?;
            if let Primitive::Custom(op) = node.primitive() {
                let expected = node.specs().iter().map(|spec| [&sizes[..1], &spec.shape].concat());
                let shapes = || results.iter().map(Array::shape);
                ensure!(
                    expected.eq(shapes()),
                    op.name(),
                    "its vmap rule gave {results:?} for a batch of {} of {:?}",
                    sizes[0],
                    node.specs()
                );
            }
            batches.extend(node.output_ids().zip(results));
        }
    }
    if trace.sizes_were_read() {
        // An enclosing shapeless trace must learn that the sizes of the examples shaped the graph.
        mapped.iter().for_each(|input| _ = input.shape());
    }
    Ok((mapped[0].clone(), outputs.iter().map(|output| lookup(&batches, output)).collect()))
}
