//! Joins a table's rows with the Rust functions that they name.

use super::source::{Field, Item, Sources};
use super::table::{Kind, Parameter, Row, Section, Table};
use super::types::{Types, base_name};
use crate::Result;

/// The operators whose `__rNAME__` method has `self` on the right.
const REFLECTED: &str = "add sub mul truediv floordiv mod pow and or xor lshift rshift";

/// The functions that one section of a table adds to a module or a class.
pub struct Namespace {
    pub module: String,
    pub class: Option<String>,
    pub bindings: Vec<Binding>,
    pub aliases: Vec<(String, String)>,
}

/// A Python function with all its annotations, and the Rust expression that is its body.
pub struct Binding {
    pub name: String,
    pub doc: String,
    pub parameters: Vec<Parameter>,
    pub returns: String,
    pub body: String,
    /// The parameter that chooses the stream on which the body builds its arrays.
    pub stream: Option<usize>,
}

/// A parameter of the Rust function.
enum Slot {
    Python,
    Value(Field),
    /// A struct of options, whose fields are separate parameters in Python.
    Options {
        path: String,
        fields: Vec<Field>,
        borrowed: bool,
    },
}

impl Namespace {
    pub fn bind_all(table: &Table, sources: &mut Sources) -> Result<Vec<Self>> {
        let types = Types(&table.annotations);
        let mut errors = Vec::new();
        let mut namespaces = Vec::new();
        for Section { module, class, rows, aliases } in &table.sections {
            let bound = rows.iter().filter_map(|row| {
                let binding = Binding::new(row, &types, sources);
                binding.map_err(|error| errors.push(format!("{}: {error}", row.name))).ok()
            });
            let (module, class, aliases) = (module.clone(), class.clone(), aliases.clone());
            namespaces.push(Self { module, class, bindings: bound.collect(), aliases });
        }
        if errors.is_empty() { Ok(namespaces) } else { Err(errors.join("\n  ").into()) }
    }
}

impl Binding {
    fn new(row: &Row, types: &Types, sources: &mut Sources) -> Result<Self> {
        let function = sources.find(&row.target)?.ok_or(format!("no function {}", row.target))?;
        let slots = slots(&function, &row.target, types, sources)?;
        let fields: Vec<&Field> = slots.iter().flat_map(Slot::fields).collect();
        let mut parameters = row.parameters.clone();
        let takes_stream = fields.iter().any(|(name, _)| name == "stream");
        let stream = parameters.iter().position(|p| p.name == "stream" && !takes_stream);
        if let Some(i) = stream {
            parameters[i].annotation = Some("StreamOrDevice".into());
        }

        let mut paired = pair(&fields, &parameters, stream)?;
        if REFLECTED.split(' ').any(|operator| row.name == format!("__r{operator}__")) {
            paired.reverse();
        }
        let mut paired = paired.into_iter();
        let mut take = |(_, rust): &Field| {
            let i = paired.next().expect("every field has a parameter");
            annotate(&mut parameters[i], types.annotation(rust, false));
            types.take(rust, i)
        };
        let arguments: Vec<String> = slots.iter().map(|slot| slot.argument(&mut take)).collect();
        let (module, _) = row.target.rsplit_once("::").expect("a target is a full path");
        let call = format!("{module}::{}({})", function.name, arguments.join(", "));

        let inferred = types.annotation(&function.returns, true);
        let (give, returns) = match (row.returns.as_deref(), inferred.strip_prefix("list[")) {
            (Some("tuple"), Some(element)) => {
                ("give_tuple", format!("tuple[{}, ...]", &element[..element.len() - 1]))
            }
            (Some("tuple") | None, _) => ("give", inferred),
            (Some(stated), _) => ("give", stated.into()),
        };
        let body = match function.returns.as_str() {
            "" => format!("{{ {call}; c.give(()) }}"),
            _ => format!("c.{give}({call})"),
        };
        let (name, doc) = (row.name.clone(), docstring(&function));
        Ok(Self { name, doc, parameters, returns, body, stream })
    }
}

impl Slot {
    fn fields(&self) -> &[Field] {
        match self {
            Self::Python => &[],
            Self::Value(field) => std::slice::from_ref(field),
            Self::Options { fields, .. } => fields,
        }
    }

    fn argument(&self, take: &mut impl FnMut(&Field) -> String) -> String {
        match self {
            Self::Python => "c.py()".into(),
            Self::Value(field) => take(field),
            Self::Options { path, fields, borrowed } => {
                let fields: Vec<_> =
                    fields.iter().map(|f| format!("{}: {}", f.0, take(f))).collect();
                format!("{}{path} {{ {} }}", if *borrowed { "&" } else { "" }, fields.join(", "))
            }
        }
    }
}

fn slots(function: &Item, target: &str, types: &Types, sources: &mut Sources) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for field @ (_, rust) in &function.fields {
        let mut slot = if rust == "Python" { Slot::Python } else { Slot::Value(field.clone()) };
        // A struct of options is exported beside its function or from a module above it.
        for (end, _) in target.match_indices("::").filter(|_| !types.converts(rust)) {
            let path = format!("{}::{}", &target[..end], base_name(rust));
            if let Some(Item { fields, .. }) = sources.find(&path)? {
                slot = Slot::Options { path, fields, borrowed: rust.starts_with('&') };
            }
        }
        slots.push(slot);
    }
    Ok(slots)
}

/// The Python parameter of each Rust one: those with equal names first, then the rest in order.
fn pair(fields: &[&Field], parameters: &[Parameter], stream: Option<usize>) -> Result<Vec<usize>> {
    let named: Vec<Option<usize>> = (fields.iter())
        .map(|(name, _)| parameters.iter().position(|p| p.name == name.trim_start_matches("r#")))
        .collect();
    let mut free =
        (0..parameters.len()).filter(|&i| stream != Some(i) && !named.contains(&Some(i)));
    let paired: Option<Vec<usize>> = named.iter().map(|i| i.or_else(|| free.next())).collect();
    paired.filter(|_| free.next().is_none()).ok_or_else(|| {
        let names: Vec<&str> = fields.iter().map(|(name, _)| name.as_str()).collect();
        format!("the parameters do not match Rust's ({})", names.join(", ")).into()
    })
}

fn annotate(parameter: &mut Parameter, inferred: String) {
    // Python annotates `*args` with the type of one element.
    let element = inferred.split_once("Sequence[").and_then(|(_, rest)| rest.strip_suffix(']'));
    let inferred = element.filter(|_| parameter.kind == Kind::Rest).unwrap_or(&inferred);
    parameter.annotation.get_or_insert_with(|| inferred.into());
}

/// The prose of a doc comment, without Rust examples, headings and link brackets.
fn docstring(function: &Item) -> String {
    let mut in_code = false;
    let prose = function.doc.iter().filter(|line| {
        in_code ^= line.starts_with("```");
        !in_code && !line.starts_with("```") && !line.starts_with("# ")
    });
    let mut lines: Vec<String> = prose.map(|l| l.replace("[`", "`").replace("`]", "`")).collect();
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    lines.join("\n").trim().into()
}
