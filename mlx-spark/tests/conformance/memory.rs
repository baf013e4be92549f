//! Running out of memory.

use mlx_spark::{BinaryOp, Dtype, ErrorKind, Kernel, binary};

use crate::support::*;

#[test]
fn an_impossible_allocation_is_refused_and_work_goes_on() {
    let one = array(&[1.0], &[1, 1], Dtype::F32);
    let huge = one.broadcast_to(&[1 << 23, 1 << 23]).unwrap();
    let error =
        apply(Kernel::Sort { axis: 0, indices: true, kth: None }, &[&huge]).eval().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(
        error.message().contains("256.00 TiB needed") && error.message().contains("available"),
        "{error}"
    );
    assert_exact("afterwards", &binary(BinaryOp::Add, one, 1).unwrap(), &[2]);
}
