//! The bits of integers, and of any element.

use smallvec::smallvec;

use super::arithmetic::binary;
use crate::dtype::{Category, DType};
use crate::error::{Result, ensure};
use crate::graph::{self, CheckSet, Op, Primitive, Reinterpret, ResultSpec};
use crate::layout::{Layout, Shape, check_shape};
use crate::tensor::args::Operand;
use crate::tensor::{Tensor, op, promote};

impl Tensor {
    /// `self & other`, for integers and `bool`.
    #[track_caller]
    pub fn bitwise_and(&self, other: impl Operand) -> Result<Tensor> {
        op("bitwise_and", || self.on_bits(Primitive::BitAnd, other))
    }

    /// `self | other`, for integers and `bool`.
    #[track_caller]
    pub fn bitwise_or(&self, other: impl Operand) -> Result<Tensor> {
        op("bitwise_or", || self.on_bits(Primitive::BitOr, other))
    }

    /// `self ^ other`, for integers and `bool`.
    #[track_caller]
    pub fn bitwise_xor(&self, other: impl Operand) -> Result<Tensor> {
        op("bitwise_xor", || self.on_bits(Primitive::BitXor, other))
    }

    /// Each integer or `bool`, with all of its bits flipped.
    #[track_caller]
    pub fn bitwise_not(&self) -> Result<Tensor> {
        op("bitwise_not", || if self.dtype() == DType::Bool { self.logical_not() } else { self.bitwise_xor(-1) })
    }

    /// `self << count`, for integers. A count that is negative or too large gives 0.
    #[track_caller]
    pub fn bitwise_left_shift(&self, count: impl Operand) -> Result<Tensor> {
        op("bitwise_left_shift", || self.on_bits(Primitive::ShiftLeft, count))
    }

    /// `self >> count`, for integers, which keeps the sign. A count that is negative or too large leaves only that.
    #[track_caller]
    pub fn bitwise_right_shift(&self, count: impl Operand) -> Result<Tensor> {
        op("bitwise_right_shift", || self.on_bits(Primitive::ShiftRight, count))
    }

    /// A copy of this tensor's bytes, as elements of `dtype`: PyTorch's `view(dtype)`. If those have another size, the last
    /// dimension grows or shrinks to match. No gradient flows through it.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([1.0], &device)?;
    /// assert_eq!(x.bitcast(DType::I32)?.to_vec::<i32>()?, [0x3f80_0000]);
    /// assert_eq!(x.bitcast(DType::U8)?.to_vec::<u8>()?, [0, 0, 0x80, 0x3f]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn bitcast(&self, dtype: DType) -> Result<Tensor> {
        op("bitcast", || {
            let (from, mut shape) = (self.dtype(), Shape::from_slice(self.shape()));
            let bytes = shape.last().unwrap_or(&1) * from.size();
            ensure!(!shape.is_empty() || bytes == dtype.size(), "a scalar of {from} has no dimension to hold {dtype}");
            ensure!(
                bytes.is_multiple_of(dtype.size()),
                "the rows of {from} {shape:?} have {bytes} bytes, which don't make a row of {dtype}"
            );
            shape.last_mut().into_iter().for_each(|size| *size = bytes / dtype.size());
            check_shape(&shape)?;
            match dtype {
                _ if self.numel() == 0 => Tensor::zeros(&shape, (self.device(), dtype)),
                DType::Bool => self.bitcast(DType::U8)?.ne(0),
                _ => {
                    let whole = graph::Operand::Read(self.cast(from)?.value(), Layout::dense(&[self.numel()]));
                    let (device, result) = (self.device(), [ResultSpec { number: 0, shape: shape.clone(), dtype }]);
                    let call = device.record_call(Op::Reinterpret(Reinterpret), smallvec![whole], &result)?;
                    Ok(Tensor::from_value(device, call.result(&result[0], CheckSet::default()), &shape))
                }
            }
        })
    }

    fn on_bits(&self, primitive: Primitive, other: impl Operand) -> Result<Tensor> {
        let other = other.input()?;
        let dtype = promote(self.into(), (&other).into());
        let is_shift = matches!(primitive, Primitive::ShiftLeft | Primitive::ShiftRight);
        ensure!(
            dtype.category() == Category::Integer || dtype == DType::Bool && !is_shift,
            "it is defined for integers, and its operands come to {dtype}"
        );
        binary(primitive, self, &other)
    }
}

in_place! {
    bitwise_and_ = bitwise_and(other: impl Operand);
    bitwise_or_ = bitwise_or(other: impl Operand);
    bitwise_xor_ = bitwise_xor(other: impl Operand);
    bitwise_not_ = bitwise_not();
    bitwise_left_shift_ = bitwise_left_shift(count: impl Operand);
    bitwise_right_shift_ = bitwise_right_shift(count: impl Operand);
}
