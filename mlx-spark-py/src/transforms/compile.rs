//! `compile`: the cache key of a call, and the state that a function captures.

use std::hash::{Hash, Hasher};

use mlx_spark_array::{Array, Stream};
use mlx_spark_compile::Cache;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyComplex, PyFloat, PyInt, PyString};

use super::state::{Snapshot, State};
use super::{Arguments, Callable, Object, Transform, Transformed};
use crate::call::FromPython;
use crate::dtype::PyDtype;
use crate::error::{Result, raise, type_name};
use crate::tree::{self, Node, Structure};

/// A function that traces `fun` once for each kind of arguments, fuses the graph, and then replays it.
///
/// Arguments may be trees of arrays and of constants: numbers, strings, `None`, dtypes and devices.
/// A new shape, dtype or constant makes a new trace. With `shapeless`, new sizes do not, unless
/// `fun` read a size.
///
/// Arrays that `fun` closes over are constants, except those in the trees `inputs`, which are read
/// on each call, and `outputs`, which are written. The random state always advances.
///
/// The result has the methods `plan(*args)` and `statistics()`.
pub fn compile<'py>(
    fun: Callable<'py>,
    inputs: &Bound<'py, PyAny>,
    outputs: &Bound<'py, PyAny>,
    shapeless: bool,
) -> Result<Bound<'py, PyAny>> {
    let (inputs, outputs) = (State::new(inputs)?, State::new(outputs)?);
    Transformed::wrap(
        fun,
        Transform::Compile(Compiler { inputs, outputs, cache: Cache::new(shapeless) }),
    )
}

/// Makes compiled functions run as written, so that they can print and evaluate their arrays.
pub fn disable_compile() {
    mlx_spark_compile::set_enabled(false);
}

/// Undoes `disable_compile`.
pub fn enable_compile() {
    mlx_spark_compile::set_enabled(true);
}

pub struct Compiler {
    inputs: State,
    outputs: State,
    cache: Cache<Key, Traced>,
}

/// A held lock.
struct Turn<'py>(Object<'py>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.call_method0(intern!(self.0.py(), "release")) {
            error.write_unraisable(self.0.py(), None);
        }
    }
}

/// What a trace gives besides arrays.
struct Traced {
    result: Structure,
    /// How many of the outputs are the result's. The rest go to the captured state.
    returned: usize,
    /// Keeps alive the types whose addresses are in the key.
    _arguments: Structure,
}

impl Compiler {
    pub(super) fn captured(&self) -> impl Iterator<Item = &Py<PyAny>> {
        self.inputs.parts().iter().chain(self.outputs.parts())
    }

