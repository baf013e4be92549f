//! The stand-in for cuBLASLt: its products, and the mistakes that it refuses.

use std::ptr::null_mut;

use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_TRANSA;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cublasStatus_t::*;
use cudarc::cublaslt::sys::cudaDataType::{self, *};

use crate::gpu::{CUresult, Gpu, fails, ffi, last_fault};

/// Two products of a transposed 3 x 2 matrix A, which they share, and a column.
#[derive(Clone, Copy)]
struct Problem {
    element: cudaDataType,
    scale: cudaDataType,
    transposed: bool,
    leading: i64,
    out_stride: i64,
    promised_alignment: u32,
    workspace_bytes: usize,
}

const GOOD: Problem = Problem {
    element: CUDA_R_32F,
    scale: CUDA_R_32F,
    transposed: true,
    leading: 4,
    out_stride: 2,
    promised_alignment: 8,
    workspace_bytes: 4096,
};

/// Queues the products with an alpha of 2, and returns the address of the result.
fn multiply(gpu: &Gpu, problem: Problem, a: &[f32], b: &[f32]) -> Result<u64, CublasError> {
    macro_rules! set {
        ($function:ident, $object:expr, $attribute:expr, $value:expr) => {{
            let value = $value;
            ffi!(lt::$function(
                $object,
                $attribute,
                (&raw const value).cast(),
                size_of_val(&value)
            ))?
        }};
    }
    let layout = |rows, columns, leading, stride: i64| {
        let layout = lt::create_matrix_layout(problem.element, rows, columns, leading)?;
        set!(set_matrix_layout_attribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2i32);
        set!(
            set_matrix_layout_attribute,
            layout,
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            stride
        );
        Ok::<_, CublasError>(layout)
    };
    let (left, right, out) = (
        layout(3, 2, problem.leading, 0)?,
        layout(3, 1, 3, 3)?,
        layout(2, 1, 2, problem.out_stride)?,
    );
    let (library, preference) = (lt::create_handle()?, lt::create_matmul_pref()?);
    let operation = lt::create_matmul_desc(CUBLAS_COMPUTE_32F, problem.scale)?;
    set!(
        set_matmul_desc_attribute,
        operation,
        CUBLASLT_MATMUL_DESC_TRANSA,
        i32::from(problem.transposed)
    );
    set!(set_matmul_pref_attribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 4096u64);
    set!(
        set_matmul_pref_attribute,
        preference,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        problem.promised_alignment
    );
    let best =
        ffi!(lt::get_matmul_algo_heuristic(library, operation, left, right, out, out, preference))?;

    let (a, b, d, workspace) = (
        gpu.upload(&[&[0.0; 2], a].concat()) + 8,
        gpu.upload(b),
        gpu.allocate(32),
        gpu.allocate(4096),
    );
    let [alpha, beta] = [&[2f32, 0.0], &[0f32, 0.0]].map(|scale| scale.as_ptr().cast());
    let (algorithm, bytes) = (&best.algo, problem.workspace_bytes);
    ffi!(lt::matmul(
        library,
        operation,
        alpha,
        beta,
        a as _,
        left,
        b as _,
        right,
        d as _,
        out,
        d as _,
        out,
        algorithm,
        workspace as _,
        bytes,
        null_mut()
    ))?;
    Ok(d)
}

const A: [f32; 7] = [1.0, 2.0, 3.0, f32::NAN, 4.0, 5.0, 6.0];
const B: [f32; 6] = [1.0, 0.0, -1.0, 1.0, 10.0, 100.0];

#[test]
fn real_and_complex_products() {
    let gpu = Gpu::new();
    assert_eq!(
        gpu.download::<f32>(multiply(&gpu, GOOD, &A, &B).unwrap(), 4),
        [-4.0, -4.0, 642.0, 1308.0]
    );
    // A (1 + i) times B (1 + 2i) is the real product times -1 + 3i.
    let (a, b) = (A.map(|x| [x, x]), B.map(|x| [x, 2.0 * x]));
    let out = multiply(
        &gpu,
        Problem { element: CUDA_C_32F, scale: CUDA_C_32F, ..GOOD },
        a.as_flattened(),
        b.as_flattened(),
    );
    assert_eq!(
        gpu.download::<[f32; 2]>(out.unwrap(), 4),
        [-4.0, -4.0, 642.0, 1308.0].map(|x| [-x, 3.0 * x])
    );
}

#[test]
fn broken_contracts_are_refused() {
    let gpu = Gpu::new();
    for (problem, status, words) in [
        (Problem { leading: 2, ..GOOD }, CUBLAS_STATUS_INVALID_VALUE, "leading dimension"),
        (Problem { transposed: false, ..GOOD }, CUBLAS_STATUS_INVALID_VALUE, "op(A) is 3 x 2"),
        (Problem { out_stride: 1, ..GOOD }, CUBLAS_STATUS_INVALID_VALUE, "overlap"),
        (
            Problem { element: CUDA_R_16BF, scale: CUDA_R_16BF, ..GOOD },
            CUBLAS_STATUS_NOT_SUPPORTED,
            "types",
        ),
        (
            Problem { promised_alignment: 16, ..GOOD },
            CUBLAS_STATUS_NOT_SUPPORTED,
            "not aligned to 16",
        ),
        (Problem { workspace_bytes: 0, ..GOOD }, CUBLAS_STATUS_INVALID_VALUE, "needs a workspace"),
    ] {
        assert_eq!(multiply(&gpu, problem, &A, &B), Err(CublasError(status)));
        assert!(last_fault().contains(words), "{}", last_fault());
    }
    multiply(&gpu, GOOD, &A[..6], &B).unwrap();
    fails(gpu.synchronize(), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, "cublasLtMatmul: out of bounds");
}
