//! Loading and saving, to paths or to Python's file objects.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use mlx_spark_array::Array;
use mlx_spark_io::{Input, gguf, io_error, npy, npz, safetensors, write_atomic_with};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::call::{FromPython, Keywords, Rest, ToPython, mismatch, sequence};
use crate::error::{Result, raise};
use crate::eval::detached;

/// A path, or an open binary file.
pub enum File<'py> {
    Path(PathBuf),
    Object(Bound<'py, PyAny>),
}

impl<'py> FromPython<'py> for File<'py> {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(path) = object.extract() {
            Ok(Self::Path(path))
        } else if object.hasattr("read")? || object.hasattr("write")? {
            Ok(Self::Object(object.clone()))
        } else {
            Err(mismatch("a path or a binary file", object))
        }
    }
}

/// A dictionary with string keys.
impl<'py, T: FromPython<'py>> FromPython<'py> for BTreeMap<String, T> {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        let dict = object.cast::<PyDict>().map_err(|_| mismatch("a dict", object))?.copy()?;
        dict.iter().map(|(k, v)| Ok((String::from_python(&k)?, T::from_python(&v)?))).collect()
    }
}

impl<'py, T: ToPython<'py>> ToPython<'py> for BTreeMap<String, T> {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let dict = PyDict::new(py);
        for (key, value) in self {
            dict.set_item(key, value.to_python(py)?)?;
        }
        Ok(dict.into_any())
    }
}

impl<'py> FromPython<'py> for gguf::Value {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if object.is_instance_of::<PyString>() {
            String::from_python(object).map(Self::String)
        } else if sequence(object).is_some() {
            Vec::from_python(object).map(Self::Strings)
        } else {
            Array::from_python(object).map(Self::Array)
        }
    }
}

impl<'py> ToPython<'py> for gguf::Value {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        match self {
            Self::Array(array) => array.to_python(py),
            Self::String(text) => text.to_python(py),
            Self::Strings(texts) => texts.to_python(py),
        }
    }
}

/// Lets Rust write to a file object, taking the GIL for each call.
struct Stream {
    file: Py<PyAny>,
    failure: Option<PyErr>,
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = Python::attach(|py| {
            let count = self.file.call_method1(py, "write", (PyBytes::new(py, bytes),))?;
            count.extract::<Option<usize>>(py)
        });
        written.map(|count| count.map_or(bytes.len(), |count| count.min(bytes.len()))).map_err(
            |error| {
                self.failure.get_or_insert(error);
                io::ErrorKind::Other.into()
            },
        )
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Fill<'a> = dyn FnMut(&mut dyn Write) -> mlx_spark_array::Result<()> + Send + 'a;

impl File<'_> {
    fn name(&self) -> PathBuf {
        match self {
            Self::Path(path) => path.clone(),
            Self::Object(file) => {
                file.getattr("name").and_then(|name| name.extract()).unwrap_or("the file".into())
            }
        }
    }

    /// A file object is read whole now, as it may be closed before its arrays are evaluated.
    fn open(&self) -> Result<Input> {
        match self {
            Self::Path(path) => Ok(Input::open(path)?),
            Self::Object(file) => {
                let contents = file.call_method0("read")?;
                let bytes = contents.cast::<PyBytes>().map_err(|_| mismatch("bytes", &contents))?;
                Ok(Input::from_bytes(self.name().display().to_string(), bytes.as_bytes().to_vec()))
            }
        }
    }

