//! Discrete Fourier transforms, in `complex64` and `float32`.
//!
//! A transform of length `n` (or lengths `s`) first crops its axis to that length or pads it with
//! zeros. By default it uses the axis as it is.

mod short_time;

use mlx_spark_array::FftKind;
pub use short_time::*;

use crate::prelude::*;

check::named_choices! {
    /// Which direction divides by the length `n`.
    Normalization "norm" {
        /// The inverse transform does.
        #[default]
        Backward "backward",
        /// Both divide by `sqrt(n)`, which makes them unitary.
        Ortho "ortho",
        /// The forward transform does.
        Forward "forward",
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    Forward,
    Inverse,
    RealForward,
    RealInverse,
}

impl Transform {
    fn run(
        self,
        op: &'static str,
        a: &Array,
        s: Option<&[usize]>,
        axes: Axes,
        norm: Normalization,
    ) -> Result<Array> {
        let plan = self.plan(op, a, s, axes)?;
        let size: f64 = plan.iter().map(|&(_, length)| length as f64).product();
        let is_inverse = matches!(self, Self::Inverse | Self::RealInverse);
        // The real transform is along the last axis, and must be next to the real values.
        let last = plan.len().saturating_sub(1);
        let mut steps: Vec<_> = plan.into_iter().enumerate().collect();
        if !is_inverse {
            steps.reverse();
        }
        let mut x = a.clone();
        for (i, (axis, length)) in steps {
            let (kind, dtype, length) = match self {
                Self::RealForward if i == last => (FftKind::RealForward, Dtype::F32, length),
                Self::RealInverse if i == last => {
                    (FftKind::RealInverse(length), Dtype::C64, length / 2 + 1)
                }
                _ if is_inverse => (FftKind::Inverse, Dtype::C64, length),
                _ => (FftKind::Forward, Dtype::C64, length),
            };
            x = Array::apply(
                Kernel::Fft { kind, axis },
                [&resize(&x.astype(dtype)?, axis, length)?],
            )?;
        }
        match (norm, is_inverse) {
            (Normalization::Ortho, _) => multiply(x, size.sqrt().recip()),
            (Normalization::Backward, true) | (Normalization::Forward, false) => {
                multiply(x, size.recip())
            }
            _ => Ok(x),
        }
    }

    /// Each axis to transform, with the length of the signal along it.
    fn plan(
        self,
        op: &'static str,
        a: &Array,
        s: Option<&[usize]>,
        axes: Axes,
    ) -> Result<Vec<(usize, usize)>> {
        ensure!(a.ndim() > 0, op, "cannot transform a scalar");
        ensure!(
            s.is_none() || axes.listed().is_some(),
            op,
            "give the axes that the lengths are for"
        );
        let axes = axes.ordered(op, a.ndim())?;
        let mut lengths: Vec<usize> = axes.iter().map(|&axis| a.shape()[axis]).collect();
        if let Some(s) = s {
            ensure!(s.len() == axes.len(), op, "lengths {s:?} do not pair up with axes {axes:?}");
            lengths = s.to_vec();
        } else if let (Self::RealInverse, Some(last)) = (self, lengths.last_mut()) {
            *last = 2 * last.saturating_sub(1);
        }
        ensure!(!lengths.contains(&0), op, "the lengths must be positive, but are {lengths:?}");
        Ok(axes.into_iter().zip(lengths).collect())
    }
}

/// Crops `axis` to `length`, or pads its end with zeros.
fn resize(a: &Array, axis: usize, length: usize) -> Result<Array> {
    match length.checked_sub(a.shape()[axis]) {
        Some(missing) => pad_axis(a, axis, (0, missing), 0),
        None => narrow(a, axis, 0, length),
    }
}

macro_rules! one_axis {
    ($($(#[$doc:meta])* $name:ident $transform:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(a: &Array, n: Option<usize>, axis: isize, norm: Normalization) -> Result<Array> {
            let s = n.as_ref().map(std::slice::from_ref);
            Transform::$transform.run(stringify!($name), a, s, axis.into(), norm)
        }
    )+};
}

one_axis! {
    /// The Fourier transform along `axis`, which is first cropped or zero-padded to length `n`.
    /// `norm` names the direction that divides by `n`: `"backward"`, `"forward"` or `"ortho"`.
    fft Forward;
    /// The inverse of [`fft`].
    ifft Inverse;
    /// The [`fft`] of real values, keeping only the `n / 2 + 1` non-negative frequencies.
    rfft RealForward;
    /// The inverse of [`rfft`], giving `n` real values. By default `n` is even.
    irfft RealInverse;
}

macro_rules! several_axes {
    ($($(#[$doc:meta])* $name:ident $transform:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(
            a: &Array,
            s: Option<&[usize]>,
            axes: impl Into<Axes>,
            norm: Normalization,
        ) -> Result<Array> {
            Transform::$transform.run(stringify!($name), a, s, axes.into(), norm)
        }
    )+};
}

several_axes! {
    /// The [`fft`] along each of `axes`, with the lengths in `s`.
    fftn Forward;
    /// The inverse of [`fftn`].
    ifftn Inverse;
    /// The [`fftn`] of real values. The last of `axes` keeps only its non-negative frequencies.
    rfftn RealForward;
    /// The inverse of [`rfftn`], where `s` is the shape of the real result along `axes`.
    irfftn RealInverse;
    /// [`fftn`] over two axes, usually the last two.
    fft2 Forward;
    /// [`ifftn`] over two axes, usually the last two.
    ifft2 Inverse;
    /// [`rfftn`] over two axes, usually the last two.
    rfft2 RealForward;
    /// [`irfftn`] over two axes, usually the last two.
    irfft2 RealInverse;
}

fn frequencies(op: &'static str, cycles: Array, n: usize, d: f64) -> Result<Array> {
    ensure!(
        n > 0 && d != 0.0,
        op,
        "needs a positive length and a non-zero spacing, got {n} and {d}"
    );
    divide(cycles, n as f64 * d)
}

/// The frequency of each output of [`fft`], for `n` samples that are `d` apart.
pub fn fftfreq(n: usize, d: f64) -> Result<Array> {
    let cycles = iota(n, Dtype::I64)?;
    let cycles = r#where(less(&cycles, n.div_ceil(2))?, &cycles, subtract(&cycles, n)?)?;
    frequencies("fftfreq", cycles, n, d)
}

/// The frequency of each output of [`rfft`], for `n` samples that are `d` apart.
pub fn rfftfreq(n: usize, d: f64) -> Result<Array> {
    frequencies("rfftfreq", iota(n / 2 + 1, Dtype::F32)?, n, d)
}

fn roll_halfway(op: &'static str, a: &Array, axes: Axes, direction: isize) -> Result<Array> {
    let axes = axes.ordered(op, a.ndim())?;
    let shifts: Strides =
        axes.iter().map(|&axis| direction * (a.shape()[axis] / 2) as isize).collect();
    roll(a, &shifts, Axes::resolved(&axes))
}

/// Moves the zero frequency to the middle of each of `axes`.
pub fn fftshift(a: &Array, axes: impl Into<Axes>) -> Result<Array> {
    roll_halfway("fftshift", a, axes.into(), 1)
}

/// Undoes [`fftshift`].
pub fn ifftshift(a: &Array, axes: impl Into<Axes>) -> Result<Array> {
    roll_halfway("ifftshift", a, axes.into(), -1)
}
