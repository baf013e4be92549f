//! Moves, selections and conversions.

use super::form::{Form, elements, unknown};
use super::operands::{copy, extend};
use super::{Decoder, floats, typed, words};
use crate::exec::program::Op;
use crate::exec::registers::{Slot, lanes};
use crate::fault::Result;
use crate::float::{Format, Rounding, narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::ptx::{Operand, Type};

impl Decoder<'_> {
    pub(super) fn conversion(&mut self, form: &mut Form) -> Result {
        if form.name == "cvt" {
            return match form.types()? {
                [to, from @ (Type::Float(format) | Type::Pair(format))] => {
                    self.convert_float(form, to, from, format)
                }
                [Type::Float(to), from] => {
                    form.take("ftz");
                    let op = integer_to_float(to, from, form.rounding("").ok_or_else(unknown)?);
                    self.simple(form, op, Type::Float(to), &[from])
                }
                [to, from] => self.convert_integer(form, to, from),
            };
        }
        let [ty] = form.types()?;
        if form.name == "selp" {
            let op = words!(ty, lanes!(|a: T, b: T, first: bool| if first { a } else { b }));
            return self.simple(form, op, ty, &[ty, ty, Type::Predicate]);
        }
        match form.operands::<2>()?.each_ref().map(elements) {
            [[result], [whole]] => {
                let whole = self.argument(whole, ty)?;
                self.assign(copy(ty.is_wide()), result, ty, &[whole])
            }
            [[result], parts] => {
                let parts = self.arguments(parts, Type::U32)?;
                self.assign(join(ty, parts.len())?, result, ty, &parts)
            }
            [parts, [whole]] => {
                let (whole, bits) =
                    (self.argument(whole, ty)?, ty.bits() / parts.len().max(1) as u32);
                for (index, part) in parts.iter().enumerate() {
                    let shift = self.constant(index as u64 * u64::from(bits), false);
                    let op = if ty.is_wide() {
                        lanes!(|a: u64, n: u32| a.wrapping_shr(n) as u32)
                    } else {
                        lanes!(|a: u32, n: u32| a.wrapping_shr(n))
                    };
                    self.assign(op, part, Type::Unsigned(bits), &[whole, shift])?;
                }
                Ok(())
            }
            _ => Err(unknown()),
        }
    }

    fn convert_integer(&mut self, form: &mut Form, to: Type, from: Type) -> Result {
        if form.take("sat") {
            return self.simple(
                form,
                Op::scalar(move |[a, ..]| to.saturate(from.integer(a))),
                to,
                &[from],
            );
        }
        let [result, operand] = form.operands()?;
        // The result is extended as its own type says, since its register may be wider than that.
        let kept = if to.bits() <= from.bits() { to } else { from };
        let value = self.argument(operand, kept)?;
        if kept.bits() >= 32 {
            return self.assign(
                if to.bits() > kept.bits() { extend(kept) } else { copy(to.is_wide()) },
                result,
                to,
                &[value],
            );
        }
        let op = typed!(kept, [Type::Unsigned(8) => u8, Type::Signed(8) => i8, Type::Unsigned(16) => u16, Type::Signed(16) => i16], {
            if to.is_wide() { lanes!(|a: T| i64::from(a)) } else { lanes!(|a: T| a) }
        });
        self.assign(op, result, to, &[value])
    }

    fn convert_float(&mut self, form: &mut Form, to: Type, from: Type, format: Format) -> Result {
        let (flushes, working) = (form.take("ftz"), format.working_type());
        let (whole, rounding) =
            (form.rounding("i"), form.rounding("").unwrap_or(Rounding::NearestEven));
        let (clamp, finite) = (form.take_any(&["sat", "relu"]), form.take("satfinite"));
        let count = if matches!((to, from), (Type::Pair(_), Type::Float(_))) { 2 } else { 1 };
        let mut values = Vec::new();
        // Of two operands, the first goes to the upper half.
        for operand in self.arguments_of(form, &[from; 2][..count])?.into_iter().rev() {
            for part in 0..from.bits() / format.bits() {
                let value = self.widen(operand, format, part, flushes && format == Format::F32);
                values.push(match whole {
                    Some(rounding) => self.compute(
                        round_to_integer(working, rounding)?,
                        working.is_wide(),
                        &[value],
                    ),
                    None => value,
                });
            }
        }
        let result = &form.operands[0];
        let (Type::Float(target) | Type::Pair(target)) = to else {
            return self.assign(float_to_integer(to, working), result, to, &values);
        };
        values = values.into_iter().map(|value| self.clamp(value, clamp)).collect();
        let is_plain = rounding == Rounding::NearestEven && !finite;
        match (target, working) {
            (Format::F64, Type::F32) => {
                self.assign(lanes!(|a: f32| f64::from(a)), result, to, &values)
            }
            (Format::F64, _) | (Format::F32 | Format::F16 | Format::Bf16, Type::F32)
                if is_plain =>
            {
                self.narrow(result, to, &values)
            }
            _ => {
                let (source, parts) =
                    (if working.is_wide() { Format::F64 } else { Format::F32 }, values.len());
                let encode = move |word: u64| target.encode(source.decode(word), rounding, finite);
                let op = Op::scalar(move |[low, high, ..]| {
                    encode(low) | if parts == 2 { encode(high) << target.bits() } else { 0 }
                });
                self.assign(op, result, to, &values)
            }
        }
    }

    /// One of the values in a register, in its working type.
    pub(super) fn widen(&mut self, packed: Slot, format: Format, part: u32, flushes: bool) -> Slot {
        let op = match (format, part) {
            (Format::F32, 0) if packed.is_wide() => Some(lanes!(|a: u64| a as u32)),
            (Format::F32, 1) => Some(lanes!(|a: u64| (a >> 32) as u32)),
            (Format::F32 | Format::F64, _) => None,
            (Format::F16, 0) => Some(lanes!(|a: u16| widen_f16(a))),
            (Format::F16, _) => Some(lanes!(|a: u32| widen_f16((a >> 16) as u16))),
            (Format::Bf16, 0) => Some(lanes!(|a: u16| widen_bf16(a))),
            (Format::Bf16, _) => Some(lanes!(|a: u32| widen_bf16((a >> 16) as u16))),
            _ => Some(Op::scalar(move |[a, ..]| {
                (format.decode(a >> (part * format.bits())) as f32).to_bits().into()
            })),
        };
        let value = op.map_or(packed, |op| self.compute(op, false, &[packed]));
        if flushes { self.flush(value, format) } else { value }
    }

    /// Rounds working values to the nearest of `ty`, and packs them into `result`.
    pub(super) fn narrow(&mut self, result: &Operand, ty: Type, parts: &[Slot]) -> Result {
        let op = match ty {
            Type::F32 | Type::F64 => copy(ty.is_wide()),
            Type::Pair(Format::F32) => join(ty, 2)?,
            Type::Float(Format::F16) => lanes!(|a: f32| narrow_f16(a)),
            Type::Float(Format::Bf16) => lanes!(|a: f32| narrow_bf16(a)),
            Type::Pair(Format::F16) => lanes!(|a: f32, b: f32| pair(narrow_f16(a), narrow_f16(b))),
            Type::Pair(Format::Bf16) => {
                lanes!(|a: f32, b: f32| pair(narrow_bf16(a), narrow_bf16(b)))
            }
            _ => return Err(unknown()),
        };
        self.assign(op, result, ty, parts)
    }
}

