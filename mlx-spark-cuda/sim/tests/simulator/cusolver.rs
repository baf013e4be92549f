//! The stand-in for cuSOLVER, against the identities that define each factorisation.

use std::ptr::null_mut;

use cudarc::cusolver::sys;
use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cusolver::sys::cudaDataType::{CUDA_C_64F as COMPLEX, CUDA_R_64F as REAL};
use cudarc::cusolver::sys::cusolverEigMode_t::{
    CUSOLVER_EIG_MODE_NOVECTOR as NONE, CUSOLVER_EIG_MODE_VECTOR as VECTORS,
};
use cudarc::cusolver::sys::cusolverStatus_t::*;
use num_complex::Complex64;

use crate::gpu::{Gpu, ffi, small_numbers};

/// Runs a routine with the given leading arguments and roomy workspaces, and gives its `info`.
macro_rules! solve {
    ($gpu:expr, $routine:ident($($argument:expr),+)) => {{
        let (mut solver, mut host, work, info) = (null_mut(), [0u64; 64], $gpu.allocate(4096), $gpu.allocate(4));
        assert_eq!(ffi!(sys::cusolverDnCreate(&mut solver)), CUSOLVER_STATUS_SUCCESS);
        match ffi!(sys::$routine(solver, null_mut(), $($argument as _,)+ COMPLEX, work as _, 4096, host.as_mut_ptr().cast(), 512, info as _)) {
            CUSOLVER_STATUS_SUCCESS => Ok($gpu.download::<i32>(info, 1)[0]),
            status => Err(status),
        }
    }};
}

/// Random, of rank one, a cyclic shift, and a Jordan block, in column-major order.
fn matrices(m: usize, n: usize) -> [Vec<Complex64>; 4] {
    let numbers = small_numbers(5, 2 * m * n);
    let random = |i: usize| Complex64::new(numbers[2 * i].into(), numbers[2 * i + 1].into());
    let build = |entry: &dyn Fn(usize, usize) -> Complex64| {
        (0..m * n).map(|i| entry(i % m, i / m)).collect()
    };
    [
        build(&|row, column| random(column * m + row)),
        build(&|row, column| random(row) * random(m + column)),
        build(&|row, column| f64::from(row == (column + 1) % n).into()),
        build(&|row, column| f64::from(row == column || row + 1 == column).into()),
    ]
}

/// Checks that the sum over `k` of `term(row, k, column)` is `expected(row, column)` everywhere.
#[track_caller]
fn assert_product(
    [m, inner, n]: [usize; 3],
    term: impl Fn(usize, usize, usize) -> Complex64,
    expected: impl Fn(usize, usize) -> Complex64,
) {
    for (row, column) in (0..m * n).map(|i| (i % m, i / m)) {
        let sum: Complex64 = (0..inner).map(|k| term(row, k, column)).sum();
        assert!((sum - expected(row, column)).norm() < 1e-11, "{sum} at {row}, {column}");
    }
}

#[track_caller]
fn assert_unitary(u: &[Complex64], n: usize) {
    assert_product(
        [n; 3],
        |i, k, j| u[i * n + k].conj() * u[j * n + k],
        |i, j| f64::from(i == j).into(),
    );
}

#[test]
fn lu_and_qr_have_lapacks_layout() {
    let gpu = Gpu::new();
    let upload = |values: [f64; 4]| gpu.upload(&values.map(Complex64::from));
    let real_parts = |address, count| {
        gpu.download::<Complex64>(address, count)
            .iter()
            .map(|x| (x.re * 1e9).round() / 1e9)
            .collect::<Vec<_>>()
    };
    let (a, singular, swaps) =
        (upload([1.0, 4.0, 2.0, 6.0]), upload([1.0, 2.0, 2.0, 4.0]), gpu.allocate(16));
    assert_eq!(solve!(gpu, cusolverDnXgetrf(2, 2, COMPLEX, a, 2, swaps)), Ok(0));
    assert_eq!(
        (real_parts(a, 4), gpu.download::<i64>(swaps, 2)),
        (vec![4.0, 0.25, 6.0, 0.5], vec![2, 2])
    );
    assert_eq!(solve!(gpu, cusolverDnXgetrf(2, 2, COMPLEX, singular, 2, swaps)), Ok(2));

    let (a, factors) = (upload([3.0, 4.0, 5.0, 0.0]), gpu.allocate(32));
    assert_eq!(solve!(gpu, cusolverDnXgeqrf(2, 2, COMPLEX, a, 2, COMPLEX, factors)), Ok(0));
    assert_eq!(
        [real_parts(a, 4), real_parts(factors, 2)],
        [vec![-5.0, 0.5, -3.0, -4.0], vec![1.6, 0.0]]
    );
}

