//! Turns subscripts into numbered labels.

use crate::prelude::*;

const OP: &str = "einsum";
const LETTERS: usize = 52;

/// An axis name: the letters `A-Z` and `a-z` in that order, then the axes of the ellipsis counted
/// from its right end.
pub(super) type Label = usize;

/// Subscripts that have been checked against the operands.
pub(super) struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// The length of each label after broadcasting.
    pub sizes: Vec<usize>,
}

impl Equation {
    pub fn parse(subscripts: &str, operands: &[Array]) -> Result<Self> {
        let text: String = subscripts.split_whitespace().collect();
        let (left, right) = match text.split_once("->") {
            Some((left, right)) => (left, Some(right)),
            None => (text.as_str(), None),
        };
        let terms: Vec<&str> = left.split(',').collect();
        ensure!(
            terms.len() == operands.len(),
            OP,
            "the subscripts {subscripts:?} name {} operands, but {} were given",
            terms.len(),
            operands.len()
        );
        let inputs = (terms.iter().zip(operands))
            .map(|(term, operand)| input_labels(term, operand.ndim()))
            .collect::<Result<Vec<_>>>()?;
        let label_count = inputs.iter().flatten().fold(LETTERS, |n, &label| n.max(label + 1));
        let ellipsis = label_count - LETTERS;
        let output = match right {
            Some(term) => output_labels(term, &inputs, ellipsis)?,
            None => {
                let uses = |label| inputs.iter().flatten().filter(|&&l| l == label).count();
                ellipsis_labels(ellipsis).chain((0..LETTERS).filter(|&l| uses(l) == 1)).collect()
            }
        };
        let sizes = label_sizes(&inputs, operands, label_count)?;
        Ok(Self { inputs, output, sizes })
    }
}

fn ellipsis_labels(count: usize) -> impl Iterator<Item = Label> {
    (LETTERS..LETTERS + count).rev()
}

/// The labels of a term whose ellipsis, if it has one, stands for `ellipsis` axes.
fn labels(term: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<Label>> {
        let label = |letter: char| match letter {
            'A'..='Z' => Ok(letter as usize - 'A' as usize),
            'a'..='z' => Ok(letter as usize - 'a' as usize + LETTERS / 2),
            _ => bail!(
                Value,
                OP,
                "the term {term:?} may hold only letters and one '...', not {letter:?}"
            ),
        };
        text.chars().map(label).collect()
    };
    match term.split_once("...") {
        Some((head, tail)) => {
            Ok([letters(head)?, ellipsis_labels(ellipsis).collect(), letters(tail)?].concat())
        }
        None => letters(term),
    }
}

fn input_labels(term: &str, ndim: usize) -> Result<Vec<Label>> {
    let named = labels(term, 0)?.len();
    let labels = labels(term, ndim.saturating_sub(named))?;
    ensure!(
        labels.len() == ndim,
        OP,
        "the term {term:?} names {named} axes, but its operand has {ndim}"
    );
    Ok(labels)
}

fn output_labels(term: &str, inputs: &[Vec<Label>], ellipsis: usize) -> Result<Vec<Label>> {
    let output = labels(term, ellipsis)?;
    for (position, label) in output.iter().enumerate() {
        let name = name(*label);
        ensure!(!output[..position].contains(label), OP, "the output repeats {name}");
        let known = inputs.iter().any(|input| input.contains(label));
        ensure!(known, OP, "the output has {name}, which no operand has");
    }
    Ok(output)
}

fn label_sizes(inputs: &[Vec<Label>], operands: &[Array], count: usize) -> Result<Vec<usize>> {
    let mut sizes = vec![1; count];
    for (labels, operand) in inputs.iter().zip(operands) {
        for (axis, (&label, &length)) in labels.iter().zip(operand.shape()).enumerate() {
            // Lengths of one broadcast between operands, but not along a diagonal.
            let repeated = labels[..axis].iter().position(|&l| l == label);
            let known = repeated.map_or(sizes[label], |first| operand.shape()[first]);
            ensure!(
                known == length || (repeated.is_none() && (known == 1 || length == 1)),
                OP,
                "{} has both length {known} and length {length}",
                name(label)
            );
            if length != 1 {
                sizes[label] = length;
            }
        }
    }
    Ok(sizes)
}

fn name(label: Label) -> String {
    match ('A'..='Z').chain('a'..='z').nth(label) {
        Some(letter) => format!("the subscript {letter:?}"),
        None => "an axis of the ellipsis".into(),
    }
}
