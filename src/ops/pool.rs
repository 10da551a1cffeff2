//! Max and average pooling.

use smallvec::smallvec;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Filter, Op, ResampleAxis, Unpool, Window, WindowArgmax};
use crate::layout::Shape;
use crate::tensor::args::{PerDim, keepdim, per_dim};
use crate::tensor::{Tensor, op};

/// The most elements of a window that one pass searches. A larger window is searched by rows, and then by columns.
const MAX_WINDOW: usize = 1 << 14;

/// The window of a pooling op. A plain size converts into one: `x.max_pool2d(2)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolOptions {
    kernel: Shape,
    stride: Option<Shape>,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl<T: PerDim> From<T> for PoolOptions {
    fn from(kernel_size: T) -> Self {
        PoolOptions::new(kernel_size)
    }
}

impl PoolOptions {
    /// Windows of `kernel_size` that lie side by side.
    pub fn new(kernel_size: impl PerDim) -> Self {
        let kernel = kernel_size.sizes();
        PoolOptions {
            kernel,
            stride: None,
            padding: smallvec![0],
            dilation: smallvec![1],
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl PerDim) -> Self {
        PoolOptions { stride: Some(stride.sizes()), ..self }
    }

    /// How far windows may stick out on each side: at most half the kernel.
    pub fn padding(self, padding: impl PerDim) -> Self {
        PoolOptions { padding: padding.sizes(), ..self }
    }

    /// The distance between the elements of a window, for max pooling.
    pub fn dilation(self, dilation: impl PerDim) -> Self {
        PoolOptions { dilation: dilation.sizes(), ..self }
    }

    /// Keeps a last window that the input doesn't fill.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        PoolOptions { ceil_mode, ..self }
    }

    /// Whether padding counts as zeros in an average. It does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        PoolOptions { count_include_pad, ..self }
    }

    /// These options for one dimension, as those for images of height 1.
    fn along_rows(&self) -> Result<PoolOptions> {
        let lift = |what, sizes: &Shape, neutral| per_dim(what, sizes, 1).map(|sizes| smallvec![neutral, sizes[0]]);
        Ok(PoolOptions {
            kernel: lift("kernel size", &self.kernel, 1)?,
            stride: self.stride.as_ref().map(|stride| lift("stride", stride, 1)).transpose()?,
            padding: lift("padding", &self.padding, 0)?,
            dilation: lift("dilation", &self.dilation, 1)?,
            ..*self
        })
    }

    /// The window, and the shape that it makes of `input`.
    fn plan(&self, input: &[usize]) -> Result<(Window, Shape)> {
        check_images(input)?;
        let window =
            Window::new(2, &self.kernel, self.stride.as_ref().unwrap_or(&self.kernel), &self.padding, &self.dilation)?;
        let mut shape = Shape::from_slice(input);
        for (axis, size) in shape[input.len() - 2..].iter_mut().enumerate() {
            let (stride, padding) = (window.stride[axis], window.padding[axis]);
            ensure!(
                padding <= window.kernel[axis] / 2,
                "padding {:?} is more than half of kernel size {:?}",
                window.padding,
                window.kernel
            );
            let room = *size + 2 * padding + if self.ceil_mode { stride - 1 } else { 0 };
            ensure!(
                room >= window.reach(axis),
                "a window of {:?} doesn't fit in an input of shape {input:?}",
                window.kernel
            );
            let count = (room - window.reach(axis)) / stride + 1;
            // The last window must start before the padding on the far side.
            *size = count - usize::from((count - 1) * stride >= *size + padding);
        }
        Ok((window, shape))
    }
}

fn check_images(shape: &[usize]) -> Result<()> {
    let fits = matches!(shape, [.., height, width] if shape.len() >= 3 && shape.len() <= 4 && height * width > 0);
    ensure!(
        fits,
        "the input must be [batch, channels, height, width] or one such image, with pixels, not shape {shape:?}"
    );
    Ok(())
}

