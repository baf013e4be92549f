//! Writes the Rust side: one line a function, which `mlx-spark-py/src/call` interprets.

use super::NOTICE;
use super::binding::{Binding, Namespace};
use super::split_list;
use super::table::{Parameter, parameter_list};

/// The wrappers of one table.
pub fn file(namespaces: &[Namespace]) -> String {
    let mut text = format!("// {NOTICE}\n\nuse crate::call::prelude::*;\n\n");
    text += "#[rustfmt::skip]\npub static NAMESPACES: &[Namespace] = &[\n";
    for Namespace { module, class, bindings, aliases } in namespaces {
        text += &format!(
            "    Namespace {{ module: {module:?}, class: {class:?}, aliases: &{aliases:?}, functions: &[\n"
        );
        for binding in bindings {
            text += &format!("        {},\n", function(binding, class.is_some()));
        }
        text += "    ] },\n";
    }
    text + "];\n"
}

/// The module that gathers the tables.
pub fn index(tables: &[String]) -> String {
    let modules: String = tables.iter().map(|table| format!("mod {table};\n")).collect();
    let entries: String = tables.iter().map(|t| format!("    self::{t}::NAMESPACES,\n")).collect();
    format!(
        "// {NOTICE}\n\n{modules}\n#[rustfmt::skip]\n\
         pub static TABLES: &[&[crate::call::Namespace]] = &[\n{entries}];\n"
    )
}

fn function(binding: &Binding, is_method: bool) -> String {
    let Binding { name, doc, parameters, body, stream, .. } = binding;
    // CPython reads a signature from the head of a docstring. It takes literal defaults only.
    let signature = parameter_list(parameters, |parameter| match &parameter.default {
        Some(default) if literal(default).starts_with("Name") => format!("{}=...", parameter.name),
        Some(default) => format!("{}={default}", parameter.name),
        None => parameter.name.clone(),
    });
    let doc = format!("{name}({}{signature})\n--\n\n{doc}", if is_method { "$" } else { "" });
    let parameters = parameters.iter().map(parameter).collect::<Vec<_>>().join(", ");
    format!("function!(c{name:?}, {is_method}, {stream:?}, |c| {body}, [{parameters}], c{doc:?})")
}

fn parameter(Parameter { name, kind, default, .. }: &Parameter) -> String {
    let default = default.as_deref().map_or("Required".into(), literal);
    format!("({name:?}, {kind:?}, {default})")
}

/// A Python literal as a variant of `call::Literal`.
fn literal(python: &str) -> String {
    if let Some(items) = python.strip_prefix(['[', '(']) {
        return format!("Ints(&[{}])", split_list(&items[..items.len() - 1]).join(", "));
    }
    match python {
        "None" => "Null".into(),
        "True" | "False" => format!("Bool({})", python.to_lowercase()),
        _ if python.starts_with(['"', '\'']) => format!("Text({:?})", &python[1..python.len() - 1]),
        _ if python.parse::<i64>().is_ok() => format!("Int({python})"),
        _ if python.starts_with(char::is_alphabetic) => format!("Name({python:?})"),
        _ => format!("Float({python})"),
    }
}
