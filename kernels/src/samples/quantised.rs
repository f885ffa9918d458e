//! Sample tasks over 8-bit tensors.

use rand::Rng;
use rtvm_ir::{BinaryOp, Cast, DType, Op, Operand, Precision, Tensor, UnaryOp, ValueId};

use super::{Family, Sampler};

impl Sampler {
    /// One of the contractions, on integers.
    pub(super) fn integer_contraction(&mut self) -> rtvm_ir::Result<ValueId> {
        let families: [Family; 7] = [
            Sampler::few_rows,
            Sampler::convolution,
            Sampler::square_convolution,
            Sampler::square_convolution,
            Sampler::pointwise,
            Sampler::grouped,
            Sampler::product,
        ];
        self.quantise_all();
        let sums = self.one_of(&families)(self)?;
        if self.random.random_ratio(1, 5) {
            return Ok(sums);
        }
        let sums = self.add(Cast { to: DType::F32 }, &[sums])?;
        let scaled = self.with_number(BinaryOp::Mul, sums, 1.0 / 1024.0)?;
        if self.random.random() { Ok(scaled) } else { self.requantised(scaled) }
    }

    /// A residual sum from bytes to bytes.
    pub(super) fn integer_sum(&mut self) -> rtvm_ir::Result<ValueId> {
        self.quantise_all();
        let shape = self.shape();
        let [left, right] = [(); 2].map(|()| self.bytes(&shape));
        let (left, right) = (self.add(Cast { to: DType::F32 }, &[left])?, self.add(Cast { to: DType::F32 }, &[right])?);
        let left = self.with_number(BinaryOp::Mul, left, -0.75)?;
        let sum = self.add(BinaryOp::Add, &[left, right])?;
        self.requantised(sum)
    }

    fn quantise_all(&mut self) {
        (self.quantised, self.precision, self.storages) = (true, Precision::Fp32, vec![DType::F32]);
    }

    pub(super) fn bytes(&mut self, shape: &[usize]) -> ValueId {
        let storage = self.one_of(&[DType::U8, DType::I8]);
        let operand = Operand { storage, ..self.operand(shape) };
        self.input_of(storage, shape, operand)
    }

    pub(super) fn integer_weights(&mut self, shape: &[usize], constant: bool) -> ValueId {
        let dtype = self.one_of(&[DType::I8, DType::I8, DType::I8, DType::I16]);
        let narrow = constant && dtype == DType::I8 && self.random.random_ratio(2, 3);
        self.input_of(dtype, shape, Operand { constant, narrow, ..Operand::plain(dtype) })
    }

    /// Adds a contraction, with a zero point if its operands are integers.
    pub(super) fn contract(&mut self, op: impl Into<Op>, x: ValueId, w: ValueId) -> rtvm_ir::Result<ValueId> {
        let zero_point = match self.graph.ty(x).dtype {
            DType::F32 => return self.add(op, &[x, w]),
            dtype if self.random.random_ratio(1, 3) => self.input_of(dtype, &[], Operand::plain(dtype)),
            DType::U8 => {
                let zero_point = self.one_of(&[0u8, 0, 131, 255]);
                self.graph.add_constant("zero", Tensor::scalar(zero_point))
            }
            _ => {
                let zero_point = self.one_of(&[0i8, -128, 17]);
                self.graph.add_constant("zero", Tensor::scalar(zero_point))
            }
        };
        self.add(op, &[x, w, zero_point])
    }

    fn with_number(&mut self, op: BinaryOp, value: ValueId, number: f32) -> rtvm_ir::Result<ValueId> {
        let number = self.graph.add_constant("c", Tensor::scalar(number));
        self.add(op, &[value, number])
    }

    fn requantised(&mut self, value: ValueId) -> rtvm_ir::Result<ValueId> {
        let value = if self.random.random() { self.add(UnaryOp::Round, &[value])? } else { value };
        let to = self.one_of(&[DType::U8, DType::U8, DType::I8, DType::I16]);
        self.add(Cast { to }, &[value])
    }
}
