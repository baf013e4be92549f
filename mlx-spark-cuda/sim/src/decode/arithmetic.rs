//! Floating-point arithmetic.
//!
//! Sixteen-bit operands are widened to float32, computed on and rounded back, which gives the same
//! bits. Approximate instructions are computed as precisely as the host can.

use super::form::{Form, unknown};
use super::{Decoder, floats};
use crate::exec::program::Op;
use crate::exec::registers::{Slot, lanes};
use crate::fault::Result;
use crate::float::{Format, Rounding, canonical, fma_odd, fma_up, fma_zero, two_sum};
use crate::ptx::Type;

/// The modifiers that choose among the variants of an operation.
#[derive(Clone, Copy)]
struct Variant {
    rounding: Rounding,
    approximate: bool,
    propagates_nan: bool,
    /// Whether the result will be rounded again, to 16 bits.
    narrowed: bool,
}

impl Decoder<'_> {
    pub(super) fn arithmetic(&mut self, form: &mut Form) -> Result {
        let [ty @ (Type::Float(format) | Type::Pair(format))] = form.types()? else {
            return Err(unknown());
        };
        let (working, flushes) = (format.working_type(), form.take("ftz"));
        let variant = Variant {
            rounding: form.rounding("").unwrap_or(Rounding::NearestEven),
            approximate: form.take_any(&["approx", "full"]) == Some("approx"),
            propagates_nan: form.take("NaN"),
            narrowed: format.bits() < 32,
        };
        let clamp = form.take_any(&["sat", "relu"]);
        let count = match form.name {
            "fma" | "mad" => 3,
            "add" | "sub" | "mul" | "div" | "copysign" => 2,
            "min" | "max" => form.operands.len().clamp(3, 4) - 1,
            _ => 1,
        };
        let operands = self.arguments_of(form, &[ty; 3][..count])?;
        if ty == working && !flushes && clamp.is_none() {
            return self.assign(
                operation(form.name, working, variant, count)?,
                &form.operands[0],
                ty,
                &operands,
            );
        }
        let mut parts = Vec::new();
        for part in 0..ty.bits() / format.bits() {
            let arguments: Vec<Slot> =
                operands.iter().map(|&slot| self.widen(slot, format, part, flushes)).collect();
            let result = self.compute(
                operation(form.name, working, variant, count)?,
                working.is_wide(),
                &arguments,
            );
            let result = self.clamp(result, clamp);
            parts.push(if flushes { self.flush(result, format) } else { result });
        }
        self.narrow(&form.operands[0], ty, &parts)
    }

    /// Zeroes the values of a working register that are subnormal in `format`.
    pub(super) fn flush(&mut self, value: Slot, format: Format) -> Slot {
        let op = match format {
            Format::F64 => {
                lanes!(|a: f64| if a.abs() < f64::MIN_POSITIVE { 0f64.copysign(a) } else { a })
            }
            Format::F16 => {
                lanes!(|a: f32| if a.abs() < 1.0 / 16384.0 { 0f32.copysign(a) } else { a })
            }
            _ => lanes!(|a: f32| if a.abs() < f32::MIN_POSITIVE { 0f32.copysign(a) } else { a }),
        };
        self.compute(op, value.is_wide(), &[value])
    }

    /// Applies `.sat` or `.relu` to a working register.
    pub(super) fn clamp(&mut self, value: Slot, modifier: Option<&str>) -> Slot {
        let op = match (modifier, value.is_wide()) {
            (None, _) => return value,
            (Some("relu"), _) => lanes!(|a: f32| if a <= 0.0 { 0.0 } else { a }),
            (_, false) => lanes!(|a: f32| if a > 0.0 { a.min(1.0) } else { 0.0 }),
            (_, true) => lanes!(|a: f64| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        };
        self.compute(op, value.is_wide(), &[value])
    }
}

impl Format {
    /// The type that holds this format's values while they are computed on.
    pub(super) fn working_type(self) -> Type {
        if self == Self::F64 { Type::F64 } else { Type::F32 }
    }
}

/// What differs between the two working types.
trait Working {
    /// The result of an operation as the GPU returns it.
    fn result(self) -> Self;
}

impl Working for f32 {
    #[inline(always)]
    fn result(self) -> Self {
        canonical(self)
    }
}

impl Working for f64 {
    #[inline(always)]
    fn result(self) -> Self {
        self
    }
}

/// The lesser of two floats, with -0 below +0, or the one that is not NaN.
macro_rules! least {
    ($a:expr, $b:expr) => {{
        let (a, b) = ($a, $b);
        if b.is_nan() || a < b || a == b && a.is_sign_negative() { a } else { b }
    }};
}

