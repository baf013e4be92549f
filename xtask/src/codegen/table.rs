//! The table format, which `mlx-spark-py/README.md` describes.

use std::collections::BTreeMap;

use super::split_list;
use crate::Result;

/// One `.api` file.
pub struct Table {
    pub sections: Vec<Section>,
    /// Python annotations for the Rust types that the table's adapters define.
    pub annotations: BTreeMap<String, String>,
}

/// The rows under one `module` or `class` line.
pub struct Section {
    pub module: String,
    /// The class whose methods the rows are, if they are not functions of the module.
    pub class: Option<String>,
    pub rows: Vec<Row>,
    /// Pairs of a second name and the function that it stands for.
    pub aliases: Vec<(String, String)>,
}

/// One Python function.
pub struct Row {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The full path of the Rust function.
    pub target: String,
    pub returns: Option<String>,
}

/// One entry of a Python parameter list.
#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub annotation: Option<String>,
    pub default: Option<String>,
}

/// How an argument may be passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Positional,
    Either,
    Rest,
    Keyword,
    Keywords,
}

impl Table {
    pub fn parse(text: &str) -> Result<Self> {
        let mut table = Self { sections: Vec::new(), annotations: BTreeMap::new() };
        let mut prefix = "";
        for line in text.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#')) {
            match line.split_once(' ') {
                Some(("module", module)) => table.sections.push(Section::new(module, None)),
                Some(("class", path)) => {
                    let (module, class) = path.rsplit_once('.').ok_or("a class needs a module")?;
                    table.sections.push(Section::new(module, Some(class)));
                }
                Some(("use", path)) => prefix = path,
                Some(("type", rule)) => {
                    let (rust, python) = rule.split_once(" = ").ok_or("expected `type A = b`")?;
                    table.annotations.insert(rust.into(), python.into());
                }
                _ => {
                    let section = table.sections.last_mut().ok_or("a row precedes `module`")?;
                    section.add(line, prefix).map_err(|error| format!("{error} in `{line}`"))?;
                }
            }
        }
        Ok(table)
    }
}

impl Section {
    fn new(module: &str, class: Option<&str>) -> Self {
        let (module, class) = (module.into(), class.map(Into::into));
        Self { module, class, rows: Vec::new(), aliases: Vec::new() }
    }

    fn add(&mut self, line: &str, prefix: &str) -> Result {
        let (line, returns) = split_off(line, " -> ");
        let Some((name, rest)) = line.split_once('(') else {
            let (alias, original) = line.split_once(" = ").ok_or("expected a signature")?;
            self.aliases.push((alias.into(), original.into()));
            return Ok(());
        };
        let (list, tail) = rest.rsplit_once(')').ok_or("expected `)`")?;
        let target = tail.trim().strip_prefix("= ").unwrap_or(name);
        let target = if target.starts_with("adapters::") {
            format!("crate::{target}")
        } else if target.starts_with("crate::") || target.starts_with("mlx_spark") {
            target.into()
        } else {
            format!("{prefix}::{target}")
        };
        self.rows.push(Row { name: name.into(), parameters: parameters(list), target, returns });
        Ok(())
    }
}

fn parameters(list: &str) -> Vec<Parameter> {
    let mut parameters: Vec<Parameter> = Vec::new();
    let mut next = Kind::Either;
    for entry in split_list(list) {
        let (entry, default) = split_off(entry, "=");
        let (entry, annotation) = split_off(entry, ":");
        let name = entry.trim_start_matches('*');
        let kind = match entry.len() - name.len() {
            0 => next,
            1 => Kind::Rest,
            _ => Kind::Keywords,
        };
        if kind == Kind::Rest {
            next = Kind::Keyword;
        }
        if name == "/" {
            parameters.iter_mut().for_each(|earlier| earlier.kind = Kind::Positional);
        } else if !name.is_empty() {
            // Every operation's `stream` is optional, so the tables leave its default out.
            let default = default.or((name == "stream" && list != name).then(|| "None".into()));
            parameters.push(Parameter { name: name.into(), kind, annotation, default });
        }
    }
    parameters
}

fn split_off<'a>(text: &'a str, separator: &str) -> (&'a str, Option<String>) {
    match text.split_once(separator) {
        Some((head, tail)) => (head.trim(), Some(tail.trim().into())),
        None => (text, None),
    }
}

/// Joins the parameters as Python writes them, with the `/` and `*` marks.
pub fn parameter_list(parameters: &[Parameter], show: impl Fn(&Parameter) -> String) -> String {
    let mut entries = Vec::new();
    for (i, parameter) in parameters.iter().enumerate() {
        let after_star = i > 0 && matches!(parameters[i - 1].kind, Kind::Rest | Kind::Keyword);
        let mark = match parameter.kind {
            Kind::Rest => "*",
            Kind::Keywords => "**",
            Kind::Keyword if !after_star => "*, ",
            _ => "",
        };
        entries.push(format!("{mark}{}", show(parameter)));
        let next = parameters.get(i + 1).map(|next| next.kind);
        if parameter.kind == Kind::Positional && next != Some(Kind::Positional) {
            entries.push("/".into());
        }
    }
    entries.join(", ")
}
