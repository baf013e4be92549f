//! Turns a kernel's PTX into a [`Program`], once, so that running it looks nothing up.
//!
//! This file holds names, scopes and control flow; each family of instructions has its own.

mod allocate;
mod arithmetic;
mod collective;
mod compare;
mod convert;
mod form;
mod integer;
mod memory;
mod operands;

use std::collections::HashMap;

use form::{Form, elements, unknown};

use crate::exec::program::{Input, LOCAL_WINDOW, Op, PARAMETER_WINDOW, Program};
use crate::exec::registers::{Mask, Slot, lanes};
use crate::fault::{Fault, Result, ensure, fault};
use crate::module::{Module, excerpt};
use crate::ptx::{Function, Instruction, Operand, Space, Statement, Type, Variable};

/// The unmapped gap before each shared variable, so that an overrun cannot land in the next.
const SHARED_GUARD: usize = 1024;
/// Calls are inlined, so this also rules out recursion.
const CALL_DEPTH_LIMIT: usize = 16;

/// What a name stands for.
#[derive(Clone)]
enum Symbol {
    Register(Slot),
    Address(Input),
    Label(usize),
    Targets(Vec<Operand>),
}

#[derive(Default)]
struct Scope {
    symbols: HashMap<String, Symbol>,
    /// The count and the width of each family of numbered registers.
    families: HashMap<String, (u32, bool)>,
}

#[derive(Default)]
struct Decoder<'a> {
    /// The module's variables and functions.
    variables: &'a [Variable],
    functions: &'a [Function],
    program: Program,
    registers: usize,
    inputs: HashMap<(Input, bool), Slot>,
    /// The module's scope, then those that are open.
    scopes: Vec<Scope>,
    /// Where each label is in the code.
    labels: Vec<usize>,
    /// For each call that is being inlined, the label after it.
    returns: Vec<usize>,
    /// The carry flag, once an instruction has used it.
    carry: Option<Slot>,
    /// The local memory of the open scopes.
    local_bytes: usize,
    /// The least alignment that dynamic shared memory may have.
    dynamic_alignment: usize,

    // The state of the instruction that is being decoded.
    line: u32,
    guard: Option<(Slot, Mask)>,
    uncounted: bool,
    /// Operations that widen its results, each with its destination and its source.
    extensions: Vec<(Op, Slot, Slot)>,
}

/// Decodes a kernel of `module`.
pub fn decode(module: &Module, kernel: &Function) -> Result<Program> {
    let (variables, functions) = (&module.source.variables, &module.source.functions);
    let mut decoder = Decoder { variables, functions, dynamic_alignment: 16, ..Decoder::default() };
    let globals = module
        .globals
        .iter()
        .map(|(name, global)| (name.clone(), Symbol::Address(Input::Constant(global.start))));
    decoder.scopes.push(Scope { symbols: globals.collect(), ..Scope::default() });
    decoder.scopes.push(Scope::default());
    for parameter in &kernel.parameters {
        let start = decoder
            .program
            .parameters
            .last()
            .map_or(0, |last| last.end)
            .next_multiple_of(parameter.alignment as usize);
        decoder.program.parameters.push(start..start + parameter.bytes as usize);
        decoder.define(
            &parameter.name,
            Symbol::Address(Input::Constant(PARAMETER_WINDOW + start as u64)),
        );
    }
    decoder.block(&kernel.body).map_err(|fault| Fault {
        message: format!("{}\n{}", fault.message, excerpt(&module.text, decoder.line)),
        ..fault
    })?;
    Ok(decoder.finish())
}

impl<'a> Decoder<'a> {
    fn finish(mut self) -> Program {
        self.emit(Op::Exit, &[], &[]);
        self.program.dynamic_shared = self.next_shared_address(self.dynamic_alignment);
        for instruction in &mut self.program.code {
            if let Op::Branch(target) = &mut instruction.op {
                *target = self.labels[*target];
            }
        }
        self.labels.sort_unstable();
        allocate::allocate(&mut self.program, self.registers, &self.labels);
        self.program
    }

    /// An address with no more alignment than was asked for.
    fn next_shared_address(&self, alignment: usize) -> usize {
        let end = self.program.shared.last().map_or(0, |last| last.end);
        (end + SHARED_GUARD).next_multiple_of(2 * alignment) + alignment
    }

