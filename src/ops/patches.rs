//! The patches that a convolution sees, as columns: taking them out of an image, and summing them back into one.

use super::window::Slide;
use super::{ConvOptions, PadMode};
use crate::error::{Result, ensure};
use crate::layout::{check_shape, numel};
use crate::tensor::args::PerDim;
use crate::tensor::{Ellipsis, Index, Tensor, op};

impl Tensor {
    /// Each patch of `[batch, channels, height, width]` as a column of `[batch, channels * patch, patches]`: PyTorch's
    /// `F.unfold`. It takes signals and volumes too.
    #[track_caller]
    pub fn im2col(&self, kernel_size: impl PerDim) -> Result<Tensor> {
        self.im2col_with(kernel_size, ConvOptions::new())
    }

    /// [`im2col`](Tensor::im2col), with a convolution's stride, padding and dilation.
    #[track_caller]
    pub fn im2col_with(&self, kernel_size: impl PerDim, options: ConvOptions) -> Result<Tensor> {
        op("im2col", || self.patches(&kernel_size.sizes(), &options))
    }

    /// Sums the columns that [`im2col`](Tensor::im2col) makes into images of `size`, which has a number for each spatial
    /// dimension: PyTorch's `F.fold`.
    #[track_caller]
    pub fn col2im(&self, size: impl AsRef<[usize]>, kernel_size: impl PerDim) -> Result<Tensor> {
        self.col2im_with(size, kernel_size, ConvOptions::new())
    }

    /// [`col2im`](Tensor::col2im), with a convolution's stride, padding and dilation.
    #[track_caller]
    pub fn col2im_with(
        &self,
        size: impl AsRef<[usize]>,
        kernel_size: impl PerDim,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("col2im", || {
            let (size, [batch, rows, columns]) = (size.as_ref(), self.dims()?);
            self.check_number()?;
            check_shape(size)?;
            // Places count from 1, so that what falls on the padding is summed at 0.
            let places = (Tensor::iota(self.device(), numel(size))? + 1)?.reshape([&[1, 1], size].concat())?;
            let places = places.patches(&kernel_size.sizes(), &options)?;
            let [_, patch, patches] = places.dims()?;
            ensure!(
                rows.is_multiple_of(patch) && columns == patches,
                "an image of {size:?} has {patches} patches of {patch} elements, which shape {:?} doesn't fit",
                self.shape()
            );
            let channels = rows / patch;
            let source = self.reshape([batch, channels, patch * patches])?;
            let sums = Tensor::zeros([batch, channels, numel(size) + 1], self)?;
            let sums = sums.index_add(2, &places.reshape([patch * patches])?, &source)?;
            sums.narrow(2, 1, numel(size))?.copy()?.into_shape(&[&[batch, channels], size].concat())
        })
    }

    fn patches(&self, kernel: &[usize], options: &ConvOptions) -> Result<Tensor> {
        let shape = self.shape();
        ensure!((3..=5).contains(&shape.len()), "the input must have 3 to 5 dimensions, not shape {shape:?}");
        ensure!(options.groups == 1, "patches have no groups, and {} were asked for", options.groups);
        let rank = shape.len() - 2;
        let slides: Vec<Slide> = options.slides(rank, kernel)?;
        let mut windows = self.pad(options.pads(rank, kernel)?, PadMode::Constant(0.0))?;
        for (dim, slide) in (2..).zip(&slides) {
            ensure!(windows.size(dim)? >= slide.reach(), "a patch reaches beyond the padded input, of shape {shape:?}");
            windows = windows.unfold(dim, slide.reach(), slide.stride)?;
            windows = windows.slice([Ellipsis.into(), Index::from(..).step(slide.dilation as isize)])?;
        }
        let (patches, patch) = windows.shape()[2..].split_at(rank);
        let shape = [shape[0], shape[1] * numel(patch), numel(patches)];
        let order: Vec<usize> = (0..2).chain(2 + rank..2 + 2 * rank).chain(2..2 + rank).collect();
        windows.permute(order)?.copy()?.into_shape(&shape)
    }
}
