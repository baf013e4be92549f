//! Integer and bit instructions.

use super::form::{Form, unknown};
use super::operands::copy;
use super::{Decoder, integers, typed, words};
use crate::exec::program::Op;
use crate::exec::registers::lanes;
use crate::fault::Result;
use crate::ptx::Type;

const U32: Type = Type::U32;

impl Decoder<'_> {
    pub(super) fn integer(&mut self, form: &mut Form) -> Result {
        if form.name == "dp4a" {
            let [left, right] = form
                .types()?
                .map(|ty| if ty.is_signed() { Type::Signed(8) } else { Type::Unsigned(8) });
            let dot = move |a: u64, b: u64| {
                (0..4)
                    .map(|i| left.integer(a >> (8 * i)) * right.integer(b >> (8 * i)))
                    .sum::<i128>()
            };
            return self.simple(
                form,
                Op::scalar(move |[a, b, c, _]| c.wrapping_add(dot(a, b) as u64)),
                U32,
                &[U32; 3],
            );
        }
        let [ty] = form.types()?;
        let carry_out = form.take("cc");
        if carry_out || matches!(form.name, "addc" | "subc" | "madc") {
            return self.with_carry(form, ty, carry_out);
        }
        let (op, arguments): (Op, &[Type]) = match form.name {
            "mul" | "mad" => return self.multiply(form, ty),
            "add" => (words!(ty, lanes!(|a: T, b: T| a.wrapping_add(b))), &[ty, ty]),
            "sub" => (words!(ty, lanes!(|a: T, b: T| a.wrapping_sub(b))), &[ty, ty]),
            "neg" => (words!(ty, lanes!(|a: T| a.wrapping_neg())), &[ty]),
            "abs" => (Op::scalar(move |[a, ..]| ty.integer(a).unsigned_abs() as u64), &[ty]),
            "min" => (integers!(ty, lanes!(|a: T, b: T| a.min(b))), &[ty, ty]),
            "max" => (integers!(ty, lanes!(|a: T, b: T| a.max(b))), &[ty, ty]),
            // Dividing by zero does not trap, and hardware gives all ones.
            "div" => (
                integers!(ty, lanes!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
                &[ty, ty],
            ),
            "rem" => (
                integers!(ty, lanes!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
                &[ty, ty],
            ),
            "and" => (words!(ty, lanes!(|a: T, b: T| a & b)), &[ty, ty]),
            "or" => (words!(ty, lanes!(|a: T, b: T| a | b)), &[ty, ty]),
            "xor" => (words!(ty, lanes!(|a: T, b: T| a ^ b)), &[ty, ty]),
            "not" if ty == Type::Predicate => (lanes!(|a: bool| !a), &[ty]),
            "not" => (words!(ty, lanes!(|a: T| !a)), &[ty]),
            "shl" => (words!(ty, lanes!(|a: T, n: u32| a.unbounded_shl(n))), &[ty, U32]),
            "shr" => (integers!(ty, lanes!(|a: T, n: u32| a.unbounded_shr(n))), &[ty, U32]),
            "shf" => (funnel_shift(form)?, &[U32; 3]),
            "lop3" => {
                (lanes!(|a: u32, b: u32, c: u32, table: u32| look_up(a, b, c, table)), &[U32; 4])
            }
            "prmt" => {
                (lanes!(|a: u32, b: u32, selectors: u32| permute(a, b, selectors)), &[U32; 3])
            }
            "brev" => (Op::scalar(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits())), &[ty]),
            "bfe" if ty == U32 => (
                lanes!(|a: u32, at: u8, len: u8| a.unbounded_shr(at.into())
                    & !u32::MAX.unbounded_shl(len.into())),
                &[U32; 3],
            ),
            "bfe" => (
                Op::scalar(move |[a, at, len, _]| extract(ty, a, at as u8, len as u8)),
                &[ty, U32, U32],
            ),
            "bfi" => (
                Op::scalar(|[field, base, at, len]| insert(field, base, at as u8, len as u8)),
                &[ty, ty, U32, U32],
            ),
            "popc" | "clz" | "bfind" => {
                let op = count_bits(form, ty);
                return self.simple(form, op, U32, &[ty]);
            }
            _ => return Err(unknown()),
        };
        self.simple(form, op, ty, arguments)
    }

    fn multiply(&mut self, form: &mut Form, ty: Type) -> Result {
        let part = form.take_any(&["lo", "hi", "wide"]).ok_or_else(unknown)?;
        let result = if part == "wide" { Type::Unsigned(2 * ty.bits()) } else { ty };
        // A plain product is the same operation with nothing to add.
        let op = match (part, ty) {
            ("lo", _) => words!(ty, lanes!(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
            ("wide", Type::Unsigned(32)) => {
                lanes!(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
            }
            ("wide", Type::Signed(32)) => {
                lanes!(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
            }
            ("wide", _) => typed!(ty, [Type::Unsigned(16) => u16, Type::Signed(16) => i16], {
                lanes!(|a: T, b: T, c: i32| i32::from(a).wrapping_mul(b.into()).wrapping_add(c))
            }),
            (_, Type::U32) => {
                lanes!(|a: u32, b: u32, c: u32| (((u64::from(a) * u64::from(b)) >> 32) as u32)
                    .wrapping_add(c))
            }
            _ => Op::scalar(move |[a, b, c, _]| product(ty, a, b, true).wrapping_add(c)),
        };
        let types = [ty, ty, result];
        let mut arguments =
            self.arguments_of(form, &types[..if form.name == "mad" { 3 } else { 2 }])?;
        if form.name == "mul" {
            arguments.push(self.constant(0, result.is_wide()));
        }
        self.assign(op, &form.operands[0], result, &arguments)
    }

    /// Extended-precision arithmetic, whose carry flag is a register of each thread.
    fn with_carry(&mut self, form: &mut Form, ty: Type, carry_out: bool) -> Result {
        let (name, carry_in) =
            form.name.strip_suffix('c').map_or((form.name, false), |name| (name, true));
        let (wide, bits) = (ty.is_wide(), Type::Unsigned(ty.bits()));
        let mut arguments =
            self.arguments_of(form, &[ty; 3][..if name == "mad" { 3 } else { 2 }])?;
        let sign = match name {
            "add" => 1,
            "sub" => -1,
            "mad" => {
                let high = form.take_any(&["lo", "hi"]).ok_or_else(unknown)? == "hi";
                let part = self.compute(
                    Op::scalar(move |[a, b, ..]| product(ty, a, b, high)),
                    wide,
                    &arguments,
                );
                arguments = vec![part, arguments[2]];
                1
            }
            _ => return Err(unknown()),
        };
        let carry = self.carry.unwrap_or_else(|| self.temporary(false));
        self.carry = Some(carry);
        arguments.extend(carry_in.then_some(carry));
        let exact = move |[a, b, carry, _]: [u64; 4]| {
            bits.integer(a) + sign * (bits.integer(b) + i128::from(carry))
        };
        let sum =
            self.compute(Op::scalar(move |arguments| exact(arguments) as u64), wide, &arguments);
        if carry_out {
            self.emit(
                Op::scalar(move |arguments| u64::from(exact(arguments) >> ty.bits() != 0)),
                &[carry],
                &arguments,
            );
        }
        self.assign(copy(wide), &form.operands[0], ty, &[sum])
    }
}

/// The low or the high half of a product.
fn product(ty: Type, a: u64, b: u64, high: bool) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> if high { ty.bits() } else { 0 }) as u64
}

fn funnel_shift(form: &mut Form) -> Result<Op> {
    #[inline(always)]
    fn join(low: u32, high: u32) -> u64 {
        u64::from(high) << 32 | u64::from(low)
    }
    Ok(match (form.take_any(&["l", "r"]), form.take_any(&["wrap", "clamp"])) {
        (Some("l"), Some("wrap")) => {
            lanes!(|a: u32, b: u32, n: u32| (join(a, b) << (n % 32) >> 32) as u32)
        }
        (Some("r"), Some("wrap")) => {
            lanes!(|a: u32, b: u32, n: u32| (join(a, b) >> (n % 32)) as u32)
        }
        (Some("l"), Some("clamp")) => {
            lanes!(|a: u32, b: u32, n: u32| (join(a, b) << n.min(32) >> 32) as u32)
        }
        (Some("r"), Some("clamp")) => {
            lanes!(|a: u32, b: u32, n: u32| (join(a, b) >> n.min(32)) as u32)
        }
        _ => return Err(unknown()),
    })
}

/// Applies a truth table of three inputs to each bit.
#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let choose = |selector: u32, zero: u32, one: u32| selector & one | !selector & zero;
    let entry = |index: u32| (table >> index & 1).wrapping_neg();
    let by_c = |index| choose(c, entry(index), entry(index + 1));
    choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6)))
}

