//! Convolutions.

use smallvec::smallvec;

use super::PadMode;
use super::window::Slide;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Contract, ConvPass, Form, Op, Size, Window};
use crate::layout::{Shape, check_shape, numel};
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// The geometry of a convolution. Each size is one number, or one for each spatial dimension.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvOptions {
    pub(crate) stride: Shape,
    /// `None` is for as much as keeps the size.
    padding: Option<Shape>,
    pub(crate) dilation: Shape,
    pub(crate) groups: usize,
    pub(crate) output_padding: Shape,
}

impl Default for ConvOptions {
    fn default() -> Self {
        ConvOptions {
            stride: smallvec![1],
            padding: Some(smallvec![0]),
            dilation: smallvec![1],
            groups: 1,
            output_padding: smallvec![0],
        }
    }
}

impl ConvOptions {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl PerDim) -> Self {
        ConvOptions { stride: stride.sizes(), ..self }
    }

    /// The zeros that are added on both sides of the input.
    pub fn padding(self, padding: impl PerDim) -> Self {
        ConvOptions { padding: Some(padding.sizes()), ..self }
    }

    /// Pads so that the result has the input's size, with any odd element at the far end: PyTorch's `padding="same"`. The
    /// stride must be 1.
    pub fn same_padding(self) -> Self {
        ConvOptions { padding: None, ..self }
    }

    /// The distance between the elements of a window.
    pub fn dilation(self, dilation: impl PerDim) -> Self {
        ConvOptions { dilation: dilation.sizes(), ..self }
    }

    /// The number of groups into which the channels are split. Each output sees only its own group's inputs.
    pub fn groups(self, groups: usize) -> Self {
        ConvOptions { groups, ..self }
    }

    /// For a transposed convolution, the elements that are added at the far end of the result. Several sizes give the
    /// same size under a strided convolution, and this chooses among them.
    pub fn output_padding(self, output_padding: impl PerDim) -> Self {
        ConvOptions { output_padding: output_padding.sizes(), ..self }
    }

    /// How the window slides along each of `rank` dimensions, with the padding at the near end.
    pub(super) fn slides(&self, rank: usize, kernel: &[usize]) -> Result<Vec<Slide>> {
        let mut slides =
            Slide::each(rank, [kernel, &self.stride, self.padding.as_deref().unwrap_or(&[0]), &self.dilation])?;
        for slide in slides.iter_mut().filter(|_| self.padding.is_none()) {
            ensure!(slide.stride == 1, "same padding needs a stride of 1, not {:?}", self.stride);
            check_shape(&[slide.reach()])?;
            slide.padding = (slide.reach() - 1) / 2;
        }
        Ok(slides)
    }

    /// All of the padding, as [`Tensor::pad`] takes it.
    pub(crate) fn pads(&self, rank: usize, kernel: &[usize]) -> Result<Vec<usize>> {
        let pair =
            |slide: &Slide| [slide.padding, if self.padding.is_some() { slide.padding } else { slide.reach() / 2 }];
        Ok(self.slides(rank, kernel)?.iter().rev().flat_map(pair).collect())
    }
}

