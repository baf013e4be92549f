//! Finds the register behind each operand, and emits operations on registers.

use super::form::{Form, unknown};
use super::{Decoder, Symbol};
use crate::exec::program::{Input, Instruction, Op, Slots};
use crate::exec::registers::{Slot, lanes};
use crate::fault::{Result, ensure};
use crate::ptx::{Operand, Type};

/// An operation that copies a register.
pub fn copy(wide: bool) -> Op {
    if wide { lanes!(|a: u64| a) } else { lanes!(|a: u32| a) }
}

fn special_register(name: &str) -> Option<Input> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    Some(match (name, ["x", "y", "z"].iter().position(|known| *known == axis)) {
        ("%tid", Some(axis)) => Input::Thread(axis),
        ("%ntid", Some(axis)) => Input::BlockSize(axis),
        ("%ctaid", Some(axis)) => Input::Block(axis),
        ("%nctaid", Some(axis)) => Input::GridSize(axis),
        ("%laneid", None) => Input::Lane,
        ("%warpid", None) => Input::Warp,
        ("%lanemask_lt", None) => Input::LanesBelow,
        ("%dynamic_smem_size", None) => Input::DynamicSharedBytes,
        ("WARP_SZ", None) => Input::Constant(32),
        _ => return None,
    })
}

impl Decoder<'_> {
    /// A new register.
    pub fn temporary(&mut self, wide: bool) -> Slot {
        self.registers += 1;
        Slot::new(self.registers - 1, wide)
    }

    fn input(&mut self, input: Input, wide: bool) -> Slot {
        let fresh = Slot::new(self.registers, wide);
        *self.inputs.entry((input, wide)).or_insert_with(|| {
            self.registers += 1;
            self.program.inputs.push((fresh, input));
            fresh
        })
    }

    pub fn constant(&mut self, value: u64, wide: bool) -> Slot {
        self.input(Input::Constant(value), wide)
    }

    /// Appends an operation under the guard of the instruction that is being decoded.
    pub fn emit(&mut self, op: Op, results: &[Slot], arguments: &[Slot]) {
        let mut slots = Slots::default();
        slots[..results.len()].copy_from_slice(results);
        slots[results.len()..][..arguments.len()].copy_from_slice(arguments);
        self.program.code.push(Instruction {
            op,
            guard: self.guard,
            slots,
            results: results.len() as u8,
            operands: (results.len() + arguments.len()) as u8,
            counted: std::mem::take(&mut self.uncounted),
            line: self.line,
        });
    }

    /// Emits an operation into a new register.
    pub fn compute(&mut self, op: Op, wide: bool, arguments: &[Slot]) -> Slot {
        let result = self.temporary(wide);
        self.emit(op, &[result], arguments);
        result
    }

    /// Emits an operation into an operand.
    pub fn assign(&mut self, op: Op, result: &Operand, ty: Type, arguments: &[Slot]) -> Result {
        let result = self.result(result, ty)?;
        self.emit(op, &[result], arguments);
        Ok(())
    }

    /// Emits the common shape of instruction: a result, then arguments of the given types.
    pub fn simple(&mut self, form: &Form, op: Op, result: Type, arguments: &[Type]) -> Result {
        let slots = self.arguments_of(form, arguments)?;
        self.assign(op, &form.operands[0], result, &slots)
    }

    /// The operands after the first, which must be one for each of `types`.
    pub fn arguments_of(&mut self, form: &Form, types: &[Type]) -> Result<Vec<Slot>> {
        ensure!(
            form.operands.len() == 1 + types.len(),
            InvalidPtx,
            "expected {} operands",
            1 + types.len()
        );
        form.operands[1..]
            .iter()
            .zip(types)
            .map(|(operand, &ty)| self.argument(operand, ty))
            .collect()
    }

    /// The register that holds an operand at its own width, or at that of `ty` if it has none.
    pub fn value(&mut self, operand: &Operand, ty: Type) -> Result<Slot> {
        match operand {
            Operand::Name(name) => match special_register(name) {
                Some(input) => Ok(self.input(input, false)),
                None => match self.lookup(name)? {
                    Symbol::Register(slot) => Ok(slot),
                    Symbol::Address(input) => Ok(self.input(input, ty.is_wide())),
                    _ => Err(unknown()),
                },
            },
            Operand::Not(name) => {
                let predicate = self.value(&Operand::Name(name.clone()), ty)?;
                Ok(self.compute(lanes!(|a: bool| !a), false, &[predicate]))
            }
            literal => Ok(self.constant(literal.literal(ty).ok_or_else(unknown)?, ty.is_wide())),
        }
    }

    /// The register that holds an operand as `ty`. PTX lets it be declared wider.
    pub fn argument(&mut self, operand: &Operand, ty: Type) -> Result<Slot> {
        let slot = self.value(operand, ty)?;
        ensure!(
            slot.is_wide() || !ty.is_wide(),
            InvalidPtx,
            "{operand:?} is narrower than its type"
        );
        Ok(if slot.is_wide() == ty.is_wide() {
            slot
        } else {
            self.compute(lanes!(|a: u64| a as u32), false, &[slot])
        })
    }

    /// The register to write a `ty` to. A wider operand is extended from it after the instruction.
    pub fn result(&mut self, operand: &Operand, ty: Type) -> Result<Slot> {
        let Operand::Name(name) = operand else { return Err(unknown()) };
        if name == "_" {
            return Ok(self.temporary(ty.is_wide()));
        }
        let Symbol::Register(slot) = self.lookup(name)? else { return Err(unknown()) };
        if slot.is_wide() == ty.is_wide() {
            return Ok(slot);
        }
        ensure!(slot.is_wide(), InvalidPtx, "{name} is narrower than its type");
        let narrow = self.temporary(false);
        self.extensions.push((extend(ty), slot, narrow));
        Ok(narrow)
    }

    pub fn results(&mut self, operands: &[Operand], ty: Type) -> Result<Vec<Slot>> {
        operands.iter().map(|operand| self.result(operand, ty)).collect()
    }

    pub fn arguments(&mut self, operands: &[Operand], ty: Type) -> Result<Vec<Slot>> {
        operands.iter().map(|operand| self.argument(operand, ty)).collect()
    }
}

/// An operation that extends a register of 32 bits to 64, as `ty` is extended.
pub fn extend(ty: Type) -> Op {
    if ty.is_signed() { lanes!(|a: i32| i64::from(a)) } else { lanes!(|a: u32| u64::from(a)) }
}
