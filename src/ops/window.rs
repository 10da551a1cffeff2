//! How the window of a convolution or a pool slides along one dimension.

use crate::error::{Result, ensure};
use crate::graph::Window;
use crate::layout::MAX_ELEMENTS;
use crate::tensor::args::per_dim;

#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Slide {
    /// One that leaves its dimension as it is.
    pub const NONE: Slide = Slide { kernel: 1, stride: 1, padding: 0, dilation: 1 };

    /// Checks the sizes that a user gave for `rank` spatial dimensions.
    pub fn each(rank: usize, [kernel, stride, padding, dilation]: [&[usize]; 4]) -> Result<Vec<Slide>> {
        let checked = |what: &str, sizes: &[usize], least: usize| {
            let sizes = per_dim(what, sizes, rank)?;
            ensure!(
                sizes.iter().all(|size| (least..=MAX_ELEMENTS / 4).contains(size)),
                "{what} {sizes:?} is out of range"
            );
            Ok(sizes)
        };
        let (kernel, stride) = (checked("kernel size", kernel, 1)?, checked("stride", stride, 1)?);
        let (padding, dilation) = (checked("padding", padding, 0)?, checked("dilation", dilation, 1)?);
        let slide =
            |d: usize| Slide { kernel: kernel[d], stride: stride[d], padding: padding[d], dilation: dilation[d] };
        Ok((0..rank).map(slide).collect())
    }

    /// The window of the last two of `slides`. A single one is a window of height 1.
    pub fn window(slides: &[Slide]) -> Window {
        let pair = [2, 1].map(|back| slides.len().checked_sub(back).map_or(Slide::NONE, |dim| slides[dim]));
        Window {
            kernel: pair.map(|slide| slide.kernel),
            stride: pair.map(|slide| slide.stride),
            padding: pair.map(|slide| slide.padding),
            dilation: pair.map(|slide| slide.dilation),
        }
    }

    /// The inputs that one window spans.
    pub fn reach(&self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation).saturating_add(1)
    }
}
