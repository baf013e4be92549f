//! The stand-in for cuFFT, against the definition of the transform.

use std::f64::consts::TAU;
use std::ptr::null_mut;

use cudarc::cufft::sys::cufftResult::*;
use cudarc::cufft::sys::cufftType::{self, *};
use cudarc::cufft::sys::{self, cufftHandle};
use num_complex::{Complex32, Complex64};

use crate::gpu::{CUresult, Gpu, fails, ffi, small_numbers};

/// A plan for two transforms, with its work area unless that is to be forgotten.
fn plan(gpu: &Gpu, kind: cufftType, length: usize, has_work_area: bool) -> cufftHandle {
    let (mut plan, mut bytes, dense) = (0, 0, null_mut());
    assert_eq!(ffi!(sys::cufftCreate(&mut plan)), CUFFT_SUCCESS);
    assert_eq!(ffi!(sys::cufftSetAutoAllocation(plan, 0)), CUFFT_SUCCESS);
    assert_eq!(
        ffi!(sys::cufftMakePlanMany64(
            plan,
            1,
            &mut (length as i64),
            dense,
            1,
            0,
            dense,
            1,
            0,
            kind,
            2,
            &mut bytes
        )),
        CUFFT_SUCCESS
    );
    if has_work_area {
        assert_eq!(ffi!(sys::cufftSetWorkArea(plan, gpu.allocate(bytes) as _)), CUFFT_SUCCESS);
    }
    plan
}

#[test]
fn complex_transforms_match_the_definition() {
    let gpu = Gpu::new();
    for (n, sign) in [(1, -1), (16, -1), (17, 1), (90, -1)] {
        let signals: Vec<Complex32> = bytemuck::cast_slice(&small_numbers(1, 4 * n)).to_vec();
        let data = gpu.upload(&signals);
        assert_eq!(
            ffi!(sys::cufftExecC2C(plan(&gpu, CUFFT_C2C, n, true), data as _, data as _, sign)),
            CUFFT_SUCCESS
        );
        for (index, got) in gpu.download::<Complex32>(data, 2 * n).into_iter().enumerate() {
            let root = |t: usize| {
                Complex64::cis(f64::from(sign) * TAU * (t * index % n) as f64 / n as f64)
            };
            let term =
                |(t, x): (usize, &Complex32)| Complex64::new(x.re.into(), x.im.into()) * root(t);
            let expected: Complex64 =
                signals[index / n * n..][..n].iter().enumerate().map(term).sum();
            assert!((Complex64::new(got.re.into(), got.im.into()) - expected).norm() < 1e-5);
        }
    }
}

#[test]
fn a_real_inverse_is_unscaled_and_ruins_its_input() {
    let gpu = Gpu::new();
    let (spectra, signals) =
        (gpu.allocate(48), gpu.upload(&[1f32, 2.0, 3.0, 4.0, 1.0, 0.0, 0.0, 0.0]));
    assert_eq!(
        ffi!(sys::cufftExecR2C(plan(&gpu, CUFFT_R2C, 4, true), signals as _, spectra as _)),
        CUFFT_SUCCESS
    );
    let rounded = |address, count| {
        gpu.download::<f32>(address, count).into_iter().map(f32::round).collect::<Vec<_>>()
    };
    assert_eq!(rounded(spectra, 6), [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
    let spectra = gpu.upload(&rounded(spectra, 12));
    assert_eq!(
        ffi!(sys::cufftExecC2R(plan(&gpu, CUFFT_C2R, 4, true), spectra as _, signals as _)),
        CUFFT_SUCCESS
    );
    assert_eq!(rounded(signals, 8), [4.0, 8.0, 12.0, 16.0, 4.0, 0.0, 0.0, 0.0]);
    assert!(rounded(spectra, 1)[0].is_nan());
}

#[test]
fn broken_contracts_are_refused() {
    for (has_work_area, status, words) in [
        (true, CUresult::CUDA_ERROR_LAUNCH_FAILED, "not real"),
        (false, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, "cuFFT: out of bounds"),
    ] {
        let gpu = Gpu::new();
        let (plan, input, output) =
            (plan(&gpu, CUFFT_C2R, 4, has_work_area), gpu.upload(&[1f32; 12]), gpu.allocate(64));
        assert_eq!(ffi!(sys::cufftExecR2C(plan, input as _, output as _)), CUFFT_INVALID_PLAN);
        assert_eq!(
            ffi!(sys::cufftExecC2R(plan, input as _, (output + 4) as _)),
            CUFFT_INVALID_VALUE
        );
        assert_eq!(ffi!(sys::cufftExecC2R(plan, input as _, output as _)), CUFFT_SUCCESS);
        fails(gpu.synchronize(), status, words);
    }
}