#[test]
fn singular_values_rebuild_the_matrix() {
    let (gpu, m, n) = (Gpu::new(), 9, 6);
    for a in matrices(m, n) {
        let [s, u, vt] = [8 * n, 16 * m * m, 16 * n * n].map(|bytes| gpu.allocate(bytes));
        assert_eq!(
            solve!(
                gpu,
                cusolverDnXgesvd(
                    b'A',
                    b'A',
                    m,
                    n,
                    COMPLEX,
                    gpu.upload(&a),
                    m,
                    REAL,
                    s,
                    COMPLEX,
                    u,
                    m,
                    COMPLEX,
                    vt,
                    n
                )
            ),
            Ok(0)
        );
        let (s, u, vt) = (
            gpu.download::<f64>(s, n),
            gpu.download::<Complex64>(u, m * m),
            gpu.download::<Complex64>(vt, n * n),
        );
        assert!(s.is_sorted_by(|a, b| a >= b) && s[n - 1] >= 0.0);
        assert_unitary(&u, m);
        assert_unitary(&vt, n);
        assert_product(
            [m, n, n],
            |i, k, j| u[k * m + i] * s[k] * vt[j * n + k],
            |i, j| a[j * m + i],
        );
    }
}

#[test]
fn eigenvectors_are_scaled_by_their_values() {
    let (gpu, n) = (Gpu::new(), 7);
    for a in matrices(n, n) {
        let [w, v] = [16 * n, 16 * n * n].map(|bytes| gpu.allocate(bytes));
        assert_eq!(
            solve!(
                gpu,
                cusolverDnXgeev(
                    NONE,
                    VECTORS,
                    n,
                    COMPLEX,
                    gpu.upload(&a),
                    n,
                    COMPLEX,
                    w,
                    COMPLEX,
                    0usize,
                    n,
                    COMPLEX,
                    v,
                    n
                )
            ),
            Ok(0)
        );
        let (values, vectors) =
            (gpu.download::<Complex64>(w, n), gpu.download::<Complex64>(v, n * n));
        assert_product(
            [n; 3],
            |i, k, j| a[k * n + i] * vectors[j * n + k],
            |i, j| vectors[j * n + i] * values[j],
        );
        assert_product(
            [1, n, n],
            |_, k, j| vectors[j * n + k].norm_sqr().into(),
            |_, _| Complex64::ONE,
        );

        let v = gpu.upload(&a);
        assert_eq!(solve!(gpu, cusolverDnXsyevd(VECTORS, LOWER, n, COMPLEX, v, n, REAL, w)), Ok(0));
        let (values, vectors) = (gpu.download::<f64>(w, n), gpu.download::<Complex64>(v, n * n));
        let lower = |i: usize, j: usize| a[j * n + i] * if i == j { 0.5 } else { f64::from(i > j) };
        assert!(values.is_sorted());
        assert_unitary(&vectors, n);
        assert_product(
            [n; 3],
            |i, k, j| vectors[k * n + i] * values[k] * vectors[k * n + j].conj(),
            |i, j| lower(i, j) + lower(j, i).conj(),
        );
    }
}

#[test]
fn broken_contracts_are_refused() {
    let gpu = Gpu::new();
    let (a, out, invalid) =
        (gpu.upload(&[f64::NAN; 12]), gpu.allocate(256), Err(CUSOLVER_STATUS_INVALID_VALUE));
    assert_eq!(solve!(gpu, cusolverDnXgetrf(3, 2, COMPLEX, a, 2, out)), invalid);
    assert_eq!(solve!(gpu, cusolverDnXgeqrf(3, 2, COMPLEX, a, 3, REAL, out)), invalid);
    assert_eq!(
        solve!(
            gpu,
            cusolverDnXgesvd(
                b'N', b'N', 2, 3, COMPLEX, a, 2, REAL, out, COMPLEX, out, 2, COMPLEX, out, 3
            )
        ),
        invalid
    );
    assert_eq!(solve!(gpu, cusolverDnXsyevd(NONE, LOWER, 2, COMPLEX, a, 2, COMPLEX, out)), invalid);
    assert_eq!(solve!(gpu, cusolverDnXsyevd(NONE, LOWER, 2, COMPLEX, a, 2, REAL, out)), Ok(1));
}
