//! Descriptions of functions, their registration, and the dispatcher.

use std::ffi::CStr;
use std::ptr::null_mut;

use mlx_spark_array::{Dtype, Stream, with_stream};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, ffi};

use super::{Call, ToPython};
use crate::error::{Result, guard, raise};

const MAX_PARAMETERS: usize = 16;

type Object<'a, 'py> = Borrowed<'a, 'py, PyAny>;

/// How an argument may be passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Positional,
    Either,
    Rest,
    Keyword,
    Keywords,
}

/// The default value of a parameter.
pub enum Literal {
    Required,
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'static str),
    Ints(&'static [i64]),
    /// A dtype.
    Name(&'static str),
}

/// The functions that one section of a table adds to a module or to one of its classes.
pub struct Namespace {
    pub module: &'static str,
    pub class: Option<&'static str>,
    pub aliases: &'static [(&'static str, &'static str)],
    pub functions: &'static [&'static Function],
}

/// A function or method. [`function!`] builds one.
pub struct Function {
    pub name: &'static CStr,
    pub doc: &'static CStr,
    pub entry: ffi::PyCFunctionFastWithKeywords,
    pub is_method: bool,
    /// The parameter that chooses the stream on which `body` runs.
    pub stream: Option<usize>,
    pub body: for<'py> fn(&Call<'_, 'py>) -> Result<Bound<'py, PyAny>>,
    pub parameters: &'static [(&'static str, Kind, Literal)],
    pub prepared: PyOnceLock<Prepared>,
}

/// What the dispatcher needs as Python objects, made on the first call to keep importing fast.
pub struct Prepared {
    names: Vec<Py<PyString>>,
    defaults: Vec<Option<Py<PyAny>>>,
    /// How many parameters take an argument by position.
    positional: usize,
    rest: Option<usize>,
    keywords: Option<usize>,
}

macro_rules! function {
    ($name:expr, $is_method:expr, $stream:expr, $body:expr, $parameters:expr, $doc:expr) => {{
        use pyo3::ffi::PyObject;
        unsafe extern "C" fn entry(
            receiver: *mut PyObject,
            arguments: *const *mut PyObject,
            count: isize,
            names: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: only CPython calls this, with the convention that `Function::object` declares.
            unsafe { FUNCTION.enter(receiver, arguments, count, names) }
        }
        static FUNCTION: $crate::call::Function = $crate::call::Function {
            name: $name,
            doc: $doc,
            entry,
            is_method: $is_method,
            stream: $stream,
            body: $body,
            parameters: &$parameters,
            prepared: pyo3::sync::PyOnceLock::new(),
        };
        &FUNCTION
    }};
}
pub(crate) use function;