fn operation(name: &str, ty: Type, variant: Variant, arguments: usize) -> Result<Op> {
    if variant.rounding != Rounding::NearestEven {
        return directed(name, ty, variant.rounding);
    }
    let single = ty == Type::F32;
    Ok(match name {
        "add" => floats!(ty, lanes!(|a: T, b: T| (a + b).result())),
        "sub" => floats!(ty, lanes!(|a: T, b: T| (a - b).result())),
        "mul" => floats!(ty, lanes!(|a: T, b: T| (a * b).result())),
        "fma" if variant.narrowed => lanes!(|a: f32, b: f32, c: f32| fma_odd(a, b, c)),
        "fma" | "mad" => floats!(ty, lanes!(|a: T, b: T, c: T| a.mul_add(b, c).result())),
        // The approximation multiplies by a reciprocal, which underflows for a huge divisor.
        "div" if variant.approximate && single => {
            lanes!(|a: f32, b: f32| canonical(if b.abs() > 1.0 / f32::MIN_POSITIVE {
                a * 0f32.copysign(b)
            } else {
                a / b
            }))
        }
        "div" => floats!(ty, lanes!(|a: T, b: T| (a / b).result())),
        "rcp" => floats!(ty, lanes!(|a: T| a.recip().result())),
        "sqrt" => floats!(ty, lanes!(|a: T| a.sqrt().result())),
        "rsqrt" if single => lanes!(|a: f32| canonical(f64::from(a).sqrt().recip() as f32)),
        "rsqrt" => lanes!(|a: f64| a.sqrt().recip()),
        "abs" => floats!(ty, lanes!(|a: T| a.abs())),
        "neg" => floats!(ty, lanes!(|a: T| -a)),
        "copysign" => floats!(ty, lanes!(|sign: T, a: T| a.copysign(sign))),
        "min" | "max" if variant.propagates_nan || arguments == 3 => {
            let (sign, propagates_nan) =
                (if name == "min" { 1.0 } else { -1.0 }, variant.propagates_nan);
            Op::scalar(move |words| {
                let values =
                    words[..arguments].iter().map(|&word| sign * f32::from_bits(word as u32));
                let poisoned = propagates_nan && values.clone().any(f32::is_nan);
                canonical(if poisoned {
                    f32::NAN
                } else {
                    sign * values.fold(f32::NAN, |a, b| least!(a, b))
                })
                .to_bits()
                .into()
            })
        }
        "min" => floats!(ty, lanes!(|a: T, b: T| least!(a, b).result())),
        "max" => floats!(ty, lanes!(|a: T, b: T| (-least!(-a, -b)).result())),
        "ex2" if single => lanes!(|a: f32| canonical(a.exp2())),
        "lg2" if single => lanes!(|a: f32| canonical(a.log2())),
        "sin" if single => lanes!(|a: f32| canonical(a.sin())),
        "cos" if single => lanes!(|a: f32| canonical(a.cos())),
        "tanh" if single => lanes!(|a: f32| canonical(a.tanh())),
        _ => return Err(unknown()),
    })
}

/// A result rounded to nearest, and a number with the sign of what the rounding lost.
type WithResidual = fn([f64; 3]) -> (f64, f64);

/// An operation that rounds in one direction.
fn directed(name: &str, ty: Type, rounding: Rounding) -> Result<Op> {
    let with_residual: WithResidual = match (name, ty, rounding) {
        ("fma", Type::F32, Rounding::Zero) => {
            return Ok(lanes!(|a: f32, b: f32, c: f32| canonical(fma_zero(a, b, c))));
        }
        ("fma", Type::F32, Rounding::Up) => {
            return Ok(lanes!(|a: f32, b: f32, c: f32| canonical(fma_up(a, b, c))));
        }
        ("fma", Type::F32, Rounding::Down) => {
            return Ok(lanes!(|a: f32, b: f32, c: f32| canonical(-fma_up(-a, b, -c))));
        }
        // Negating twice gives an exact zero the sign that rounding down requires.
        ("add", _, Rounding::Down) => |[a, b, _]| (-(-a - b), two_sum(a, b).1),
        ("sub", _, Rounding::Down) => |[a, b, _]| (-(b - a), two_sum(a, -b).1),
        ("add", ..) => |[a, b, _]| two_sum(a, b),
        ("sub", ..) => |[a, b, _]| two_sum(a, -b),
        ("mul", ..) => |[a, b, _]| (a * b, a.mul_add(b, -(a * b))),
        ("div", ..) => |[a, b, _]| (a / b, (-(a / b)).mul_add(b, a) * b.signum()),
        ("rcp", ..) => |[a, ..]| (a.recip(), (-a.recip()).mul_add(a, 1.0) * a.signum()),
        ("sqrt", ..) => |[a, ..]| (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a)),
        ("fma", ..) => |[a, b, c]| {
            let (nearest, (sum, lost)) = (a.mul_add(b, c), two_sum(a * b, c));
            (nearest, (sum - nearest) + (lost + a.mul_add(b, -(a * b))))
        },
        _ => return Err(unknown()),
    };
    let format = if ty == Type::F64 { Format::F64 } else { Format::F32 };
    // Rounding twice in one direction is the same as rounding once.
    Ok(Op::scalar(move |[a, b, c, _]| {
        let (nearest, residual) = with_residual([a, b, c].map(|word| format.decode(word)));
        format.encode(rounding.correct(nearest, residual), rounding, false)
    }))
}