/// Picks four of eight bytes. The top bit of a selector spreads the byte's sign instead.
#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    let pick = |index: u32| {
        let selector = selectors >> (4 * index);
        let byte = (if selector & 4 == 0 { a } else { b }) >> (8 * (selector & 3)) & 0xff;
        (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
    };
    pick(0) | pick(1) | pick(2) | pick(3)
}

fn extract(ty: Type, a: u64, at: u8, len: u8) -> u64 {
    let (shifted, unused) = (ty.integer(a).unbounded_shr(at.into()), 128 - u32::from(len).min(64));
    let top = shifted.unbounded_shl(unused);
    if ty.is_signed() {
        top.unbounded_shr(unused) as u64
    } else {
        (top as u128).unbounded_shr(unused) as u64
    }
}

fn insert(field: u64, base: u64, at: u8, len: u8) -> u64 {
    let mask = (!u64::MAX.unbounded_shl(len.into())).unbounded_shl(at.into());
    base & !mask | field.unbounded_shl(at.into()) & mask
}

fn count_bits(form: &mut Form, ty: Type) -> Op {
    let leading_zeros = move |a: u64| u64::from(a.leading_zeros() - (64 - ty.bits()));
    match form.name {
        "popc" => Op::scalar(|[a, ..]| a.count_ones().into()),
        "clz" => Op::scalar(move |[a, ..]| leading_zeros(a)),
        _ => {
            let from_top = form.take("shiftamt");
            Op::scalar(move |[a, ..]| match ty.integer(a).max(!ty.integer(a)) as u64 {
                0 => u64::MAX,
                significant if from_top => leading_zeros(significant),
                significant => significant.ilog2().into(),
            })
        }
    }
}
