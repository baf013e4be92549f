//! Builds the syntax tree.

use super::lexer::{Token, tokens};
use super::{Function, Instruction, Operand, Source, Space, Statement, Type, Variable};
use crate::fault::{Fault, Result, fault};

/// Parses a module.
pub fn parse(text: &str) -> Result<Source> {
    let mut parser = Parser { tokens: tokens(text), next: 0 };
    let mut source = Source::default();
    while !parser.peek().is_empty() {
        parser.item(&mut source)?;
    }
    Ok(source)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
}

impl<'a> Parser<'a> {
    /// The next token, which is empty at the end of the text.
    fn peek(&self) -> &'a str {
        self.tokens.get(self.next).map_or("", |token| token.text)
    }

    fn advance(&mut self) -> &'a str {
        let text = self.peek();
        self.next += 1;
        text
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.next += usize::from(found);
        found
    }

    fn line(&self) -> u32 {
        self.tokens.get(self.next).or(self.tokens.last()).map_or(0, |token| token.line)
    }

    fn unexpected(&self, wanted: &str) -> Fault {
        fault!(
            InvalidPtx,
            "PTX line {}: expected {wanted}, found `{}`",
            self.line() + 1,
            self.peek()
        )
    }

    fn expect(&mut self, text: &str) -> Result {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    fn skip_through(&mut self, text: &str) {
        while ![text, ""].contains(&self.advance()) {}
    }

    fn name(&mut self) -> Result<String> {
        let is_name =
            self.peek().starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c));
        if is_name { Ok(self.advance().into()) } else { Err(self.unexpected("a name")) }
    }

    fn integer(&mut self) -> Result<u64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(value),
            _ => Err(self.unexpected("an integer before this")),
        }
    }

    /// Items between commas, up to and including `end`.
    fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn item(&mut self, source: &mut Source) -> Result {
        match self.peek() {
            ".version" => self.next += 2,
            ".visible" | ".weak" | ".extern" => self.next += 1,
            ".address_size" => {
                self.next += 1;
                self.expect("64")?;
            }
            ".target" => {
                self.next += 1;
                source.target = self.name()?;
                while self.eat(",") {
                    self.expect("debug")?;
                }
            }
            ".section" => self.skip_through("}"),
            ".pragma" => self.skip_through(";"),
            ".entry" | ".func" => source.functions.extend(self.function()?),
            _ => source.variables.extend(self.declarations()?),
        }
        Ok(())
    }

    /// A function's definition, or nothing for a prototype.
    fn function(&mut self) -> Result<Option<Function>> {
        let mut function =
            Function { is_kernel: self.advance() == ".entry", ..Function::default() };
        function.results = self.parameters()?;
        function.name = self.name()?;
        function.parameters = self.parameters()?;
        while !self.eat("{") {
            match self.peek() {
                ";" => return self.expect(";").map(|()| None),
                ".maxntid" => function.max_threads = Some(self.dimensions()?.iter().product()),
                ".reqntid" => function.required_block = Some(self.dimensions()?),
                ".minnctapersm" | ".maxnreg" => self.next += 2,
                ".noreturn" => self.next += 1,
                _ => return Err(self.unexpected("a known attribute of a function")),
            }
        }
        function.body = self.block()?;
        Ok(Some(function))
    }

    /// The one to three sizes that follow a directive.
    fn dimensions(&mut self) -> Result<[u32; 3]> {
        self.next += 1;
        let mut sizes = [1; 3];
        for size in &mut sizes {
            *size = self.integer()? as u32;
            if !self.eat(",") {
                break;
            }
        }
        Ok(sizes)
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        let parameter =
            |parser: &mut Self| parser.attributes().and_then(|common| parser.variable(common));
        if self.eat("(") { self.list(")", parameter) } else { Ok(Vec::new()) }
    }

    fn declarations(&mut self) -> Result<Vec<Variable>> {
        let common = self.attributes()?;
        self.list(";", |parser| parser.variable(common.clone()))
    }

    /// What comes before the names in a declaration.
    fn attributes(&mut self) -> Result<Variable> {
        let space = self.directive(Space::named, "a known directive")?;
        let alignment = if self.eat(".align") { Some(self.integer()?) } else { None };
        let element = self.directive(Type::named, "a known type")?;
        // What a parameter points to is only a hint.
        if self.eat(".ptr") {
            self.eat(".global");
            if self.eat(".align") {
                self.integer()?;
            }
        }
        let bytes = element.bytes() as u64;
        let alignment = alignment.unwrap_or(bytes).max(1);
        Ok(Variable {
            name: String::new(),
            space,
            element,
            alignment,
            bytes,
            numbered: None,
            initial: Vec::new(),
        })
    }

    fn directive<T>(&mut self, named: fn(&str) -> Option<T>, wanted: &str) -> Result<T> {
        let value =
            self.peek().strip_prefix('.').and_then(named).ok_or_else(|| self.unexpected(wanted))?;
        self.next += 1;
        Ok(value)
    }

    fn variable(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.name()?;
        if self.eat("<") {
            variable.numbered = Some(self.integer()? as u32);
            self.expect(">")?;
        }
        while self.eat("[") {
            variable.bytes *= if self.peek() == "]" { 0 } else { self.integer()? };
            self.expect("]")?;
        }
        if self.eat("=") {
            for value in
                if self.eat("{") { self.list("}", Self::operand)? } else { vec![self.operand()?] }
            {
                let bits = value
                    .literal(variable.element)
                    .ok_or_else(|| self.unexpected("only literals before this"))?;
                variable.initial.extend(&bits.to_le_bytes()[..variable.element.bytes()]);
            }
            variable.bytes = variable.bytes.max(variable.initial.len() as u64);
        }
        Ok(variable)
    }

    /// The statements up to and including a closing brace.
    fn block(&mut self) -> Result<Vec<Statement>> {
        let mut body = Vec::new();
        while !self.eat("}") {
            if self.eat("{") {
                body.push(Statement::Block(self.block()?));
            } else if self.eat(".pragma") {
                self.skip_through(";");
            } else if self.peek().starts_with('.') {
                body.extend(self.declarations()?.into_iter().map(Statement::Declaration));
            } else if !self.eat(";") {
                body.push(self.label_or_instruction()?);
            }
        }
        Ok(body)
    }

    fn label_or_instruction(&mut self) -> Result<Statement> {
        let line = self.line();
        let guard = if self.eat("@") { Some(self.operand()?) } else { None };
        let mut opcode = self.name()?;
        if self.eat(":") {
            let is_table = self.eat(".branchtargets");
            return Ok(if is_table {
                Statement::Targets(opcode, self.list(";", Self::operand)?)
            } else {
                Statement::Label(opcode)
            });
        }
        while self.peek().starts_with('.') {
            opcode += self.advance();
        }
        Ok(Statement::Instruction(Instruction {
            line,
            guard,
            opcode,
            operands: self.list(";", Self::operand)?,
        }))
    }

    fn operand(&mut self) -> Result<Operand> {
        Ok(if self.eat("{") {
            Operand::List(self.list("}", Self::operand)?)
        } else if self.eat("(") {
            Operand::List(self.list(")", Self::operand)?)
        } else if self.eat("[") {
            let base = self.operand()?;
            let offset = if self.eat("+") || self.peek() == "-" { self.integer()? } else { 0 };
            self.expect("]")?;
            Operand::Address(Box::new(base), offset as i64)
        } else if self.eat("!") {
            Operand::Not(self.name()?)
        } else if self.eat("-") {
            match self.operand()? {
                Operand::Integer(value) => Operand::Integer(value.wrapping_neg()),
                Operand::F64(bits) => Operand::F64(bits ^ 1 << 63),
                _ => return Err(self.unexpected("a number before this")),
            }
        } else if let Some(literal) = literal(self.peek()) {
            self.next += 1;
            literal
        } else {
            let name = Operand::Name(self.name()?);
            if self.eat("|") { Operand::Both(Box::new([name, self.operand()?])) } else { name }
        })
    }
}

fn literal(text: &str) -> Option<Operand> {
    let digits = |text: &str, radix| u64::from_str_radix(text.trim_end_matches('U'), radix).ok();
    match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => digits(&text[2..], 16).map(|bits| Operand::F32(bits as u32)),
        [b'0', b'd' | b'D', ..] => digits(&text[2..], 16).map(Operand::F64),
        [b'0', b'x' | b'X', ..] => digits(&text[2..], 16).map(Operand::Integer),
        [b'0', b'b' | b'B', ..] => digits(&text[2..], 2).map(Operand::Integer),
        [b'0'..=b'9', ..] if text.contains('.') => {
            text.parse().ok().map(f64::to_bits).map(Operand::F64)
        }
        [b'0', ..] => digits(text, 8).map(Operand::Integer),
        [b'1'..=b'9', ..] => digits(text, 10).map(Operand::Integer),
        _ => None,
    }
}