#[inline(always)]
fn pair(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

/// An operation that packs `parts` registers into a `ty`, the first lowest.
fn join(ty: Type, parts: usize) -> Result<Op> {
    Ok(match (ty.bits(), parts) {
        (32, 2) => lanes!(|low: u16, high: u16| pair(low, high)),
        (64, 2) => lanes!(|low: u32, high: u32| u64::from(low) | u64::from(high) << 32),
        (bits, 2 | 4) => {
            let part = Type::Unsigned(bits / parts as u32);
            Op::scalar(move |words| {
                words[..parts]
                    .iter()
                    .rfold(0, |whole, &word| whole << part.bits() | part.integer(word) as u64)
            })
        }
        _ => return Err(unknown()),
    })
}

fn round_to_integer(ty: Type, rounding: Rounding) -> Result<Op> {
    Ok(match rounding {
        Rounding::NearestEven => floats!(ty, lanes!(|a: T| a.round_ties_even())),
        Rounding::Zero => floats!(ty, lanes!(|a: T| a.trunc())),
        Rounding::Down => floats!(ty, lanes!(|a: T| a.floor())),
        Rounding::Up => floats!(ty, lanes!(|a: T| a.ceil())),
        Rounding::NearestAway => return Err(unknown()),
    })
}

/// Saturates a whole number. A NaN becomes zero, unless either type has 64 bits: then only its top bit is set.
fn float_to_integer(to: Type, from: Type) -> Op {
    if (to, from) == (Type::Signed(32), Type::F32) {
        return lanes!(|a: f32| a as i32);
    }
    let format = if from.is_wide() { Format::F64 } else { Format::F32 };
    let nan =
        if from.is_wide() || to.is_wide() { to.integer(1 << (to.bits() - 1)) as u64 } else { 0 };
    Op::scalar(
        move |[a, ..]| {
            if format.decode(a).is_nan() { nan } else { to.saturate(format.decode(a) as i128) }
        },
    )
}

fn integer_to_float(to: Format, from: Type, rounding: Rounding) -> Op {
    match (to, from, rounding) {
        (Format::F32, Type::Signed(32), Rounding::NearestEven) => lanes!(|a: i32| a as f32),
        (Format::F32, Type::U32, Rounding::NearestEven) => lanes!(|a: u32| a as f32),
        _ => Op::scalar(move |[a, ..]| {
            let nearest = from.integer(a) as f64;
            let residual = (from.integer(a) - nearest as i128) as f64;
            if to == Format::F64 {
                return rounding.correct(nearest, residual).to_bits();
            }
            // Rounding to odd first keeps the second rounding from going wrong at a tie.
            let odd =
                Rounding::Zero.correct(nearest, residual).to_bits() | u64::from(residual != 0.0);
            to.encode(f64::from_bits(odd), rounding, false)
        }),
    }
}
