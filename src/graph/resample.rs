//! Interpolation and average pooling, as linear maps along axes.

use super::Size;

/// A separable linear map over adjacent dimensions, or its transpose. With several `parts`, which needs a single axis,
/// the result gains a leading dimension of partial sums.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resample {
    pub filter: Filter,
    pub axes: Vec<ResampleAxis>,
    /// The elements in the dimensions after the axes.
    pub inner: Size,
    pub transposed: bool,
    pub parts: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Filter {
    Nearest {
        exact: bool,
    },
    Linear {
        align_corners: bool,
    },
    Cubic {
        align_corners: bool,
    },
    Antialiased {
        cubic: bool,
    },
    /// The mean of the inputs that an output's share of the axis touches.
    Area,
    /// The mean of a sliding window.
    Box {
        count_padding: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResampleAxis {
    pub input: Size,
    pub output: Size,
    /// The bits of the `f32` distance between neighbouring outputs, measured in inputs. For a box, its stride.
    pub scale: Size,
    /// A box's length and padding.
    pub kernel: Size,
    pub padding: Size,
}

impl ResampleAxis {
    /// An axis without a box.
    pub fn new(input: usize, output: usize, scale: f32) -> ResampleAxis {
        let scale = Size::signed(scale.to_bits().into());
        ResampleAxis { input: input.into(), output: output.into(), scale, kernel: Size::ZERO, padding: Size::ZERO }
    }

    /// The number that the value of `scale` stands for.
    pub fn distance(bits: i64) -> f64 {
        f32::from_bits(bits as u32).into()
    }
}

impl Resample {
    /// The most inputs that one output reads along `axis`.
    pub fn taps(&self, axis: &ResampleAxis) -> Size {
        let stretched = |bits, width| (ResampleAxis::distance(bits).max(1.0) * width as f64) as i64;
        match self.filter {
            Filter::Nearest { .. } => 1.into(),
            Filter::Linear { .. } => 2.into(),
            Filter::Cubic { .. } => 4.into(),
            Filter::Antialiased { cubic } => axis.scale.with(if cubic { 4 } else { 2 }, stretched) + 2,
            Filter::Area => axis.input / axis.output + 2,
            Filter::Box { .. } => axis.kernel,
        }
    }

    /// The most outputs that read one input along `axis`.
    pub fn readers(&self, axis: &ResampleAxis) -> Size {
        let rounding = axis.output / (1 << 21) + 1;
        let in_outputs = |inputs, bits| (inputs as f64 / ResampleAxis::distance(bits)) as i64;
        ((self.taps(axis) + 1).with(axis.scale, in_outputs) + rounding).min(axis.output)
    }

    /// The most terms in one element of the result along `axis`.
    pub fn terms(&self, axis: &ResampleAxis) -> Size {
        if self.transposed { self.readers(axis) } else { self.taps(axis) }
    }
}
