//! How each Rust type is taken from a call, and how Python annotates it.

use std::collections::BTreeMap;

use super::split_list;

const INTEGERS: &[&str] = &["i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize"];

/// The named types that the bindings convert, as arguments and as results.
const KNOWN: &[(&str, &str, &str)] = &[
    ("Array", "array", "array"),
    ("ArrayLike", "scalar | array", "array"),
    ("Axes", "int | Sequence[int] | None", "Any"),
    ("Bound", "Any", "Any"),
    ("Device", "Device | DeviceType", "Device"),
    ("Dtype", "Dtype", "Dtype"),
    ("Keywords", "Any", "Any"),
    ("Path", "str | PathLike[str]", "str"),
    ("PathBuf", "str | PathLike[str]", "str"),
    ("Py", "Any", "Any"),
    ("Rest", "Any", "Any"),
    ("Scalar", "scalar", "scalar"),
    ("Shape", "int | Sequence[int]", "tuple[int, ...]"),
    ("Stream", "Stream | Device | DeviceType", "Stream"),
    ("String", "str", "str"),
    ("bool", "bool", "bool"),
    ("f32", "float", "float"),
    ("f64", "float", "float"),
    ("str", "str", "str"),
];

/// The types of one table: the known ones, and those that its `type` lines annotate.
pub struct Types<'a>(pub &'a BTreeMap<String, String>);

impl Types<'_> {
    /// Whether the bindings convert this type from a single argument.
    pub fn converts(&self, rust: &str) -> bool {
        let name = base_name(rust);
        !name.starts_with(char::is_alphabetic)
            || ["Option", "Vec", "impl Into"].contains(&name)
            || self.named(name, false).is_some()
    }

    /// The expression that converts argument `i` of the call `c`.
    pub fn take(&self, rust: &str, i: usize) -> String {
        let optional = argument_of(rust, "Option");
        let inner = optional.unwrap_or(rust);
        if let Some(element) = inner.strip_prefix("&[&").and_then(|s| s.strip_suffix(']')) {
            return format!("&c.get::<Vec<{element}>>({i})?.iter().collect::<Vec<_>>()");
        }
        let (owned, lend) = match inner.strip_prefix('&') {
            Some("str") => ("String".into(), "as_deref"),
            Some("Path") => ("PathBuf".into(), "as_deref"),
            Some(slice) if slice.starts_with('[') && !slice.contains(';') => {
                (format!("Vec<{}>", &slice[1..slice.len() - 1]), "as_deref")
            }
            Some(other) if self.converts(other) => (other.to_string(), "as_ref"),
            _ => return self.take_owned(inner, optional.is_some(), i),
        };
        let owned = if self.0.contains_key(base_name(&owned)) { "_".into() } else { owned };
        match optional {
            Some(_) => format!("c.get::<Option<{owned}>>({i})?.{lend}()"),
            None => format!("&c.get::<{owned}>({i})?"),
        }
    }

    fn take_owned(&self, rust: &str, optional: bool, i: usize) -> String {
        match (argument_of(rust, "impl Into"), optional) {
            (Some(target), false) => format!("c.get::<{target}>({i})?"),
            (Some(target), true) => format!("c.get::<Option<{target}>>({i})?"),
            _ if self.converts(rust) => format!("c.get({i})?"),
            (None, false) => format!("c.choice({i})?"),
            (None, true) => {
                format!("c.get::<Option<String>>({i})?.map(|name| name.parse()).transpose()?")
            }
        }
    }

    /// The Python annotation of an argument or, with `result`, of a returned value.
    pub fn annotation(&self, rust: &str, result: bool) -> String {
        let rust = rust.trim_start_matches('&');
        let of = |rust: &str| self.annotation(rust, result);
        let wrappers = ["Result", "PyResult", "impl Into"];
        if let Some(inner) = wrappers.iter().find_map(|wrapper| argument_of(rust, wrapper)) {
            return of(split_list(inner)[0]);
        }
        if let Some(inner) = argument_of(rust, "Option") {
            return format!("{} | None", of(inner));
        }
        let slice = rust.strip_prefix('[').and_then(|s| s.strip_suffix(']'));
        if let Some(element) = argument_of(rust, "Vec").or(slice) {
            return match of(element.split(';').next().unwrap_or(element)) {
                element if result => format!("list[{element}]"),
                element if element == "int" => "int | Sequence[int]".into(),
                element => format!("Sequence[{element}]"),
            };
        }
        match rust.strip_prefix('(').and_then(|s| s.strip_suffix(')')).map(split_list) {
            _ if matches!(rust, "" | "()" | "Result") => "None".into(),
            Some(parts) => {
                format!("tuple[{}]", parts.into_iter().map(of).collect::<Vec<_>>().join(", "))
            }
            None => {
                let otherwise = if result { "Any" } else { "str" };
                self.named(base_name(rust), result).unwrap_or(otherwise).into()
            }
        }
    }

    fn named(&self, name: &str, result: bool) -> Option<&str> {
        let known = KNOWN.iter().find(|entry| entry.0 == name);
        (self.0.get(name).map(String::as_str))
            .or(known.map(|entry| if result { entry.2 } else { entry.1 }))
            .or(INTEGERS.contains(&name).then_some("int"))
    }
}

/// `Bound` for `&pyo3::Bound<PyAny>`.
pub fn base_name(rust: &str) -> &str {
    let path = rust.trim_start_matches('&').split('<').next().unwrap_or(rust);
    path.rsplit("::").next().unwrap_or(path)
}

/// `T` for `Outer<T>`.
fn argument_of<'a>(rust: &'a str, outer: &str) -> Option<&'a str> {
    let (_, argument) = rust.split_once('<').filter(|_| base_name(rust) == outer)?;
    argument.strip_suffix('>').filter(|_| !rust.starts_with('&'))
}
