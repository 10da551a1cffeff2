//! Sums the gradients that arrive for one result, by regions of its gradient space.

use super::is_grad_enabled;
use super::tape::Frame;
use crate::error::{Result, ensure};
use crate::layout::{Layout, are_parts_of};
use crate::tensor::Tensor;

/// The most parts that wait for the rest.
const MAX_PARTS: usize = 8;

/// Holds at most one of the two forms of the sum.
#[derive(Default)]
pub(super) struct Accumulator {
    /// The sum while every gradient has covered the whole result, in its shape and any layout.
    whole: Option<Tensor>,
    /// The sum as the flat gradient space, which takes a region at the region's cost.
    space: Option<Tensor>,
    /// Gradients that lie in one storage just as their regions lie in the result. If the rest come too, that storage is the
    /// whole gradient, and nothing need be copied.
    parts: Vec<Tensor>,
}

impl Accumulator {
    pub fn add(&mut self, frame: &Frame, region: &Layout, grad: Tensor) -> Result<()> {
        let len = frame.layout.numel();
        let is_part = region.numel() < len
            && grad.layout() == region
            && grad.dtype() == frame.dtype
            && self.parts.len() < MAX_PARTS
            && self.parts.iter().all(|part| part.shares_storage(&grad))
            && frame.layout.is_whole(grad.value().len())
            && !is_grad_enabled();
        if !is_part {
            return self.add_now(frame, region, grad);
        }
        self.parts.push(grad.clone());
        self.parts.sort_by_key(|part| part.layout().offset);
        if !are_parts_of(len, &Vec::from_iter(self.parts.iter().map(Tensor::layout))) {
            return Ok(());
        }
        self.parts.clear();
        self.add_now(frame, &frame.layout, grad.strided(&frame.layout)?)
    }

    fn add_now(&mut self, frame: &Frame, region: &Layout, grad: Tensor) -> Result<()> {
        let fits = grad.shape() == &region.shape[..] && grad.dtype() == frame.dtype;
        let mut grad = if fits { grad } else { grad.sum_to_size(&region.shape[..])?.to_dtype(frame.dtype)? };
        let (frame, mut region) = (&frame.layout, region.clone());
        if region != *frame {
            ensure!(
                !frame.overlaps(),
                "the gradient of an overlapping view can't be told from those of its own views: call contiguous() on it"
            );
            region = region.expanded_dims().iter().fold(region, |region, &dim| region.slice(dim, 0, 1, 1));
            grad = grad.sum_to_size(&region.shape[..])?;
            if region.numel() == frame.numel() && frame.is_contiguous() && !region.overlaps() {
                grad = grad.permute(&region.memory_order()[..])?.reshape(&frame.shape[..])?;
                region = frame.clone();
            }
        }
        let space = match (self.space.take(), self.whole.take()) {
            (None, whole) if region == *frame => {
                self.whole = Some(whole.map_or(Ok(grad.clone()), |whole| whole.add(&grad))?);
                return Ok(());
            }
            (None, Some(whole)) => Accumulator::spread(frame, &whole)?,
            (None, None) => zeros(frame, &grad)?,
            (Some(space), _) => space,
        };
        add_into(&space.strided(&region)?, &grad)?;
        self.space = Some(space);
        Ok(())
    }

    pub fn finish(mut self, frame: &Frame) -> Result<Option<Tensor>> {
        for part in std::mem::take(&mut self.parts) {
            self.add_now(frame, part.layout(), part.clone())?;
        }
        self.space.map_or(Ok(self.whole), |space| space.strided(&frame.layout).map(Some))
    }

    /// A new flat gradient space that holds `grad` at `frame`. Values never change, so the copy is usually free.
    pub fn spread(frame: &Layout, grad: &Tensor) -> Result<Tensor> {
        if frame.offset == 0 && frame.is_contiguous() {
            return grad.copy()?.into_shape(&[frame.numel()]);
        }
        let space = zeros(frame, grad)?;
        space.strided(frame)?.copy_(grad)?;
        Ok(space)
    }
}

/// Windows that overlap are added in turns, each of which takes windows that don't.
fn add_into(target: &Tensor, grad: &Tensor) -> Result<()> {
    let Some((dim, period)) = target.layout().overlap() else { return target.add_(grad).map(drop) };
    let size = target.shape()[dim];
    (0..period.min(size)).try_for_each(|first| {
        let turn =
            |x: &Tensor| x.view_by(|layout| Ok(layout.slice(dim, first, (size - first).div_ceil(period), period)));
        add_into(&turn(target)?, &turn(grad)?)
    })
}

fn zeros(frame: &Layout, like: &Tensor) -> Result<Tensor> {
    Tensor::zeros([frame.offset + frame.span()], like)
}
