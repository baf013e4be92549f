//! The trees that a compiled function reads or writes besides its arguments and its result.

use mlx_spark_array::Array;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::Object;
use crate::array::PyArray;
use crate::call::ToPython;
use crate::error::Result;
use crate::tree::{self, Node, Swaps};

/// A captured tree, as the parts of it that can change: its outermost lists and dicts, whose entries
/// are replaced, and any arrays outside them, which are assigned to.
pub struct State(Vec<Py<PyAny>>);

impl State {
    pub fn new(tree: &Object<'_>) -> Result<Self> {
        fn gather(tree: &Object<'_>, depth: usize, parts: &mut Vec<Py<PyAny>>) -> Result<()> {
            match Node::of(tree) {
                Node::Tuple(tuple) => {
                    return tuple
                        .iter()
                        .try_for_each(|item| gather(&item, tree::deeper(depth)?, parts));
                }
                Node::Other(_) => {}
                _ => parts.push(tree.clone().unbind()),
            }
            Ok(())
        }
        let mut parts = Vec::new();
        gather(tree, 0, &mut parts)?;
        Ok(Self(parts))
    }

    pub fn parts(&self) -> &[Py<PyAny>] {
        &self.0
    }

    fn visit<'py>(
        &self,
        py: Python<'py>,
        mut visitor: impl FnMut(&Node<'_, 'py>) -> Result<()>,
    ) -> Result<()> {
        self.0.iter().try_for_each(|part| tree::visit(part.bind(py), &mut visitor))
    }

    /// Appends the arrays. The core carries the random state itself.
    pub fn read(&self, py: Python<'_>, arrays: &mut Vec<Array>) -> Result<()> {
        self.visit(py, |node| {
            if let Node::Array(array) = node {
                arrays.push(array.get().array());
            }
            Ok(())
        })
    }

    /// How many arrays there are.
    pub fn count(&self, py: Python<'_>) -> Result<usize> {
        let mut count = 0;
        self.visit(py, |node| {
            count += usize::from(matches!(node, Node::Array(_)));
            Ok(())
        })?;
        Ok(count)
    }

    /// Puts the next of `arrays` in the place of each array.
    pub fn write(&self, py: Python<'_>, arrays: &mut dyn Iterator<Item = Array>) -> Result<()> {
        self.write_with(py, arrays, |part, arrays| {
            let next = &mut |leaf: &Object<'_>| {
                let array = leaf.is_instance_of::<PyArray>().then(|| arrays.next()).flatten();
                array.map(|array| array.to_python(py)).transpose()
            };
            tree::replace(part, next).map(drop)
        })
    }

    /// Runs `body` with `arrays` standing in for the state's own.
    pub fn standing_in<T>(
        &self,
        py: Python<'_>,
        arrays: &[Array],
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let loose = self.0.iter().filter_map(|part| part.bind(py).cast::<PyArray>().ok());
        let originals: Vec<_> = loose.map(|cell| (cell, cell.get().array())).collect();
        let mut swaps = Swaps::default();
        self.write_with(py, &mut arrays.iter().cloned(), |part, arrays| {
            swaps.apply(part, arrays).map(drop)
        })?;
        let result = body();
        originals.into_iter().for_each(|(cell, array)| cell.get().assign(array));
        self.0.iter().try_for_each(|part| swaps.undo(part.bind(py)))?;
        result
    }

    fn write_with<'py>(
        &self,
        py: Python<'py>,
        arrays: &mut dyn Iterator<Item = Array>,
        mut fill: impl FnMut(&Object<'py>, &mut dyn Iterator<Item = Array>) -> Result<()>,
    ) -> Result<()> {
        for part in self.0.iter().map(|part| part.bind(py)) {
            match part.cast::<PyArray>() {
                Ok(cell) => arrays.next().into_iter().for_each(|array| cell.get().assign(array)),
                Err(_) => fill(part, arrays)?,
            }
        }
        Ok(())
    }

    /// Adds all that a function could change in this state to `snapshot`.
    pub fn save<'py>(&self, py: Python<'py>, snapshot: &mut Snapshot<'py>) -> Result<()> {
        self.visit(py, |node| {
            match *node {
                Node::Array(cell) => snapshot.arrays.push((cell.clone(), cell.get().array())),
                Node::List(list) => {
                    snapshot.lists.push((list.clone(), list.get_slice(0, list.len())))
                }
                Node::Dict(dict) => snapshot.dicts.push((dict.clone(), dict.iter().collect())),
                Node::Tuple(_) | Node::Other(_) => {}
            }
            Ok(())
        })
    }
}

type Entries<'py> = Vec<(Object<'py>, Object<'py>)>;

/// The contents of captured trees before a trace. A trace that is abandoned would otherwise leave
/// them holding arrays that have no value.
#[derive(Default)]
pub struct Snapshot<'py> {
    arrays: Vec<(Bound<'py, PyArray>, Array)>,
    lists: Vec<(Bound<'py, PyList>, Bound<'py, PyList>)>,
    dicts: Vec<(Bound<'py, PyDict>, Entries<'py>)>,
}

impl Snapshot<'_> {
    pub fn restore(self) -> Result<()> {
        self.arrays.into_iter().for_each(|(cell, array)| cell.get().assign(array));
        self.lists.iter().try_for_each(|(list, items)| list.set_slice(0, list.len(), items))?;
        for (dict, entries) in self.dicts {
            dict.clear();
            entries.into_iter().try_for_each(|(key, value)| dict.set_item(key, value))?;
        }
        Ok(())
    }
}
