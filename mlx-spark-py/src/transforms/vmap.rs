//! `vmap`, and the matching of trees of axes against trees of arrays.

use std::sync::Arc;

use mlx_spark_array::{Array, error};
use mlx_spark_transforms::{CustomRules, VmapRule};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::{Arguments, Callable, Object, Transform, Transformed};
use crate::call::sequence;
use crate::error::{Result, raise, type_name};
use crate::tree::{self, Node, Structure};

/// A function that applies `fun` to each slice of its arguments and stacks the results, in one
/// pass over the whole batch.
///
/// `in_axes` and `out_axes` give the axis to map over, or `None` for an array that is passed whole.
/// Each is one value for all arrays, or a tree that matches the top of the arguments' or the
/// result's tree. Keyword arguments are not mapped.
pub fn vmap<'py>(
    fun: Callable<'py>,
    in_axes: Bound<'py, PyAny>,
    out_axes: Bound<'py, PyAny>,
) -> Result<Bound<'py, PyAny>> {
    Transformed::wrap(
        fun,
        Transform::Vmap { in_axes: in_axes.unbind(), out_axes: out_axes.unbind() },
    )
}

pub(super) fn call<'py>(
    function: &Object<'py>,
    in_axes: &Object<'py>,
    out_axes: &Object<'py>,
    arguments: &Arguments<'py>,
) -> Result<Object<'py>> {
    let (py, positional) = (function.py(), &arguments.positional);
    let in_axes = match axes_of(positional, in_axes) {
        Err(_) if positional.len() == 1 => axes_of(&positional.get_item(0)?, in_axes),
        axes => axes,
    }?;
    let (structure, inputs) = Structure::split(positional)?;
    let (mut result, mut outputs) = (Structure::Array, Vec::new());
    let mut per_example = |arrays: &[Array]| -> Result<_> {
        let positional = structure.fill(py, &mut arrays.iter().cloned())?;
        let returned = function.call(positional.cast()?, Some(&arguments.keywords))?;
        let axes = match (axes_of(&returned, out_axes), sequence(out_axes).as_deref()) {
            (Err(_), Some([only])) => axes_of(&returned, only),
            (axes, _) => axes,
        }?;
        outputs.extend(result.capture(&returned)?.into_iter().zip(axes));
        let checked = |(output, axis): &(Array, Option<isize>)| match axis {
            Some(_) => Ok(output.clone()),
            None => require_unmapped(output),
        };
        outputs.iter().map(checked).collect()
    };
    // The out axes are known only once the function has returned, so they are applied afterwards.
    let stacked = mlx_spark_transforms::vmap(
        |arrays| Ok(per_example(arrays)?),
        &inputs,
        &in_axes,
        &[Some(0)],
    )?;
    let place = |((output, axis), stacked): ((Array, Option<isize>), Array)| match axis {
        Some(axis) => mlx_spark_ops::moveaxis(&stacked, 0, axis).map_err(|e| e.in_op("vmap")),
        None => Ok(output),
    };
    result.fill(py, &mut outputs.into_iter().zip(stacked).map(place))
}

/// `output`, with a rule that fails the `vmap` if it differs over the batch.
fn require_unmapped(output: &Array) -> Result<Array> {
    let refuse: VmapRule = Arc::new(|_, _| {
        Err(error!(Value, "vmap", "an output that differs over the batch needs an out axis"))
    });
    let rules = CustomRules { vmap: Some(refuse), ..CustomRules::default() };
    Ok(rules.attach(std::slice::from_ref(output), vec![output.clone()])?.swap_remove(0))
}

/// The axis that `axes` gives each array of `tree`.
pub(super) fn axes_of(tree: &Object<'_>, axes: &Object<'_>) -> Result<Vec<Option<isize>>> {
    let mut found = Vec::new();
    collect_axes(tree, axes, 0, &mut found)?;
    Ok(found)
}

fn collect_axes(
    tree: &Object<'_>,
    axes: &Object<'_>,
    depth: usize,
    found: &mut Vec<Option<isize>>,
) -> Result<()> {
    if axes.is_none() || axes.is_instance_of::<PyInt>() {
        let axis: Option<isize> = axes.extract()?;
        return tree::visit(tree, &mut |node| {
            match node {
                Node::Array(_) => found.push(axis),
                Node::Other(leaf) if axis.is_some() && !leaf.is_none() => {
                    raise!(
                        PyValueError,
                        "[vmap] cannot map over a {}; give it the axis None",
                        type_name(leaf)
                    )
                }
                _ => {}
            }
            Ok(())
        });
    }
    let pairs = match (Node::of(tree), Node::of(axes)) {
        (Node::Dict(values), Node::Dict(axes)) if values.len() == axes.len() => {
            values.iter().map(|(key, value)| Some((value, axes.get_item(key).ok()??))).collect()
        }
        _ => (sequence(tree).zip(sequence(axes)))
            .filter(|(values, axes)| values.len() == axes.len())
            .map(|(values, axes)| values.into_iter().zip(axes).collect::<Vec<_>>()),
    };
    let Some(pairs) = pairs else {
        raise!(
            PyValueError,
            "[vmap] the axes {axes:?} do not match the structure of the {} that they are for",
            type_name(tree)
        );
    };
    pairs
        .iter()
        .try_for_each(|(value, axes)| collect_axes(value, axes, tree::deeper(depth)?, found))
}
