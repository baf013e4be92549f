//! Sharded checkpoints, staged folders and large reads.

use std::fs;

use mlx_spark::io::safetensors::{self, Checkpoint, INDEX_FILE};
use mlx_spark::io::{StagedDir, require_space, sha256_file, write_atomic};
use mlx_spark::{Dtype, Result, ops};
use serde_json::json;

use crate::{assert_close, assert_refused, normal, start};

#[test]
fn an_index_must_agree_with_its_shards() -> Result<()> {
    start();
    let folder = tempfile::tempdir().unwrap();
    let x = normal(&[4, 3]);
    safetensors::save(folder.path().join("1"), [("a", &x), ("b", &x)], &Default::default())?;
    safetensors::save(folder.path().join("2"), [("c", &x)], &Default::default())?;
    safetensors::save(folder.path().join("3"), [("a", &x)], &Default::default())?;
    let open = |map| {
        let text = format!("\u{feff}{:#}", json!({ "weight_map": map })).replace('\n', "\r\n");
        write_atomic(folder.path().join(INDEX_FILE), text.as_bytes())?;
        Checkpoint::open(folder.path())?.load_rows("c", 1..3)
    };
    let rows = ops::split_at(&x, &[1, 3], 0)?.remove(1);
    assert_close(&open(json!({ "a": "1", "b": "1", "c": "2" }))?, &rows, 0.0);
    assert_refused(open(json!({ "a": "1", "c": "2" })), "does not list tensor b");
    assert_refused(open(json!({ "a": "1", "b": "2", "c": "2" })), "tensor b in 2, which lacks it");
    assert_refused(open(json!({ "a": "3", "b": "1" })), "tensor a is in both");
    assert_refused(open(json!({ "c": "4" })), "the shard 4 is missing");
    assert_refused(open(json!({ "c": "../2" })), "not inside the folder");
    Ok(())
}

#[test]
fn a_read_shared_among_threads_puts_each_part_in_its_place() -> Result<()> {
    start();
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("x"), ops::arange(0, 9_000_001, 1, Dtype::U32)?);
    safetensors::save(&path, [("x", &x)], &Default::default())?;
    assert!(safetensors::File::open(&path)?.load("x")?.to_bytes()? == x.to_bytes()?);
    Ok(())
}

#[test]
fn a_staged_folder_has_one_writer_and_clears_a_dead_ones_files() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let destination = root.path().join("model");
    fs::create_dir_all(root.path().join(".model.partial/left-by-a-crash")).unwrap();
    let staged = StagedDir::new(&destination)?;
    assert_refused(StagedDir::new(&destination).map(drop), "another process");
    write_atomic(staged.path().join("file"), b"abc")?;
    assert!(!destination.exists());
    staged.commit()?;
    assert_eq!(fs::read_dir(&destination).unwrap().count(), 1);
    assert!(sha256_file(destination.join("file"))?.starts_with("ba7816bf8f01cfea414140de5dae2223"));
    assert_refused(require_space(&destination, u64::MAX), "GB free");
    Ok(())
}
