//! Unrecorded elementwise primitives, with broadcasting and type promotion.

use smallvec::{SmallVec, smallvec};

use super::Tensor;
use super::args::sealed::Input;
use crate::dtype::{DType, Scalar};
use crate::error::{Result, invalid};
use crate::executor::Device;
use crate::graph::{Function, Op, Operand, Primitive};
use crate::layout::{Layout, broadcast_shapes, copied};

/// An argument of an elementwise primitive.
#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    /// Converted to the type of the computation.
    Tensor(&'a Tensor),
    Scalar(Scalar),
    /// A tensor that keeps its own type, such as a condition.
    Raw(&'a Tensor),
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Arg::Tensor(tensor)
    }
}

impl<'a> From<&'a Input> for Arg<'a> {
    fn from(input: &'a Input) -> Self {
        match input {
            Input::Tensor(tensor) => Arg::Tensor(tensor),
            Input::Scalar(scalar) => Arg::Scalar(*scalar),
        }
    }
}

impl<'a> Arg<'a> {
    fn tensor(&self) -> Option<&'a Tensor> {
        match *self {
            Arg::Tensor(tensor) | Arg::Raw(tensor) => Some(tensor),
            Arg::Scalar(_) => None,
        }
    }
}

/// The dtype of arithmetic on two arguments. As in PyTorch, a number or a tensor without dimensions widens a tensor that
/// has some only to a wider kind of number.
pub(crate) fn promote(a: Arg<'_>, b: Arg<'_>) -> DType {
    let ranked = |arg| match arg {
        Arg::Scalar(scalar) => (0, scalar.dtype()),
        Arg::Tensor(tensor) | Arg::Raw(tensor) => (1 + usize::from(tensor.ndim() > 0), tensor.dtype()),
    };
    let (a, b) = (ranked(a), ranked(b));
    let (strong, weak) = if a.0 >= b.0 { (a, b) } else { (b, a) };
    // Indices that are `i64` in PyTorch are `i32` here, and so must widen to meet a hash's large prime.
    let is_too_large = (strong.1, weak) == (DType::I32, (0, DType::I64));
    if is_too_large || strong.0 == weak.0 || weak.1.category() > strong.1.category() {
        strong.1.promote(weak.1)
    } else {
        strong.1
    }
}

/// Applies `primitive` to broadcast arguments, converted to `compute`, giving `dtype`.
pub(crate) fn map(primitive: Primitive, args: &[Arg<'_>], compute: DType, dtype: DType) -> Result<Tensor> {
    let mut tensors = args.iter().filter_map(Arg::tensor);
    let first = tensors.next().ok_or_else(|| invalid!("at least one operand must be a tensor"))?;
    let mut shape = copied(first.shape());
    for tensor in tensors {
        first.check_same_device(tensor)?;
        if !shape.iter().eq(tensor.shape()) {
            shape = broadcast_shapes(&shape, tensor.shape())?;
        }
    }
    let mut operands = SmallVec::new();
    for arg in args {
        match *arg {
            Arg::Scalar(scalar) => operands.push(scalar_operand(scalar, compute.wide(), first.device(), &shape)?),
            Arg::Tensor(tensor) if tensor.dtype().wide() != compute.wide() => {
                operands.push(tensor.cast(compute)?.broadcast_operand(&shape)?)
            }
            Arg::Tensor(tensor) | Arg::Raw(tensor) => operands.push(tensor.broadcast_operand(&shape)?),
        }
    }
    Tensor::generate(first.device(), Function::Apply(primitive), operands, &shape, dtype)
}

pub(super) fn scalar_bits(scalar: Scalar, dtype: DType) -> Result<u64> {
    scalar.bits(dtype).ok_or_else(|| invalid!("{scalar} doesn't fit in {dtype}"))
}

/// A number as an operand of `shape`. A kernel's arguments are words, so an `i64` is joined from two.
pub(super) fn scalar_operand(scalar: Scalar, dtype: DType, device: &Device, shape: &[usize]) -> Result<Operand> {
    let bits = scalar_bits(scalar, dtype)?;
    if dtype != DType::I64 {
        return Ok(Operand::Scalar(bits as u32, dtype.wide()));
    }
    let words = [bits, bits >> 32].map(|word| Operand::Scalar(word as u32, DType::I32));
    Tensor::generate(device, Function::Apply(Primitive::JoinWords), words.into(), &[], dtype)?.broadcast_operand(shape)
}

impl Tensor {
    #[inline]
    pub(crate) fn generate(
        device: &Device,
        function: Function,
        operands: SmallVec<[Operand; 2]>,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Tensor> {
        Ok(Tensor::from_value(device, device.record(Op::Map(function), shape, dtype, operands)?, shape))
    }

    /// The position that `layout` gives each element.
    pub(crate) fn positions(device: &Device, layout: Layout) -> Result<Tensor> {
        let shape = layout.shape.clone();
        Tensor::generate(device, Function::Cast, smallvec![Operand::Position(layout)], &shape, DType::I32)
    }

    /// Applies `primitive` to each element.
    pub(crate) fn map(&self, primitive: Primitive, dtype: DType) -> Result<Tensor> {
        map(primitive, &[self.into()], dtype, dtype)
    }

    /// An unrecorded, row-major copy as `dtype`. A value never changes, so a copy of a whole one shares it.
    pub(crate) fn cast(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() && self.layout().is_whole(self.storage().len()) {
            return Ok(Tensor::from_value(self.device(), self.value(), self.shape()));
        }
        self.apply(Op::Map(Function::Cast), &[], self.shape(), dtype)
    }

    #[inline(always)]
    pub(super) fn broadcast_operand(&self, shape: &[usize]) -> Result<Operand> {
        let layout = self.layout().broadcast(shape);
        Ok(Operand::Read(
            self.value(),
            layout.ok_or_else(|| invalid!("{:?} doesn't broadcast to {shape:?}", self.shape()))?,
        ))
    }
}
