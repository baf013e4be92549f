//! Instructions that several threads perform together.

use super::Decoder;
use super::form::{Form, elements, unknown};
use super::memory::combination;
use crate::exec::collective::{Bf16, E4m3, E5m2, F16, Tf32, move_matrix, multiply};
use crate::exec::program::{Collective, Op, Shuffle, WarpFn};
use crate::exec::registers::{Mask, Slot};
use crate::fault::Result;
use crate::float::Format;
use crate::ptx::{Operand, Type};

const U32: Type = Type::U32;
const PREDICATE: Type = Type::Predicate;

impl Decoder<'_> {
    pub(super) fn collective(&mut self, form: &mut Form) -> Result {
        match form.name {
            "activemask" => return self.simple(form, Op::ActiveMask, U32, &[]),
            "bar" | "barrier" => return self.barrier(form),
            _ => form.require(&["sync"])?,
        }
        let [ty] = form.types()?;
        let (collective, arguments): (Collective, &[Type]) = match form.name {
            "shfl" => return self.shuffle(form),
            "redux" => (Collective::Reduce(combination(form, ty)?), &[ty, U32]),
            "match" => (form.require(&["any"]).map(|()| Collective::MatchAny)?, &[ty, U32]),
            "vote" => {
                let decide: fn(Mask, Mask) -> u32 =
                    match form.take_any(&["ballot", "all", "any", "uni"]).ok_or_else(unknown)? {
                        "ballot" => |ballot, _| ballot,
                        "all" => |ballot, voters| (ballot == voters).into(),
                        "any" => |ballot, _| (ballot != 0).into(),
                        _ => |ballot, voters| (ballot == 0 || ballot == voters).into(),
                    };
                (Collective::Vote(decide), &[PREDICATE, U32])
            }
            _ => return Err(unknown()),
        };
        self.simple(form, Op::Collective(collective), U32, arguments)
    }

    /// Emits a collective operation that every lane of the warp must reach.
    fn emit_whole_warp(&mut self, collective: Collective, results: &[Slot], arguments: &[Slot]) {
        let everyone = self.constant(Mask::MAX.into(), false);
        self.emit(Op::Collective(collective), results, &[arguments, &[everyone]].concat());
    }

    fn barrier(&mut self, form: &mut Form) -> Result {
        form.ignore(|modifier| ["cta", "aligned"].contains(&modifier));
        match (form.take("warp"), form.take_any(&["sync", "red"]), form.operands) {
            (true, Some("sync"), [members]) => {
                let members = self.argument(members, U32)?;
                self.emit(Op::Collective(Collective::SyncWarp), &[], &[members]);
            }
            (false, Some("sync"), [_]) => self.emit_whole_warp(Collective::Barrier(None), &[], &[]),
            (false, Some("red"), [result, _, predicate]) => {
                let reduce: fn(u32, u32) -> u32 =
                    match form.take_any(&["popc", "and", "or"]).ok_or_else(unknown)? {
                        "popc" => |votes, _| votes,
                        "and" => |votes, threads| (votes == threads).into(),
                        _ => |votes, _| (votes > 0).into(),
                    };
                let (predicate, result) =
                    (self.argument(predicate, PREDICATE)?, self.result(result, U32)?);
                self.emit_whole_warp(Collective::Barrier(Some(reduce)), &[result], &[predicate]);
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }

    fn shuffle(&mut self, form: &mut Form) -> Result {
        let mode = match form.take_any(&["up", "down", "bfly", "idx"]).ok_or_else(unknown)? {
            "up" => Shuffle::Up,
            "down" => Shuffle::Down,
            "bfly" => Shuffle::Butterfly,
            _ => Shuffle::Index,
        };
        let arguments = self.arguments_of(form, &[U32; 4])?;
        let results = match &form.operands[0] {
            Operand::Both(both) => self.results(&**both, U32)?,
            value => vec![self.result(value, U32)?, self.temporary(false)],
        };
        self.emit(Op::Collective(Collective::Shuffle(mode)), &results, &arguments);
        Ok(())
    }

    pub(super) fn matrix(&mut self, form: &mut Form) -> Result {
        form.require(&["sync", "aligned"])?;
        if form.name == "mma" {
            return self.multiply_matrices(form);
        }
        form.require(&["m8n8"])?;
        let ([Type::Unsigned(16)], [first, second]) = (form.types()?, form.operands()?) else {
            return Err(unknown());
        };
        let (transposed, space) = (form.take("trans"), form.space());
        let count = form
            .take_with(|modifier| modifier.strip_prefix('x')?.parse::<usize>().ok())
            .filter(|count| [1, 2, 4].contains(count));
        match form.name {
            "ldmatrix" if count == Some(elements(first).len()) => {
                let ((rows, access), results) =
                    (self.address(second, space, U32, 4)?, self.results(elements(first), U32)?);
                self.emit_whole_warp(
                    Collective::LoadMatrix { access, transposed },
                    &results,
                    &[rows],
                );
            }
            "stmatrix" if count == Some(elements(second).len()) => {
                let ((rows, access), fragments) =
                    (self.address(first, space, U32, 4)?, self.arguments(elements(second), U32)?);
                self.emit_whole_warp(
                    Collective::StoreMatrix { access, transposed },
                    &[],
                    &[vec![rows], fragments].concat(),
                );
            }
            "movmatrix" if transposed => {
                let (fragment, result) = (self.argument(second, U32)?, self.result(first, U32)?);
                self.emit_whole_warp(Collective::Matrix(move_matrix), &[result], &[fragment]);
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }

    fn multiply_matrices(&mut self, form: &mut Form) -> Result {
        form.require(&["row", "col"])?;
        let [Type::F32, Type::Float(left), Type::Float(right), Type::F32] = form.types()? else {
            return Err(unknown());
        };
        let (run, halves): (WarpFn, usize) =
            match (left, form.take_any(&["m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"])) {
                (Format::Tf32, Some("m16n8k4")) => (multiply::<Tf32, 1>, 1),
                (Format::Tf32, Some("m16n8k8")) => (multiply::<Tf32, 2>, 2),
                (Format::F16, Some("m16n8k8")) => (multiply::<F16, 1>, 1),
                (Format::F16, Some("m16n8k16")) => (multiply::<F16, 2>, 2),
                (Format::Bf16, Some("m16n8k8")) => (multiply::<Bf16, 1>, 1),
                (Format::Bf16, Some("m16n8k16")) => (multiply::<Bf16, 2>, 2),
                (Format::E4m3, Some("m16n8k32")) => (multiply::<E4m3, 2>, 2),
                (Format::E5m2, Some("m16n8k32")) => (multiply::<E5m2, 2>, 2),
                _ => return Err(unknown()),
            };
        let fragments @ [d, a, b, c] = form.operands::<4>()?.each_ref().map(elements);
        if left != right || fragments.map(<[_]>::len) != [4, 2 * halves, halves, 4] {
            return Err(unknown());
        }
        let arguments =
            [self.arguments(a, U32)?, self.arguments(b, U32)?, self.arguments(c, Type::F32)?]
                .concat();
        let results = self.results(d, Type::F32)?;
        self.emit_whole_warp(Collective::Matrix(run), &results, &arguments);
        Ok(())
    }
}
