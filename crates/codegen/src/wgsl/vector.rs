//! Arithmetic on vectors, which is done lane by lane.

use rtvm_kir::{BinaryOp, Comparison, Expr, Scalar, Type, UnaryOp, Var};

use super::{Emitter, Function};
use crate::Error;
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, WHOLE};
use crate::lanes::fold_halves;
use crate::pool::intern;

impl Emitter<'_> {
    /// An expression for each lane.
    pub(super) fn vector(&mut self, expr: &Expr, ty: Type) -> Result<Vec<String>, Error> {
        let value = match *expr {
            Expr::Load(ref access) => return self.load(access, ty),
            Expr::Constant(_) if ty.scalar == Scalar::I32 => "i32(0)".into(),
            Expr::Constant(number) => {
                let constant = self.constant(number);
                self.convert(constant, Scalar::F32, ty.scalar)
            }
            Expr::FromIndex(ref index) => {
                let number = format!("f32({})", self.index(index)?);
                self.convert(number, Scalar::F32, ty.scalar)
            }
            Expr::AcrossLanes(op, x) if ty.scalar == Scalar::F32 => {
                let whole = fold_halves(self.lanes[x.0 as usize].clone(), |low, high| {
                    let combined = self.binary(op, low, high);
                    self.declare("let", &combined)
                });
                self.declare("let", &whole)
            }
            _ => return (0..ty.lanes).map(|lane| self.lane(expr, ty.scalar, lane)).collect(),
        };
        Ok(vec![value; ty.lanes])
    }

    fn constant(&mut self, number: f32) -> String {
        let bits = number.to_bits();
        if !number.is_normal() && bits != 0 {
            self.functions.insert(Function::FromBits);
        }
        format!("c{}", intern(&mut self.constants, bits))
    }

    /// The lane of a variable of one type, as the lane of a variable of another.
    pub(super) fn convert(&mut self, lane: String, from: Scalar, to: Scalar) -> String {
        match to {
            _ if from == to => lane,
            Scalar::I32 => format!("i32({lane})"),
            Scalar::F16 => self.call(Function::RoundToF16, &lane),
            Scalar::Bf16 => self.call(Function::RoundToBf16, &lane),
            _ => lane,
        }
    }

    fn lane(&mut self, expr: &Expr, scalar: Scalar, lane: usize) -> Result<String, Error> {
        let of = |emitter: &Self, var: Var| emitter.lanes[var.0 as usize][lane].clone();
        Ok(match *expr {
            Expr::Copy(x) => of(self, x),
            Expr::Lanes(ref lanes) => {
                let (source, at) = lanes[lane];
                self.convert(self.lanes[source.0 as usize][at].clone(), self.kernel.type_of(source).scalar, scalar)
            }
            Expr::Choose(ref condition, then, otherwise) => {
                let holds = self.condition(condition)?.unwrap_or("true".into());
                format!("select({}, {}, {holds})", of(self, otherwise), of(self, then))
            }
            Expr::Shuffle { value, distance } => self.shuffle(&of(self, value), scalar, distance),
            Expr::Binary(op, a, b) if scalar == Scalar::I32 => self.binary(op, &of(self, a), &of(self, b)),
            Expr::Fma(a, b, c) if scalar == Scalar::I32 => {
                format!("{} * {} + {}", of(self, a), of(self, b), of(self, c))
            }
            _ if scalar != Scalar::F32 => return Err(Error::Unsupported(format!("{expr:?} on {scalar}"))),
            Expr::ToFloat(x) => format!("f32({})", of(self, x)),
            Expr::Unary(op, x) => unary(op, &of(self, x)),
            Expr::Binary(op, a, b) => self.binary(op, &of(self, a), &of(self, b)),
            Expr::Fma(a, b, c) => format!("fma({}, {}, {})", of(self, a), of(self, b), of(self, c)),
            Expr::Exp2(x) => format!("exp2({})", of(self, x)),
            Expr::Select { comparison, left, right, then, otherwise } => {
                let sign = match comparison {
                    Comparison::Less => "<",
                    Comparison::LessOrEqual => "<=",
                    Comparison::Equal => "==",
                };
                let (left, right) = (of(self, left), of(self, right));
                let ordered: String = [&left, &right]
                    .into_iter()
                    .filter_map(|x| self.is_nan(x))
                    .map(|test| format!(" & !{test}"))
                    .collect();
                format!("select({}, {}, ({left} {sign} {right}){ordered})", of(self, otherwise), of(self, then))
            }
            _ => return Err(Error::Unsupported(format!("{expr:?}"))),
        })
    }

    /// The test, unless the lane is a constant that is a number.
    fn is_nan(&mut self, lane: &str) -> Option<String> {
        let constant = lane.strip_prefix('c').and_then(|number| self.constants.get(number.parse::<usize>().ok()?));
        constant.is_none_or(|&bits| f32::from_bits(bits).is_nan()).then(|| self.call(Function::IsNan, lane))
    }

    fn binary(&mut self, op: BinaryOp, a: &str, b: &str) -> String {
        let extreme = match op {
            BinaryOp::Add => return format!("{a} + {b}"),
            BinaryOp::Sub => return format!("{a} - {b}"),
            BinaryOp::Mul => return format!("{a} * {b}"),
            BinaryOp::Div => return format!("{a} / {b}"),
            BinaryOp::Min => format!("min({a}, {b})"),
            BinaryOp::Max => format!("max({a}, {b})"),
        };
        [a, b].into_iter().fold(extreme, |value, x| match self.is_nan(x) {
            Some(test) => format!("select({value}, {x}, {test})"),
            None => value,
        })
    }

    /// Within a subgroup where that reaches so far, which an adapter may not tell until it compiles the shader.
    fn shuffle(&mut self, lane: &str, scalar: Scalar, distance: usize) -> String {
        let ty = if scalar == Scalar::I32 { "i32" } else { "f32" };
        let near = format!("subgroupShuffleXor({lane}, {distance}u)");
        let far =
            format!("bitcast<{ty}>({}_exchange(bitcast<u32>({lane}), thread, thread ^ {distance}u))", self.kernel.name);
        let [least, most] = self.adapter.subgroup_sizes;
        self.uses_subgroups |= distance < most;
        self.exchanges |= distance >= least;
        if distance < least || distance >= most {
            return self.declare("let", if distance < least { &near } else { &far });
        }
        let name = self.declare("var", lane);
        self.line(format_args!("if subgroup > {distance}u {{ {name} = {near}; }} else {{ {name} = {far}; }}"));
        name
    }
}

fn unary(op: UnaryOp, x: &str) -> String {
    match op {
        UnaryOp::Neg => format!("-({x})"),
        UnaryOp::Abs => format!("abs({x})"),
        UnaryOp::Sqrt => format!("sqrt({x})"),
        UnaryOp::Floor => format!("floor({x})"),
        UnaryOp::Ceil => format!("ceil({x})"),
        UnaryOp::Round => format!("round({x})"),
        UnaryOp::Exponent => format!("f32(bitcast<u32>({x}) >> {MANTISSA_BITS}u) - {EXPONENT_BIAS}.0"),
        // The sum has the biased exponent in its lowest bits, which spares a conversion.
        UnaryOp::PowerOfTwo => {
            format!("bitcast<f32>(bitcast<u32>({x} + {:?}) << {MANTISSA_BITS}u)", WHOLE + EXPONENT_BIAS as f32)
        }
    }
}
