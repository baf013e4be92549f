//! Writes the `.pyi` stubs: a module's hand-written classes, then its generated functions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::NOTICE;
use super::binding::{Binding, Namespace};
use super::table::parameter_list;
use crate::Result;

const CORE: &str = "mlx_spark.core";

/// The names that an annotation or a default may use, by the module that exports them.
const IMPORTS: &[(&str, &str)] = &[
    ("collections.abc", "Callable Iterator Sequence"),
    ("os", "PathLike"),
    ("typing", "Any BinaryIO Literal"),
    (CORE, "Device DeviceType Dtype Stream StreamOrDevice array bfloat16 float32 int32 scalar"),
];

/// The stub of each module, by its path in the Python tree.
///
/// `api/MODULE.pyi`, where there is one, declares what the tables do not.
pub fn files(namespaces: &[Namespace], api: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let modules: BTreeSet<&str> = namespaces.iter().map(|n| n.module.as_str()).collect();
    let mut files = BTreeMap::new();
    for &module in &modules {
        let fragment = api.join(format!("{}.pyi", module.rsplit('.').next().unwrap_or(module)));
        let mut text =
            if fragment.exists() { fs::read_to_string(fragment)? } else { String::new() };
        for namespace in namespaces.iter().filter(|namespace| namespace.module == module) {
            text = add(text, namespace);
        }
        let children = modules.iter().filter_map(|m| m.strip_prefix(module)?.strip_prefix('.'));
        let children: String = children.map(|c| format!("from . import {c} as {c}\n")).collect();
        let suffix = if children.is_empty() { ".pyi" } else { "/__init__.pyi" };
        let text = format!("# {NOTICE}\n\n{}{children}{text}", imports(module, &text));
        files.insert((module.replace('.', "/") + suffix).into(), text);
    }
    Ok(files)
}

fn add(text: String, namespace: &Namespace) -> String {
    let indent = if namespace.class.is_some() { "    " } else { "" };
    let mut added: String = namespace.bindings.iter().map(|b| function(b, indent)).collect();
    for (alias, original) in &namespace.aliases {
        added += &format!("\n{indent}{alias} = {original}\n");
    }
    match &namespace.class {
        Some(class) => text.replace(&format!("    # generated methods of {class}\n"), &added),
        None => text + &added,
    }
}

fn function(Binding { name, doc, parameters, returns, .. }: &Binding, indent: &str) -> String {
    let parameters = parameter_list(parameters, |parameter| {
        let annotation = parameter.annotation.as_deref().unwrap_or("Any");
        let default = parameter.default.as_ref().map_or(String::new(), |d| format!(" = {d}"));
        match parameter.name.as_str() {
            "self" => "self".into(),
            name => format!("{name}: {annotation}{default}"),
        }
    });
    let doc = doc.replace('\\', "\\\\").replace('"', "\\\"");
    let text = format!("def {name}({parameters}) -> {returns}:\n    \"\"\"{doc}\"\"\"");
    let lines = text.lines().enumerate().map(|(i, line)| {
        let body = if i > 1 { "    " } else { "" };
        format!("{indent}{body}{line}").trim_end().to_string() + "\n"
    });
    "\n".to_string() + &lines.collect::<String>()
}

fn imports(module: &str, text: &str) -> String {
    let code = text.split("\"\"\"").step_by(2);
    let words = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words: BTreeSet<&str> = words.collect();
    let lines = IMPORTS.iter().filter(|(from, _)| *from != module).filter_map(|(from, names)| {
        let used: Vec<&str> = names.split(' ').filter(|name| words.contains(name)).collect();
        (!used.is_empty()).then(|| format!("from {from} import {}\n", used.join(", ")))
    });
    lines.collect()
}
