//! `+`, `-`, `*` and `/`. One side is a tensor, and the result is a `Result`, so an expression needs one `?`.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::error::Result;
use crate::tensor::args::Operand;
use crate::tensor::{Tensor, op};

macro_rules! operator {
    ($trait:ident, $method:ident, $reversed:expr) => {
        operator!($trait, $method, $reversed, Tensor);
        operator!($trait, $method, $reversed, &Tensor);
    };
    ($trait:ident, $method:ident, $reversed:expr, $tensor:ty) => {
        // The operands move into the op, so that a temporary's buffer is free for the result.
        impl<T: Operand> $trait<T> for $tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: T) -> Result<Tensor> {
                op(stringify!($method), move || Tensor::$method(&self, other))
            }
        }

        impl $trait<$tensor> for Result<Tensor> {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: $tensor) -> Result<Tensor> {
                op(stringify!($method), move || Tensor::$method(&self?, other))
            }
        }

        impl $trait<$tensor> for f64 {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, tensor: $tensor) -> Result<Tensor> {
                let reversed: fn(&Tensor, f64) -> Result<Tensor> = $reversed;
                op(stringify!($method), move || reversed(&tensor, self))
            }
        }
    };
}

operator!(Add, add, |tensor, number| Tensor::add(tensor, number));
operator!(Sub, sub, |tensor, number| tensor.rsub(number));
operator!(Mul, mul, |tensor, number| Tensor::mul(tensor, number));
operator!(Div, div, |tensor, number| tensor.reciprocal()? * number);

impl Neg for Tensor {
    type Output = Result<Tensor>;

    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        op("neg", move || Tensor::neg(&self))
    }
}

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}
