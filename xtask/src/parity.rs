//! Writes the parity tables in `planning/`, from an installed MLX and from test results.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use crate::shell::{command, root, run, target};
use crate::{Result, develop, tools};

/// The checks of each case in `mlx-spark/tests/core/rules`, in the order of the table's columns.
const TRANSFORMS: [&str; 5] = ["vjp", "jvp", "second_order", "vmap", "compile"];

const MATRIX_HEADER: &str = "\
# Transforms

Each primitive under each transform, written by `cargo xtask parity` from the results of
`cargo test -p mlx-spark --test core rules::` on the CPU. Do not edit.

Derivatives are compared with finite differences, `vmap` with a loop, and `compile` with eager
evaluation. The forward kernels are covered by the conformance suite and by [symbols.md](symbols.md).

| Primitive and case | vjp | jvp | Second order | vmap | compile |
|---|---|---|---|---|---|
";

/// Writes both tables. `reference` is a Python interpreter that has MLX installed.
pub fn write_tables(reference: &str) -> Result {
    let matrix = transform_matrix();
    symbol_table(reference).and(matrix)
}

fn symbol_table(reference: &str) -> Result {
    let surface = target().join("mlx-surface.json");
    let mut read_mlx = command(reference, &["-B", "xtask/parity/surface.py"]);
    run(read_mlx.stdout(fs::File::create(&surface)?))?;
    let mut compare = command(tools::python()?, &["-B", "xtask/parity/symbols.py"]);
    compare.arg(surface).arg("planning/symbols.md");
    run(compare.env("PYTHONPATH", develop::build(&[])?))
}

fn transform_matrix() -> Result {
    let mut tests = command(
        "cargo",
        &["test", "--package=mlx-spark", "--no-default-features", "--test=core", "rules::"],
    );
    let output = tests.env("MLX_SPARK_DEVICE", "cpu").stderr(Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    let mut cases: BTreeMap<&str, BTreeMap<&str, &str>> = BTreeMap::new();
    for line in report.lines() {
        let result = line.strip_prefix("test rules::").and_then(|line| line.split_once(" ... "));
        if let Some(((case, transform), verdict)) =
            result.and_then(|(name, v)| Some((name.split_once("::")?, v)))
        {
            let status = if verdict == "ok" { "cpu_tested" } else { "failing" };
            cases.entry(case).or_default().insert(transform, status);
        }
    }
    if cases.is_empty() {
        return Err("the tests of the transform rules did not run".into());
    }
    let rows = cases.iter().map(|(case, results)| {
        let cells =
            TRANSFORMS.map(|transform| results.get(transform).copied().unwrap_or("implemented"));
        format!("| `{case}` | {} |\n", cells.join(" | "))
    });
    fs::write(
        root().join("planning/transforms.md"),
        MATRIX_HEADER.to_string() + &rows.collect::<String>(),
    )?;
    if output.status.success() {
        Ok(())
    } else {
        Err("some transform rules fail their tests".into())
    }
}
