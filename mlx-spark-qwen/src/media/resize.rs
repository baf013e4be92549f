//! Antialiased bicubic resizing, rounding as the model's own preprocessing does.

/// The source pixels of one output pixel: the first of them, and their weights.
type Taps = (usize, Vec<f32>);

/// Keys' cubic kernel with a = -0.5.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x if x < 2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}

fn taps(from: usize, to: usize) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let stretch = scale.max(1.0);
    let pixel = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let first = (centre - 2.0 * stretch + 0.5) as usize;
        let end = ((centre + 2.0 * stretch + 0.5) as usize).min(from);
        let weights: Vec<f64> =
            (first..end).map(|at| cubic((at as f64 + 0.5 - centre) / stretch)).collect();
        let total: f64 = weights.iter().sum();
        (first, weights.iter().map(|weight| (weight / total) as f32).collect())
    };
    (0..to).map(pixel).collect()
}

/// Resamples the middle axis of `[outer, from, inner]` bytes to `to` entries.
fn resample(source: &[u8], from: usize, to: usize, inner: usize) -> Vec<u8> {
    let taps = taps(from, to);
    let mut output = Vec::with_capacity(source.len() / from * to);
    let mut sums = vec![0.0f32; inner];
    for block in source.chunks_exact(from * inner) {
        for (first, weights) in &taps {
            sums.fill(0.5);
            for (line, weight) in block[first * inner..].chunks_exact(inner).zip(weights) {
                sums.iter_mut()
                    .zip(line)
                    .for_each(|(sum, &value)| *sum += weight * f32::from(value));
            }
            output.extend(sums.iter().map(|&sum| sum as u8));
        }
    }
    output
}

/// Resizes RGB pixels between sizes given as `[height, width]`. The order of the two passes
/// matters, because each rounds to 8 bits.
pub(super) fn resize(rgb: &[u8], from: [usize; 2], to: [usize; 2]) -> Vec<u8> {
    resample(&resample(rgb, from[1], to[1], 3), from[0], to[0], to[1] * 3)
}
