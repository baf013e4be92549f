//! Checks on the kernels that a test has launched.

use super::{Kernels, Recipe, SOURCES, options};
use crate::lock;

/// A GB10 and an H100.
const TARGETS: [(u32, u32); 2] = [(12, 1), (9, 0)];

/// The files that hold kernels, rather than parts of them.
pub(crate) fn kernel_files() -> impl Iterator<Item = &'static str> {
    SOURCES.iter().map(|source| source.0).filter(|name| name.ends_with(".cu"))
}

/// The kernels of a file: its top-level functions whose only parameter is `p`.
fn kernel_names(file: &str) -> impl Iterator<Item = &'static str> {
    let (_, text) = SOURCES.iter().find(|source| source.0 == file).expect("the file is listed");
    let heads = text
        .lines()
        .filter(|line| !line.starts_with(' '))
        .filter_map(|line| line.strip_suffix("(const auto& p) {"));
    heads.filter_map(|head| head.rsplit(' ').next())
}

impl Kernels {
    /// Asserts that every kernel of `file` has been launched, and that each compiles for both targets.
    /// If they are `hot`, that goes for every variant, and none may spill registers.
    pub(crate) fn audit(&self, file: &str, hot: bool) {
        let mut recipes: Vec<_> =
            lock(&self.loaded).keys().filter(|recipe| recipe.file == file).cloned().collect();
        assert!(!recipes.is_empty(), "nothing in {file} was launched");
        for name in kernel_names(file) {
            assert!(
                recipes.iter().any(|recipe| recipe.name == name),
                "{name} in {file} was never launched"
            );
        }
        recipes.sort_by_key(|recipe| (recipe.name, recipe.source()));
        recipes.dedup_by(|a, b| !hot && a.name == b.name);
        for recipe in &recipes {
            for target in TARGETS {
                let report = resource_report(recipe, target);
                assert!(
                    !hot || report.contains(" 0 bytes spill stores"),
                    "{} spills on {target:?}:\n{report}",
                    recipe.body
                );
            }
        }
    }
}

fn resource_report(recipe: &Recipe, target: (u32, u32)) -> String {
    let mut options = options(target);
    options.push("--ptxas-options=-v".into());
    recipe.compile(&options).unwrap().1
}
