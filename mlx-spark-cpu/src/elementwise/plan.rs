//! Lowers a program to loops over the compute types, and gives each value a place.

use mlx_spark_array::{BinaryOp, Dtype, Instruction, Program, Register, Scalar, Step, Tensor};
use smallvec::SmallVec;

use super::{Loop, binary, cast, unary};
use crate::layout::Tiling;
use crate::number::compute_dtype;

/// The result of an operation, by its position in the plan.
type Value = u16;

/// Operands are numbered as [`Tiling`] numbers them.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Fill(u64),
    Load(u8),
    Apply(Loop),
    Store(u8),
}

/// Where a value's tile is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Slot(u8),
    /// In a tensor whose tiles are dense, with no copy.
    Operand(u8),
}

#[derive(Clone, Copy)]
pub(super) struct Op {
    pub(super) action: Action,
    /// An operation with fewer than three repeats its last.
    pub(super) arguments: [Value; 3],
    pub(super) width: u8,
    pub(super) home: Home,
    last_use: Value,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) ops: SmallVec<[Op; 16]>,
    pub(super) slots: usize,
    /// The bytes in the widest element.
    pub(super) widest: usize,
    /// The work for each element, in additions.
    pub(super) cost: usize,
    forms: SmallVec<[Forms; 16]>,
}

/// The values that hold one register. Each is made when first needed.
#[derive(Clone, Copy, Default)]
struct Forms {
    /// In the compute type, before rounding to the register's dtype.
    unrounded: Option<Value>,
    /// In the register's dtype.
    stored: Option<Value>,
    /// In the compute type, after rounding.
    wide: Option<Value>,
}

impl Plan {
    pub(super) fn lower(&mut self, program: &Program) {
        for &Instruction { step, dtype } in &program.instructions {
            let forms = self.lower_step(program, step, dtype);
            self.forms.push(forms);
        }
        let mut results = [0; Program::MAX_OUTPUTS];
        for (result, &register) in results.iter_mut().zip(&program.outputs) {
            let dtype = program.dtype(register);
            *result = self.stored(program, register);
            // A loaded tile may be the very memory that another output is about to overwrite.
            if let Action::Load(_) = self.ops[usize::from(*result)].action {
                *result = self.push(Action::Apply(cast::copy(dtype)), &[*result], dtype);
            }
        }
        for (output, &register) in program.outputs.iter().enumerate() {
            self.push(Action::Store(output as u8), &[results[output]], program.dtype(register));
        }
    }

    fn lower_step(&mut self, program: &Program, step: Step, dtype: Dtype) -> Forms {
        let stored = |value| Forms { stored: Some(value), ..Forms::default() };
        let (run, arguments) = match step {
            Step::Constant(_) => return Forms::default(),
            Step::Input(input) => {
                let operand = program.outputs.len() as u8 + input;
                return stored(self.push(Action::Load(operand), &[], dtype));
            }
            Step::Cast(x) if dtype == Dtype::BF16 => {
                let wide = self.wide(program, x);
                let value = self.convert(wide, compute_dtype(program.dtype(x)), Dtype::F32);
                return Forms { unrounded: Some(value), ..Forms::default() };
            }
            Step::Cast(x) => {
                let wide = self.wide(program, x);
                return stored(self.convert(wide, compute_dtype(program.dtype(x)), dtype));
            }
            Step::Select(condition, a, b) => {
                let arguments = [condition, a, b].map(|register| self.stored(program, register));
                return stored(self.push(Action::Apply(binary::select(dtype)), &arguments, dtype));
            }
            Step::Unary(op, x) => {
                self.cost += unary::extra_cost(op);
                (unary::lower(op, compute_dtype(program.dtype(x))), [self.wide(program, x); 2])
            }
            Step::Binary(op, a, b) => {
                use BinaryOp::{Arctan2, FloorDivide, LogAddExp, Power, Remainder};
                self.cost += 8 * usize::from(matches!(
                    op,
                    Arctan2 | FloorDivide | LogAddExp | Power | Remainder
                ));
                let run = binary::lower(op, compute_dtype(program.dtype(a)));
                (run, [self.wide(program, a), self.wide(program, b)])
            }
        };
        let value = self.push(Action::Apply(run), &arguments, compute_dtype(dtype));
        Forms { unrounded: Some(value), ..Forms::default() }
    }

