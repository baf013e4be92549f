//! Trees: arrays nested in lists, tuples and dicts. The core sees only flat lists of arrays.

use std::collections::HashMap;

use mlx_spark_array::Array;
use mlx_spark_ops::random;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use pyo3::{ffi, intern};

use crate::array::PyArray;
use crate::call::ToPython;
use crate::error::{Result, raise, type_name};
use crate::random::RandomState;

/// The deepest nesting of containers. It also stops a container that holds itself.
const MAX_DEPTH: usize = 256;

type Object<'py> = Bound<'py, PyAny>;

/// One object of a tree.
pub enum Node<'a, 'py> {
    Array(&'a Bound<'py, PyArray>),
    List(&'a Bound<'py, PyList>),
    Tuple(&'a Bound<'py, PyTuple>),
    Dict(&'a Bound<'py, PyDict>),
    Other(&'a Object<'py>),
}

impl<'a, 'py> Node<'a, 'py> {
    pub fn of(object: &'a Object<'py>) -> Self {
        (object.cast_exact().map(Self::Array).ok())
            .or_else(|| object.cast().map(Self::Dict).ok())
            .or_else(|| object.cast().map(Self::List).ok())
            .or_else(|| object.cast().map(Self::Tuple).ok())
            .or_else(|| object.cast().map(Self::Array).ok())
            .unwrap_or(Self::Other(object))
    }
}

/// The depth of a container's children.
pub fn deeper(depth: usize) -> Result<usize> {
    if depth == MAX_DEPTH {
        raise!(PyRecursionError, "containers nest more than {MAX_DEPTH} deep, or one holds itself");
    }
    Ok(depth + 1)
}

/// Shows `visitor` every node, a container before its children. It must not change the tree.
pub fn visit<'py>(
    tree: &Object<'py>,
    visitor: &mut dyn FnMut(&Node<'_, 'py>) -> Result<()>,
) -> Result<()> {
    fn walk<'py>(
        tree: &Object<'py>,
        depth: usize,
        visitor: &mut dyn FnMut(&Node<'_, 'py>) -> Result<()>,
    ) -> Result<()> {
        let node = Node::of(tree);
        visitor(&node)?;
        let mut child = |child: Object<'py>| walk(&child, deeper(depth)?, visitor);
        match node {
            Node::List(list) => {
                // Lists that repeat an inner list can describe more leaves than there is time for.
                tree.py().check_signals()?;
                list.iter().try_for_each(child)
            }
            Node::Tuple(tuple) => tuple.iter().try_for_each(child),
            Node::Dict(dict) => dict.iter().try_for_each(|(_, value)| child(value)),
            Node::Array(_) | Node::Other(_) => Ok(()),
        }
    }
    walk(tree, 0, visitor)
}

