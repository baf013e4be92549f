//! Trading computation for memory in the backward pass.

use std::sync::Arc;

use mlx_spark_array::{Array, Result, Trace, View};

use crate::rules::{or_zeros, vjp_of};
use crate::{CustomRules, Graph};

/// Calls `function`, and has any gradient through it compute its intermediate arrays again instead
/// of keeping them.
///
/// The function itself runs once: its graph is replayed. So random draws repeat exactly, and arrays
/// that it closes over get their gradients.
pub fn checkpoint(function: impl FnOnce() -> Result<Vec<Array>>) -> Result<Vec<Array>> {
    let trace = Trace::begin();
    let outputs = function()?;
    if !outputs.iter().any(|output| trace.may_reach(output)) {
        return Ok(outputs);
    }
    let mut graph = Graph::record(|array| trace.may_reach(array), &[], &outputs);
    let leaves = std::mem::take(&mut graph.captured);
    let varies: Vec<bool> =
        leaves.iter().map(|leaf| leaf.is_traced() && leaf.dtype().is_inexact()).collect();
    let rule = move |leaves: &[Array], cotangents: &[Array], _: &[Array]| {
        // Tying the copies to the cotangents keeps them out of the forward pass, and keeps `compile`
        // from merging them with the originals.
        let delay = |(leaf, &varies): (&Array, &bool)| match varies {
            true => Array::apply(View::Identity, [leaf].into_iter().chain(cotangents)),
            false => Ok(leaf.clone()),
        };
        let delayed = leaves.iter().zip(&varies).map(delay).collect::<Result<Vec<_>>>()?;
        let cotangents: Vec<_> = cotangents.iter().cloned().map(Some).collect();
        let replay = |values: &[Array]| graph.apply_to(values.to_vec());
        let mut gradients = vjp_of(replay, &delayed, &cotangents, &varies)?;
        // As outputs of one node, all are computed before the backward pass moves on. A weight's
        // gradient left for later would keep the recomputed arrays alive.
        let together = Array::apply_many(
            CustomRules::default().into_primitive(0),
            gradients.iter().flatten(),
        )?;
        gradients.iter_mut().flatten().zip(together).for_each(|(gradient, tied)| *gradient = tied);
        or_zeros(&gradients, leaves)
    };
    CustomRules { vjp: Some(Arc::new(rule)), ..CustomRules::default() }.attach(&leaves, outputs)
}
