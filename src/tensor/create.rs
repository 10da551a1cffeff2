//! Tensors from host data, constants and ranges.

use std::ops::Range;

use smallvec::smallvec;

use super::map::{scalar_bits, scalar_operand};
use super::{Tensor, op};
use crate::dtype::sealed::Codec;
use crate::dtype::{Category, DType, Element, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::generator::Generator;
use crate::graph::{Function, Op};
use crate::layout::{Layout, check_shape, numel};

/// Where a new tensor goes, and optionally its dtype and the generator that fills it.
///
/// Constructors take anything that converts to it: `&device`, `(&device, DType::I32)`, `(&device, &generator)`,
/// `(&device, dtype, &generator)`, or `&tensor` for that tensor's device and dtype.
#[derive(Clone, Copy, Debug)]
pub struct TensorOptions<'a> {
    pub(crate) device: &'a Device,
    pub(crate) dtype: Option<DType>,
    pub(crate) generator: Option<&'a Generator>,
}

impl<'a> From<&'a Device> for TensorOptions<'a> {
    fn from(device: &'a Device) -> Self {
        TensorOptions { device, dtype: None, generator: None }
    }
}

impl<'a> From<&'a Tensor> for TensorOptions<'a> {
    fn from(like: &'a Tensor) -> Self {
        (like.device(), like.dtype()).into()
    }
}

impl<'a> From<(&'a Device, DType)> for TensorOptions<'a> {
    fn from((device, dtype): (&'a Device, DType)) -> Self {
        TensorOptions { device, dtype: Some(dtype), generator: None }
    }
}

impl<'a> From<(&'a Device, &'a Generator)> for TensorOptions<'a> {
    fn from((device, generator): (&'a Device, &'a Generator)) -> Self {
        TensorOptions { device, dtype: None, generator: Some(generator) }
    }
}

impl<'a> From<(&'a Device, DType, &'a Generator)> for TensorOptions<'a> {
    fn from((device, dtype, generator): (&'a Device, DType, &'a Generator)) -> Self {
        TensorOptions { device, dtype: Some(dtype), generator: Some(generator) }
    }
}

/// Host data with a shape: an [`Element`], or arrays, slices and vectors of them, nested to any depth.
pub trait Data: sealed::Nested {}

impl<T: sealed::Nested> Data for T {}

mod sealed {
    pub trait Nested {
        type Element: super::Element;
        /// The shape, if every item has that of the first.
        fn shape(item: Option<&Self>, shape: &mut Vec<usize>);
        /// Appends the elements, or returns a length that differs from the one in `shape`.
        fn flatten(&self, shape: &[usize], elements: &mut Vec<Self::Element>) -> Result<(), usize>;
    }
}

impl<T: Element> sealed::Nested for T {
    type Element = T;

    fn shape(_: Option<&T>, _: &mut Vec<usize>) {}

    fn flatten(&self, _: &[usize], elements: &mut Vec<T>) -> Result<(), usize> {
        elements.push(*self);
        Ok(())
    }
}

macro_rules! nested {
    ($([$($generics:tt)*] $list:ty, $empty:expr;)*) => {$(
        impl<T: sealed::Nested, $($generics)*> sealed::Nested for $list {
            type Element = T::Element;

            fn shape(list: Option<&Self>, shape: &mut Vec<usize>) {
                shape.push(list.map_or($empty, |list| list.len()));
                T::shape(list.and_then(|list| list.first()), shape);
            }

            fn flatten(&self, shape: &[usize], elements: &mut Vec<T::Element>) -> Result<(), usize> {
                if self.len() != shape[0] {
                    return Err(self.len());
                }
                self.iter().try_for_each(|item| item.flatten(&shape[1..], elements))
            }
        }
    )*};
}

nested! {
    [const N: usize] [T; N], N;
    [const N: usize] &[T; N], N;
    [] &[T], 0;
    [] Vec<T>, 0;
    [] &Vec<T>, 0;
}

