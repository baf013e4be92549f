//! Reads signatures and doc comments from the Rust source.
//!
//! This works on tokens, not on a syntax tree, so that it also sees the functions that a table
//! macro defines: the macro's one `fn $name` gives the signature, and each documented entry of an
//! invocation gives a name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::{files_in, split_list, stem};
use crate::Result;
use crate::shell::root;

/// A name and its type, written without lifetimes or needless spaces.
pub type Field = (String, String);

/// A free function, or a struct whose fields are all public.
#[derive(Clone, Default)]
pub struct Item {
    pub name: String,
    pub doc: Vec<String>,
    pub fields: Vec<Field>,
    pub returns: String,
    module: Vec<String>,
    exported: bool,
}

/// The crates read so far, by the first segment of their paths.
#[derive(Default)]
pub struct Sources(BTreeMap<String, Crate>);

#[derive(Default)]
struct Crate {
    items: Vec<Item>,
    public_modules: BTreeSet<Vec<String>>,
    templates: BTreeMap<String, Item>,
    invocations: Vec<(String, Item)>,
}

impl Sources {
    /// Finds the item that a path such as `mlx_spark_ops::fft::fft` names.
    pub fn find(&mut self, path: &str) -> Result<Option<Item>> {
        let segments: Vec<&str> = path.split("::").collect();
        let [first, modules @ .., name] = segments.as_slice() else { return Ok(None) };
        if !self.0.contains_key(*first) {
            let folder = if *first == "crate" { "mlx_spark_py" } else { first }.replace('_', "-");
            self.0.insert(first.to_string(), Crate::read(&root().join(folder).join("src"))?);
        }
        let krate = &self.0[*first];
        let name = name.trim_start_matches("r#");
        let named = || krate.items.iter().filter(|item| item.name.trim_start_matches("r#") == name);
        let reexported = |item: &&Item| item.exported && krate.public_path(&item.module) == modules;
        let exact = named().find(|item| item.module == modules && *first == "crate");
        Ok(exact.or_else(|| named().find(reexported)).cloned())
    }
}

impl Crate {
    fn read(folder: &Path) -> Result<Self> {
        let mut krate = Self::default();
        krate.read_folder(folder, &[])?;
        for (name, entry) in &krate.invocations {
            if let Some(Item { fields, returns, .. }) = krate.templates.get(name).cloned() {
                krate.items.push(Item { fields, returns, exported: true, ..entry.clone() });
            }
        }
        Ok(krate)
    }

    fn read_folder(&mut self, folder: &Path, parent: &[String]) -> Result {
        for path in files_in(folder)? {
            let mut module = parent.to_vec();
            module.extend(Some(stem(&path)).filter(|name| name != "lib" && name != "mod"));
            if path.is_dir() {
                self.read_folder(&path, &module)?;
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let tokens = fs::read_to_string(&path)?.parse::<TokenStream>();
                self.read_file(tokens.map_err(|e| format!("{}: {e}", path.display()))?, &module);
            }
        }
        Ok(())
    }

    fn read_file(&mut self, tokens: TokenStream, module: &[String]) {
        use TokenTree::{Group, Ident, Punct};
        for (doc, tokens) in declarations(tokens) {
            let exported = matches!(&tokens[..], [Ident(word), Ident(_), ..] if word == "pub");
            let mut item = Item { doc, module: module.to_vec(), exported, ..Item::default() };
            match without_visibility(&tokens) {
                [Ident(word), Ident(name), ..] if word == "mod" && exported => {
                    item.module.push(name.to_string());
                    self.public_modules.insert(item.module);
                }
                [Ident(word), rest @ ..] if word == "fn" => self.items.extend(function(rest, item)),
                [Ident(word), Ident(name), .., Group(body)] if word == "struct" => {
                    let fields = public_fields(body.stream());
                    let name = name.to_string();
                    self.items.extend(fields.map(|fields| Item { name, fields, ..item }));
                }
                [Ident(word), Punct(_), Ident(name), Group(body)] if word == "macro_rules" => {
                    self.templates.extend(template(body.stream()).map(|t| (name.to_string(), t)));
                }
                [Ident(name), Punct(bang), Group(body), ..] if bang.as_char() == '!' => {
                    for (doc, entry) in documented_entries(body.stream()) {
                        let entry = Item { name: entry, doc, ..item.clone() };
                        self.invocations.push((name.to_string(), entry));
                    }
                }
                _ => {}
            }
        }
    }

    /// Private modules re-export their items, so they are no part of an item's public path.
    fn public_path<'a>(&self, module: &'a [String]) -> Vec<&'a str> {
        let public = (0..module.len()).filter(|&i| self.public_modules.contains(&module[..=i]));
        public.map(|i| module[i].as_str()).collect()
    }
}

