//! The conversions that let ops take their arguments in several forms. All of these traits are sealed.

use std::ops::RangeFull;

use smallvec::{SmallVec, smallvec};

use self::sealed::Input;
use super::Tensor;
use crate::dtype::Scalar;
use crate::error::{Result, ensure};
use crate::layout::Shape;

/// The other side of an elementwise op: a tensor, a reference to one, a `Result<Tensor>`, or a number.
pub trait Operand: sealed::IntoInput {}

/// A list of tensors: one `&Tensor`, or an array, slice, vector or iterator of tensors, references or `Result<Tensor>`s.
///
/// ```
/// # use rushlight::prelude::*;
/// let x = Tensor::ones([2], &Device::new()?)?;
/// assert_eq!(Tensor::cat([&x, &x], 0)?.shape(), [4]);
/// assert_eq!(Tensor::stack((1..4).map(|n| x.pow(n)), 0)?.shape(), [3, 2]);
/// # Ok::<(), Error>(())
/// ```
pub trait Tensors: sealed::Tensors {}

/// A position or a bound, which may be negative: an `i32`, `i64`, `isize` or `usize`.
pub trait Int: sealed::Int {}

/// Sizes or dimensions that may be negative: one integer, an array, slice or vector of them, or a tuple.
///
/// A tuple can mix types, so a `usize` can stand beside -1.
///
/// ```
/// # use rushlight::prelude::*;
/// let x = Tensor::zeros([2, 3, 4], &Device::new()?)?;
/// let batch = x.size(0)?;
/// assert_eq!(x.view((batch, -1))?.shape(), [2, 12]);
/// assert_eq!(x.view(-1)?.shape(), [24]);
/// # Ok::<(), Error>(())
/// ```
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

    #[diagnostic::on_unimplemented(note = "an operand is a tensor, a reference to one, a `Result<Tensor>` or a number")]
    pub trait IntoInput {
        fn input(self) -> Result<Input>;
    }

    #[diagnostic::on_unimplemented(note = "pass `&tensor`, or an array, slice, vector or iterator of tensors")]
    pub trait Tensors {
        /// Call this before the op starts: an iterator may run ops of its own.
        fn tensors(self) -> Result<Vec<Tensor>>;
    }

    #[diagnostic::on_unimplemented(note = "a list of tensors holds tensors, references to them or `Result<Tensor>`s")]
    pub trait Listed {
        fn tensor(self) -> Result<Tensor>;
    }

    #[diagnostic::on_unimplemented(note = "pass an `i32`, `i64`, `isize` or `usize`")]
    pub trait Int: Copy {
        fn wide(self) -> i64;

        fn get(self) -> isize {
            self.wide().clamp(isize::MIN as i64, isize::MAX as i64) as isize
        }
    }

    #[diagnostic::on_unimplemented(note = "pass an integer, or an array, slice, vector or tuple of them")]
    pub trait Ints {
        fn ints(&self) -> SmallVec<[isize; 4]>;
    }

    #[diagnostic::on_unimplemented(note = "pass a dimension, a list of them, `..` for all, or `keepdim(dims)`")]
    pub trait Dims {
        /// The dimensions, or `None` for all, and whether to keep them.
        fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool);
    }

    #[diagnostic::on_unimplemented(note = "pass a `usize`, or an array with one for each spatial dimension")]
    pub trait PerDim {
        fn sizes(&self) -> SmallVec<[usize; 4]>;
    }
}

impl<T: sealed::IntoInput> Operand for T {}
impl<T: sealed::Tensors> Tensors for T {}
impl<T: sealed::Int> Int for T {}
impl<T: sealed::Ints> Ints for T {}
impl<T: sealed::Dims> Dims for T {}
impl<T: sealed::PerDim> PerDim for T {}

impl<T: Into<Scalar>> sealed::IntoInput for T {
    fn input(self) -> Result<Input> {
        Ok(Input::Scalar(self.into()))
    }
}

impl sealed::IntoInput for Tensor {
    fn input(self) -> Result<Input> {
        Ok(Input::Tensor(self))
    }
}

impl sealed::IntoInput for &Tensor {
    fn input(self) -> Result<Input> {
        Ok(Input::Tensor(self.clone()))
    }
}

impl sealed::IntoInput for Result<Tensor> {
    fn input(self) -> Result<Input> {
        self.map(Input::Tensor)
    }
}

impl sealed::IntoInput for &Input {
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

impl sealed::Tensors for &Tensor {
    fn tensors(self) -> Result<Vec<Tensor>> {
        Ok(vec![self.clone()])
    }
}

impl<T: IntoIterator<Item: sealed::Listed>> sealed::Tensors for T {
    fn tensors(self) -> Result<Vec<Tensor>> {
        self.into_iter().map(sealed::Listed::tensor).collect()
    }
}

impl sealed::Listed for Tensor {
    fn tensor(self) -> Result<Tensor> {
        Ok(self)
    }
}

impl<T: sealed::Listed + Clone> sealed::Listed for &T {
    fn tensor(self) -> Result<Tensor> {
        T::clone(self).tensor()
    }
}

impl sealed::Listed for Result<Tensor> {
    fn tensor(self) -> Result<Tensor> {
        self
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl sealed::Int for $int {
            fn wide(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }

        impl sealed::Ints for $int {
            fn ints(&self) -> SmallVec<[isize; 4]> {
                smallvec![sealed::Int::get(*self)]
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

/// Implements the lists for a tuple of these types, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: sealed::Int, $($rest: sealed::Int),*> sealed::Ints for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn ints(&self) -> SmallVec<[isize; 4]> {
                let ($first, $($rest),*) = *self;
                smallvec![$first.get(), $($rest.get()),*]
            }
        }

        impl<$first: sealed::Int, $($rest: sealed::Int),*> sealed::Dims for ($first, $($rest),*) {
            fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
                (Some(sealed::Ints::ints(self)), false)
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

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
