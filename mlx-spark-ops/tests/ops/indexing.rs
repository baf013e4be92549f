use mlx_spark_array::{Array, ErrorKind, Result};
use mlx_spark_ops::index::{self, Index, Update};
use mlx_spark_ops::{self as ops, idx};

/// `0..12` in three rows.
fn grid() -> Result<Array> {
    mlx_spark_cpu::install();
    ops::reshape(&ops::arange(0, 12, 1, None)?, &[3, 4])
}

#[test]
fn ranges_arrays_and_masks_read_and_write() -> Result<()> {
    let a = grid()?;
    let rows = Array::from_slice(&[2, 0, 2], &[3])?;
    assert_eq!(index::get(&a, &idx![1.., -1])?.to_vec::<i32>()?, [7, 11]);
    assert_eq!(index::get(&a, &idx![&rows, 1..3])?.to_vec::<i32>()?, [9, 10, 1, 2, 9, 10]);
    assert_eq!(index::get(&a, &idx![ops::greater(&a, 8)?])?.to_vec::<i32>()?, [9, 10, 11]);

    let added = index::update(&a, &idx![&rows, 0], 100, Update::Add)?;
    assert_eq!(index::get(&added, &idx![Index::Ellipsis, 0])?.to_vec::<i32>()?, [100, 4, 208]);
    Ok(())
}

#[test]
fn positions_out_of_range_are_index_errors() -> Result<()> {
    let a = grid()?;
    assert_eq!(index::get(&a, &idx![3]).unwrap_err().kind(), ErrorKind::Index);
    // As a signed number this would be -1, which is in range.
    let huge = Array::from_slice(&[u64::MAX], &[1])?;
    assert_eq!(index::get(&a, &idx![huge, 0])?.eval().unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}
