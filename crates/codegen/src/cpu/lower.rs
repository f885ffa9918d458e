//! Kernel IR to the load-store machine. Affine addresses become pointers that are set up outside the loops which do
//! not move them and stepped by the loops which do, so an inner loop holds no address arithmetic but its steps.

use rtvm_kir::{
    Access, BinaryOp, BufferId, Condition, Expr, Index, IndexOp, Kernel, Mask, Memory, Scalar, Stmt, Type, Var,
};

use super::machine::{Class, Instruction, Label, Lanes, Op, Parameter, Place, Program, Register, Registers};
use crate::Error;

pub fn lower(kernel: &Kernel, lanes: usize) -> Result<Program, Error> {
    if kernel.threads != 1 {
        return Err(Error::Unsupported("several threads in a work item".into()));
    }
    if let Some(ty) =
        kernel.vars.iter().find(|&&ty| ty != Type::INDEX && ty != Type::f32(lanes) && ty != Type::i32(lanes))
    {
        return Err(Error::Unsupported(format!("variables of type {ty}")));
    }
    // Each variable becomes the register of the same number.
    let class = |ty: &Type| if *ty == Type::INDEX { Class::Integer } else { Class::Vector };
    let mut program = Program { classes: kernel.vars.iter().map(class).collect(), ..Program::default() };
    let parameters = [(); 3].map(|()| program.register(Class::Integer));
    let mut lowering = Lowering {
        kernel,
        lanes,
        program,
        parameters,
        scopes: vec![Scope::default()],
        code: Vec::with_capacity(kernel.vars.len() * 3 / 2),
        hoisted: Vec::new(),
        depths: vec![0; kernel.vars.len()],
        never_nan: vec![false; kernel.vars.len()],
    };
    for parameter in [Parameter::Arguments, Parameter::Item, Parameter::Local] {
        lowering.emit(Op::Parameter(parameter), Some(parameters[parameter as usize]), &[]);
    }
    lowering.find_constants(&kernel.body);
    lowering.body(&kernel.body)?;
    let Lowering { mut program, code, mut hoisted, .. } = lowering;
    hoisted.sort_by_key(|&(place, _)| place);
    program.instructions.reserve_exact(code.len() + hoisted.len());
    let mut done = 0;
    for (place, instruction) in hoisted {
        program.instructions.extend_from_slice(&code[std::mem::replace(&mut done, place)..place]);
        program.instructions.push(instruction);
    }
    program.instructions.extend_from_slice(&code[done..]);
    Ok(program)
}

type Terms = [(Var, i64)];

/// A body being lowered.
#[derive(Default)]
struct Scope {
    /// The place just before the body and its test, where instructions for the scope around it go.
    entry: usize,
    /// The counter, if this is a loop's body.
    counter: Option<Var>,
    /// What ends each trip of the loop.
    steps: Vec<Instruction>,
    /// Those that are set up in this scope, each to the sum of these terms in this buffer.
    pointers: Vec<(BufferId, Box<Terms>, Register)>,
}

struct Lowering<'a> {
    kernel: &'a Kernel,
    lanes: usize,
    program: Program,
    parameters: [Register; 3],
    scopes: Vec<Scope>,
    code: Vec<Instruction>,
    /// Instructions that go before earlier ones, each with its place in `code`.
    hoisted: Vec<(usize, Instruction)>,
    /// The scope that defines each index variable.
    depths: Vec<usize>,
    /// For each variable, whether it is a constant that is a number.
    never_nan: Vec<bool>,
}

fn register(var: Var) -> Register {
    Register(var.0)
}

