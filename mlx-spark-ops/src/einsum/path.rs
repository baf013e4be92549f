//! Chooses the order of contractions greedily.

use std::collections::BTreeSet;

use super::parse::{Equation, Label};

/// One contraction. Its operands leave the list and its result is appended.
pub(super) struct Step {
    /// Ascending positions in the list of operands still pending.
    pub positions: Vec<usize>,
    /// The labels that the result must keep.
    pub kept: Vec<Label>,
    pub cost: Cost,
}

/// The work of contracting some terms in one loop nest.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// How many loops there are.
    pub scaling: usize,
    pub flops: f64,
}

impl Equation {
    /// Repeatedly contracts the pair that frees the most memory, or on a tie does least work.
    /// Outer products wait until nothing else is left.
    pub fn plan(&self) -> Vec<Step> {
        let mut pending: Vec<Vec<Label>> = self.inputs.iter().map(distinct).collect();
        if pending.len() == 1 {
            return vec![self.step(&pending, vec![0])];
        }
        let mut steps = Vec::new();
        while let Some(step) = self.best_pair(&pending) {
            for &position in step.positions.iter().rev() {
                pending.remove(position);
            }
            pending.push(step.kept.clone());
            steps.push(step);
        }
        steps
    }

    /// The cost of contracting all operands at once.
    pub fn naive_cost(&self) -> Cost {
        self.step(&self.inputs, (0..self.inputs.len()).collect()).cost
    }

    fn best_pair(&self, pending: &[Vec<Label>]) -> Option<Step> {
        let pairs = (0..pending.len()).flat_map(|i| (i + 1..pending.len()).map(move |j| (i, j)));
        let ranked = pairs.map(|(i, j)| {
            let step = self.step(pending, vec![i, j]);
            let is_outer = !pending[i].iter().any(|label| pending[j].contains(label));
            let growth = self.size(&step.kept) - self.size(&pending[i]) - self.size(&pending[j]);
            ((is_outer, growth, step.cost.flops), step)
        });
        let best = ranked.reduce(|best, next| if next.0 < best.0 { next } else { best });
        best.map(|(_, step)| step)
    }

    fn step(&self, pending: &[Vec<Label>], positions: Vec<usize>) -> Step {
        let labels = distinct(positions.iter().flat_map(|&p| &pending[p]));
        let needed = |label: &Label| {
            let mut others = (0..pending.len()).filter(|p| !positions.contains(p));
            self.output.contains(label) || others.any(|p| pending[p].contains(label))
        };
        let kept: Vec<Label> = labels.iter().copied().filter(needed).collect();
        let per_element = (positions.len() - 1).max(1) + usize::from(kept.len() < labels.len());
        let cost = Cost { scaling: labels.len(), flops: self.size(&labels) * per_element as f64 };
        Step { positions, kept, cost }
    }

    fn size(&self, labels: &[Label]) -> f64 {
        labels.iter().map(|&label| self.sizes[label] as f64).product()
    }
}

fn distinct<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Vec<Label> {
    labels.into_iter().copied().collect::<BTreeSet<_>>().into_iter().collect()
}
