//! Reading a model folder's JSON files, with errors that name the file and the field.

use std::fs;
use std::path::Path;

use mlx_spark_array::{Error, Result};
use mlx_spark_io::{io_error, read_json};
use serde_json::{Map, Value};

use crate::error::{invalid_file, unsupported};

/// The largest text file read from a model folder. Qwen's `tokenizer.json` has 13 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Reads a UTF-8 file, without the byte order mark that some editors add.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path).map_err(io_error("load", path.display()))?;
    if !metadata.is_file() || metadata.len() > MAX_TEXT_BYTES {
        return Err(invalid_file(path, "expected a regular file of at most 256 MiB"));
    }
    let text = fs::read_to_string(path).map_err(io_error("load", path.display()))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Reads a file that holds one JSON object. A file that does not exist is an empty object.
pub(crate) fn read_optional_object(path: &Path) -> Result<Map<String, Value>> {
    if path.exists() { read_json(path) } else { Ok(Map::new()) }
}

/// Typed access to one JSON object. A `null` counts as absent, as it does in Transformers.
#[derive(Clone)]
pub(crate) struct Fields<'a> {
    file: &'a Path,
    prefix: String,
    map: &'a Map<String, Value>,
}

impl<'a> Fields<'a> {
    pub fn new(file: &'a Path, map: &'a Map<String, Value>) -> Self {
        Self { file, prefix: String::new(), map }
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.map.keys().map(String::as_str)
    }

    /// An error about the field `key`; `problem` continues the sentence that its name begins.
    pub fn invalid(&self, key: &str, problem: impl AsRef<str>) -> Error {
        invalid_file(self.file, format!("{}{key} {}", self.prefix, problem.as_ref()))
    }

    /// Refuses the value of `key`, saying what is implemented instead.
    pub fn refuse(&self, key: &str, implemented: &str) -> Error {
        let (file, value) = (self.file.display(), self.shown(key));
        unsupported(format!(
            "{file}: {}{key} = {value} is not implemented; supported: {implemented}",
            self.prefix
        ))
    }

    fn shown(&self, key: &str) -> String {
        self.get(key).unwrap_or(&Value::Null).to_string().chars().take(120).collect()
    }

    /// Refuses a field that is present with a value other than `only`.
    pub fn require(&self, key: &str, only: impl Into<Value>) -> Result<()> {
        let only = only.into();
        match self.get(key) {
            Some(value) if *value != only => Err(self.refuse(key, &only.to_string())),
            _ => Ok(()),
        }
    }

    /// The field converted by `read`, or an error that says that it must be `expected`.
    pub fn typed<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || self.invalid(key, format!("must be {expected}, not {}", self.shown(key)));
        self.get(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        let map = self.typed(key, "an object", Value::as_object)?;
        Ok(map.map(|map| Self { file: self.file, prefix: format!("{}{key}.", self.prefix), map }))
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        self.typed(key, "a string", Value::as_str)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number that is not negative", |v| v.as_f64().filter(|&x| x >= 0.0))
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a positive number", |value| value.as_f64().filter(|&x| x > 0.0))
    }

    /// A whole number from `min` to `max`.
    pub fn whole(&self, key: &str, min: usize, max: usize) -> Result<Option<usize>> {
        self.typed(key, &format!("a whole number from {min} to {max}"), |value| {
            whole(value).filter(|n| (min..=max).contains(n))
        })
    }

    /// A required whole number from 1 to `max`.
    pub fn size(&self, key: &str, max: usize) -> Result<usize> {
        self.whole(key, 1, max)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    /// One whole number or a list of them, such as token ids; empty when absent.
    pub fn wholes(&self, key: &str) -> Result<Vec<u32>> {
        let one = |value: &Value| u32::try_from(whole(value)?).ok();
        let list = self.typed(key, "a whole number or a list of them", |value| match value {
            Value::Array(items) => items.iter().map(one).collect(),
            _ => Some(vec![one(value)?]),
        })?;
        Ok(list.unwrap_or_default())
    }
}

/// Some writers spell whole numbers as floats.
fn whole(value: &Value) -> Option<usize> {
    value.as_f64().filter(|x| *x >= 0.0 && x.fract() == 0.0).map(|x| x as usize)
}