impl Lowering<'_> {
    fn find_constants(&mut self, body: &[Stmt]) {
        for statement in body {
            match statement {
                Stmt::Let(var, Expr::Constant(value)) => self.never_nan[var.0 as usize] = !value.is_nan(),
                Stmt::Set(var, _) => self.never_nan[var.0 as usize] = false,
                Stmt::For { body, .. } => self.find_constants(body),
                Stmt::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|b| self.find_constants(b)),
                _ => {}
            }
        }
    }

    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn emit(&mut self, op: Op, result: Option<Register>, operands: &[Register]) {
        self.code.push(Instruction::new(op, result, operands));
    }

    /// Computes an integer in the scope of this depth: here, or just before the body within it that is still open.
    fn integer_at(&mut self, depth: usize, op: Op, operands: &[Register]) -> Register {
        let result = self.program.register(Class::Integer);
        match self.scopes.get(depth + 1) {
            Some(inner) => self.hoisted.push((inner.entry, Instruction::new(op, Some(result), operands))),
            None => self.emit(op, Some(result), operands),
        }
        result
    }

    fn integer(&mut self, op: Op, operands: &[Register]) -> Register {
        self.integer_at(self.depth(), op, operands)
    }

    /// A register that holds the index, and is not to be written.
    fn index(&mut self, index: &Index) -> Register {
        let sum = index.terms().iter().fold(None, |sum, &(var, coefficient)| match sum {
            None if coefficient == 1 => Some(register(var)),
            None => Some(self.integer(Op::Scale(coefficient), &[register(var)])),
            Some(sum) => Some(self.integer(Op::Scale(coefficient), &[register(var), sum])),
        });
        match (sum, index.constant()) {
            (None, constant) => self.integer(Op::Integer(constant), &[]),
            (Some(sum), 0) => sum,
            (Some(sum), constant) => self.integer(Op::AddInteger(constant), &[sum]),
        }
    }

    /// The address of the buffer's element `sum(terms)`, computed in the outermost scope that can.
    fn pointer(&mut self, id: BufferId, terms: &Terms) -> Register {
        let depth = terms.last().map_or(0, |(var, _)| self.depths[var.0 as usize]);
        if let Some(known) = self.scopes[depth].pointers.iter().find(|known| known.0 == id && *known.1 == *terms) {
            return known.2;
        }
        let buffer = self.kernel.buffer(id);
        let pointer = match (terms.split_last(), buffer.memory) {
            (None, Memory::Global { argument, .. }) => {
                self.integer_at(0, Op::Word(argument), &[self.parameters[Parameter::Arguments as usize]])
            }
            (None, Memory::Local { offset }) => {
                self.integer_at(0, Op::AddInteger(offset as i64), &[self.parameters[Parameter::Local as usize]])
            }
            (Some((&(var, coefficient), outer_terms)), _) => {
                let outer = self.pointer(id, outer_terms);
                let scale = coefficient * buffer.element.bytes() as i64;
                let stepped = self.scopes[depth].counter == Some(var);
                let pointer = self.integer_at(depth - usize::from(stepped), Op::Scale(scale), &[register(var), outer]);
                if stepped {
                    self.scopes[depth].steps.push(Instruction::new(Op::AddInteger(scale), Some(pointer), &[pointer]));
                }
                pointer
            }
        };
        self.scopes[depth].pointers.push((id, terms.into(), pointer));
        pointer
    }

    /// Lowers a load (with a `result`) or a store (with a `value`).
    fn access(&mut self, access: &Access, result: Option<Register>, value: Option<Register>) -> Result<(), Error> {
        let var = Var(result.or(value).expect("an access has a variable").0);
        // Integer vectors move bit for bit, as floats do.
        let element = match (self.kernel.type_of(var).scalar, self.kernel.buffer(access.buffer).element) {
            (Scalar::I32, Scalar::I32) => Scalar::F32,
            (_, element) => element,
        };
        let size = element.bytes() as i64;
        let mut operands = Registers::of([self.pointer(access.buffer, access.index.terms())].into_iter().chain(value));
        let mut skip = None;
        let lanes = match &access.mask {
            Mask::All => Lanes::All,
            Mask::First(count) => match count.as_constant() {
                Some(count) => Lanes::First(count.clamp(0, self.lanes as i64) as usize),
                None => {
                    let count = self.index(count);
                    let count = self.integer(Op::Index(IndexOp::Max, Some(0)), &[count]);
                    operands.push(self.integer(Op::Index(IndexOp::Min, Some(self.lanes as i64)), &[count]));
                    Lanes::Counted
                }
            },
            Mask::If(condition) => {
                if result.is_some() {
                    self.emit(Op::Constant(0.0), result, &[]);
                }
                skip = Some(self.jump_unless(condition));
                Lanes::All
            }
        };
        let place = Place { element, offset: access.index.constant() * size, stride: access.stride * size, lanes };
        if value.is_some() && !matches!(element, Scalar::F32 | Scalar::U8 | Scalar::I8 | Scalar::I16) {
            return Err(Error::Unsupported(format!("stores of {element}")));
        }
        self.emit(if result.is_some() { Op::Load(place) } else { Op::Store(place) }, result, &operands);
        if let Some(skip) = skip {
            self.emit(Op::Label(skip), None, &[]);
        }
        Ok(())
    }

    fn jump_unless(&mut self, condition: &Condition) -> Label {
        let label = self.program.label();
        for index in &condition.0 {
            let variable_part = self.index(&(index - index.constant()));
            self.emit(Op::JumpIfLess(label, Some(-index.constant())), None, &[variable_part]);
        }
        label
    }

    fn assign(&mut self, var: Var, value: &Expr) -> Result<(), Error> {
        let result = Some(register(var));
        let is_integer = self.kernel.type_of(var).scalar == Scalar::I32;
        let mut vector = |op, operands: &[Var]| {
            let operands = Registers::of(operands.iter().copied().map(register));
            self.code.push(Instruction { op, result, operands, temporaries: Registers::NONE });
        };
        match *value {
            Expr::Constant(value) => vector(Op::Constant(value), &[]),
            Expr::Copy(x) => vector(Op::Copy, &[x]),
            Expr::Binary(op, a, b) if is_integer => vector(Op::IntegerBinary(op), &[a, b]),
            Expr::AddPairProducts(a, b, c) => vector(Op::AddPairProducts, &[a, b, c]),
            Expr::AddQuadProducts(a, b, c) => vector(Op::AddQuadProducts, &[a, b, c]),
            Expr::Scale(x, factor) => vector(Op::ScaleLanes(factor), &[x]),
            Expr::ToFloat(x) => vector(Op::ToFloat, &[x]),
            Expr::Unary(op, x) => vector(Op::Unary(op), &[x]),
            Expr::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if self.never_nan[a.0 as usize] => {
                vector(Op::Clamp(op), &[a, b]);
            }
            Expr::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if self.never_nan[b.0 as usize] => {
                vector(Op::Clamp(op), &[b, a]);
            }
            Expr::Binary(op, a, b) => vector(Op::Binary(op), &[a, b]),
            Expr::Fma(a, b, c) => vector(Op::Fma, &[a, b, c]),
            Expr::Select { comparison, left, right, then, otherwise } => {
                vector(Op::Select(comparison), &[left, right, then, otherwise]);
            }
            Expr::AcrossLanes(op, x) => vector(Op::AcrossLanes(op), &[x]),
            Expr::Load(ref access) => return self.access(access, result, None),
            // Only a blend, in which each lane stays in its place.
            Expr::Lanes(ref lanes) if lanes.iter().enumerate().all(|(at, &(_, lane))| lane == at) => {
                let blended = self.program.register(Class::Vector);
                self.emit(Op::Copy, Some(blended), &[register(lanes[0].0)]);
                lanes[1..]
                    .iter()
                    .for_each(|&(from, lane)| self.emit(Op::Blend(lane), Some(blended), &[blended, register(from)]));
                self.emit(Op::Copy, result, &[blended]);
            }
            Expr::FromIndex(ref index) => {
                let integer = self.index(index);
                self.emit(Op::FromInteger, result, &[integer]);
            }
            Expr::Choose(ref condition, then, otherwise) => {
                let skip = self.jump_unless(condition);
                self.emit(Op::Copy, result, &[register(then)]);
                let end = self.otherwise(skip);
                self.emit(Op::Copy, result, &[register(otherwise)]);
                self.emit(Op::Label(end), None, &[]);
            }
            Expr::LoadIndex { buffer, ref index, bound } => {
                let (element, pointer) = (self.kernel.buffer(buffer).element, self.pointer(buffer, index.terms()));
                let loaded =
                    self.integer(Op::LoadInteger(element, index.constant() * element.bytes() as i64), &[pointer]);
                let raised = self.integer(Op::Index(IndexOp::Max, Some(-bound)), &[loaded]);
                self.emit(Op::Index(IndexOp::Min, Some(bound)), result, &[raised]);
            }
            Expr::Item => self.emit(Op::AddInteger(0), result, &[self.parameters[Parameter::Item as usize]]),
            Expr::Thread => self.emit(Op::Integer(0), result, &[]),
            Expr::Extent(number) => {
                let arguments = self.parameters[Parameter::Arguments as usize];
                self.emit(Op::Word(self.kernel.arguments() + number), result, &[arguments]);
            }
            Expr::Index(op, ref a, ref b) => {
                let mut operands = vec![self.index(a)];
                operands.extend(b.as_constant().is_none().then(|| self.index(b)));
                self.emit(Op::Index(op, b.as_constant()), result, &operands);
            }
            ref other => return Err(Error::Unsupported(format!("{other:?}"))),
        }
        Ok(())
    }

    fn body(&mut self, body: &[Stmt]) -> Result<(), Error> {
        body.iter().try_for_each(|statement| self.statement(statement))
    }

    fn nested(&mut self, entry: usize, counter: Option<Var>, body: &[Stmt]) -> Result<(), Error> {
        self.scopes.push(Scope { entry, counter, ..Scope::default() });
        self.body(body)?;
        self.code.extend(self.scopes.pop().expect("pushed above").steps);
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Result<(), Error> {
        match statement {
            Stmt::Let(var, value) => {
                self.depths[var.0 as usize] = self.depth();
                self.assign(*var, value)?;
            }
            Stmt::Set(var, value) => self.assign(*var, value)?,
            Stmt::Store(access, value) => self.access(access, None, Some(register(*value)))?,
            Stmt::Prefetch(buffer, index) => {
                let pointer = self.pointer(*buffer, index.terms());
                let offset = index.constant() * self.kernel.buffer(*buffer).element.bytes() as i64;
                self.emit(Op::Prefetch(offset), None, &[pointer]);
            }
            Stmt::For { counter, start, end, body } => self.for_loop(*counter, start, end, body)?,
            Stmt::If { condition, then, otherwise } => {
                // Pointers that the branches set up out here must come before the jump.
                let (entry, mut skip) = (self.code.len(), self.jump_unless(condition));
                self.nested(entry, None, then)?;
                if !otherwise.is_empty() {
                    skip = self.otherwise(skip);
                    self.nested(entry, None, otherwise)?;
                }
                self.emit(Op::Label(skip), None, &[]);
            }
            // A work item has one thread.
            Stmt::Barrier => {}
            other => return Err(Error::Unsupported(format!("{other:?}"))),
        }
        Ok(())
    }

    /// Ends a first branch and starts the one that `skip` leads to. Gives the label for the end of both.
    fn otherwise(&mut self, skip: Label) -> Label {
        let end = self.program.label();
        self.emit(Op::Jump(end), None, &[]);
        self.emit(Op::Label(skip), None, &[]);
        end
    }

    fn for_loop(&mut self, counter: Var, start: &Index, end: &Index, body: &[Stmt]) -> Result<(), Error> {
        let mut compared = vec![register(counter)];
        compared.extend(end.as_constant().is_none().then(|| self.index(end)));
        let first = self.index(start);
        self.emit(Op::AddInteger(0), Some(register(counter)), &[first]);
        self.depths[counter.0 as usize] = self.depth() + 1;
        let (entry, trips) = (self.code.len(), end - start);
        let skip = trips.as_constant().is_none_or(|trips| trips < 1).then(|| self.jump_unless(&trips.at_least(1)));
        let head = self.program.label();
        self.emit(Op::LoopHead(head), None, &[]);
        self.nested(entry, Some(counter), body)?;
        self.emit(Op::AddInteger(1), Some(register(counter)), &[register(counter)]);
        self.emit(Op::JumpIfLess(head, end.as_constant()), None, &compared);
        if let Some(skip) = skip {
            self.emit(Op::Label(skip), None, &[]);
        }
        Ok(())
    }
}
