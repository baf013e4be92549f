//! Einstein summation, as a sequence of batched matrix products.

mod parse;
mod path;

use parse::{Equation, Label};

use crate::prelude::*;

/// Planning takes time in the fourth power of the number of operands.
const MAX_OPERANDS: usize = 64;

/// Multiplies the operands and sums over the axes that `subscripts` leaves out of the result.
///
/// The notation is NumPy's: `"ij,jk->ik"` is a matrix product, a letter repeated within a term
/// takes a diagonal, and `...` stands for broadcast axes. Without `->`, the result has the
/// letters that appear once, in alphabetical order. At most 64 operands are accepted.
pub fn einsum(subscripts: &str, operands: &[Array]) -> Result<Array> {
    let equation = parse(subscripts, operands)?;
    let mut pending = (operands.iter().zip(&equation.inputs))
        .map(|(array, labels)| Term { array: array.clone(), labels: labels.clone() }.diagonalized())
        .collect::<Result<Vec<_>>>()?;
    for step in equation.plan() {
        if let [first, second] = step.positions[..] {
            let (right, left) = (pending.remove(second), pending.remove(first));
            pending.push(contract(left, right, &step.kept)?);
        }
    }
    let result = pending.remove(0).summed(|label, _| equation.output.contains(&label))?;
    result.arranged(&equation.output)
}

/// The order in which [`einsum`] would contract the operands, and a summary of what that saves.
///
/// Each entry holds positions in the list of operands. Those operands are removed from the list,
/// and their product is appended to it.
pub fn einsum_path(subscripts: &str, operands: &[Array]) -> Result<(Vec<Vec<usize>>, String)> {
    let equation = parse(subscripts, operands)?;
    let (naive, steps) = (equation.naive_cost(), equation.plan());
    let rows = [
        ("Complete contraction", subscripts.to_string()),
        ("Naive scaling", naive.scaling.to_string()),
        ("Optimized scaling", steps.iter().fold(0, |n, s| s.cost.scaling.max(n)).to_string()),
        ("Naive FLOP count", naive.flops.to_string()),
        ("Optimized FLOP count", steps.iter().map(|s| s.cost.flops).sum::<f64>().to_string()),
    ];
    let summary = rows.map(|(name, value)| format!("{name:>22}:  {value}\n")).concat();
    Ok((steps.into_iter().map(|step| step.positions).collect(), summary))
}

fn parse(subscripts: &str, operands: &[Array]) -> Result<Equation> {
    let count = operands.len();
    ensure!(count <= MAX_OPERANDS, "einsum", "got {count} operands; the limit is {MAX_OPERANDS}");
    Equation::parse(subscripts, operands)
}

/// An operand with a label for each axis.
struct Term {
    array: Array,
    labels: Vec<Label>,
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&l| l == label)
    }

    fn length(&self, label: Label) -> Option<usize> {
        self.axis(label).map(|axis| self.array.shape()[axis])
    }

    fn lengths(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|&label| self.length(label)).collect()
    }

    fn select(&self, wanted: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| wanted(label)).collect()
    }

    /// Takes diagonals until no label is repeated.
    fn diagonalized(mut self) -> Result<Self> {
        let repeat = |term: &Self| {
            let firsts = term.labels.iter().filter_map(|&label| term.axis(label));
            firsts.enumerate().find(|(axis, first)| axis != first)
        };
        while let Some((second, first)) = repeat(&self) {
            self.array = diagonal(&self.array, 0, first as isize, second as isize)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    /// Sums over every axis for whose label and length `keep` is false.
    fn summed(&self, keep: impl Fn(Label, usize) -> bool) -> Result<Self> {
        let (kept, dropped): (Vec<usize>, Vec<usize>) = (0..self.labels.len())
            .partition(|&axis| keep(self.labels[axis], self.array.shape()[axis]));
        let array = match dropped[..] {
            [] => self.array.clone(),
            _ => sum(&self.array, Axes::resolved(&dropped), false)?,
        };
        Ok(Self { array, labels: kept.iter().map(|&axis| self.labels[axis]).collect() })
    }

    /// The array with its axes in the order of `labels`, which lists each of them once.
    fn arranged(&self, labels: &[Label]) -> Result<Array> {
        let axes: Vec<usize> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        self.array.transpose(&axes)
    }

    /// The array as a stack of matrices.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Array> {
        let mut shape = self.lengths(batch);
        shape.extend([rows, columns].map(|labels| self.lengths(labels).iter().product::<usize>()));
        self.arranged(&[batch, rows, columns].concat())?.reshape(&shape)
    }
}

fn contract(left: Term, right: Term, kept: &[Label]) -> Result<Term> {
    // An axis that the other side lacks or broadcasts can be summed before the product.
    let reduce = |term: &Term, other: &Term| {
        term.summed(|label, length| kept.contains(&label) || other.length(label) == Some(length))
    };
    let (left, right) = (reduce(&left, &right)?, reduce(&right, &left)?);
    let batch = left.select(|label| right.axis(label).is_some() && kept.contains(&label));
    let inner = left.select(|label| !kept.contains(&label));
    let rows = left.select(|label| right.axis(label).is_none());
    let columns = right.select(|label| left.axis(label).is_none());

    let a = left.matrices(&batch, &rows, &inner)?;
    let b = right.matrices(&batch, &inner, &columns)?;
    let product = if inner.is_empty() { multiply(a, b)? } else { any_matmul(&a, &b)? };
    let shape = [&product.shape()[..batch.len()], &left.lengths(&rows), &right.lengths(&columns)];
    Ok(Term { array: product.reshape(&shape.concat())?, labels: [batch, rows, columns].concat() })
}
