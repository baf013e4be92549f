//! The short-time Fourier transform and its inverse.

use mlx_spark_array::ScatterOp;

use super::{Normalization, fft, ifft, irfft, resize, rfft};
use crate::prelude::*;

/// How a signal is cut into frames.
#[derive(Clone, Copy, Debug)]
pub struct Framing<'a> {
    /// The samples from one frame to the next; by default a quarter of a frame.
    pub hop_length: Option<usize>,
    /// The length of the window; by default that of `window`, or else a whole frame.
    pub win_length: Option<usize>,
    /// The weights of a frame's samples, centred in it; by default ones.
    pub window: Option<&'a Array>,
    /// Whether the signal is padded by half a frame at both ends.
    pub center: bool,
    /// Which direction divides by the frame length.
    pub norm: Normalization,
    /// Whether only the non-negative frequencies are kept; by default, if the signal is real.
    pub onesided: Option<bool>,
}

impl Default for Framing<'_> {
    fn default() -> Self {
        Self {
            hop_length: None,
            win_length: None,
            window: None,
            center: true,
            norm: Normalization::Backward,
            onesided: None,
        }
    }
}

impl Framing<'_> {
    /// The hop and the window, padded to a whole frame.
    fn resolve(&self, op: &'static str, n_fft: usize) -> Result<(usize, Array)> {
        let hop = self.hop_length.unwrap_or(n_fft / 4);
        ensure!(
            n_fft > 0 && hop > 0,
            op,
            "n_fft and hop_length must be positive, got {n_fft} and {hop}"
        );
        let length = self.win_length.or(self.window.map(Array::size)).unwrap_or(n_fft);
        ensure!(
            (1..=n_fft).contains(&length),
            op,
            "a window of {length} does not fit a frame of {n_fft}"
        );
        let window = self.window.cloned().map_or_else(|| ones(&[length], None), Ok)?;
        ensure!(
            window.shape() == [length],
            op,
            "the window must have shape [{length}], not {:?}",
            window.shape()
        );
        let spare = n_fft - length;
        Ok((hop, pad_axis(&window, 0, (spare / 2, spare - spare / 2), 0)?))
    }
}

/// The position in the signal of each sample of each frame.
fn sample_positions(frames: usize, hop: usize, n_fft: usize) -> Result<Array> {
    add(multiply(iota(frames, Dtype::I64)?, hop)?.expand_dims(&[1])?, iota(n_fft, Dtype::I64)?)
}

/// The spectra of overlapping, windowed frames of `n_fft` samples along the last axis, as
/// `[.., frequencies, frames]`. With `center`, the ends are first padded as `pad_mode` says.
pub fn stft(x: &Array, n_fft: usize, pad_mode: PadMode, framing: Framing) -> Result<Array> {
    const OP: &str = "stft";
    let (batch, [_]) = check::trailing(OP, "the signal", x)?;
    let (hop, window) = framing.resolve(OP, n_fft)?;
    let is_real = !x.dtype().promote(window.dtype()).is_complex();
    let onesided = framing.onesided.unwrap_or(is_real);
    ensure!(is_real || !onesided, OP, "a complex signal has no one-sided spectrum");

    let margin = if framing.center { n_fft / 2 } else { 0 };
    let x = pad(x, &[vec![(0, 0); batch.len()], vec![(margin, margin)]].concat(), pad_mode, 0)?;
    let length = x.shape()[batch.len()];
    ensure!(n_fft <= length, OP, "a frame of {n_fft} samples does not fit in a signal of {length}");
    let frames = take(&x, &sample_positions((length - n_fft) / hop + 1, hop, n_fft)?, -1)?;
    let transform = if onesided { rfft } else { fft };
    matrix_transpose(&transform(&multiply(frames, window)?, None, -1, framing.norm)?)
}

/// Rebuilds a signal from its [`stft`], `[.., frequencies, frames]`, by overlapping the frames.
///
/// `n_fft` defaults to what the number of frequencies implies, and is even if they are one-sided,
/// as is assumed. The result is cropped or zero-padded to `length` if that is given.
pub fn istft(
    stft_matrix: &Array,
    n_fft: Option<usize>,
    framing: Framing,
    length: Option<usize>,
) -> Result<Array> {
    const OP: &str = "istft";
    /// Samples that the windows cover less than this are left unscaled.
    const LEAST_COVER: f64 = 1e-11;
    let (batch, [bins, count]) = check::trailing(OP, "the spectra", stft_matrix)?;
    let onesided = framing.onesided.unwrap_or(true);
    let n_fft = n_fft.unwrap_or(if onesided { 2 * bins.saturating_sub(1) } else { bins });
    let (hop, window) = framing.resolve(OP, n_fft)?;
    let expected = if onesided { n_fft / 2 + 1 } else { n_fft };
    ensure!(bins == expected, OP, "frames of {n_fft} have {expected} frequencies, not {bins}");
    ensure!(count > 0, OP, "there are no frames in shape {:?}", stft_matrix.shape());

    let transform = if onesided { irfft } else { ifft };
    let frames = transform(&matrix_transpose(stft_matrix)?, Some(n_fft), -1, framing.norm)?;
    let total = check::total_length(OP, &[hop.saturating_mul(count - 1), n_fft])?;
    let positions = [sample_positions(count, hop, n_fft)?];
    let overlap = |batch: &[usize], frames: Array| {
        let silence = zeros(&[batch, &[total]].concat(), accumulator(frames.dtype()))?;
        scatter(&silence, &positions, frames, -1, ScatterOp::Add)
    };
    let cover = overlap(&[], squared_magnitude(&window)?)?;
    let signal = overlap(batch, multiply(frames, conjugate(&window)?)?)?;
    let signal = divide(signal, r#where(greater(&cover, LEAST_COVER)?, cover, 1.0)?)?;

    let margin = if framing.center { n_fft / 2 } else { 0 };
    let signal = narrow(&signal, batch.len(), margin, total - margin)?;
    resize(&signal, batch.len(), length.unwrap_or(total - 2 * margin))
}
