//! Instructions that touch memory or compute addresses.

use super::Decoder;
use super::form::{Form, elements, unknown};
use super::operands::copy;
use crate::exec::program::{Access, Addressing, Op, SHARED_WINDOW, ScalarFn};
use crate::exec::registers::{Slot, lanes};
use crate::fault::{Result, ensure};
use crate::float::{Format, Rounding};
use crate::ptx::{Operand, Space, Type};

/// Orderings, scopes and cache hints. Memory here is sequentially consistent and has no cache.
fn is_hint(modifier: &str) -> bool {
    const HINTS: &[&str] = &[
        "weak", "relaxed", "sc", "cta", "gpu", "gl", "sys", "nc", "ca", "cg", "cs", "lu", "cv",
        "wb", "wt",
    ];
    HINTS.contains(&modifier) || modifier.starts_with("L1") || modifier.starts_with("L2")
}

impl Decoder<'_> {
    pub(super) fn memory(&mut self, form: &mut Form) -> Result {
        let is_ordered = form.take_any(&["volatile", "acquire", "release", "acq_rel"]).is_some();
        form.ignore(is_hint);
        let space = form.space();
        self.program.has_fences |=
            is_ordered && space != Some(Space::Shared) || matches!(form.name, "membar" | "fence");
        match (form.name, form.operands) {
            ("prefetch" | "membar" | "fence", _) => {}
            ("cvta", _) => {
                let op = match (space.ok_or_else(unknown)?, form.take("to")) {
                    (Space::Shared, true) => lanes!(|a: u64| a.wrapping_sub(SHARED_WINDOW)),
                    (Space::Shared, false) => lanes!(|a: u64| a.wrapping_add(SHARED_WINDOW)),
                    _ => copy(true),
                };
                let [Type::U64] = form.types()? else { return Err(unknown()) };
                self.simple(form, op, Type::U64, &[Type::U64])?;
            }
            ("ld" | "ldu", [values, address]) => {
                let ([ty], values) = (form.types()?, vector(form, values)?);
                let (base, access) = self.address(address, space, ty, values.len())?;
                let results = self.results(values, ty)?;
                self.emit(Op::Load(access), &results, &[base]);
            }
            ("st", [address, values]) => {
                let ([ty], values) = (form.types()?, vector(form, values)?);
                let (base, access) = self.address(address, space, ty, values.len())?;
                let arguments = [vec![base], self.arguments(values, ty)?].concat();
                self.emit(Op::Store(access), &[], &arguments);
            }
            ("atom", [result, address, operands @ ..]) => {
                self.atomic(form, space, result, address, operands)?
            }
            ("red", [address, operands @ ..]) => {
                self.atomic(form, space, &Operand::Name("_".into()), address, operands)?
            }
            ("cp", _) if form.take("async") => self.copy_async(form, space)?,
            _ => return Err(unknown()),
        }
        Ok(())
    }

    /// The base register and the description of an access to `count` values of `ty`.
    pub(super) fn address(
        &mut self,
        operand: &Operand,
        space: Option<Space>,
        ty: Type,
        count: usize,
    ) -> Result<(Slot, Access)> {
        let Operand::Address(base, offset) = operand else { return Err(unknown()) };
        let addressing = match space {
            Some(Space::Shared) => Addressing::Shared,
            Some(Space::Global | Space::Constant) => Addressing::Global,
            _ => Addressing::Generic,
        };
        let (element, bytes) = (ty.bytes(), ty.bytes() * count);
        ensure!(
            bytes <= 16,
            InvalidPtx,
            "an H100 cannot move {bytes} bytes in one access, so the simulator does not"
        );
        let access = Access {
            addressing,
            offset: *offset,
            bytes: bytes as u8,
            element: element as u8,
            signed: ty.is_signed(),
        };
        Ok((self.value(base, Type::U64)?, access))
    }

    fn atomic(
        &mut self,
        form: &mut Form,
        space: Option<Space>,
        result: &Operand,
        address: &Operand,
        operands: &[Operand],
    ) -> Result {
        let [ty] = form.types()?;
        let (base, access) = self.address(address, space, ty, 1)?;
        let arguments = [vec![base], self.arguments(operands, ty)?].concat();
        // In global memory, and only there, adding float32 flushes subnormals.
        let flushes = ty == Type::F32 && space != Some(Space::Shared);
        form.take("noftz");
        let update = if form.is_float() && form.take("add") {
            float_sum(ty, flushes)?
        } else {
            combination(form, ty)?
        };
        self.assign(Op::Atomic(access, update), result, ty, &arguments)
    }

    fn copy_async(&mut self, form: &mut Form, space: Option<Space>) -> Result {
        match (form.take_any(&["commit_group", "wait_group", "wait_all"]), form.operands) {
            (Some("commit_group"), []) => self.emit(Op::CommitCopies, &[], &[]),
            (Some("wait_group"), [Operand::Integer(newest)]) => {
                self.emit(Op::WaitCopies(*newest as u32), &[], &[])
            }
            (Some("wait_all"), []) => {
                self.emit(Op::CommitCopies, &[], &[]);
                self.emit(Op::WaitCopies(0), &[], &[]);
            }
            (None, [to, from, size @ Operand::Integer(bytes @ (4 | 8 | 16)), rest @ ..])
                if rest.len() < 2 =>
            {
                let (Some(Space::Shared), Some(Space::Global)) = (space, form.space()) else {
                    return Err(unknown());
                };
                let (destination, to) = self.address(to, space, Type::U32, *bytes as usize / 4)?;
                let (source, from) =
                    self.address(from, Some(Space::Global), Type::U32, *bytes as usize / 4)?;
                let read = self.argument(rest.first().unwrap_or(size), Type::U32)?;
                self.emit(Op::CopyAsync { to, from }, &[], &[destination, source, read]);
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }
}

/// The elements of an operand, as many as the instruction's vector modifier says.
fn vector<'a>(form: &mut Form, operand: &'a Operand) -> Result<&'a [Operand]> {
    let count =
        form.take_with(|modifier| modifier.strip_prefix('v')?.parse().ok()).unwrap_or(1usize);
    Some(elements(operand))
        .filter(|elements| elements.len() == count && count.is_power_of_two())
        .ok_or_else(unknown)
}