/// The arrays of a tree, in order. `random.state` counts as the calling thread's key, and other
/// leaves are passed over.
pub fn arrays(tree: &Object<'_>) -> Result<Vec<Array>> {
    let mut arrays = Vec::new();
    visit(tree, &mut |node| {
        match node {
            Node::Array(array) => arrays.push(array.get().array()),
            Node::Other(leaf) if leaf.is_exact_instance_of::<RandomState>() => {
                arrays.push(random::state()?)
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(arrays)
}

/// The arrays of a tree that may have no other leaves. `what` starts the error's message.
pub fn only_arrays(tree: &Object<'_>, what: &str) -> Result<Vec<Array>> {
    let mut arrays = Vec::new();
    visit(tree, &mut |node| {
        match node {
            Node::Array(array) => arrays.push(array.get().array()),
            Node::Other(leaf) => raise!(
                PyValueError,
                "{what} must hold only arrays, but holds a {}",
                type_name(leaf)
            ),
            _ => {}
        }
        Ok(())
    })?;
    Ok(arrays)
}

/// A tree without its arrays.
pub enum Structure {
    Array,
    Constant(Py<PyAny>),
    List(Vec<Structure>),
    Tuple(Py<PyType>, Vec<Structure>),
    Dict(Vec<(Py<PyAny>, Structure)>),
}

impl Structure {
    /// Takes a tree apart.
    pub fn split(tree: &Object<'_>) -> Result<(Self, Vec<Array>)> {
        let mut arrays = Vec::new();
        Ok((Self::walk(tree, 0, &mut arrays)?, arrays))
    }

    /// Becomes the structure of `tree`, and returns its arrays. It suits a transform's closure.
    pub fn capture(&mut self, tree: &Object<'_>) -> Result<Vec<Array>> {
        let arrays;
        (*self, arrays) = Self::split(tree)?;
        Ok(arrays)
    }

    fn walk(tree: &Object<'_>, depth: usize, arrays: &mut Vec<Array>) -> Result<Self> {
        let mut child = |child: Object<'_>| Self::walk(&child, deeper(depth)?, arrays);
        Ok(match Node::of(tree) {
            Node::List(list) => Self::List(list.iter().map(child).collect::<Result<_>>()?),
            Node::Tuple(tuple) => Self::Tuple(
                tuple.get_type().unbind(),
                tuple.iter().map(child).collect::<Result<_>>()?,
            ),
            Node::Dict(dict) => {
                let entries = dict.iter().map(|(key, value)| Ok((key.unbind(), child(value)?)));
                Self::Dict(entries.collect::<Result<_>>()?)
            }
            Node::Array(array) => {
                arrays.push(array.get().array());
                Self::Array
            }
            Node::Other(leaf) => Self::Constant(leaf.clone().unbind()),
        })
    }

    /// Builds a new tree, with the next of `leaves` in the place of each array.
    pub fn fill<'py>(
        &self,
        py: Python<'py>,
        leaves: &mut impl Iterator<Item = impl ToPython<'py>>,
    ) -> Result<Object<'py>> {
        let mut fill_all =
            |items: &[Self]| items.iter().map(|s| s.fill(py, leaves)).collect::<Result<Vec<_>>>();
        match self {
            Self::Constant(leaf) => Ok(leaf.bind(py).clone()),
            Self::List(items) => Ok(PyList::new(py, fill_all(items)?)?.into_any()),
            Self::Tuple(class, items) => tuple_of(class.bind(py), fill_all(items)?),
            Self::Array => {
                leaves.next().expect("the tree has one leaf for each array").to_python(py)
            }
            Self::Dict(entries) => {
                let dict = PyDict::new(py);
                for (key, value) in entries {
                    dict.set_item(key, value.fill(py, leaves)?)?;
                }
                Ok(dict.into_any())
            }
        }
    }

    /// How many arrays the tree had.
    pub fn count(&self) -> usize {
        match self {
            Self::Array => 1,
            Self::Constant(_) => 0,
            Self::List(items) | Self::Tuple(_, items) => items.iter().map(Self::count).sum(),
            Self::Dict(entries) => entries.iter().map(|(_, value)| value.count()).sum(),
        }
    }
}

/// A tuple of `class`, which may be a named tuple or another subclass.
fn tuple_of<'py>(class: &Bound<'py, PyType>, items: Vec<Object<'py>>) -> Result<Object<'py>> {
    let (py, tuple) = (class.py(), PyTuple::new(class.py(), items)?);
    Ok(if class.is(py.get_type::<PyTuple>()) {
        tuple.into_any()
    } else if class.hasattr(intern!(py, "_fields"))? {
        class.call1(tuple)?
    } else {
        class.call1((tuple,))?
    })
}

type Change<'a, 'py> = dyn FnMut(&Object<'py>) -> Result<Option<Object<'py>>> + 'a;

/// Puts what `change` returns in the place of each leaf. Lists and dicts change in place, so that
/// a module stays the same object. Returns the new root, if the old one could not be changed.
pub fn replace<'py>(
    tree: &Object<'py>,
    change: &mut Change<'_, 'py>,
) -> Result<Option<Object<'py>>> {
    fn walk<'py>(
        tree: &Object<'py>,
        depth: usize,
        change: &mut Change<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        let mut child = |child: &Object<'py>| walk(child, deeper(depth)?, change);
        match Node::of(tree) {
            Node::Array(_) | Node::Other(_) => return change(tree),
            Node::List(list) => {
                for (i, item) in list.iter().enumerate() {
                    child(&item)?.map_or(Ok(()), |new| list.set_item(i, new))?;
                }
            }
            Node::Dict(dict) => {
                for (key, value) in dict {
                    child(&value)?.map_or(Ok(()), |new| dict.set_item(key, new))?;
                }
            }
            Node::Tuple(tuple) => {
                let changed = tuple.iter().map(|item| child(&item)).collect::<Result<Vec<_>>>()?;
                if changed.iter().any(Option::is_some) {
                    let items = changed.into_iter().zip(tuple).map(|(new, old)| new.unwrap_or(old));
                    return tuple_of(&tuple.get_type(), items.collect()).map(Some);
                }
            }
        }
        Ok(None)
    }
    walk(tree, 0, change)
}

/// The arrays of a caller's tree that were swapped for a transform's own while a function runs.
#[derive(Default)]
pub struct Swaps<'py>(HashMap<*mut ffi::PyObject, Swap<'py>>);

struct Swap<'py> {
    original: Object<'py>,
    /// Holding the stand-in keeps its address, the map's key, from being reused.
    _stand_in: Object<'py>,
}