    /// Writes with `fill`. A path gains `extension` if it lacks it.
    fn save(self, py: Python<'_>, extension: &str, fill: &mut Fill) -> Result<()> {
        match self {
            Self::Path(mut path) => {
                if !has_extension(&path, extension) {
                    path.as_mut_os_string().push(format!(".{extension}"));
                }
                detached(py, || write_atomic_with(&path, fill))
            }
            Self::Object(file) => {
                let mut stream = Stream { file: file.unbind(), failure: None };
                let outcome = detached(py, || {
                    let mut writer = BufWriter::new(&mut stream);
                    fill(&mut writer)?;
                    writer.flush().map_err(io_error("save", "cannot write"))
                });
                stream.failure.map_or(outcome, |failure| Err(failure.into()))
            }
        }
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn pairs(arrays: &BTreeMap<String, Array>) -> Vec<(&str, &Array)> {
    arrays.iter().map(|(name, array)| (name.as_str(), array)).collect()
}

/// Reads an `npy` file as an array, or an `npz`, `safetensors` or `gguf` file as a dict of them.
///
/// The format comes from the file's extension unless it is given. With `return_metadata`, the last
/// two formats give `(arrays, metadata)`. Except from an npz file or a file object, an array is read
/// only when it is evaluated.
pub fn load<'py>(
    py: Python<'py>,
    file: File<'py>,
    format: Option<&str>,
    return_metadata: bool,
) -> Result<Bound<'py, PyAny>> {
    const FORMATS: [&str; 4] = ["npy", "npz", "safetensors", "gguf"];
    let name = file.name();
    let format = format.or(FORMATS.into_iter().find(|format| has_extension(&name, format)));
    let (arrays, metadata) = match (format, return_metadata) {
        (Some("npy"), false) => return npy::read(&file.open()?).to_python(py),
        (Some("npz"), false) => {
            let input = file.open()?;
            return detached(py, || npz::read(&input)).to_python(py);
        }
        (Some(format @ ("npy" | "npz")), true) => {
            raise!(PyValueError, "[load] {format} files have no metadata")
        }
        (Some("safetensors"), _) => {
            let file = safetensors::File::read(file.open()?)?;
            (file.load_all()?, file.metadata().clone().to_python(py)?)
        }
        (Some("gguf"), _) => {
            let input = file.open()?;
            let (arrays, metadata) = detached(py, || gguf::read(&input))?;
            (arrays, metadata.to_python(py)?)
        }
        _ => {
            raise!(PyValueError, "[load] {}: the format must be one of {FORMATS:?}", name.display())
        }
    };
    if return_metadata { (arrays, metadata).to_python(py) } else { arrays.to_python(py) }
}

/// Writes an array in NumPy's `npy` format. A path gains that extension, and is replaced atomically.
pub fn save(py: Python<'_>, file: File<'_>, arr: &Array) -> Result<()> {
    file.save(py, "npy", &mut |writer| npy::write(writer, arr))
}

fn save_archive(
    file: File<'_>,
    args: Rest<'_>,
    kwargs: Keywords<'_>,
    compress: bool,
) -> Result<()> {
    let mut arrays = BTreeMap::<String, Array>::from_python(&kwargs)?;
    for (position, array) in args.iter().enumerate() {
        if arrays.insert(format!("arr_{position}"), Array::from_python(&array)?).is_some() {
            raise!(PyValueError, "[savez] arr_{position} is the name of a positional array");
        }
    }
    file.save(args.py(), "npz", &mut |writer| npz::write(writer, &pairs(&arrays), compress))
}

/// Writes arrays in NumPy's `npz` format, under their keywords or as `arr_0`, `arr_1` and so on.
/// A path gains that extension, and is replaced atomically.
pub fn savez(file: File<'_>, args: Rest<'_>, kwargs: Keywords<'_>) -> Result<()> {
    save_archive(file, args, kwargs, false)
}

/// As `savez`, with each array deflated.
pub fn savez_compressed(file: File<'_>, args: Rest<'_>, kwargs: Keywords<'_>) -> Result<()> {
    save_archive(file, args, kwargs, true)
}

/// Writes a dict of arrays, and optionally one of strings, in the safetensors format. A path gains
/// that extension and is replaced atomically, so it may be the file that the arrays came from.
pub fn save_safetensors(
    file: File<'_>,
    arrays: &Bound<'_, PyAny>,
    metadata: &Bound<'_, PyAny>,
) -> Result<()> {
    let (py, arrays) = (arrays.py(), BTreeMap::from_python(arrays)?);
    let metadata = Option::from_python(metadata)?.unwrap_or_default();
    file.save(py, "safetensors", &mut |writer| {
        safetensors::write(writer, &pairs(&arrays), &metadata)
    })
}

/// Writes a dict of arrays in the GGUF format. A value of `metadata` is a string, a list of strings
/// or an array of at most one axis. A path gains the extension, and is replaced atomically.
pub fn save_gguf(
    file: File<'_>,
    arrays: &Bound<'_, PyAny>,
    metadata: &Bound<'_, PyAny>,
) -> Result<()> {
    let (py, arrays) = (arrays.py(), BTreeMap::from_python(arrays)?);
    let metadata = Option::from_python(metadata)?.unwrap_or_default();
    file.save(py, "gguf", &mut |writer| gguf::write(writer, &pairs(&arrays), &metadata))
}
