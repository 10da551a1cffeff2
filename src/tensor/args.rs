//! The conversions that let ops take their arguments in several forms. All of these traits are sealed.

use std::ops::RangeFull;

use smallvec::{SmallVec, smallvec};

use self::sealed::Input;
use super::Tensor;
use crate::dtype::Scalar;
use crate::error::{Result, ensure};
use crate::layout::{Shape, resolve_dims};

/// The other side of an elementwise op: a tensor, a reference to one, a `Result<Tensor>`, or a number.
pub trait Operand: sealed::Operand {}

/// A list of sizes or dimensions that may be negative: an array, slice or vector of integers, or `()` for none.
pub trait Ints: sealed::Ints {}

/// The dimensions that a reduction removes: one, a list of them, or `..` for all. Wrap them in [`keepdim`] to keep each
/// with size 1.
pub trait Dims: sealed::Dims {}

/// A size for each spatial dimension, or one size for all of them.
pub trait PerDim: sealed::PerDim {}

/// See [`keepdim`].
#[derive(Clone, Copy, Debug)]
pub struct KeepDim<D>(D);

/// Makes a reduction keep the reduced dimensions, with size 1: `x.sum(keepdim(-1))`.
pub fn keepdim<D: Dims>(dims: D) -> KeepDim<D> {
    KeepDim(dims)
}

pub(crate) mod sealed {
    use super::*;

    pub enum Input {
        Tensor(Tensor),
        Scalar(Scalar),
    }

    pub trait Operand {
        fn input(self) -> Result<Input>;
    }

    pub trait Int: Copy {
        fn get(self) -> isize;
    }

    pub trait Ints {
        fn ints(&self) -> SmallVec<[isize; 4]>;
    }

    pub trait Dims {
        /// The dimensions, or `None` for all, and whether to keep them.
        fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool);
    }

    pub trait PerDim {
        fn sizes(&self) -> SmallVec<[usize; 4]>;
    }
}

impl<T: sealed::Operand> Operand for T {}
impl<T: sealed::Ints> Ints for T {}
impl<T: sealed::Dims> Dims for T {}
impl<T: sealed::PerDim> PerDim for T {}

impl<T: Into<Scalar>> sealed::Operand for T {
    fn input(self) -> Result<Input> {
        Ok(Input::Scalar(self.into()))
    }
}

impl sealed::Operand for Tensor {
    fn input(self) -> Result<Input> {
        Ok(Input::Tensor(self))
    }
}

impl sealed::Operand for &Tensor {
    fn input(self) -> Result<Input> {
        Ok(Input::Tensor(self.clone()))
    }
}

impl sealed::Operand for Result<Tensor> {
    fn input(self) -> Result<Input> {
        self.map(Input::Tensor)
    }
}

impl sealed::Operand for &Input {
    fn input(self) -> Result<Input> {
        Ok(match self {
            Input::Tensor(tensor) => Input::Tensor(tensor.clone()),
            Input::Scalar(scalar) => Input::Scalar(*scalar),
        })
    }
}

impl Input {
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match self {
            Input::Tensor(tensor) => Some(tensor),
            Input::Scalar(_) => None,
        }
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl sealed::Int for $int {
            fn get(self) -> isize {
                isize::try_from(self).unwrap_or(isize::MAX)
            }
        }

        impl sealed::Dims for $int {
            fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
                (Some(smallvec![sealed::Int::get(*self)]), false)
            }
        }
    )*};
}

integers!(i32, i64, isize, usize);

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<T: sealed::Int, $($generics)*> sealed::Ints for $list {
            fn ints(&self) -> SmallVec<[isize; 4]> {
                self.iter().map(|int| int.get()).collect()
            }
        }

        impl<T: sealed::Int, $($generics)*> sealed::Dims for $list {
            fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
                (Some(sealed::Ints::ints(self)), false)
            }
        }
    )*};
}

lists!([const N: usize] [T; N], [const N: usize] &[T; N], [] &[T], [] Vec<T>, [] &Vec<T>);

impl sealed::Ints for () {
    fn ints(&self) -> SmallVec<[isize; 4]> {
        SmallVec::new()
    }
}

impl sealed::Dims for RangeFull {
    fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
        (None, false)
    }
}

impl<D: Dims> sealed::Dims for KeepDim<D> {
    fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
        (self.0.list().0, true)
    }
}

impl sealed::PerDim for usize {
    fn sizes(&self) -> Shape {
        smallvec![*self]
    }
}

impl<const N: usize> sealed::PerDim for [usize; N] {
    fn sizes(&self) -> Shape {
        Shape::from_slice(self)
    }
}

impl sealed::PerDim for &[usize] {
    fn sizes(&self) -> Shape {
        Shape::from_slice(self)
    }
}

/// One of `sizes` for each of `count` dimensions.
pub(crate) fn per_dim<T: Copy + std::fmt::Debug>(what: &str, sizes: &[T], count: usize) -> Result<SmallVec<[T; 4]>> {
    ensure!(
        sizes.len() == 1 || sizes.len() == count,
        "{what} {sizes:?} should be one number, or one for each of {count} dimensions"
    );
    Ok(sizes.iter().copied().cycle().take(count).collect())
}

/// The dimensions of one tensor that a reduction removes.
#[derive(Clone)]
pub(crate) struct Reduced {
    /// In ascending order.
    pub dims: Shape,
    pub keep: bool,
    pub input: Shape,
}

impl Reduced {
    pub fn new(dims: &impl Dims, shape: &[usize]) -> Result<Reduced> {
        let (list, keep) = dims.list();
        let mut dims = match list {
            // As in PyTorch, a scalar has one dimension to name, and an empty list stands for all.
            Some(list) if shape.is_empty() => resolve_dims(&list, &[1]).map(|_| Shape::new())?,
            Some(list) if !list.is_empty() => resolve_dims(&list, shape)?,
            _ => (0..shape.len()).collect(),
        };
        dims.sort_unstable();
        Ok(Reduced { dims, keep, input: Shape::from_slice(shape) })
    }

    /// The elements that make up one result.
    pub fn count(&self) -> usize {
        self.dims.iter().map(|&dim| self.input[dim]).product()
    }

    pub fn kept(&self) -> Reduced {
        Reduced { keep: true, ..self.clone() }
    }

    pub fn shape(&self) -> Shape {
        let size =
            |(dim, &size): (usize, &usize)| if self.dims.contains(&dim) { self.keep.then_some(1) } else { Some(size) };
        self.input.iter().enumerate().filter_map(size).collect()
    }

    /// A result, or its gradient, in a shape that broadcasts against the input.
    pub fn restore(&self, result: &Tensor) -> Result<Tensor> {
        result.reshape(&self.kept().shape()[..])
    }
}

impl sealed::Dims for &Reduced {
    fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
        (Some(sealed::Ints::ints(&&self.dims[..])), self.keep)
    }
}