impl Namespace {
    /// Adds the functions to `module`, or to its class.
    pub fn install(&self, module: &Bound<'_, PyModule>) -> PyResult<()> {
        let owner =
            self.class.map_or(Ok(module.clone().into_any()), |class| module.getattr(class))?;
        let add = |name: &str, object: Bound<'_, PyAny>| match self.class {
            None if !name.starts_with('_') => module.add(name, object),
            _ => owner.setattr(name, object),
        };
        for function in self.functions {
            add(function.name(), function.object(&owner)?)?;
        }
        self.aliases.iter().try_for_each(|(alias, name)| add(alias, owner.getattr(name)?))
    }
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.name.to_str().expect("names are ASCII")
    }

    /// A built-in function of the module `owner`, or a method descriptor of the class `owner`.
    fn object<'py>(&self, owner: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        // CPython keeps the pointer for as long as the process runs.
        let definition = Box::leak(Box::new(ffi::PyMethodDef {
            ml_name: self.name.as_ptr(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: self.entry },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: self.doc.as_ptr(),
        }));
        let module_name = owner.getattr(pyo3::intern!(owner.py(), "__name__"))?;
        // SAFETY: the definition is immortal, a method's owner is a class, and both calls return a
        // new reference or null.
        unsafe {
            let object = if self.is_method {
                ffi::PyDescr_NewMethod(owner.as_ptr().cast(), definition)
            } else {
                ffi::PyCFunction_NewEx(definition, owner.as_ptr(), module_name.as_ptr())
            };
            Bound::from_owned_ptr_or_err(owner.py(), object)
        }
    }

    /// Serves one call from CPython.
    ///
    /// # Safety
    /// The arguments follow the `METH_FASTCALL | METH_KEYWORDS` convention.
    pub unsafe fn enter(
        &self,
        receiver: *mut ffi::PyObject,
        arguments: *const *mut ffi::PyObject,
        count: isize,
        names: *mut ffi::PyObject,
    ) -> *mut ffi::PyObject {
        let serve = |py: Python<'_>| {
            // SAFETY: the convention makes `names` null or a tuple of strings, and `arguments` an
            // array of `count` live objects followed by one for each name. `Borrowed` is transparent
            // over the pointer.
            let (receiver, names, all) = unsafe {
                let names =
                    Borrowed::from_ptr_or_opt(py, names).map(|n| n.cast_unchecked::<PyTuple>());
                let all: &[Object<'_, '_>] =
                    match count as usize + names.map_or(0, |names| names.len()) {
                        0 => &[],
                        len => std::slice::from_raw_parts(arguments.cast(), len),
                    };
                (self.is_method.then(|| Borrowed::from_ptr(py, receiver)), names, all)
            };
            let (positional, values) = all.split_at(count as usize);
            let outcome = guard(|| {
                self.call(py, receiver, positional, names.as_deref().map(|names| (names, values)))
            });
            outcome.map(Bound::into_ptr).unwrap_or_else(|exception| {
                exception.0.restore(py);
                null_mut()
            })
        };
        // SAFETY: CPython has called us, so it is running and this thread is attached.
        unsafe { Python::attach_unchecked(serve) }
    }

    fn call<'a, 'py>(
        &self,
        py: Python<'py>,
        receiver: Option<Object<'a, 'py>>,
        positional: &[Object<'a, 'py>],
        named: Option<(&Bound<'py, PyTuple>, &[Object<'a, 'py>])>,
    ) -> Result<Bound<'py, PyAny>> {
        let prepared = self.prepared.get_or_try_init(py, || self.prepare(py))?;
        let keywords = prepared.keywords.map(|i| (i, PyDict::new(py)));
        let mut slots = [None; MAX_PARAMETERS];
        slots[0] = receiver;
        let slots = &mut slots[..self.parameters.len()];
        let open = &mut slots[usize::from(self.is_method)..prepared.positional];
        let (placed, surplus) = positional.split_at(open.len().min(positional.len()));
        open.iter_mut().zip(placed).for_each(|(slot, &argument)| *slot = Some(argument));
        let rest;
        if let Some(i) = prepared.rest {
            rest = PyTuple::new(py, surplus)?;
            slots[i] = Some(rest.as_any().as_borrowed());
        } else if !surplus.is_empty() {
            let (name, most) = (self.name(), placed.len());
            raise!(PyTypeError, "{name}() takes at most {most} positional arguments");
        }
        if let Some((names, values)) = named {
            self.place_named(
                prepared,
                names,
                values,
                slots,
                keywords.as_ref().map(|(_, others)| others),
            )?;
        }
        if let Some((i, others)) = &keywords {
            slots[*i] = Some(others.as_any().as_borrowed());
        }
        for (i, slot) in slots.iter_mut().enumerate().filter(|(_, slot)| slot.is_none()) {
            let Some(default) = &prepared.defaults[i] else {
                raise!(
                    PyTypeError,
                    "{}() needs the argument '{}'",
                    self.name(),
                    self.parameters[i].0
                );
            };
            *slot = Some(default.bind_borrowed(py));
        }

        let call = Call { py, function: self, arguments: slots };
        match self.stream.filter(|&i| slots[i].is_some_and(|stream| !stream.is_none())) {
            Some(i) => with_stream(call.get::<Stream>(i)?, || (self.body)(&call)),
            None => (self.body)(&call),
        }
    }

    /// Puts each keyword argument into its slot or, failing that, into `others`.
    fn place_named<'a, 'py>(
        &self,
        prepared: &Prepared,
        names: &Bound<'py, PyTuple>,
        values: &[Object<'a, 'py>],
        slots: &mut [Option<Object<'a, 'py>>],
        others: Option<&Bound<'py, PyDict>>,
    ) -> Result<()> {
        for (name, &value) in names.iter_borrowed().zip(values) {
            match (self.position(prepared, &name)?, others) {
                (Some(i), _) if slots[i].is_none() => slots[i] = Some(value),
                (None, Some(others)) => others.set_item(name, value)?,
                (Some(_), _) => {
                    raise!(PyTypeError, "{}() got two values for '{}'", self.name(), *name)
                }
                (None, None) => {
                    raise!(PyTypeError, "{}() has no parameter '{}'", self.name(), *name)
                }
            }
        }
        Ok(())
    }

    /// The parameter that a keyword names. MLX accepts by name many parameters that it documents as
    /// positional, so they are refused only where `**kwargs` could mean the same name.
    fn position(&self, prepared: &Prepared, name: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        let mut found = prepared.names.iter().position(|known| known.is(name));
        if found.is_none() {
            let name = name.cast::<PyString>()?.to_str()?;
            found = self.parameters.iter().position(|parameter| parameter.0 == name);
        }
        Ok(found.filter(|&i| match self.parameters[i].1 {
            Kind::Either | Kind::Keyword => true,
            Kind::Positional => prepared.keywords.is_none(),
            Kind::Rest | Kind::Keywords => false,
        }))
    }

    fn prepare(&self, py: Python<'_>) -> Result<Prepared> {
        let kinds = || self.parameters.iter().map(|parameter| parameter.1);
        Ok(Prepared {
            names: self.parameters.iter().map(|p| PyString::intern(py, p.0).unbind()).collect(),
            defaults: self.parameters.iter().map(|p| p.2.object(py)).collect::<Result<_>>()?,
            positional: kinds()
                .filter(|kind| matches!(kind, Kind::Positional | Kind::Either))
                .count(),
            rest: kinds().position(|kind| kind == Kind::Rest),
            keywords: kinds().position(|kind| kind == Kind::Keywords),
        })
    }
}

impl Literal {
    fn object(&self, py: Python<'_>) -> Result<Option<Py<PyAny>>> {
        Ok(Some(match *self {
            Self::Required => return Ok(None),
            Self::Null => py.None(),
            Self::Bool(value) => value.into_py_any(py)?,
            Self::Int(value) => value.into_py_any(py)?,
            Self::Float(value) => value.into_py_any(py)?,
            Self::Text(value) => value.into_py_any(py)?,
            Self::Ints(values) => PyTuple::new(py, values)?.into_py_any(py)?,
            Self::Name(name) => name.parse::<Dtype>()?.to_python(py)?.unbind(),
        }))
    }
}
