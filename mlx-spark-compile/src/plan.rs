//! A function's final steps, with the moment at which each value is released, and their replay.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use mlx_spark_array::{
    Array, CustomOp, Executor, Operand, Primitive, Result, Spec, Step, Stream, Tensor, ensure,
};
use mlx_spark_transforms::{Graph, Slot};

use crate::fuse::fuse;
use crate::simplify::{Task, simplify};

/// What a compiled function does for arguments of given shapes and dtypes.
///
/// A value's buffer is released at its last use, or becomes the output of the step that reads it
/// last. `Display` lists the steps, and marks each last use with `*`.
pub struct Plan {
    specs: Vec<Spec>,
    /// The number of arguments. The captured arrays take the next slots.
    arguments: usize,
    captured: Vec<Array>,
    /// The arguments and captured arrays that the steps read.
    inputs: Vec<Slot>,
    steps: Vec<PlannedStep>,
    /// The slots that the steps compute for the caller, each once.
    results: Vec<Slot>,
    outputs: Vec<Output>,
    traced: Vec<&'static str>,
}

struct PlannedStep {
    task: Task,
    specs: Vec<Spec>,
    /// For each input, whether this is its last use.
    last_use: Vec<bool>,
    /// For each output, whether anything reads it.
    read: Vec<bool>,
}

#[derive(Clone, Copy)]
enum Output {
    /// An argument or captured array, returned as it is.
    Given(Slot),
    /// A position in `results`.
    Computed(usize),
}

impl Plan {
    /// The plan that computes these `outputs` of `graph`.
    pub(crate) fn new(graph: &Graph, outputs: &[Slot]) -> Self {
        let mut schedule = simplify(graph, outputs);
        fuse(&mut schedule);
        let specs = schedule.specs;
        let mut computed = vec![false; specs.len()];
        schedule
            .tasks
            .iter()
            .flat_map(|task| &task.outputs)
            .for_each(|&slot| computed[slot] = true);
        let mut results: Vec<Slot> =
            schedule.outputs.iter().copied().filter(|&slot| computed[slot]).collect();
        results.sort_unstable();
        results.dedup();
        let output = |&slot: &Slot| {
            results.binary_search(&slot).map_or(Output::Given(slot), Output::Computed)
        };
        let outputs = schedule.outputs.iter().map(output).collect();

        let mut read_later = vec![false; specs.len()];
        results.iter().for_each(|&slot| read_later[slot] = true);
        let plan_step = |task: Task| {
            let read = task.outputs.iter().map(|&slot| read_later[slot]).collect();
            let mut last_use: Vec<bool> = task
                .inputs
                .iter()
                .rev()
                .map(|&slot| !std::mem::replace(&mut read_later[slot], true))
                .collect();
            last_use.reverse();
            PlannedStep {
                specs: task.outputs.iter().map(|&slot| specs[slot].clone()).collect(),
                last_use,
                read,
                task,
            }
        };
        let mut steps: Vec<_> = schedule.tasks.into_iter().rev().map(plan_step).collect();
        steps.reverse();
        let inputs = (0..specs.len()).filter(|&slot| read_later[slot] && !computed[slot]).collect();
        Self {
            specs,
            arguments: graph.arguments.len(),
            captured: graph.captured.clone(),
            inputs,
            steps,
            results,
            outputs,
            traced: graph.steps.iter().map(|step| step.primitive.name()).collect(),
        }
    }

    /// The function's outputs, from one node of the lazy graph.
    pub(crate) fn apply(self: &Arc<Self>, arguments: &[Array]) -> Result<Vec<Array>> {
        let given = |slot: Slot| {
            arguments.get(slot).unwrap_or_else(|| &self.captured[slot - self.arguments]).clone()
        };
        let inputs: Vec<Array> = self.inputs.iter().map(|&slot| given(slot)).collect();
        let results = match self.results.is_empty() {
            true => Vec::new(),
            false => Array::apply_custom(Arc::new(Replay(self.clone())), &inputs)?,
        };
        let output = |output: &Output| match *output {
            Output::Given(slot) => given(slot),
            Output::Computed(position) => results[position].clone(),
        };
        Ok(self.outputs.iter().map(output).collect())
    }