/// How an atomic or a warp reduction combines integers.
pub(super) fn combination(form: &mut Form, ty: Type) -> Result<ScalarFn> {
    let name =
        form.take_any(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"]);
    let combine: fn(i128, i128, i128) -> i128 =
        match name.filter(|_| !form.is_float()).ok_or_else(unknown)? {
            "add" => |old, a, _| old + a,
            "min" => |old, a, _| old.min(a),
            "max" => |old, a, _| old.max(a),
            "and" => |old, a, _| old & a,
            "or" => |old, a, _| old | a,
            "xor" => |old, a, _| old ^ a,
            "exch" => |_, new, _| new,
            "cas" => |old, expected, new| if old == expected { new } else { old },
            "inc" => |old, limit, _| if old >= limit { 0 } else { old + 1 },
            _ => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
        };
    Ok(Box::new(move |[old, a, b, _]| {
        combine(ty.integer(old), ty.integer(a), ty.integer(b)) as u64
    }))
}

fn float_sum(ty: Type, flushes: bool) -> Result<ScalarFn> {
    let (Type::Float(format) | Type::Pair(format)) = ty else { return Err(unknown()) };
    let flush = move |x: f64| {
        if flushes && x.abs() < f32::MIN_POSITIVE.into() { 0f64.copysign(x) } else { x }
    };
    let sum = move |format: Format, a, b| {
        format.encode(
            flush(flush(format.decode(a)) + flush(format.decode(b))),
            Rounding::NearestEven,
            false,
        )
    };
    let shifts = (0..ty.bits()).step_by(format.bits() as usize);
    Ok(Box::new(move |[old, a, ..]| {
        shifts.clone().map(|shift| sum(format, old >> shift, a >> shift) << shift).sum()
    }))
}
