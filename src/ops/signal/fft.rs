//! Fourier transforms in one and two dimensions.

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::{Shape, check_shape, resolve_dims};
use crate::options::setters;
use crate::tensor::args::{Ints, PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// Which of a transform and its inverse is divided by the length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse.
    #[default]
    Backward,
    /// Both, by its square root.
    Ortho,
    /// The transform.
    Forward,
}

/// Options for [`Tensor::fft_with`] and its relatives.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FftOptions {
    size: Option<Shape>,
    dims: Option<SmallVec<[isize; 4]>>,
    norm: FftNorm,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Inverse,
    RealForward,
    RealInverse,
}

impl FftOptions {
    /// PyTorch's defaults: all of the last dimensions.
    pub fn new() -> Self {
        Self::default()
    }

    /// The signal's length along each dimension: PyTorch's `n` and `s`. The input is cut or filled with zeros to match.
    pub fn size(self, size: impl PerDim) -> Self {
        FftOptions { size: Some(size.sizes()), ..self }
    }

    /// The dimensions to transform. As in PyTorch, they are counted without that of the real and imaginary parts.
    /// [`fft2_with`](Tensor::fft2_with) and its relatives take any number of them, and so stand for `fftn` too.
    pub fn dims(self, dims: impl Ints) -> Self {
        FftOptions { dims: Some(dims.ints()), ..self }
    }

    setters! {
        /// Where the division by the length goes.
        norm: FftNorm;
    }

    /// Transforms `count` dimensions, unless others are given. The last of them is the one of which a real signal's spectrum has half.
    fn apply(&self, input: &Tensor, direction: Direction, count: usize) -> Result<Tensor> {
        let (dims, sizes) = self.axes(input.shape(), direction, count)?;
        let count = dims.len();
        let inverse = matches!(direction, Direction::Inverse | Direction::RealInverse);
        let dtype = input.widened_dtype().or_float();
        let (mut x, last, size) = (input.to_dtype(DType::F32)?, dims[count - 1] as isize, sizes[count - 1]);
        if direction == Direction::RealForward {
            x = x.movedim(last, -1)?.resized(-1, size)?.half_spectrum()?.movedim(-2, last)?;
        }
        let is_real = matches!(direction, Direction::RealForward | Direction::RealInverse);
        for (&dim, &size) in dims.iter().zip(&sizes).take(count - usize::from(is_real)).rev() {
            x = x.movedim(dim as isize, -2)?.resized(-2, size)?.transformed(inverse)?.movedim(-2, dim as isize)?;
        }
        if direction == Direction::RealInverse {
            x = x.movedim(last, -2)?.whole_signal(size)?.movedim(-1, last)?;
        }
        let len: f64 = sizes.iter().map(|&size| size as f64).product();
        let scaled = match (self.norm, inverse) {
            (FftNorm::Ortho, _) => (x / len.sqrt())?,
            (FftNorm::Backward, true) | (FftNorm::Forward, false) => (x / len)?,
            _ => x,
        };
        let shape = Shape::from_slice(scaled.shape());
        scaled.to_dtype(dtype)?.into_shape(&shape)
    }

    /// The dimensions, and the signal's length along each.
    fn axes(&self, shape: &[usize], direction: Direction, count: usize) -> Result<(Shape, Shape)> {
        let is_complex = direction != Direction::RealForward;
        ensure!(
            !is_complex || shape.last() == Some(&2),
            "complex numbers are a last dimension of 2, which shape {shape:?} lacks"
        );
        let shape = &shape[..shape.len() - usize::from(is_complex)];
        let dims = self.dims.clone().unwrap_or_else(|| (-(count as isize)..0).collect());
        ensure!(dims.len() == 1 || count > 1 && !dims.is_empty(), "it can't transform the dimensions {dims:?}");
        let (count, dims) = (dims.len(), resolve_dims(&dims, shape)?);
        let mut sizes: Shape = dims.iter().map(|&dim| shape[dim]).collect();
        if let Some(given) = &self.size {
            sizes = per_dim("size", given, count)?;
        } else if direction == Direction::RealInverse {
            sizes[count - 1] = 2 * sizes[count - 1].saturating_sub(1);
        }
        ensure!(!sizes.contains(&0), "a signal of size {sizes:?} has nothing to transform");
        check_shape(&sizes)?;
        Ok((dims, sizes))
    }
}

