//! The rules for our own crates: which may use which, and what each manifest must say.

use std::fs;

use serde_json::Value;

use crate::Result;
use crate::shell::{command, output};

const PREFIX: &str = "mlx-spark-";

/// Each crate, without its prefix, and every crate of ours that it may depend on. A crate may name
/// only those above it, and only the facade names a backend.
const ALLOWED_EDGES: &[(&str, &[&str])] = &[
    ("array", &[]),
    ("alloc", &[]),
    ("numerics", &[]),
    ("sim", &[]),
    ("xtask", &[]),
    ("cpu", &["array", "alloc", "numerics"]),
    ("cuda", &["array", "alloc"]),
    ("ops", &["array"]),
    ("io", &["array", "ops"]),
    ("transforms", &["array", "ops"]),
    ("compile", &["array", "alloc", "ops", "transforms"]),
    ("nn", &["array", "ops", "io", "transforms", "compile"]),
    ("optim", &["array", "ops", "io", "transforms", "compile", "nn"]),
    ("quant", &["array", "ops", "io", "transforms", "compile", "nn"]),
    ("qwen", &["array", "ops", "io", "transforms", "compile", "nn", "optim", "quant"]),
    (
        "mlx-spark",
        &[
            "array",
            "alloc",
            "cpu",
            "cuda",
            "ops",
            "io",
            "transforms",
            "compile",
            "nn",
            "optim",
            "quant",
            "qwen",
        ],
    ),
    // The binding takes its backends from the facade, and names other crates for their types.
    (
        "py",
        &[
            "mlx-spark",
            "array",
            "ops",
            "io",
            "transforms",
            "compile",
            "nn",
            "optim",
            "quant",
            "qwen",
        ],
    ),
];

/// What any crate's tests may use besides, since computing anything needs a backend.
const TEST_BACKEND: &str = "cpu";

/// Checks every crate of the workspace.
pub fn check() -> Result {
    let metadata = output(&mut command("cargo", &["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().ok_or("cargo lists no packages")? {
        let manifest = fs::read_to_string(
            package["manifest_path"].as_str().ok_or("a package has no manifest")?,
        )?;
        found.extend(violations(package, &manifest));
    }
    if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
}

fn short_name(package: &Value) -> &str {
    package["name"].as_str().unwrap_or_default().trim_start_matches(PREFIX)
}

/// The rules that a package of `cargo metadata` breaks.
fn violations(package: &Value, manifest: &str) -> Vec<String> {
    let name = short_name(package);
    let Some((_, allowed)) = ALLOWED_EDGES.iter().find(|(listed, _)| *listed == name) else {
        return vec![format!("{name} is not in the list of allowed edges in {}", file!())];
    };
    let dependencies = package["dependencies"].as_array().into_iter().flatten();
    let forbidden = dependencies.filter(|dependency| {
        let is_test_backend = dependency["kind"] == "dev" && short_name(dependency) == TEST_BACKEND;
        dependency["path"].is_string()
            && !allowed.contains(&short_name(dependency))
            && !is_test_backend
    });
    let mut found: Vec<String> =
        forbidden.map(|other| format!("{name} may not depend on {}", short_name(other))).collect();
    // Cargo resolves an inherited version, so only the manifest's text tells.
    let mut table = manifest
        .lines()
        .skip_while(|line| *line != "[package]")
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    if !table.any(|line| line.starts_with("version = \"")) {
        found.push(format!("{name} needs a version of its own"));
    }
    if !package["publish"].as_array().is_some_and(Vec::is_empty) {
        found.push(format!("{name} needs `publish = false`"));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MANIFEST: &str = "[package]\nversion = \"0.1.0\"\n";

    fn package(name: &str, dependency: &str, kind: Option<&str>) -> Value {
        let ours = json!({"name": dependency, "kind": kind, "path": "somewhere"});
        json!({"name": name, "publish": [], "dependencies": [{"name": "half", "kind": null}, ours]})
    }

    #[test]
    fn only_listed_edges_pass() {
        for (name, dependency, kind, expected) in [
            ("mlx-spark-nn", "mlx-spark-ops", None, None),
            ("mlx-spark-nn", "mlx-spark-cpu", Some("dev"), None),
            ("mlx-spark-nn", "mlx-spark-cpu", None, Some("nn may not depend on cpu")),
            ("mlx-spark-nn", "mlx-spark-cpu", Some("build"), Some("nn may not depend on cpu")),
            ("mlx-spark-ops", "mlx-spark-nn", Some("dev"), Some("ops may not depend on nn")),
            ("mlx-spark", "mlx-spark-sim", None, Some("mlx-spark may not depend on sim")),
            ("xtask", "mlx-spark", None, Some("xtask may not depend on mlx-spark")),
        ] {
            assert_eq!(
                violations(&package(name, dependency, kind), MANIFEST),
                Vec::from_iter(expected)
            );
        }
    }

    #[test]
    fn an_unlisted_crate_fails() {
        assert!(
            violations(&package("mlx-spark-new", "mlx-spark-ops", None), MANIFEST)[0]
                .starts_with("new is not in the list")
        );
    }

    #[test]
    fn a_crate_needs_its_own_version_and_is_never_published() {
        let mut package = package("mlx-spark-nn", "mlx-spark-ops", None);
        let inherited =
            "[package]\nversion.workspace = true\n[dependencies.half]\nversion = \"2\"\n";
        assert_eq!(violations(&package, inherited), ["nn needs a version of its own"]);
        package["publish"] = Value::Null;
        assert_eq!(violations(&package, MANIFEST), ["nn needs `publish = false`"]);
    }

    #[test]
    fn edges_only_point_up_the_list() {
        for (row, (name, allowed)) in ALLOWED_EDGES.iter().enumerate() {
            let is_above =
                |other: &&str| ALLOWED_EDGES[..row].iter().any(|(above, _)| above == other);
            assert!(allowed.iter().all(is_above), "{name}");
        }
    }
}