    /// The plan that `primitive` replays, if it is a call of a compiled function.
    pub fn of(primitive: &Primitive) -> Option<&Self> {
        let Primitive::Custom(op) = primitive else { return None };
        (&*op.0 as &dyn Any).downcast_ref::<Replay>().map(|replay| &*replay.0)
    }

    /// The operations that the function was traced to, in order, before any were merged.
    pub fn traced_operations(&self) -> &[&'static str] {
        &self.traced
    }

    /// The number of steps, leaving aside views.
    pub fn kernels(&self) -> usize {
        self.steps.iter().filter(|step| !matches!(step.task.primitive, Primitive::View(_))).count()
    }
}

/// The primitive that runs a plan. It has no rules: under a transform the graph is used instead.
struct Replay(Arc<Plan>);

impl CustomOp for Replay {
    fn name(&self) -> &'static str {
        "compiled"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        let plan = &self.0;
        let as_planned =
            inputs.iter().map(Array::spec).eq(plan.inputs.iter().map(|&slot| &plan.specs[slot]));
        ensure!(as_planned, "compile", "the plan was made for other arrays than {inputs:?}");
        Ok(plan.results.iter().map(|&slot| plan.specs[slot].clone()).collect())
    }

    fn eval(
        &self,
        executor: &mut Executor,
        _: Stream,
        inputs: Vec<Operand>,
        _: &[Spec],
    ) -> Result<Vec<Tensor>> {
        const LIVE: &str = "a value is kept until its last use";
        let plan = &self.0;
        let mut values: Vec<Option<Tensor>> = vec![None; plan.specs.len()];
        plan.inputs.iter().zip(inputs).for_each(|(&slot, input)| values[slot] = Some(input.tensor));
        for PlannedStep { task, specs, last_use, read } in &plan.steps {
            let operands =
                task.inputs.iter().zip(last_use).map(|(&slot, &last_use)| match last_use {
                    true => Operand::last_use(values[slot].take().expect(LIVE)),
                    false => Operand::shared(values[slot].clone().expect(LIVE)),
                });
            // SAFETY: the specs were inferred when the step was traced, and `infer` has checked that
            // the plan's inputs are as they were then.
            let outputs =
                unsafe { executor.execute(task.stream, &task.primitive, operands, specs)? };
            for ((&slot, &read), tensor) in task.outputs.iter().zip(read).zip(outputs) {
                values[slot] = read.then_some(tensor);
            }
        }
        Ok(plan.results.iter().map(|&slot| values[slot].take().expect(LIVE)).collect())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let declare = |slot: &Slot| {
            format!("%{slot}: {}{:?}", self.specs[*slot].dtype, self.specs[*slot].shape)
        };
        for slot in &self.inputs {
            writeln!(
                f,
                "{} = {}",
                declare(slot),
                if *slot < self.arguments { "argument" } else { "captured" }
            )?;
        }
        for PlannedStep { task, last_use, .. } in &self.steps {
            let outputs: Vec<_> = task.outputs.iter().map(declare).collect();
            let input = |(slot, last_use): (&Slot, &bool)| {
                format!("%{slot}{}", if *last_use { "*" } else { "" })
            };
            let inputs: Vec<_> = task.inputs.iter().zip(last_use).map(input).collect();
            let (outputs, name, inputs) =
                (outputs.join(", "), describe(&task.primitive), inputs.join(", "));
            writeln!(f, "{outputs} = {name}({inputs}) on {}", task.stream.device())?;
        }
        let results: Vec<_> = self.results.iter().map(|slot| format!("%{slot}")).collect();
        write!(f, "return {}", results.join(", "))
    }
}

fn describe(primitive: &Primitive) -> String {
    let Primitive::Fused(_, program) = primitive else { return primitive.name().into() };
    let names = program.instructions.iter().filter_map(|instruction| match instruction.step {
        Step::Input(_) | Step::Constant(_) => None,
        Step::Cast(_) => Some("astype"),
        Step::Unary(op, _) => Some(op.name()),
        Step::Binary(op, ..) => Some(op.name()),
        Step::Select(..) => Some("where"),
    });
    format!("fused[{}]", names.collect::<Vec<_>>().join(" "))
}