/// The tokens of a stream with its attributes taken out, each with the doc lines before it.
fn documented(stream: TokenStream) -> Vec<(Vec<String>, TokenTree)> {
    let (mut tokens, mut doc, mut in_attribute) = (Vec::new(), Vec::new(), false);
    for token in stream {
        match &token {
            TokenTree::Punct(mark) if mark.as_char() == '#' => in_attribute = true,
            TokenTree::Group(attribute) if in_attribute => {
                doc.extend(doc_line(attribute.stream()));
                in_attribute = false;
            }
            _ if in_attribute => {}
            _ => tokens.push((std::mem::take(&mut doc), token)),
        }
    }
    tokens
}

fn doc_line(attribute: TokenStream) -> Option<String> {
    let text = syn::parse2::<syn::LitStr>(attribute.into_iter().skip(2).collect()).ok()?.value();
    Some(text.strip_prefix(' ').unwrap_or(&text).to_string())
}

/// Cuts a file into its top-level declarations, each ended by `;` or a brace group.
fn declarations(stream: TokenStream) -> Vec<(Vec<String>, Vec<TokenTree>)> {
    let ends = |(_, token): &(_, TokenTree)| match token {
        TokenTree::Punct(mark) => mark.as_char() == ';',
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => false,
    };
    let tokens = documented(stream);
    let parts = tokens.split_inclusive(ends);
    parts.map(|part| (part[0].0.clone(), part.iter().map(|t| t.1.clone()).collect())).collect()
}

fn documented_entries(stream: TokenStream) -> impl Iterator<Item = (Vec<String>, String)> {
    let entries = documented(stream).into_iter().filter(|(doc, _)| !doc.is_empty());
    entries.map(|(doc, name)| (doc, name.to_string()))
}

fn without_visibility(tokens: &[TokenTree]) -> &[TokenTree] {
    match tokens {
        [TokenTree::Ident(word), TokenTree::Group(_), rest @ ..]
        | [TokenTree::Ident(word), rest @ ..]
            if word == "pub" =>
        {
            rest
        }
        _ => tokens,
    }
}

/// Completes `item` from the tokens that follow `fn`.
fn function(tokens: &[TokenTree], item: Item) -> Option<Item> {
    let mut groups = tokens.iter().enumerate().filter_map(|(i, token)| match token {
        TokenTree::Group(group) => Some((i, group)),
        _ => None,
    });
    let (list_at, list) = groups.next()?;
    let (body_at, _) = groups.find(|(_, group)| group.delimiter() == Delimiter::Brace)?;
    let returns = compact(&tokens[list_at + 1..body_at]).trim_start_matches("->").to_string();
    Some(Item { name: tokens[0].to_string(), fields: fields(list.stream()), returns, ..item })
}

/// The first function in a macro's body.
fn template(stream: TokenStream) -> Option<Item> {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    tokens.iter().enumerate().find_map(|(i, token)| match token {
        TokenTree::Ident(word) if word == "fn" => function(&tokens[i + 1..], Item::default()),
        TokenTree::Group(group) => template(group.stream()),
        _ => None,
    })
}

fn fields(stream: TokenStream) -> Vec<Field> {
    let tokens: Vec<TokenTree> = documented(stream).into_iter().map(|(_, token)| token).collect();
    let text = compact(&tokens);
    let pairs = split_list(&text).into_iter().filter_map(|field| field.split_once(':'));
    pairs.map(|(name, rust)| (name.trim_start_matches("mut ").into(), rust.into())).collect()
}

fn public_fields(stream: TokenStream) -> Option<Vec<Field>> {
    let public = |(name, rust): Field| Some((name.strip_prefix("pub ")?.to_string(), rust));
    fields(stream).into_iter().map(public).collect::<Option<Vec<_>>>().filter(|f| !f.is_empty())
}

/// Prints tokens without lifetimes, with a space only between two words.
fn compact(tokens: &[TokenTree]) -> String {
    let mut text = String::new();
    let mut tokens = tokens.iter();
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Punct(mark) if mark.as_char() == '\'' => drop(tokens.next()),
            TokenTree::Group(group) => {
                let inner = compact(&group.stream().into_iter().collect::<Vec<_>>());
                let marks = if group.delimiter() == Delimiter::Bracket { "[]" } else { "()" };
                text.extend([&marks[..1], &inner, &marks[1..]]);
            }
            TokenTree::Ident(word) if text.ends_with(char::is_alphanumeric) => {
                text += &format!(" {word}");
            }
            _ => text += &token.to_string(),
        }
    }
    text.replace("<,", "<").replace("<>", "")
}