    fn stored(&mut self, program: &Program, register: Register) -> Value {
        let Instruction { step, dtype } = program.instructions[usize::from(register)];
        let value = match (self.forms[usize::from(register)], step) {
            (Forms { stored: Some(value), .. }, _) => return value,
            (Forms { unrounded: Some(value), .. }, _) => {
                self.convert(value, compute_dtype(dtype), dtype)
            }
            (_, Step::Constant(bits)) => self.push(Action::Fill(bits), &[], dtype),
            _ => unreachable!("every step but a constant has a form from the start"),
        };
        *self.forms[usize::from(register)].stored.insert(value)
    }

    fn wide(&mut self, program: &Program, register: Register) -> Value {
        let Instruction { step, dtype } = program.instructions[usize::from(register)];
        let wide = compute_dtype(dtype);
        let value = match (self.forms[usize::from(register)], step) {
            _ if wide == dtype => return self.stored(program, register),
            (Forms { wide: Some(value), .. }, _) => return value,
            (_, Step::Constant(bits)) => {
                self.push(Action::Fill(Scalar::from_bits(bits, dtype).to_bits(wide)), &[], wide)
            }
            (Forms { unrounded: Some(value), .. }, _) if dtype == Dtype::BF16 => {
                self.push(Action::Apply(cast::round_to_bf16()), &[value], wide)
            }
            _ => {
                let stored = self.stored(program, register);
                self.convert(stored, dtype, wide)
            }
        };
        *self.forms[usize::from(register)].wide.insert(value)
    }

    #[inline]
    fn convert(&mut self, mut value: Value, mut from: Dtype, to: Dtype) -> Value {
        while from != to {
            let run;
            (run, from) = cast::step(from, to);
            value = self.push(Action::Apply(run), &[value], from);
        }
        value
    }

    fn push(&mut self, action: Action, used: &[Value], dtype: Dtype) -> Value {
        let value = self.ops.len() as Value;
        let mut arguments = [used.last().copied().unwrap_or(value); 3];
        for (argument, &used) in arguments.iter_mut().zip(used) {
            *argument = used;
            self.ops[usize::from(used)].last_use = value;
        }
        self.widest = self.widest.max(dtype.size());
        self.cost += usize::from(matches!(action, Action::Apply(_)));
        self.ops.push(Op {
            action,
            arguments,
            width: dtype.size() as u8,
            home: Home::Slot(0),
            last_use: value,
        });
        value
    }

    /// Gives each value a home: its tensor where possible, or else a slot that is free by then.
    pub(super) fn place(&mut self, tiling: &Tiling, inputs: &[Tensor], outputs: &[Tensor]) {
        let ops = &mut self.ops[..];
        for store in ops.len() - outputs.len()..ops.len() {
            let output = store + outputs.len() - ops.len();
            let result = ops[store].arguments[0];
            // Vector loops fall back to scalar code if their result overlaps an argument.
            let overwrites_needed_input = ops.iter().any(|op| match op.action {
                Action::Load(operand) => {
                    let input = &inputs[usize::from(operand) - outputs.len()];
                    op.last_use >= result && input.data::<u8>() == outputs[output].data()
                }
                _ => false,
            });
            ops[store].home = Home::Operand(output as u8);
            let result = &mut ops[usize::from(result)];
            if matches!(result.action, Action::Apply(_))
                && tiling.is_dense(output)
                && !overwrites_needed_input
            {
                result.home = Home::Operand(output as u8);
            }
        }

        let mut free = SmallVec::<[u8; 16]>::new();
        for index in 0..ops.len() {
            let Op { action, arguments, home, .. } = ops[index];
            let mut fresh = || {
                self.slots += 1;
                (self.slots - 1) as u8
            };
            // Fills and gathered inputs keep their slots, because they may serve the next tile too.
            ops[index].home = match (action, home) {
                (_, Home::Operand(_)) => home,
                (Action::Load(operand), _) if tiling.is_dense(operand.into()) => {
                    Home::Operand(operand)
                }
                (Action::Apply(_), _) => Home::Slot(free.pop().unwrap_or_else(fresh)),
                _ => Home::Slot(fresh()),
            };
            for argument in arguments {
                let used = &ops[usize::from(argument)];
                if let (Action::Apply(_), Home::Slot(slot)) = (used.action, used.home)
                    && usize::from(used.last_use) == index
                    && !free.contains(&slot)
                {
                    free.push(slot);
                }
            }
        }
    }
}