impl Tensor {
    /// The discrete Fourier transform of the complex numbers `[.., len, 2]`, at any length in `len log len`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([[1.0, 0.0], [0.0, 1.0]], &device)?; // 1 and i
    /// assert_eq!(x.fft()?.to_vec::<f32>()?, [1.0, 1.0, 1.0, -1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fft(&self) -> Result<Tensor> {
        self.fft_with(FftOptions::new())
    }

    /// [`fft`](Tensor::fft), with options.
    #[track_caller]
    pub fn fft_with(&self, options: FftOptions) -> Result<Tensor> {
        op("fft", || options.apply(self, Direction::Forward, 1))
    }

    /// The inverse of [`fft`](Tensor::fft).
    #[track_caller]
    pub fn ifft(&self) -> Result<Tensor> {
        self.ifft_with(FftOptions::new())
    }

    /// [`ifft`](Tensor::ifft), with options.
    #[track_caller]
    pub fn ifft_with(&self, options: FftOptions) -> Result<Tensor> {
        op("ifft", || options.apply(self, Direction::Inverse, 1))
    }

    /// The transform of the real numbers `[.., len]`, without the half that mirrors the other: `[.., len / 2 + 1, 2]`.
    #[track_caller]
    pub fn rfft(&self) -> Result<Tensor> {
        self.rfft_with(FftOptions::new())
    }

    /// [`rfft`](Tensor::rfft), with options.
    #[track_caller]
    pub fn rfft_with(&self, options: FftOptions) -> Result<Tensor> {
        op("rfft", || options.apply(self, Direction::RealForward, 1))
    }

    /// The inverse of [`rfft`](Tensor::rfft). It takes the length to be even, unless the options give one.
    #[track_caller]
    pub fn irfft(&self) -> Result<Tensor> {
        self.irfft_with(FftOptions::new())
    }

    /// [`irfft`](Tensor::irfft), with options.
    #[track_caller]
    pub fn irfft_with(&self, options: FftOptions) -> Result<Tensor> {
        op("irfft", || options.apply(self, Direction::RealInverse, 1))
    }

    /// [`fft`](Tensor::fft) along both dimensions of `[.., height, width, 2]`.
    #[track_caller]
    pub fn fft2(&self) -> Result<Tensor> {
        self.fft2_with(FftOptions::new())
    }

    /// [`fft2`](Tensor::fft2), with options.
    #[track_caller]
    pub fn fft2_with(&self, options: FftOptions) -> Result<Tensor> {
        op("fft2", || options.apply(self, Direction::Forward, 2))
    }

    /// The inverse of [`fft2`](Tensor::fft2).
    #[track_caller]
    pub fn ifft2(&self) -> Result<Tensor> {
        self.ifft2_with(FftOptions::new())
    }

    /// [`ifft2`](Tensor::ifft2), with options.
    #[track_caller]
    pub fn ifft2_with(&self, options: FftOptions) -> Result<Tensor> {
        op("ifft2", || options.apply(self, Direction::Inverse, 2))
    }

    /// [`rfft`](Tensor::rfft) along both dimensions of `[.., height, width]`, giving `[.., height, width / 2 + 1, 2]`.
    #[track_caller]
    pub fn rfft2(&self) -> Result<Tensor> {
        self.rfft2_with(FftOptions::new())
    }

    /// [`rfft2`](Tensor::rfft2), with options.
    #[track_caller]
    pub fn rfft2_with(&self, options: FftOptions) -> Result<Tensor> {
        op("rfft2", || options.apply(self, Direction::RealForward, 2))
    }

    /// The inverse of [`rfft2`](Tensor::rfft2).
    #[track_caller]
    pub fn irfft2(&self) -> Result<Tensor> {
        self.irfft2_with(FftOptions::new())
    }

    /// [`irfft2`](Tensor::irfft2), with options.
    #[track_caller]
    pub fn irfft2_with(&self, options: FftOptions) -> Result<Tensor> {
        op("irfft2", || options.apply(self, Direction::RealInverse, 2))
    }
}