    fn define(&mut self, name: &str, symbol: Symbol) {
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].symbols.insert(name.into(), symbol);
    }

    fn declare(&mut self, variable: &Variable) -> Result {
        let (wide, innermost) = (variable.element.is_wide(), self.scopes.len() - 1);
        let symbol = match (variable.space, variable.numbered) {
            (Space::Register, Some(count)) => {
                self.scopes[innermost].families.insert(variable.name.clone(), (count, wide));
                return Ok(());
            }
            (Space::Register, None) => Symbol::Register(self.temporary(wide)),
            // The parameters of a call are private to each thread, like its local memory.
            (Space::Local | Space::Parameter, None) => {
                let start = self.local_bytes.next_multiple_of(variable.alignment as usize);
                self.local_bytes = start + variable.bytes as usize;
                self.program.local_bytes = self.program.local_bytes.max(self.local_bytes);
                Symbol::Address(Input::Constant(LOCAL_WINDOW + start as u64))
            }
            (Space::Shared, None) => self.shared(variable),
            _ => {
                return Err(fault!(
                    InvalidPtx,
                    "the simulator cannot declare {} inside a function",
                    variable.name
                ));
            }
        };
        self.define(&variable.name, symbol);
        Ok(())
    }

    /// Places a shared variable, once even if the function that declares it is inlined often.
    fn shared(&mut self, variable: &Variable) -> Symbol {
        if let Some(placed) = self.scopes[0].symbols.get(&variable.name) {
            return placed.clone();
        }
        let address = if variable.bytes == 0 {
            self.dynamic_alignment = self.dynamic_alignment.max(variable.alignment as usize);
            Input::DynamicSharedAddress
        } else {
            let start = self.next_shared_address(variable.alignment as usize);
            self.program.shared.push(start..start + variable.bytes as usize);
            Input::Constant(start as u64)
        };
        self.scopes[0].symbols.insert(variable.name.clone(), Symbol::Address(address));
        Symbol::Address(address)
    }

    /// Numbered registers and the module's shared variables come into being when first named.
    fn lookup(&mut self, name: &str) -> Result<Symbol> {
        let (family, number) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        for depth in (0..self.scopes.len()).rev() {
            if let Some(symbol) = self.scopes[depth].symbols.get(name) {
                return Ok(symbol.clone());
            }
            if let Some(&(count, wide)) = self.scopes[depth].families.get(family)
                && number.parse().is_ok_and(|number: u32| number < count)
            {
                let register = Symbol::Register(self.temporary(wide));
                self.scopes[depth].symbols.insert(name.into(), register.clone());
                return Ok(register);
            }
        }
        let variable = self.variables.iter().find(|variable| variable.name == name);
        Ok(self.shared(variable.ok_or_else(|| {
            fault!(InvalidPtx, "`{name}` is not declared, or unknown to the simulator")
        })?))
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn label(&mut self, operand: &Operand) -> Result<usize> {
        let Operand::Name(name) = operand else { return Err(unknown()) };
        let Symbol::Label(label) = self.lookup(name)? else { return Err(unknown()) };
        Ok(label)
    }

    fn block(&mut self, body: &'a [Statement]) -> Result {
        let local_bytes = self.local_bytes;
        self.scopes.push(Scope::default());
        for statement in body {
            match statement {
                Statement::Label(name) => {
                    let label = self.new_label();
                    self.define(name, Symbol::Label(label));
                }
                Statement::Targets(name, labels) => {
                    self.define(name, Symbol::Targets(labels.clone()))
                }
                _ => {}
            }
        }
        for statement in body {
            match statement {
                Statement::Declaration(variable) => self.declare(variable)?,
                Statement::Label(name) => {
                    let label = self.label(&Operand::Name(name.clone()))?;
                    self.labels[label] = self.program.code.len();
                }
                Statement::Targets(..) => {}
                Statement::Block(inner) => self.block(inner)?,
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
        }
        self.scopes.pop();
        self.local_bytes = local_bytes;
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result {
        (self.line, self.uncounted) = (instruction.line, true);
        self.guard = match &instruction.guard {
            Some(Operand::Not(name)) => {
                Some((self.value(&Operand::Name(name.clone()), Type::Predicate)?, Mask::MAX))
            }
            Some(predicate) => Some((self.value(predicate, Type::Predicate)?, 0)),
            None => None,
        };
        let form = &mut Form::new(instruction);
        match form.name {
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" => self.control(form),
            "mov" | "cvt" | "selp" => self.conversion(form),
            "setp" | "set" | "testp" => self.comparison(form),
            "ld" | "ldu" | "st" | "atom" | "red" | "cvta" | "cp" | "prefetch" | "membar"
            | "fence" => self.memory(form),
            "bar" | "barrier" | "shfl" | "vote" | "redux" | "match" | "activemask" => {
                self.collective(form)
            }
            "mma" | "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix(form),
            _ if form.is_float() => self.arithmetic(form),
            _ => self.integer(form),
        }?;
        for (op, wide, narrow) in std::mem::take(&mut self.extensions) {
            self.emit(op, &[wide], &[narrow]);
        }
        self.guard = None;
        form.finish()
    }

    fn control(&mut self, form: &mut Form<'a>) -> Result {
        form.take("uni");
        let op = match (form.name, form.operands) {
            ("bra", [target]) => Op::Branch(self.label(target)?),
            ("brx", [index, Operand::Name(table)]) if form.take("idx") => {
                return self.branch_table(index, table);
            }
            ("call", [Operand::List(results), Operand::Name(callee), arguments @ ..]) => {
                return self.call(results, callee, arguments);
            }
            ("call", [Operand::Name(callee), arguments @ ..]) => {
                return self.call(&[], callee, arguments);
            }
            ("ret", []) => self.returns.last().map_or(Op::Exit, |&label| Op::Branch(label)),
            ("exit", []) => Op::Exit,
            ("trap", []) => Op::Trap,
            _ => return Err(unknown()),
        };
        self.emit(op, &[], &[]);
        Ok(())
    }

    fn branch_table(&mut self, index: &Operand, table: &str) -> Result {
        let (Symbol::Targets(targets), None) = (self.lookup(table)?, self.guard) else {
            return Err(unknown());
        };
        let index = self.argument(index, Type::U32)?;
        for (case, target) in targets.iter().enumerate() {
            let (case, target) = (self.constant(case as u64, false), self.label(target)?);
            self.guard =
                Some((self.compute(lanes!(|a: u32, b: u32| a == b), false, &[index, case]), 0));
            self.emit(Op::Branch(target), &[], &[]);
            self.guard = None;
        }
        self.emit(Op::Trap, &[], &[]);
        Ok(())
    }

    /// Inlines a function, whose parameters become other names for the caller's variables.
    fn call(&mut self, results: &[Operand], name: &str, arguments: &[Operand]) -> Result {
        let callee = self.functions.iter().find(|function| function.name == name);
        let callee = callee.ok_or_else(|| {
            fault!(InvalidPtx, "the simulator cannot call {name}, which the module does not define")
        })?;
        ensure!(
            self.returns.len() < CALL_DEPTH_LIMIT,
            InvalidPtx,
            "the simulator does not support recursion"
        );
        let actuals = results.iter().chain(arguments.iter().flat_map(elements));
        let mut scope = Scope::default();
        for (formal, actual) in callee.results.iter().chain(&callee.parameters).zip(actuals) {
            let (Operand::Name(actual), Space::Parameter) = (actual, formal.space) else {
                return Err(unknown());
            };
            scope.symbols.insert(formal.name.clone(), self.lookup(actual)?);
        }
        let after = self.new_label();
        if let Some((predicate, flip)) = self.guard {
            self.guard = Some((predicate, !flip));
            self.emit(Op::Branch(after), &[], &[]);
            self.guard = None;
        }
        self.scopes.push(scope);
        self.returns.push(after);
        self.block(&callee.body)?;
        self.returns.pop();
        self.scopes.pop();
        self.labels[after] = self.program.code.len();
        Ok(())
    }
}

/// Evaluates `$op` with `T` as the Rust type that `$ty` has among those listed.
macro_rules! typed {
    ($ty:expr, [$($pattern:pat => $rust:ty),+], $op:expr) => {
        match $ty {
            $($pattern => {
                type T = $rust;
                $op
            })+
            _ => return Err($crate::decode::form::unknown()),
        }
    };
}

/// [`typed`] over the integer types that arithmetic has.
macro_rules! integers {
    ($ty:expr, $op:expr) => {
        $crate::decode::typed!($ty, [
            Type::Unsigned(16) => u16, Type::Unsigned(32) => u32, Type::Unsigned(64) => u64,
            Type::Signed(16) => i16, Type::Signed(32) => i32, Type::Signed(64) => i64
        ], $op)
    };
}

/// [`typed`] over register widths, for operations whose low bits depend only on low bits.
macro_rules! words {
    ($ty:expr, $op:expr) => {
        $crate::decode::typed!($ty.bits(), [1..=32 => u32, 64 => u64], $op)
    };
}

/// [`typed`] over the float types that the host computes in.
macro_rules! floats {
    ($ty:expr, $op:expr) => {
        $crate::decode::typed!($ty, [Type::F32 => f32, Type::F64 => f64], $op)
    };
}

use {floats, integers, typed, words};