impl<'py> Swaps<'py> {
    /// Swaps each array of `tree` for the next of `arrays`, and returns the tree.
    pub fn apply(
        &mut self,
        tree: &Object<'py>,
        arrays: &mut dyn Iterator<Item = Array>,
    ) -> Result<Object<'py>> {
        let root = replace(tree, &mut |leaf| {
            let Some(array) = leaf.is_instance_of::<PyArray>().then(|| arrays.next()).flatten()
            else {
                return Ok(None);
            };
            let stand_in = array.to_python(leaf.py())?;
            // A container that occurs twice has been swapped once already.
            let original = self.0.get(&leaf.as_ptr()).map_or(leaf, |swap| &swap.original).clone();
            self.0.insert(stand_in.as_ptr(), Swap { original, _stand_in: stand_in.clone() });
            Ok(Some(stand_in))
        })?;
        Ok(root.unwrap_or_else(|| tree.clone()))
    }

    /// Puts back each original whose stand-in is still in `tree`.
    pub fn undo(&self, tree: &Object<'py>) -> Result<()> {
        replace(tree, &mut |leaf| Ok(self.0.get(&leaf.as_ptr()).map(|swap| swap.original.clone())))
            .map(drop)
    }
}

/// Gives a function copies of its arguments' plain containers, with other arrays in them, and passes
/// on to the originals whatever the function changes. An original that is also reached in another
/// way, or by another thread, so keeps its own arrays. A module has to stay the same object, and is
/// swapped in place.
#[derive(Default)]
pub struct Copies<'py> {
    swaps: Swaps<'py>,
    swapped_in_place: Vec<Object<'py>>,
    /// Each copied list or dict, with the entries that it was given.
    copies: Vec<(Object<'py>, Vec<Object<'py>>)>,
}

impl<'py> Copies<'py> {
    /// `tree` with each array swapped for the next of `arrays`.
    pub fn apply(
        &mut self,
        tree: &Object<'py>,
        arrays: &mut dyn Iterator<Item = Array>,
    ) -> Result<Object<'py>> {
        self.copy(tree, arrays, 0)
    }

    fn copy(
        &mut self,
        tree: &Object<'py>,
        arrays: &mut dyn Iterator<Item = Array>,
        depth: usize,
    ) -> Result<Object<'py>> {
        let py = tree.py();
        let mut child = |child: Object<'py>| self.copy(&child, arrays, deeper(depth)?);
        let copy = match Node::of(tree) {
            Node::Tuple(tuple) => {
                tuple_of(&tuple.get_type(), tuple.iter().map(child).collect::<Result<_>>()?)?
            }
            Node::List(list) if tree.is_exact_instance_of::<PyList>() => {
                list.iter().map(child).collect::<Result<Vec<_>>>().to_python(py)?
            }
            Node::Dict(dict) if tree.is_exact_instance_of::<PyDict>() => {
                let copy = PyDict::new(py);
                for (key, value) in dict {
                    copy.set_item(key, child(value)?)?;
                }
                copy.into_any()
            }
            Node::List(_) | Node::Dict(_) => {
                self.swapped_in_place.push(tree.clone());
                return self.swaps.apply(tree, arrays);
            }
            Node::Array(_) | Node::Other(_) => return self.swaps.apply(tree, arrays),
        };
        self.swaps
            .0
            .insert(copy.as_ptr(), Swap { original: tree.clone(), _stand_in: copy.clone() });
        self.copies.push((copy.clone(), entries(&copy)));
        Ok(copy)
    }

    /// Ends the call: originals regain their arrays, and take on the changes made to their copies.
    pub fn finish(self) -> Result<()> {
        self.swapped_in_place.iter().try_for_each(|tree| self.swaps.undo(tree))?;
        let original = |object: &Object<'py>| {
            self.swaps.0.get(&object.as_ptr()).map_or(object, |swap| &swap.original).clone()
        };
        for (copy, given) in &self.copies {
            let now = entries(copy);
            if now.iter().map(Bound::as_ptr).eq(given.iter().map(Bound::as_ptr)) {
                continue;
            }
            let now: Vec<_> = now.iter().map(original).collect();
            match Node::of(&original(copy)) {
                Node::List(list) => list.set_slice(0, list.len(), &now.to_python(copy.py())?)?,
                Node::Dict(dict) => {
                    dict.clear();
                    now.chunks(2).try_for_each(|entry| dict.set_item(&entry[0], &entry[1]))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The items of a list, or a dict's keys and values in turn.
fn entries<'py>(container: &Object<'py>) -> Vec<Object<'py>> {
    match Node::of(container) {
        Node::List(list) => list.iter().collect(),
        Node::Dict(dict) => dict.iter().flat_map(|(key, value)| [key, value]).collect(),
        _ => Vec::new(),
    }
}
