//! Unnormalised transforms in single precision.

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::FftPlanner;

/// How many plans are kept. Each holds twiddle factors about as large as one signal.
const CACHED_PLANS: usize = 16;

/// The direction and types of a transform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    /// Complex to complex, with a negative exponent.
    Forward,
    /// Complex to complex, with a positive exponent.
    Inverse,
    /// `n` real samples to `n / 2 + 1` frequencies.
    RealForward,
    /// `n / 2 + 1` frequencies to `n` real samples.
    RealInverse,
}

/// A planned transform of one length.
#[derive(Clone)]
pub struct Fft(Plan);

#[derive(Clone)]
enum Plan {
    Complex(Arc<dyn rustfft::Fft<f32>>),
    FromReal(Arc<dyn RealToComplex<f32>>),
    ToReal(Arc<dyn ComplexToReal<f32>>),
}

impl Fft {
    /// The plan for signals of `len` samples, reused if it is among the latest few.
    pub fn new(transform: Transform, len: usize) -> Self {
        static RECENT: Mutex<Vec<((Transform, usize), Fft)>> = Mutex::new(Vec::new());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let fft = match recent.iter().position(|(key, _)| *key == (transform, len)) {
            Some(index) => recent.remove(index).1,
            None => Self(match transform {
                Transform::Forward => Plan::Complex(FftPlanner::new().plan_fft_forward(len)),
                Transform::Inverse => Plan::Complex(FftPlanner::new().plan_fft_inverse(len)),
                Transform::RealForward => {
                    Plan::FromReal(RealFftPlanner::new().plan_fft_forward(len))
                }
                Transform::RealInverse => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
            }),
        };
        recent.insert(0, ((transform, len), fft.clone()));
        recent.truncate(CACHED_PLANS);
        fft
    }

    /// The scratch space that [`Fft::run`] needs.
    pub fn scratch_len(&self) -> usize {
        match &self.0 {
            Plan::Complex(plan) => plan.get_immutable_scratch_len(),
            Plan::FromReal(plan) => plan.complex_len() + plan.get_scratch_len(),
            Plan::ToReal(plan) => plan.complex_len() + plan.get_scratch_len(),
        }
    }

    /// Transforms one signal. A complex one is given as pairs of real and imaginary parts.
    ///
    /// # Panics
    /// If a slice has the wrong length.
    pub fn run(&self, input: &[f32], output: &mut [f32], scratch: &mut [Complex32]) {
        // The real transforms overwrite their input, so they get a copy.
        let outcome = match &self.0 {
            Plan::Complex(plan) => {
                return plan.process_immutable_with_scratch(
                    cast_slice(input),
                    cast_slice_mut(output),
                    scratch,
                );
            }
            Plan::FromReal(plan) => {
                let (copy, scratch) = scratch.split_at_mut(plan.complex_len());
                let samples = &mut cast_slice_mut(copy)[..plan.len()];
                samples.copy_from_slice(input);
                plan.process_with_scratch(samples, cast_slice_mut(output), scratch)
            }
            Plan::ToReal(plan) => {
                let (spectrum, scratch) = scratch.split_at_mut(plan.complex_len());
                spectrum.copy_from_slice(cast_slice(input));
                spectrum[0].im = 0.0;
                if plan.len().is_multiple_of(2) {
                    spectrum[plan.len() / 2].im = 0.0;
                }
                plan.process_with_scratch(spectrum, output, scratch)
            }
        };
        outcome.expect("the slices fit the plan");
    }
}
