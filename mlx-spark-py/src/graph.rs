//! Looking at a graph that has not been evaluated.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use mlx_spark_array::{Array, Node, Primitive};
use mlx_spark_compile::Plan;
use pyo3::prelude::*;

use crate::call::{FromPython, Keywords, Rest};
use crate::error::Result;
use crate::tree;

/// The pending nodes that `outputs` depend on, each after its inputs.
fn nodes(outputs: &[Array]) -> Vec<Arc<Node>> {
    let mut found = BTreeMap::new();
    let mut pending = outputs.to_vec();
    while let Some(array) = pending.pop() {
        if let Some(node) = array.origin().filter(|_| !array.is_evaluated())
            && found.insert(node.output_ids().start, node.clone()).is_none()
        {
            pending.extend_from_slice(node.inputs());
        }
    }
    found.into_values().collect()
}

/// Writes the pending graph of the given arrays, in Graphviz's DOT language, to a path or an open
/// text file. An array passed by keyword is drawn under that name.
pub fn export_to_dot(file: &Bound<'_, PyAny>, args: Rest<'_>, kwargs: Keywords<'_>) -> Result<()> {
    let mut outputs = tree::arrays(&args)?;
    let mut names = HashMap::new();
    for (name, value) in &kwargs {
        let array = Array::from_python(&value)?;
        names.insert(array.id(), name.to_string());
        outputs.push(array);
    }
    let text = dot(&outputs, &names).expect("a string takes any text");
    match PathBuf::from_python(file) {
        Ok(path) => std::fs::write(path, text).map_err(PyErr::from)?,
        Err(_) => drop(file.call_method1("write", (text,))?),
    }
    Ok(())
}

/// A primitive's name in the style of MLX's, such as `SliceUpdate`.
pub fn title(name: &str) -> String {
    let words = name.split('_').filter(|word| !matches!(*word, "" | "to"));
    words.map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// A call of a compiled function is labelled with the first operations that it was traced to.
fn label(primitive: &Primitive) -> String {
    const MAX_OPERATIONS: usize = 16;
    let traced = Plan::of(primitive).map(Plan::traced_operations).unwrap_or_default();
    let first = if traced.is_empty() { primitive.name() } else { "compiled" };
    [first].iter().chain(traced.iter().take(MAX_OPERATIONS)).map(|name| title(name)).collect()
}

fn dot(outputs: &[Array], names: &HashMap<u64, String>) -> Result<String, std::fmt::Error> {
    let array =
        |id: u64| format!("{:?}", names.get(&id).cloned().unwrap_or_else(|| format!("a{id}")));
    let mut text = String::from("digraph {\n");
    for node in nodes(outputs) {
        let id = node.output_ids().start;
        writeln!(text, "  {id} [label={:?}, shape=rectangle];", label(node.primitive()))?;
        for input in node.inputs() {
            writeln!(text, "  {} -> {id};", array(input.id()))?;
        }
        for output in node.output_ids() {
            writeln!(text, "  {id} -> {};", array(output))?;
        }
    }
    for output in outputs {
        writeln!(text, "  {{ rank=sink; {}; }}", array(output.id()))?;
    }
    Ok(text + "}\n")
}
