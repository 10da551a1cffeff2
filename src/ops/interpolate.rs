//! Resizing signals, images and volumes.

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Filter, Op, Resample, ResampleAxis, Size};
use crate::layout::{Shape, check_count, numel};
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// With more terms in each result than this, the axes are filtered one after another.
const MAX_JOINT_TERMS: usize = 512;
/// An antialiased output sums its own weights before it uses them, and a kernel's loops are bounded.
const MAX_ANTIALIASED_TAPS: usize = 8192;

/// The size and the filter for [`Tensor::interpolate`]. The filter is `nearest` unless another is chosen.
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize {
    target: Target,
    mode: Mode,
    align_corners: bool,
    antialias: bool,
    recompute_scale_factor: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Size(Shape),
    Factors(Vec<f64>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Nearest,
    NearestExact,
    Linear,
    Bilinear,
    Trilinear,
    Bicubic,
    Area,
}

impl Resize {
    /// To a size for each spatial dimension, or one for all.
    pub fn to(size: impl PerDim) -> Resize {
        Resize {
            target: Target::Size(size.sizes()),
            mode: Mode::Nearest,
            align_corners: false,
            antialias: false,
            recompute_scale_factor: false,
        }
    }

    /// By one factor. Sizes are rounded down.
    pub fn by(factor: f64) -> Resize {
        Resize::by_each([factor])
    }

    /// By a factor for each spatial dimension.
    pub fn by_each(factors: impl AsRef<[f64]>) -> Resize {
        Resize { target: Target::Factors(factors.as_ref().into()), ..Resize::to(1) }
    }

    /// Takes the input at or before each output's left edge.
    pub fn nearest(self) -> Resize {
        Resize { mode: Mode::Nearest, ..self }
    }

    /// Takes the input under each output's centre.
    pub fn nearest_exact(self) -> Resize {
        Resize { mode: Mode::NearestExact, ..self }
    }

    /// Interpolates linearly along one spatial dimension.
    pub fn linear(self) -> Resize {
        Resize { mode: Mode::Linear, ..self }
    }

    /// Interpolates linearly along two spatial dimensions.
    pub fn bilinear(self) -> Resize {
        Resize { mode: Mode::Bilinear, ..self }
    }

    /// Interpolates linearly along three spatial dimensions.
    pub fn trilinear(self) -> Resize {
        Resize { mode: Mode::Trilinear, ..self }
    }

    /// Interpolates with cubics along two spatial dimensions. The result may overshoot the input's range.
    pub fn bicubic(self) -> Resize {
        Resize { mode: Mode::Bicubic, ..self }
    }

    /// Averages the inputs that each output covers.
    pub fn area(self) -> Resize {
        Resize { mode: Mode::Area, ..self }
    }

    /// Lines up the centres of the corner elements, instead of their outer edges. For the linear and cubic filters.
    pub fn align_corners(self, align_corners: bool) -> Resize {
        Resize { align_corners, ..self }
    }

    /// Widens the filter when shrinking, so that every input counts. For `bilinear` and `bicubic`.
    pub fn antialias(self, antialias: bool) -> Resize {
        Resize { antialias, ..self }
    }

    /// After a factor has given the sizes, resizes as if those had been asked for.
    pub fn recompute_scale_factor(self, recompute_scale_factor: bool) -> Resize {
        Resize { recompute_scale_factor, ..self }
    }

    fn filter(&self, shape: &[usize]) -> Result<Filter> {
        let (mode, align_corners) = (self.mode, self.align_corners);
        let (filter, ranks) = match mode {
            Mode::Nearest | Mode::NearestExact => (Filter::Nearest { exact: mode == Mode::NearestExact }, 3..=5),
            Mode::Area => (Filter::Area, 3..=5),
            Mode::Linear => (Filter::Linear { align_corners }, 3..=3),
            Mode::Bilinear => (Filter::Linear { align_corners }, 4..=4),
            Mode::Trilinear => (Filter::Linear { align_corners }, 5..=5),
            Mode::Bicubic => (Filter::Cubic { align_corners }, 4..=4),
        };
        let rank = if ranks.start() == ranks.end() { ranks.start().to_string() } else { "3 to 5".into() };
        ensure!(
            ranks.contains(&shape.len()),
            "{mode:?} needs [batch, channels, ..] with {rank} dimensions, not shape {shape:?}"
        );
        ensure!(!shape[2..].contains(&0), "an input of shape {shape:?} has nothing to interpolate");
        ensure!(
            !align_corners || ranks.start() == ranks.end(),
            "align_corners is for the linear and cubic filters, not {mode:?}"
        );
        ensure!(
            !self.antialias || matches!(mode, Mode::Bilinear | Mode::Bicubic),
            "antialias is for Bilinear and Bicubic, not {mode:?}"
        );
        Ok(if self.antialias { Filter::Antialiased { cubic: mode == Mode::Bicubic } } else { filter })
    }

    fn axes(&self, inputs: &[usize]) -> Result<Vec<ResampleAxis>> {
        let (outputs, factors) = match &self.target {
            Target::Size(sizes) => (per_dim("size", sizes, inputs.len())?, None),
            Target::Factors(factors) => {
                let factors = per_dim("scale factor", factors, inputs.len())?;
                (
                    inputs.iter().zip(&factors).map(|(&input, factor)| (input as f64 * factor) as usize).collect(),
                    Some(factors),
                )
            }
        };
        ensure!(!outputs.contains(&0), "resizing {inputs:?} to {outputs:?} leaves no elements");
        check_count(&outputs)?;
        // Whether an axis whose size stays is left alone, whatever the factor.
        let keeps_same_size = self.antialias || !matches!(self.mode, Mode::NearestExact | Mode::Bicubic);
        let axis = |dim: usize| {
            let (input, output) = (inputs[dim], outputs[dim]);
            // The scales are rounded as PyTorch's are, since that decides which input is nearest.
            let scale = match &factors {
                _ if self.align_corners => (input - 1) as f32 / (output - 1).max(1) as f32 * f32::from(output > 1),
                _ if input == output && keeps_same_size => 1.0,
                _ if output == 2 * input && self.mode == Mode::Nearest && inputs.len() == 2 => 0.5,
                Some(factors) if self.mode != Mode::Area && !self.recompute_scale_factor => factors[dim].recip() as f32,
                _ => return ResampleAxis::stretching(input, output),
            };
            ResampleAxis::new(input, output, scale)
        };
        Ok((0..inputs.len()).map(axis).collect())
    }
}

impl ResampleAxis {
    pub(super) fn stretching(input: usize, output: usize) -> ResampleAxis {
        ResampleAxis::new(input, output, input as f32 / output as f32)
    }
}

impl Tensor {
    /// Resizes the spatial dimensions of `[batch, channels, ..]`. A `u8` image is rounded back to `u8`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let images = Tensor::rand([8, 3, 64, 48], &device)?;
    /// assert_eq!(images.interpolate(Resize::to([32, 32]).bilinear().antialias(true))?.shape(), [8, 3, 32, 32]);
    /// assert_eq!(images.interpolate(Resize::by(2.0))?.shape(), [8, 3, 128, 96]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn interpolate(&self, resize: Resize) -> Result<Tensor> {
        op("interpolate", || {
            let filter = resize.filter(self.shape())?;
            let axes = resize.axes(&self.shape()[2..])?;
            if self.dtype() == DType::U8 {
                return self.to_dtype(DType::F32)?.resample(filter, &axes)?.round()?.clamp(0, 255)?.to_dtype(DType::U8);
            }
            self.check_float()?;
            self.widened()?.resample(filter, &axes)
        })
    }

    /// Filters the last dimensions, one for each of `axes`.
    pub(super) fn resample(&self, filter: Filter, axes: &[ResampleAxis]) -> Result<Tensor> {
        let joint = Resample { filter, axes: axes.into(), inner: Size::ONE, transposed: false, parts: Size::ONE };
        let terms =
            |count: fn(&Resample, &ResampleAxis) -> Size| axes.iter().map(|axis| count(&joint, axis)).product::<Size>();
        let antialiased = matches!(filter, Filter::Antialiased { .. });
        let longest = axes.iter().map(|axis| joint.taps(axis).fixed()).max().unwrap_or(0);
        ensure!(
            !antialiased || longest <= MAX_ANTIALIASED_TAPS,
            "an antialiased filter can span {MAX_ANTIALIASED_TAPS} inputs, not {longest}: shrink in two steps"
        );
        let first = self.ndim() - axes.len();
        if !antialiased && terms(Resample::taps).max(terms(Resample::readers)) <= MAX_JOINT_TERMS {
            return self.filtered(joint, first);
        }
        axes.iter().enumerate().rev().try_fold(self.clone(), |x, (index, &axis)| {
            let inner = numel(&x.shape()[first + index + 1..]).into();
            x.filtered(Resample { axes: vec![axis], inner, ..joint }, first + index)
        })
    }

    /// Applies `resample` to the dimensions from `first`. Its gradient is its transpose.
    fn filtered(&self, resample: Resample, first: usize) -> Result<Tensor> {
        let mut shape = Shape::from_slice(self.shape());
        for (size, axis) in shape[first..].iter_mut().zip(&resample.axes) {
            *size = if resample.transposed { axis.input } else { axis.output }.fixed();
        }
        let result = self.apply(Op::Resample(resample.clone()), &[], &shape, self.dtype())?;
        let transpose = Resample { transposed: !resample.transposed, ..resample };
        result.gradient_for(self, [], move |grad, []| grad.filtered(transpose.clone(), first));
        Ok(result)
    }
}
