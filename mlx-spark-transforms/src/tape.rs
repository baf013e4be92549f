//! Finding the nodes that a traced function built.

use std::sync::Arc;

use mlx_spark_array::{Array, Node};
use rustc_hash::{FxHashMap, FxHashSet};

/// Something for each array, by [`Array::id`].
pub(crate) type ById<T> = FxHashMap<u64, T>;

/// The nodes that lie between `arguments` and `outputs`, each after those it depends on. The walk
/// enters only the arrays that are `inside`, through the inputs that `follow` gives for a node.
pub(crate) fn nodes_between(
    inside: impl Fn(&Array) -> bool,
    arguments: &[Array],
    outputs: &[Array],
    follow: impl Fn(&Node) -> &[Array],
) -> Vec<Arc<Node>> {
    let mut seen: FxHashSet<u64> = arguments.iter().map(Array::id).collect();
    let mut nodes = Vec::new();
    let mut discover = |array: &Array, nodes: &mut Vec<Arc<Node>>| {
        if inside(array)
            && !seen.contains(&array.id())
            && let Some(node) = array.origin()
        {
            seen.extend(node.output_ids());
            nodes.push(node);
        }
    };
    outputs.iter().for_each(|output| discover(output, &mut nodes));
    let mut next = 0;
    while let Some(node) = nodes.get(next).cloned() {
        follow(&node).iter().for_each(|input| discover(input, &mut nodes));
        next += 1;
    }
    nodes.sort_by_cached_key(|node| node.output_ids().start);
    nodes
}
