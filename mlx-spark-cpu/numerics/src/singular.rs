//! Unblocked factorisations that go on past a zero pivot, where faer's stop.

use crate::Failure;
use crate::linalg::Working;

fn size<W: Working>(entry: W) -> f64 {
    entry.widen().l1_norm()
}

/// Subtracts `factor` times `source` from `target`.
fn eliminate<W: Working>(target: &mut [W], source: &[W], factor: W) {
    target.iter_mut().zip(source).for_each(|(entry, &x)| *entry -= x * factor);
}

/// LU with partial pivoting, in place, of a matrix with `m` rows.
pub(crate) fn lu<W: Working>(entries: &mut [W], m: usize, rows: &mut [u32]) {
    rows.iter_mut().zip(0..).for_each(|(row, index)| *row = index);
    for j in 0..m.min(entries.len() / m) {
        let column = &entries[j * m..][..m];
        let best =
            (j..m).fold(j, |best, i| if size(column[i]) > size(column[best]) { i } else { best });
        rows.swap(j, best);
        entries.chunks_mut(m).for_each(|column| column.swap(j, best));

        let (column, later) = entries[j * m..].split_at_mut(m);
        let pivot = column[j];
        if size(pivot) != 0.0 {
            column[j + 1..].iter_mut().for_each(|entry| *entry /= pivot);
            for other in later.chunks_mut(m) {
                let factor = other[j];
                eliminate(&mut other[j + 1..], &column[j + 1..], factor);
            }
        }
    }
}

/// Cholesky, in place in the lower triangle. A pivot that is negative by no more than rounding to
/// `epsilon` explains counts as zero.
pub(crate) fn cholesky<W: Working>(
    entries: &mut [W],
    n: usize,
    epsilon: f64,
) -> Result<(), Failure> {
    let diagonal: Vec<f64> = entries.iter().step_by(n + 1).map(|&entry| size(entry)).collect();
    for j in 0..n {
        let (earlier, rest) = entries.split_at_mut(j * n);
        let column = &mut rest[j..n];
        for other in earlier.chunks(n) {
            eliminate(column, &other[j..], num_complex::ComplexFloat::conj(other[j]));
        }
        let (pivot, noise) = (column[0].widen().re, 8.0 * n as f64 * epsilon * diagonal[j]);
        if pivot <= 0.0 || pivot.is_nan() {
            // In a semi-definite matrix, a zero pivot has zeros below it.
            let is_noise = |(&entry, limit): (&W, &f64)| entry.widen().norm_sqr() <= noise * limit;
            if pivot < -noise || !column.iter().zip(&diagonal[j..]).all(is_noise) {
                return Err(Failure::Indefinite(j + 1));
            }
            column.fill(W::default());
            continue;
        }
        let root = pivot.sqrt();
        column.iter_mut().for_each(|entry| *entry = W::narrow(entry.widen() / root));
        column[0] = W::narrow(root.into());
    }
    Ok(())
}