impl Tensor {
    /// A tensor with the shape and elements of `data`. Its dtype is the elements' unless the options give another.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([[1, 2, 3], [4, 5, 6]], &device)?;
    /// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::I32));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new<'a, D: Data>(data: D, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("Tensor::new", || {
            let (mut shape, mut elements) = (Vec::new(), Vec::new());
            D::shape(Some(&data), &mut shape);
            let ragged = |len| invalid!("the data is ragged: it starts as shape {shape:?}, and has a list of {len}");
            data.flatten(&shape, &mut elements).map_err(ragged)?;
            Tensor::from_slice(&elements, &shape, options)
        })
    }

    /// A tensor of the given shape, with `elements` in row-major order.
    #[track_caller]
    pub fn from_slice<'a, T: Element>(
        elements: &[T],
        shape: impl AsRef<[usize]>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("from_slice", || {
            let (shape, TensorOptions { device, dtype, .. }) = (shape.as_ref(), options.into());
            check_shape(shape)?;
            let count = numel(shape);
            ensure!(
                count == elements.len(),
                "shape {shape:?} holds {count} elements, and {} were given",
                elements.len()
            );
            let bytes = Codec::encode(elements).map_err(|value| invalid!("{value} doesn't fit in {}", T::DTYPE))?;
            if (T::DTYPE, dtype) == (DType::I64, Some(DType::I32)) {
                for value in bytes.chunks_exact(size_of::<i64>()).map(bytemuck::pod_read_unaligned) {
                    scalar_bits(Scalar::Int(value), DType::I32)?;
                }
            }
            Tensor::from_value(device, device.upload(shape, T::DTYPE, &bytes)?, shape)
                .to_dtype(dtype.unwrap_or(T::DTYPE))
        })
    }

    /// A tensor filled with `value`, whose kind gives the default dtype.
    #[track_caller]
    pub fn full<'a>(
        shape: impl AsRef<[usize]>,
        value: impl Into<Scalar>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("full", || Tensor::filled(shape.as_ref(), value.into(), options.into()))
    }

    /// A tensor of zeros, `f32` by default.
    #[track_caller]
    pub fn zeros<'a>(shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("zeros", || Tensor::full(shape, 0.0, options))
    }

    /// A tensor of ones, `f32` by default.
    #[track_caller]
    pub fn ones<'a>(shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("ones", || Tensor::full(shape, 1.0, options))
    }

    /// Zeros with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Tensor> {
        op("zeros_like", || self.full_like(0))
    }

    /// Ones with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn ones_like(&self) -> Result<Tensor> {
        op("ones_like", || self.full_like(1))
    }

    /// `value`, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        op("full_like", || Tensor::full(self.shape(), value, self))
    }

    /// The numbers of `range`, one apart: `i32` for integers, or `i64` if they need that, and otherwise `f32`.
    #[track_caller]
    pub fn arange<'a, T: Into<Scalar>>(range: Range<T>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("arange", || Tensor::arange_step(range, 1, options))
    }

    /// The numbers from the start of `range` up to its end, `step` apart. The step may be negative.
    #[track_caller]
    pub fn arange_step<'a, T: Into<Scalar>>(
        range: Range<T>,
        step: impl Into<Scalar>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("arange_step", || {
            let ([start, end, step], options) = ([range.start.into(), range.end.into(), step.into()], options.into());
            // Large integers would lose their last digits as floats.
            let span = match (start, end) {
                (Scalar::Int(start), Scalar::Int(end)) => (i128::from(end) - i128::from(start)) as f64,
                _ => end.to_f64() - start.to_f64(),
            };
            let steps = span / step.to_f64();
            ensure!(steps.is_finite() && steps >= 0.0, "steps of {step} don't lead from {start} to {end}");
            let count = steps.ceil() as usize;
            let natural = [start, end, step].iter().fold(DType::I32, |dtype, scalar| dtype.promote(scalar.dtype()));
            let dtype = options.dtype.unwrap_or(natural);
            ensure!(dtype.category() != Category::Bool, "a range can't be bool");
            if [natural, dtype] != [DType::I64; 2] {
                let last = start.to_f64() + step.to_f64() * count.saturating_sub(1) as f64;
                scalar_bits(start, dtype).and(scalar_bits(last.into(), dtype))?;
            }
            Tensor::iota(options.device, count)?.cast(natural)?.mul(step)?.add(start)?.cast(dtype)
        })
    }

    /// `steps` evenly spaced numbers from `start` to `end`, both included, `f32` by default.
    #[track_caller]
    pub fn linspace<'a>(start: f64, end: f64, steps: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("linspace", || {
            let (options, last) = (options.into(), steps.saturating_sub(1));
            let dtype = options.dtype.unwrap_or(DType::F32);
            ensure!(dtype.category() != Category::Bool, "a range can't be bool");
            scalar_bits(start.into(), dtype).and(scalar_bits(end.into(), dtype))?;
            // As in PyTorch, integers run between whole ends.
            let [start, end] = [start, end].map(|end| if dtype.is_float() { end } else { end.trunc() });
            let (index, step) = (Tensor::iota(options.device, steps)?, (end - start) / last.max(1) as f64);
            // Each half counts from its own end, so that both ends are exact.
            let (rising, falling) = ((&index * step)? + start, end - (index.rsub(last)? * step)?);
            index.le(last / 2)?.choose(rising, falling)?.cast(dtype)
        })
    }

    /// `0..count` as `i32`.
    pub(crate) fn iota(device: &Device, count: usize) -> Result<Tensor> {
        check_shape(&[count])?;
        Tensor::positions(device, Layout::dense(&[count]))
    }

    /// A tensor whose every element is about to be written.
    pub(crate) fn uninitialized(device: &Device, shape: &[usize], dtype: DType) -> Result<Tensor> {
        check_shape(shape)?;
        Ok(Tensor::from_value(device, device.record(Op::Empty, shape, dtype, smallvec![])?, shape))
    }

    fn filled(shape: &[usize], value: Scalar, options: TensorOptions<'_>) -> Result<Tensor> {
        check_shape(shape)?;
        let dtype = options.dtype.unwrap_or(value.dtype());
        let operand = scalar_operand(value, dtype, options.device, shape)?;
        Tensor::generate(options.device, Function::Cast, smallvec![operand], shape, dtype)
    }
}