impl Tensor {
    /// Convolves `[batch, inputs, height, width]`, or one such image, with a weight of shape
    /// `[outputs, inputs / groups, kernel height, kernel width]`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (images, weight) = (Tensor::rand([8, 3, 32, 32], &device)?, Tensor::rand([16, 3, 3, 3], &device)?);
    /// let features = images.conv2d_with(&weight, None, ConvOptions::new().stride(2).padding(1))?;
    /// assert_eq!(features.shape(), [8, 16, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn conv2d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv2d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv2d`](Tensor::conv2d), with options.
    #[track_caller]
    pub fn conv2d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv2d", || self.convolve(ConvPass::Forward, 2, weight, bias.into(), &options))
    }

    /// Convolves `[batch, inputs, length]`, or one such signal, with a weight of shape
    /// `[outputs, inputs / groups, kernel length]`.
    #[track_caller]
    pub fn conv1d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv1d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv1d`](Tensor::conv1d), with options.
    #[track_caller]
    pub fn conv1d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv1d", || self.convolve(ConvPass::Forward, 1, weight, bias.into(), &options))
    }

    /// The transpose of [`conv2d`](Tensor::conv2d), with a weight of shape
    /// `[inputs, outputs / groups, kernel height, kernel width]`. A stride makes the image larger.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (features, weight) = (Tensor::rand([8, 16, 4, 4], &device)?, Tensor::rand([16, 3, 3, 3], &device)?);
    /// let doubling = ConvOptions::new().stride(2).padding(1).output_padding(1);
    /// assert_eq!(features.conv_transpose2d_with(&weight, None, doubling)?.shape(), [8, 3, 8, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn conv_transpose2d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv_transpose2d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv_transpose2d`](Tensor::conv_transpose2d), with options.
    #[track_caller]
    pub fn conv_transpose2d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv_transpose2d", || self.convolve(ConvPass::InputGradient, 2, weight, bias.into(), &options))
    }

    /// The transpose of [`conv1d`](Tensor::conv1d), with a weight of shape `[inputs, outputs / groups, kernel length]`.
    #[track_caller]
    pub fn conv_transpose1d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv_transpose1d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv_transpose1d`](Tensor::conv_transpose1d), with options.
    #[track_caller]
    pub fn conv_transpose1d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv_transpose1d", || self.convolve(ConvPass::InputGradient, 1, weight, bias.into(), &options))
    }

    /// Convolves `[batch, inputs, depth, height, width]`, or one such volume, with a weight of shape
    /// `[outputs, inputs / groups, kernel depth, kernel height, kernel width]`.
    #[track_caller]
    pub fn conv3d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv3d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv3d`](Tensor::conv3d), with options.
    #[track_caller]
    pub fn conv3d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv3d", || self.convolve(ConvPass::Forward, 3, weight, bias.into(), &options))
    }

    /// The transpose of [`conv3d`](Tensor::conv3d), with a weight of shape
    /// `[inputs, outputs / groups, kernel depth, kernel height, kernel width]`.
    #[track_caller]
    pub fn conv_transpose3d<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        self.conv_transpose3d_with(weight, bias, ConvOptions::new())
    }

    /// [`conv_transpose3d`](Tensor::conv_transpose3d), with options.
    #[track_caller]
    pub fn conv_transpose3d_with<'a>(
        &self,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv_transpose3d", || self.convolve(ConvPass::InputGradient, 3, weight, bias.into(), &options))
    }

    /// A convolution over `rank` dimensions, or with `InputGradient` its transpose.
    fn convolve(
        &self,
        pass: ConvPass,
        rank: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        let (x, weight) = (self.lowered()?, weight.lowered()?);
        let (input, filters, groups) = (self.shape(), weight.shape(), options.groups);
        let dtype = x.dtype();
        ensure!(dtype.is_float() || dtype == DType::I32, "the input must be floating-point or i32, not {dtype}");
        x.check_same_dtype(&weight)?;
        ensure!(filters.len() == rank + 2, "the weight must have {} dimensions, not shape {filters:?}", rank + 2);
        ensure!(
            (rank + 1..=rank + 2).contains(&input.len()),
            "the input must have {} or {} dimensions, not shape {input:?}",
            rank + 1,
            rank + 2
        );
        ensure!(
            groups > 0 && filters[0] % groups == 0,
            "a weight of shape {filters:?} can't be split into {groups} groups"
        );
        let (split, whole) = (filters[1].saturating_mul(groups), filters[0]);
        let (channels, outputs) = if pass == ConvPass::Forward { (split, whole) } else { (whole, split) };
        let (batch, sample) = input.split_at(input.len() - rank - 1);
        ensure!(
            sample[0] == channels,
            "a weight of shape {filters:?} with groups = {groups} needs {channels} input channels, and the input has shape {input:?}"
        );
        let (slides, extra) =
            (options.slides(rank, &filters[2..])?, per_dim("output padding", &options.output_padding, rank)?);
        ensure!(options.padding.is_some() || pass == ConvPass::Forward, "a transposed convolution has no same padding");
        // The kernels pad both ends alike.
        let uneven: Vec<usize> =
            options.pads(rank, &filters[2..])?.chunks(2).flat_map(|pair| [0, pair[1] - pair[0]]).collect();
        let x = if uneven.contains(&1) { x.pad(uneven, PadMode::Constant(0.0))? } else { x };

        let mut shape: Shape = smallvec![numel(batch), outputs];
        for ((&size, slide), &extra) in x.shape()[input.len() - rank..].iter().zip(&slides).zip(&extra) {
            let (stride, margins, reach) = (slide.stride, 2 * slide.padding, slide.reach());
            shape.push(if pass == ConvPass::Forward {
                ensure!(extra == 0, "only a transposed convolution has an output padding");
                ensure!(
                    size + margins >= reach,
                    "a weight of shape {filters:?} reaches beyond the padded input, of shape {input:?}"
                );
                (size + margins - reach) / stride + 1
            } else {
                let limit = stride.max(slide.dilation);
                ensure!(extra < limit, "output padding {extra} must be below the stride or the dilation, {limit}");
                let spread = size.saturating_sub(1).saturating_mul(stride).saturating_add(reach).saturating_add(extra);
                ensure!(
                    size > 0 && spread > margins,
                    "an input of shape {input:?} leaves no result with padding {}",
                    slide.padding
                );
                spread - margins
            });
        }
        check_shape(&shape)?;
        let wanted = [batch, &shape[1..]].concat();
        if rank == 1 {
            shape.insert(2, 1);
        }
        let as_images = |x: Tensor| if rank == 1 { x.unsqueeze(-2) } else { Ok(x) };
        let x = as_images(if batch.is_empty() { x.unsqueeze(0)? } else { x })?;
        let convolution = Convolution { window: Slide::window(&slides), groups, depth: (rank == 3).then(|| slides[0]) };
        let mut result = convolution.run(pass, &as_images(weight.clone())?, &x, &shape)?;
        if let Some(bias) = bias {
            let bias = bias.lowered()?;
            x.check_same_dtype(&bias)?;
            ensure!(
                bias.shape() == [outputs],
                "a bias of shape {:?} doesn't fit {outputs} output channels",
                bias.shape()
            );
            result = (result + bias.along(0, shape.len() - 1))?;
        }
        if result.shape() == wanted { Ok(result) } else { result.into_shape(&wanted) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub window: Window,
    pub groups: usize,
    /// For volumes, how it slides along their first dimension.
    pub depth: Option<Slide>,
}

impl Convolution {
    /// One of the three passes. Each is linear in both operands, and its gradients are the other two.
    pub fn run(self, pass: ConvPass, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
        use ConvPass::{Forward, InputGradient, WeightGradient};
        let result = if a.numel() == 0 || b.numel() == 0 {
            Tensor::zeros(shape, a)?
        } else if let Some(depth) = self.depth {
            unrecorded(|| Convolution { depth: None, ..self }.through_images(pass, depth, [a, b], shape))?
        } else {
            let form = Form::Conv { pass, window: self.window, groups: self.groups };
            a.apply(Op::Contract(Contract { form, parts: Size::ONE }), &[b], shape, a.dtype())?
        };
        result.gradient_for(b, [a, b], move |grad, [a, b]| match pass {
            Forward => self.run(InputGradient, a, grad, b.shape()),
            InputGradient => self.run(Forward, a, grad, b.shape()),
            WeightGradient => self.run(InputGradient, grad, a, b.shape()),
        });
        result.gradient_for(a, [a, b], move |grad, [a, b]| match pass {
            Forward => self.run(WeightGradient, grad, b, a.shape()),
            InputGradient => self.run(WeightGradient, b, grad, a.shape()),
            WeightGradient => self.run(Forward, grad, b, a.shape()),
        });
        Ok(result)
    }
}