    pub(super) fn call<'py>(
        &self,
        function: &Object<'py>,
        arguments: &Arguments<'py>,
    ) -> Result<Object<'py>> {
        if !mlx_spark_compile::is_enabled() {
            return arguments.pass_to(function);
        }
        let py = function.py();
        let _turn = self.take_turn(py)?;
        let run = || -> Result<_> {
            let (key, arrays) = self.signature(arguments)?;
            let mut snapshot = Snapshot::default();
            let trace =
                |arrays: &[Array]| Ok(self.trace(function, arguments, arrays, &mut snapshot)?);
            self.cache
                .call(key, &arrays, trace)
                .or_else(|error| snapshot.restore().and(Err(error.into())))
        };
        let (mut outputs, mut traced) = run()?;
        if outputs.len() - traced.returned != self.outputs.count(py)? {
            // The state has gained or lost arrays since the trace, as a reset optimizer's does.
            self.cache.clear();
            (outputs, traced) = run()?;
        }
        self.outputs.write(py, &mut outputs.drain(traced.returned..))?;
        traced.result.fill(py, &mut outputs.into_iter())
    }

    pub(super) fn plan<'py>(
        &self,
        function: &Object<'py>,
        arguments: &Arguments<'py>,
    ) -> Result<String> {
        let _turn = self.take_turn(function.py())?;
        let (key, arrays) = self.signature(arguments)?;
        let mut snapshot = Snapshot::default();
        let plan = self.cache.plan(key, &arrays, |arrays| {
            Ok(self.trace(function, arguments, arrays, &mut snapshot)?)
        });
        snapshot.restore()?;
        Ok(plan?.to_string())
    }

    pub(super) fn statistics(&self) -> [(&'static str, u64); 4] {
        let all = self.cache.statistics();
        [
            ("hits", all.hits),
            ("traces", all.traces),
            ("evictions", all.evictions),
            ("entries", all.entries as u64),
        ]
    }

    /// Captured trees hold placeholders during a trace, so calls that capture any run one at a time.
    fn take_turn<'py>(&self, py: Python<'py>) -> PyResult<Option<Turn<'py>>> {
        static LOCK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if self.captured().next().is_none() {
            return Ok(None);
        }
        // Python's lock lets go of the GIL while it waits, and hears Ctrl-C.
        let create = || py.import("_thread")?.call_method0("RLock").map(Bound::unbind);
        let lock = LOCK.get_or_try_init(py, create)?.bind(py);
        lock.call_method0(intern!(py, "acquire"))?;
        Ok(Some(Turn(lock.clone())))
    }

    /// The key of a call, and the arrays of its arguments and of the captured inputs.
    fn signature(&self, arguments: &Arguments<'_>) -> Result<(Key, Vec<Array>)> {
        let (mut key, mut arrays) = (Key(Vec::with_capacity(64)), Vec::new());
        for part in [arguments.positional.as_any(), arguments.keywords.as_any()] {
            tree::visit(part, &mut |node| {
                if let Node::Array(array) = node {
                    arrays.push(array.get().array());
                }
                key.add(node)
            })?;
        }
        self.inputs.read(arguments.py(), &mut arrays)?;
        Ok((key, arrays))
    }

    fn trace<'py>(
        &self,
        function: &Object<'py>,
        arguments: &Arguments<'py>,
        placeholders: &[Array],
        snapshot: &mut Snapshot<'py>,
    ) -> Result<(Vec<Array>, Traced)> {
        let py = function.py();
        self.inputs.save(py, snapshot)?;
        self.outputs.save(py, snapshot)?;
        let (structure, given) = Structure::split(&arguments.tree()?)?;
        let (own, captured) = placeholders.split_at(given.len());
        let arguments = Arguments::from_tree(&structure.fill(py, &mut own.iter().cloned())?)?;
        self.inputs.standing_in(py, captured, || {
            let (result, mut outputs) = Structure::split(&arguments.pass_to(function)?)?;
            let returned = outputs.len();
            self.outputs.read(py, &mut outputs)?;
            Ok((outputs, Traced { result, returned, _arguments: structure }))
        })
    }
}

/// The structure and the constants of a call's arguments, written out exactly. Constants that
/// Python holds equal, such as `1`, `1.0` and `True`, differ here, as they promote differently.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Vec<u8>);

/// Values are written through their `Hash`, which the standard types keep free of ambiguity.
impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

impl Key {
    fn add(&mut self, node: &Node<'_, '_>) -> Result<()> {
        match *node {
            Node::Array(_) => b'a'.hash(self),
            Node::List(list) => (b'[', list.len()).hash(self),
            Node::Tuple(tuple) => (b'(', tuple.len(), tuple.get_type_ptr()).hash(self),
            Node::Dict(dict) => {
                (b'{', dict.len()).hash(self);
                for (name, _) in dict {
                    tree::visit(&name, &mut |part| self.add(part))?;
                }
            }
            Node::Other(leaf) => self.add_constant(leaf)?,
        }
        Ok(())
    }

    fn add_constant(&mut self, leaf: &Object<'_>) -> Result<()> {
        (b'c', leaf.get_type_ptr()).hash(self);
        if let Ok(text) = leaf.cast::<PyString>() {
            text.to_str()?.hash(self);
        } else if let Ok(real) = leaf.cast::<PyFloat>() {
            real.value().to_bits().hash(self);
        } else if let Ok(z) = leaf.cast::<PyComplex>() {
            (z.real().to_bits(), z.imag().to_bits()).hash(self);
        } else if leaf.is_instance_of::<PyInt>() {
            crate::array::construct::integer(leaf)?.hash(self);
        } else if let Ok(bytes) = leaf.cast::<PyBytes>() {
            bytes.as_bytes().hash(self);
        } else if let Ok(dtype) = leaf.cast::<PyDtype>() {
            dtype.get().hash(self);
        } else if !leaf.is_none() {
            if crate::array::construct::number(leaf)?.is_some() {
                return self.add_constant(&leaf.call_method0("item")?);
            }
            let Ok(stream) = Stream::from_python(leaf) else {
                raise!(
                    PyValueError,
                    "[compile] an argument holds a {}; only arrays, numbers, strings, None, dtypes \
                     and devices, in lists, tuples and dicts, can be told apart between calls",
                    type_name(leaf)
                );
            };
            stream.hash(self);
        }
        Ok(())
    }
}
