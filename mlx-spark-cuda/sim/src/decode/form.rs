//! One instruction while it is being decoded.

use crate::fault::{Fault, Result, fault};
use crate::float::Rounding;
use crate::ptx::{Instruction, Operand, Space, Type};

/// An instruction's parts. Decoding takes each modifier that it understands, and any that is left
/// over makes the instruction unknown.
pub struct Form<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
    types: Vec<Type>,
    pub operands: &'a [Operand],
}

/// The fault for PTX that the simulator does not model.
pub fn unknown() -> Fault {
    fault!(InvalidPtx, "the simulator does not know this instruction")
}

impl<'a> Form<'a> {
    pub fn new(instruction: &'a Instruction) -> Self {
        let mut parts = instruction.opcode.split('.');
        let name = parts.next().unwrap_or_default();
        let modifiers = parts.clone().filter(|part| Type::named(part).is_none()).collect();
        Self {
            name,
            modifiers,
            types: parts.filter_map(Type::named).collect(),
            operands: &instruction.operands,
        }
    }

    /// Takes the first modifier that `meaning` knows.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) = self
            .modifiers
            .iter()
            .enumerate()
            .find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    /// Takes the first modifier that is among `names`.
    pub fn take_any(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.take_with(|modifier| names.iter().copied().find(|name| *name == modifier))
    }

    pub fn take(&mut self, name: &'static str) -> bool {
        self.take_any(&[name]).is_some()
    }

    /// Takes modifiers that the instruction must have.
    pub fn require(&mut self, names: &[&'static str]) -> Result {
        if names.iter().all(|name| self.take(name)) { Ok(()) } else { Err(unknown()) }
    }

    /// Drops modifiers that change nothing when one warp runs at a time.
    pub fn ignore(&mut self, is_harmless: impl Fn(&str) -> bool) {
        self.modifiers.retain(|modifier| !is_harmless(modifier));
    }

    pub fn space(&mut self) -> Option<Space> {
        self.take_with(Space::named)
    }

    /// Takes a rounding mode that ends with `suffix`, which is `i` for rounding to an integer.
    pub fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.take_with(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Rounding::NearestEven),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    /// The types, of which there must be `N`.
    pub fn types<const N: usize>(&self) -> Result<[Type; N]> {
        self.types.as_slice().try_into().map_err(|_| unknown())
    }

    /// The operands, of which there must be `N`.
    pub fn operands<const N: usize>(&self) -> Result<&'a [Operand; N]> {
        self.operands.try_into().map_err(|_| unknown())
    }

    pub fn is_float(&self) -> bool {
        matches!(self.types.last(), Some(Type::Float(_) | Type::Pair(_)))
    }

    /// Fails if a modifier has not been taken.
    pub fn finish(&self) -> Result {
        self.modifiers.first().map_or(Ok(()), |left| {
            Err(fault!(InvalidPtx, "the simulator does not know `.{left}` here"))
        })
    }
}

/// The elements of a vector operand, or a scalar alone.
pub fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::List(elements) => elements,
        scalar => std::slice::from_ref(scalar),
    }
}
