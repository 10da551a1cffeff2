//! Padding.

use crate::autograd::unrecorded;
use crate::error::{Result, ensure, invalid};
use crate::layout::Shape;
use crate::tensor::args::Ints;
use crate::tensor::{Tensor, op};

/// What [`Tensor::pad`] puts around a tensor. The examples pad `1 2 3` by two on the left.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value: `0 0 1 2 3`.
    Constant(f64),
    /// A mirror image that leaves out the edge: `3 2 1 2 3`.
    Reflect,
    /// The edge: `1 1 1 2 3`.
    Replicate,
    /// The other end: `2 3 1 2 3`.
    Circular,
}

impl Default for PadMode {
    fn default() -> Self {
        PadMode::Constant(0.0)
    }
}

/// A dimension, and what is added before and after it.
type Margins = (isize, [isize; 2]);

impl Tensor {
    /// Adds elements before and after the last dimensions. `pads` has a pair for each, starting with the last
    /// dimension, and a negative number removes elements.
    ///
    /// ```
    /// # use rushlight::{prelude::*, PadMode};
    /// # let device = Device::new()?;
    /// let images = Tensor::ones([8, 3, 4, 4], &device)?;
    /// assert_eq!(images.pad([1, 2, 0, -1], PadMode::Reflect)?.shape(), [8, 3, 3, 7]); // left, right, top, bottom
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, pads: impl Ints, mode: PadMode) -> Result<Tensor> {
        op("pad", || {
            let pads = pads.ints();
            let mut shape = Shape::from_slice(self.shape());
            ensure!(
                pads.len().is_multiple_of(2) && pads.len() / 2 <= self.ndim(),
                "pads {pads:?} must be a pair for each of the last dimensions of shape {shape:?}"
            );
            let margins: Vec<Margins> =
                (1..).zip(pads.chunks(2)).map(|(back, pair)| (-back, [pair[0], pair[1]])).collect();
            for (size, (_, pair)) in shape.iter_mut().rev().zip(&margins) {
                let cropped = pair.iter().try_fold(*size, |size, &pad| size.checked_add_signed(pad.min(0)));
                let cropped =
                    cropped.ok_or_else(|| invalid!("pads {pads:?} remove more than shape {:?} has", self.shape()))?;
                let most = match mode {
                    PadMode::Constant(_) => usize::MAX,
                    PadMode::Reflect => size.saturating_sub(1),
                    PadMode::Replicate => size.saturating_mul(usize::MAX),
                    PadMode::Circular => cropped,
                };
                let added = pair.map(|pad| pad.max(0) as usize);
                ensure!(added[0].max(added[1]) <= most, "{mode:?} can't pad shape {:?} by {pads:?}", self.shape());
                *size = cropped.saturating_add(added[0] + added[1]);
            }
            self.device().check_size(&shape, self.dtype())?;
            let extend = |x: Tensor| margins.iter().try_fold(x, |x, &margins| x.extended(margins, mode));
            match mode {
                PadMode::Constant(value) => self.framed(margins, &shape, value),
                PadMode::Circular => extend(self.trimmed(&margins, -1)?)?.into_shape(&shape),
                PadMode::Reflect | PadMode::Replicate => {
                    extend(self.clone())?.trimmed(&margins, -1)?.into_shape(&shape)
                }
            }
        })
    }

    /// The view without those of `margins` that have the given `sign`.
    fn trimmed(&self, margins: &[Margins], sign: isize) -> Result<Tensor> {
        margins.iter().try_fold(self.clone(), |x, &(dim, pair)| match pair.map(|pad| (pad * sign).max(0) as usize) {
            [0, 0] => Ok(x),
            [before, after] => x.narrow(dim, before, x.size(dim)? - before - after),
        })
    }

    fn framed(&self, margins: Vec<Margins>, shape: &[usize], value: f64) -> Result<Tensor> {
        let inside = self.trimmed(&margins, -1)?;
        let result = unrecorded(|| {
            let frame = Tensor::full(shape, value, self)?;
            frame.trimmed(&margins, 1)?.copy_(&inside)?;
            Ok(frame)
        })?;
        result.gradient_for(&inside, [], move |grad, []| grad.trimmed(&margins, 1));
        Ok(result)
    }

    /// This tensor between copies of its own elements, for those of the two margins that are positive.
    fn extended(&self, (dim, pair): Margins, mode: PadMode) -> Result<Tensor> {
        let (axis, size) = (self.resolve(dim)?, self.size(dim)? as isize);
        let margin = |count: isize, before: bool| match mode {
            PadMode::Reflect => {
                self.narrow(dim, if before { 1 } else { size - 1 - count }, count as usize)?.flip([dim])
            }
            PadMode::Circular => self.narrow(dim, if before { size - count } else { 0 }, count as usize),
            PadMode::Replicate | PadMode::Constant(_) => {
                let mut shape = Shape::from_slice(self.shape());
                shape[axis] = count as usize;
                self.narrow(dim, if before { 0 } else { -1 }, 1)?.expand(&shape[..])
            }
        };
        let side = |count: isize, before| (count > 0).then(|| margin(count, before));
        let pieces = [side(pair[0], true), Some(Ok(self.clone())), side(pair[1], false)];
        let pieces: Vec<Tensor> = pieces.into_iter().flatten().collect::<Result<_>>()?;
        if pieces.len() == 1 { Ok(self.clone()) } else { Tensor::cat(&pieces, dim) }
    }
}
