//! Comparisons.

use super::form::{Form, unknown};
use super::{Decoder, floats, integers};
use crate::exec::program::Op;
use crate::exec::registers::{Slot, lanes};
use crate::fault::Result;
use crate::ptx::{Operand, Type};

const RELATIONS: &[&str] = &[
    "eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "equ", "neu", "ltu", "leu", "gtu",
    "geu", "num", "nan",
];

impl Decoder<'_> {
    pub(super) fn comparison(&mut self, form: &mut Form) -> Result {
        match (form.name, form.operands) {
            ("testp", _) => {
                let ([ty], class) =
                    (form.types()?, form.take_any(&["finite", "infinite", "number", "notanumber"]));
                let op = match class.ok_or_else(unknown)? {
                    "finite" => floats!(ty, lanes!(|a: T| a.is_finite())),
                    "infinite" => floats!(ty, lanes!(|a: T| a.is_infinite())),
                    "number" => floats!(ty, lanes!(|a: T| !a.is_nan())),
                    _ => floats!(ty, lanes!(|a: T| a.is_nan())),
                };
                self.simple(form, op, Type::Predicate, &[ty])
            }
            ("setp", [result, a, b, other @ ..]) => {
                let [ty] = form.types()?;
                let (op, arguments) = self.relation(form, ty, [a, b], other)?;
                self.assign(op, result, Type::Predicate, &arguments)
            }
            ("set", [result, a, b, other @ ..]) => {
                let [result_type, ty] = form.types()?;
                let truth = match result_type {
                    Type::F32 => 1f32.to_bits(),
                    Type::Unsigned(32) | Type::Signed(32) => u32::MAX,
                    _ => return Err(unknown()),
                };
                let (op, arguments) = self.relation(form, ty, [a, b], other)?;
                let arguments =
                    [self.compute(op, false, &arguments), self.constant(truth.into(), false)];
                self.assign(
                    lanes!(|holds: bool, truth: u32| if holds { truth } else { 0 }),
                    result,
                    result_type,
                    &arguments,
                )
            }
            _ => Err(unknown()),
        }
    }

    /// The last operation of a comparison that may be combined with an `other` predicate, and its arguments.
    fn relation(
        &mut self,
        form: &mut Form,
        mut ty: Type,
        [a, b]: [&Operand; 2],
        other: &[Operand],
    ) -> Result<(Op, [Slot; 2])> {
        let mut arguments = [self.argument(a, ty)?, self.argument(b, ty)?];
        if let Type::Float(format) = ty {
            let flushes = form.take("ftz");
            arguments = arguments.map(|slot| self.widen(slot, format, 0, flushes));
            ty = format.working_type();
        }
        let relation = form.take_any(RELATIONS).ok_or_else(unknown)?;
        if matches!(relation, "gt" | "ge" | "hi" | "hs" | "gtu" | "geu") {
            arguments.reverse();
        }
        let op = if form.is_float() {
            float_relation(relation, ty)?
        } else {
            integer_relation(relation, ty)?
        };
        let (combine, other) = match (form.take_any(&["and", "or", "xor"]), other) {
            (None, []) => return Ok((op, arguments)),
            (Some("and"), [other]) => (lanes!(|a: bool, b: bool| a & b), other),
            (Some("or"), [other]) => (lanes!(|a: bool, b: bool| a | b), other),
            (Some(_), [other]) => (lanes!(|a: bool, b: bool| a ^ b), other),
            _ => return Err(unknown()),
        };
        Ok((combine, [self.compute(op, false, &arguments), self.argument(other, Type::Predicate)?]))
    }
}

// In both tables, the arguments of a "greater" relation have been swapped.

fn integer_relation(relation: &str, ty: Type) -> Result<Op> {
    Ok(match relation {
        "eq" => integers!(ty, lanes!(|a: T, b: T| a == b)),
        "ne" => integers!(ty, lanes!(|a: T, b: T| a != b)),
        "lt" | "lo" | "gt" | "hi" => integers!(ty, lanes!(|a: T, b: T| a < b)),
        "le" | "ls" | "ge" | "hs" => integers!(ty, lanes!(|a: T, b: T| a <= b)),
        _ => return Err(unknown()),
    })
}

fn float_relation(relation: &str, ty: Type) -> Result<Op> {
    Ok(match relation {
        "eq" => floats!(ty, lanes!(|a: T, b: T| a == b)),
        "ne" => floats!(ty, lanes!(|a: T, b: T| (a != b) & !a.is_nan() & !b.is_nan())),
        "lt" | "gt" => floats!(ty, lanes!(|a: T, b: T| a < b)),
        "le" | "ge" => floats!(ty, lanes!(|a: T, b: T| a <= b)),
        "equ" => floats!(ty, lanes!(|a: T, b: T| (a == b) | a.is_nan() | b.is_nan())),
        "neu" => floats!(ty, lanes!(|a: T, b: T| a != b)),
        "ltu" | "gtu" => floats!(ty, lanes!(|a: T, b: T| (a < b) | a.is_nan() | b.is_nan())),
        "leu" | "geu" => floats!(ty, lanes!(|a: T, b: T| (a <= b) | a.is_nan() | b.is_nan())),
        "num" => floats!(ty, lanes!(|a: T, b: T| !a.is_nan() & !b.is_nan())),
        "nan" => floats!(ty, lanes!(|a: T, b: T| a.is_nan() | b.is_nan())),
        _ => return Err(unknown()),
    })
}
