//! Random tensors. Each element is a function of the seed, the draw's number and its own index.

use std::ops::Range;

use super::args::Int;
use super::{Tensor, TensorOptions, op};
use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::executor::{Device, is_nested};
use crate::generator::Generator;
use crate::graph::{Function, Operand, Primitive};
use crate::layout::{Layout, check_shape};

impl Tensor {
    /// Uniform random numbers in `[0, 1)`.
    #[track_caller]
    pub fn rand<'a>(shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("rand", || {
            let options = options.into();
            let dtype = float_dtype(&options)?;
            let digits = match dtype {
                DType::BF16 => 8,
                DType::F16 => 11,
                _ => 24,
            };
            draw(Primitive::Uniform, &[digits], shape.as_ref(), DType::F32, options)?.cast(dtype)
        })
    }

    /// Random numbers from the standard normal distribution.
    #[track_caller]
    pub fn randn<'a>(shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("randn", || {
            let options = options.into();
            let dtype = float_dtype(&options)?;
            draw(Primitive::Normal, &[], shape.as_ref(), DType::F32, options)?.cast(dtype)
        })
    }

    /// Uniform random integers in `range`. By default they are `i32`, or `i64` if they need that.
    #[track_caller]
    pub fn randint<'a>(
        range: Range<impl Int>,
        shape: impl AsRef<[usize]>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("randint", || {
            let (range, options) = (range.start.wide()..range.end.wide(), options.into());
            ensure!(!range.is_empty(), "the range {range:?} is empty");
            let ends = [range.start, range.end - 1].map(Scalar::Int);
            let natural = ends[0].dtype().promote(ends[1].dtype());
            let (dtype, count) = (options.dtype.unwrap_or(natural), range.end.checked_sub(range.start));
            let count = count.filter(|_| ends.iter().all(|end| end.bits(dtype).is_some()));
            let count = count.ok_or_else(|| invalid!("the range {range:?} is too wide for {dtype}"))?;
            let words =
                |low: u32, count: u32| draw(Primitive::Integer, &[low, count], shape.as_ref(), DType::I32, options);
            if let (DType::I32, Ok(count)) = (natural, u32::try_from(count)) {
                return words(range.start as u32, count)?.cast(dtype);
            }
            // Three draws give 63 bits.
            let join = |bits: Tensor, _| (bits * (1 << 21))? + words(0, 1 << 21);
            let bits = (0..2).try_fold(words(0, 1 << 21)?.cast(DType::I64)?, join)?;
            (bits.remainder(count)? + range.start)?.cast(dtype)
        })
    }

    /// Uniform random numbers in `[0, 1)`, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Result<Tensor> {
        op("rand_like", || Tensor::rand(self.shape(), self))
    }

    /// Standard normal random numbers, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randn_like(&self) -> Result<Tensor> {
        op("randn_like", || Tensor::randn(self.shape(), self))
    }

    /// Uniform random integers in `range`, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randint_like(&self, range: Range<impl Int>) -> Result<Tensor> {
        op("randint_like", || Tensor::randint(range, self.shape(), self))
    }

    /// Fills this tensor with uniform random numbers in `[low, high)`, and returns it.
    #[track_caller]
    pub fn uniform_(&self, low: f64, high: f64) -> Result<Tensor> {
        op("uniform_", || self.uniform_with_(low, high, self.device().generator()))
    }

    /// [`uniform_`](Tensor::uniform_), drawing from `generator`.
    #[track_caller]
    pub fn uniform_with_(&self, low: f64, high: f64, generator: &Generator) -> Result<Tensor> {
        op("uniform_", || {
            self.check_float()?;
            ensure!(low <= high && ((high - low) as f32).is_finite(), "{low}..{high} is not a finite range");
            let unit = Tensor::rand(self.shape(), (self.device(), generator))?;
            let values = ((unit * (high - low))? + low)?.to_dtype(self.dtype())?;
            // Rounding can reach the upper end.
            self.copy_(values.ge(high)?.choose(low, &values))
        })
    }

    /// Fills this tensor with normal random numbers, and returns it.
    #[track_caller]
    pub fn normal_(&self, mean: f64, std: f64) -> Result<Tensor> {
        op("normal_", || self.normal_with_(mean, std, self.device().generator()))
    }

    /// [`normal_`](Tensor::normal_), drawing from `generator`.
    #[track_caller]
    pub fn normal_with_(&self, mean: f64, std: f64, generator: &Generator) -> Result<Tensor> {
        op("normal_", || {
            self.check_float()?;
            ensure!(std >= 0.0, "a standard deviation can't be {std}");
            self.copy_((Tensor::randn(self.shape(), (self.device(), generator))? * std)? + mean)
        })
    }
}

fn float_dtype(options: &TensorOptions<'_>) -> Result<DType> {
    let dtype = options.dtype.unwrap_or(DType::F32);
    ensure!(dtype.is_float(), "a floating-point dtype is needed, not {dtype}");
    Ok(dtype)
}

/// Applies a function of `shaders/random.wgsl`, with its extra `parameters`, to the generator's next draw.
fn draw(
    primitive: Primitive,
    parameters: &[u32],
    shape: &[usize],
    dtype: DType,
    options: TensorOptions<'_>,
) -> Result<Tensor> {
    check_shape(shape)?;
    // A refusal must not advance the generator. Numbers that are drawn for another op are never stored.
    if !is_nested() {
        options.device.check_size(shape, options.dtype.unwrap_or(dtype))?;
    }
    let draw = Draw::next(options.generator.unwrap_or(options.device.generator()));
    draw.numbers(primitive, parameters, options.device, Layout::dense(shape), dtype)
}

/// One draw from a generator. Any part of it can be computed any number of times.
#[derive(Clone, Copy)]
pub(crate) struct Draw([u32; 4]);

impl Draw {
    pub fn next(generator: &Generator) -> Draw {
        Draw(generator.draw())
    }

    /// What the functions of `shaders/random.wgsl` take after the index.
    pub fn words(self) -> [u32; 4] {
        self.0
    }

    /// The uniform numbers in `[0, 1)` at `places`.
    pub fn uniform(self, device: &Device, places: Layout) -> Result<Tensor> {
        self.numbers(Primitive::Uniform, &[f32::MANTISSA_DIGITS], device, places, DType::F32)
    }

    /// Numbers from the exponential distribution with rate 1.
    pub fn exponential(self, device: &Device, shape: &[usize]) -> Result<Tensor> {
        self.numbers(Primitive::Exponential, &[], device, Layout::dense(shape), DType::F32)
    }

    fn numbers(
        self,
        primitive: Primitive,
        parameters: &[u32],
        device: &Device,
        places: Layout,
        dtype: DType,
    ) -> Result<Tensor> {
        let shape = places.shape.clone();
        let scalars = self.0.iter().chain(parameters).map(|&word| Operand::Scalar(word, DType::I32));
        let operands = [Operand::Position(places)].into_iter().chain(scalars).collect();
        Tensor::generate(device, Function::Apply(primitive), operands, &shape, dtype)
    }
}