impl Tensor {
    /// The maximum of each window of `[batch, channels, height, width]`, or of one such image.
    #[track_caller]
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_pool2d", || {
            let (window, shape) = options.into().plan(self.shape())?;
            ensure!(
                window.kernel.iter().all(|&size| size <= MAX_WINDOW),
                "a window can be at most {MAX_WINDOW} long, not {:?}",
                window.kernel
            );
            if window.kernel[0] * window.kernel[1] <= MAX_WINDOW {
                return self.window_maxima(window, &shape);
            }
            let only = |axis: usize| {
                let keep =
                    |sizes: [usize; 2], neutral| std::array::from_fn(|a| if a == axis { sizes[a] } else { neutral });
                let Window { kernel, stride, padding, dilation } = window;
                Window {
                    kernel: keep(kernel, 1),
                    stride: keep(stride, 1),
                    padding: keep(padding, 0),
                    dilation: keep(dilation, 1),
                }
            };
            let (before, last) = (self.shape(), shape.len() - 1);
            self.window_maxima(only(1), &[&before[..last], &shape[last..]].concat())?.window_maxima(only(0), &shape)
        })
    }

    /// The mean of each window of `[batch, channels, height, width]`, or of one such image.
    #[track_caller]
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("avg_pool2d", || {
            self.check_float()?;
            let options = options.into();
            let (window, shape) = options.plan(self.shape())?;
            ensure!(window.dilation == [1, 1], "average pooling has no dilation");
            let first = self.ndim() - 2;
            let axes = [0, 1].map(|axis| ResampleAxis {
                kernel: window.kernel[axis].into(),
                padding: window.padding[axis].into(),
                ..ResampleAxis::new(self.shape()[first + axis], shape[first + axis], window.stride[axis] as f32)
            });
            self.averaged(Filter::Box { count_padding: options.count_include_pad }, &axes)
        })
    }

    /// The means of windows that are sized to give `size` outputs along height and width.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, size: impl PerDim) -> Result<Tensor> {
        op("adaptive_avg_pool2d", || {
            self.check_float()?;
            check_images(self.shape())?;
            let (size, first) = (per_dim("size", &size.sizes(), 2)?, self.ndim() - 2);
            ensure!(!size.contains(&0), "size {size:?} has no elements");
            if size[..] == [1, 1] {
                return self.mean(keepdim([-2, -1]));
            }
            self.averaged(
                Filter::Area,
                &[0, 1].map(|axis| ResampleAxis::stretching(self.shape()[first + axis], size[axis])),
            )
        })
    }

    /// The maximum of each window of `[batch, channels, length]`, or of one such signal.
    #[track_caller]
    pub fn max_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_pool1d", || self.pool_rows(|images| images.max_pool2d(options.into().along_rows()?)))
    }

    /// The mean of each window of `[batch, channels, length]`, or of one such signal.
    #[track_caller]
    pub fn avg_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("avg_pool1d", || self.pool_rows(|images| images.avg_pool2d(options.into().along_rows()?)))
    }

    /// The means of windows that are sized to give `size` outputs along the length.
    #[track_caller]
    pub fn adaptive_avg_pool1d(&self, size: usize) -> Result<Tensor> {
        op("adaptive_avg_pool1d", || self.pool_rows(|images| images.adaptive_avg_pool2d([1, size])))
    }

    /// Pools by `filter`. It saves its input only because PyTorch does.
    fn averaged(&self, filter: Filter, axes: &[ResampleAxis]) -> Result<Tensor> {
        let result = self.resample(filter, axes)?;
        result.also_saves(self, [self]);
        Ok(result)
    }

    /// Applies `pool` to signals, as images of height 1.
    fn pool_rows(&self, pool: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let shape = self.shape();
        ensure!(
            matches!(shape, [_, length] | [_, _, length] if *length > 0),
            "the input must be [batch, channels, length] or one such signal, with elements, not shape {shape:?}"
        );
        let pooled = pool(self.unsqueeze(-2)?)?;
        let length = pooled.size(-1)?;
        pooled.into_shape(&[&shape[..shape.len() - 1], &[length]].concat())
    }

    fn window_maxima(&self, window: Window, shape: &[usize]) -> Result<Tensor> {
        let chosen = self.apply(Op::WindowArgmax(WindowArgmax(window)), &[], shape, DType::I32)?;
        let result = unrecorded(|| self.take_from_planes(window, &chosen))?;
        result.gradient_for(self, [self, &chosen], move |grad, [x, chosen]| grad.unpool(window, chosen, x.shape()));
        Ok(result)
    }

    /// The element of each plane at each position in `chosen`.
    fn take_from_planes(&self, window: Window, chosen: &Tensor) -> Result<Tensor> {
        let result = unrecorded(|| {
            self.flatten(-2, -1)?.pick(self.ndim() - 2, &chosen.flatten(-2, -1)?)?.into_shape(chosen.shape())
        })?;
        let shape = self.layout().shape.clone();
        result.gradient_for(self, [chosen], move |grad, [chosen]| grad.unpool(window, chosen, &shape));
        Ok(result)
    }

    /// The transpose of `take_from_planes`.
    fn unpool(&self, window: Window, chosen: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let result = self.apply(Op::Unpool(Unpool(window)), &[chosen], shape, self.dtype())?;
        result.gradient_for(self, [chosen], move |grad, [chosen]| grad.take_from_planes(window, chosen));
        Ok(result)
    }
}
