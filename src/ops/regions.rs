//! Ops of detectors, which sample an image at places that data decides.

use super::{ConvOptions, GridOptions};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::Shape;
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::roi_align`]. A size alone converts to them.
#[derive(Clone, Debug)]
#[must_use]
pub struct RoiOptions {
    size: Shape,
    spatial_scale: f64,
    samples: Option<usize>,
    aligned: bool,
}

impl RoiOptions {
    /// Each region becomes `size` cells.
    pub fn new(size: impl PerDim) -> Self {
        RoiOptions { size: size.sizes(), spatial_scale: 1.0, samples: None, aligned: false }
    }

    /// The factor that takes the boxes' coordinates to the input's.
    pub fn spatial_scale(self, spatial_scale: f64) -> Self {
        RoiOptions { spatial_scale, ..self }
    }

    /// The points that a cell averages along each axis. By default it has one for each element that it spans, and the op
    /// waits for the device to learn how many that is.
    pub fn sampling_ratio(self, samples: usize) -> Self {
        RoiOptions { samples: Some(samples), ..self }
    }

    /// Takes whole coordinates as the corners of elements, and not as their centres.
    pub fn aligned(self, aligned: bool) -> Self {
        RoiOptions { aligned, ..self }
    }

    /// The elements that the cells read along one axis of `size` elements, and their weights, both `[boxes, cells, taps]`.
    fn taps(&self, start: &Tensor, end: &Tensor, cells: usize, size: usize) -> Result<[Tensor; 2]> {
        let device = start.device();
        let scaled = |edge: &Tensor| (edge * self.spatial_scale)?.reshape([edge.numel(), 1, 1]);
        let length = (scaled(end)? - scaled(start)?)?;
        let cell = (if self.aligned { length } else { length.clamp_min(1.0)? } / cells as f64)?;
        let start = (scaled(start)? - if self.aligned { 0.5 } else { 0.0 })?;
        let (samples, most) = match self.samples {
            Some(samples) => (cell.full_like(samples)?, samples),
            None => (cell.ceil()?, cell.ceil()?.amax(..)?.item::<f32>()?.max(1.0) as usize),
        };
        let (sample, cells) = (Tensor::iota(device, most)?, Tensor::iota(device, cells)?.unsqueeze(1)?);
        let point = (start + cell * (cells + ((&sample + 0.5)? / samples.clamp_min(1.0))?)?)?;
        let counts = point.ge(-1.0)?.logical_and(&point.le(size)?)?.logical_and(&sample.lt(&samples)?)?;
        let share = counts.choose(samples.reciprocal(), 0.0)?;

        let point = point.nan_to_num()?.clamp(0.0, size - 1)?;
        let (low, past) = (point.floor()?, (&point - point.floor())?);
        let places = Tensor::cat([Ok(low.clone()), (low + 1.0)?.clamp_max(size - 1)], 2)?;
        Ok([places.to_dtype(DType::I32)?, Tensor::cat([&share * past.rsub(1.0), &share * past], 2)?])
    }
}

impl<S: PerDim> From<S> for RoiOptions {
    fn from(size: S) -> Self {
        RoiOptions::new(size)
    }
}

/// Options for [`Tensor::deform_conv2d_with`]. A convolution's convert to them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeformOptions {
    convolution: ConvOptions,
    mask: Option<Tensor>,
}

impl DeformOptions {
    /// The stride, padding, dilation and groups of `convolution`, and no mask.
    pub fn new(convolution: ConvOptions) -> Self {
        DeformOptions { convolution, mask: None }
    }

    /// A factor on each sample, shaped as the offsets but with half their channels.
    pub fn mask(self, mask: &Tensor) -> Self {
        DeformOptions { mask: Some(mask.clone()), ..self }
    }
}

impl From<ConvOptions> for DeformOptions {
    fn from(convolution: ConvOptions) -> Self {
        DeformOptions::new(convolution)
    }
}

impl Tensor {
    /// Regions of `[batch, channels, height, width]`, each averaged into cells: `[boxes, channels, rows, columns]`. A row of
    /// `boxes` is an image's index and then `x1, y1, x2, y2`, as in torchvision. The boxes get no gradient.
    #[track_caller]
    pub fn roi_align(&self, boxes: &Tensor, options: impl Into<RoiOptions>) -> Result<Tensor> {
        op("roi_align", || {
            let (options, [batch, channels, height, width]) = (options.into(), self.dims()?);
            let (size, [count, fields]) = (per_dim("size", &options.size, 2)?, boxes.dims()?);
            self.check_float()?;
            self.check_same_device(boxes)?;
            ensure!(fields == 5, "the boxes must be [count, 5], not shape {:?}", boxes.shape());
            ensure!(height > 0 && width > 0, "an input of shape {:?} has nothing to sample", self.shape());
            ensure!(!size.contains(&0) && options.samples != Some(0), "the size and the sampling ratio can't be 0");
            if count == 0 {
                return Tensor::zeros([0, channels, size[0], size[1]], self);
            }
            let fields = boxes.detach().to_dtype(DType::F32)?.unbind(1)?;
            let [rows, row_weights] = options.taps(&fields[2], &fields[4], size[0], height)?;
            let [columns, column_weights] = options.taps(&fields[1], &fields[3], size[1], width)?;

            // These are `[boxes, rows, columns, row taps, column taps]`.
            let down = |taps: &Tensor| taps.unsqueeze(2)?.unsqueeze(4);
            let across = |taps: &Tensor| taps.unsqueeze(1)?.unsqueeze(3);
            let images = fields[0].to_dtype(DType::I32)?.checked_below(batch)?.reshape([count, 1, 1, 1, 1])?;
            let samples = self.permute([0, 2, 3, 1])?.index([&images, &down(&rows)?, &across(&columns)?])?;
            let weights = (down(&row_weights)? * across(&column_weights)?)?.unsqueeze(-1)?;
            (samples * weights)?.sum([3, 4])?.permute([0, 3, 1, 2])?.to_dtype(self.dtype())?.copy()
        })
    }

    /// A convolution whose every tap is moved by an offset of its own, as in torchvision. `offsets` is
    /// `[batch, offset groups * taps * 2, rows, columns]`, with the vertical offset of a tap before its horizontal one.
    #[track_caller]
    pub fn deform_conv2d<'a>(
        &self,
        offsets: &Tensor,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.deform_conv2d_with(offsets, weight, bias, DeformOptions::default())
    }

    /// [`deform_conv2d`](Tensor::deform_conv2d), with options.
    #[track_caller]
    pub fn deform_conv2d_with<'a>(
        &self,
        offsets: &Tensor,
        weight: &Tensor,
        bias: impl Into<Option<&'a Tensor>>,
        options: impl Into<DeformOptions>,
    ) -> Result<Tensor> {
        op("deform_conv2d", || {
            let DeformOptions { convolution, mask } = options.into();
            let ([batch, channels, height, width], [outputs, inputs, kernel @ ..]) =
                (self.dims()?, weight.dims::<4>()?);
            let (slides, [images, fields, rows, columns]) = (convolution.slides(2, &kernel)?, offsets.dims()?);
            self.check_float()?;
            let (taps, pads) = (kernel[0] * kernel[1], convolution.pads(2, &kernel)?);
            let groups = fields / (2 * taps);
            let positions = |axis: usize, size: usize| {
                let padded = size + pads[2 - 2 * axis] + pads[3 - 2 * axis];
                padded.checked_sub(slides[axis].reach()).map(|room| room / slides[axis].stride + 1)
            };
            ensure!(
                (images, Some(rows), Some(columns)) == (batch, positions(0, height), positions(1, width))
                    && groups > 0
                    && fields == 2 * taps * groups
                    && channels.is_multiple_of(groups),
                "offsets of shape {:?} don't fit an input of shape {:?} and a weight of shape {:?}",
                offsets.shape(),
                self.shape(),
                weight.shape()
            );

            let offsets =
                offsets.to_dtype(DType::F32)?.reshape([batch * groups, kernel[0], kernel[1], 2, rows, columns])?;
            let coordinate = |axis: usize, size: usize, count: usize| {
                let slide = slides[axis];
                let tap = (Tensor::iota(self.device(), slide.kernel)? * slide.dilation)?.along(1 + axis, 5)?;
                let corner =
                    ((Tensor::iota(self.device(), count)? * slide.stride)? - slide.padding)?.along(3 + axis, 5)?;
                let point = (offsets.select(3, axis)? + (tap + corner))?;
                ((point + 0.5)? * (2.0 / size as f64))? - 1.0
            };
            let grid = Tensor::stack([coordinate(1, width, columns), coordinate(0, height, rows)], -1)?;
            let grid = grid.reshape([batch * groups, taps, rows * columns, 2])?;
            let images = self.to_dtype(DType::F32)?.reshape([batch * groups, channels / groups, height, width])?;
            let mut samples = images.grid_sample_with(&grid, GridOptions::new())?;
            if let Some(mask) = mask {
                let shape = [batch, groups * taps, rows, columns];
                ensure!(mask.shape() == shape, "the mask must have shape {shape:?}, not {:?}", mask.shape());
                samples = (samples * mask.reshape([batch * groups, 1, taps, rows * columns]))?;
            }
            let samples = samples.to_dtype(self.dtype())?.reshape([batch, channels * taps, rows, columns])?;
            let filters = weight.reshape([outputs, inputs * taps, 1, 1])?;
            samples.conv2d_with(&filters, bias, ConvOptions::new().groups(convolution.groups))
        })
    }
}
