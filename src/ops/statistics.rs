//! Statistics of order, and histograms.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::{Shape, check_shape};
use crate::tensor::args::sealed::Input;
use crate::tensor::args::{Dims, Operand, keepdim};
use crate::tensor::{Reduced, Tensor, op};

/// What a [quantile](Tensor::quantile_with) is that falls between two elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The number that lies as far between them.
    #[default]
    Linear,
    /// The lower.
    Lower,
    /// The higher.
    Higher,
    /// The nearer.
    Nearest,
    /// Their mean.
    Midpoint,
}

impl Tensor {
    /// The `k`-th smallest element over `dims`, counting from 1, and its index as for [`argmax`](Tensor::argmax).
    #[track_caller]
    pub fn kthvalue(&self, k: usize, dims: impl Dims) -> Result<(Tensor, Tensor)> {
        op("kthvalue", || {
            let (reduced, rows) = self.as_samples(&dims)?;
            ensure!((1..=reduced.count()).contains(&k), "k must be from 1 to {}, not {k}", reduced.count());
            rows.with_index(rows.argsort(-1)?.narrow(-1, k - 1, 1)?, &reduced)
        })
    }

    /// The median over `dims`, and its index as for [`argmax`](Tensor::argmax). Of two middle elements it is the lower, and
    /// NaN wins.
    #[track_caller]
    pub fn median(&self, dims: impl Dims) -> Result<(Tensor, Tensor)> {
        op("median", || {
            let (reduced, rows) = self.as_samples(&dims)?;
            let (middle, nans) = (rows.argsort(-1)?.narrow(-1, (reduced.count() - 1) / 2, 1)?, rows.isnan()?);
            rows.with_index(nans.any(keepdim(-1))?.choose(nans.argmax(keepdim(-1)), middle)?, &reduced)
        })
    }

    /// The number over `dims` that a share `q` of the elements lie below. A vector of shares gives the result a first
    /// dimension, and one outside `0..=1` is reported by the next read. NaN wins.
    #[track_caller]
    pub fn quantile(&self, q: impl Operand, dims: impl Dims) -> Result<Tensor> {
        self.quantile_with(q, dims, Interpolation::Linear)
    }

    /// [`quantile`](Tensor::quantile), with another interpolation.
    #[track_caller]
    pub fn quantile_with(&self, q: impl Operand, dims: impl Dims, interpolation: Interpolation) -> Result<Tensor> {
        op("quantile", || {
            self.check_float()?;
            let (reduced, rows) = self.as_samples(&dims)?;
            let (shares, last) = (self.shares(q.input()?)?, reduced.count() - 1);
            let sorted = rows.sort(-1)?.0.to_dtype(DType::F32)?;
            let ranks = (shares.reshape([shares.numel()])? * last)?;
            let at = |ranks: Tensor| {
                let axis = sorted.ndim() - 1;
                sorted.pick(axis, &ranks.to_dtype(DType::I32)?.clamp(0, last)?.along(axis, axis + 1)?)
            };
            let between = |weight: Tensor| {
                let (low, high) = (at(ranks.floor()?)?, at(ranks.ceil()?)?);
                low.lerp(&high, weight)
            };
            let values = match interpolation {
                Interpolation::Linear => between((&ranks - ranks.floor())?),
                Interpolation::Midpoint => between(ranks.full_like(0.5)?),
                Interpolation::Lower => at(ranks.floor()?),
                Interpolation::Higher => at(ranks.ceil()?),
                Interpolation::Nearest => at(ranks.round()?),
            };
            let largest = sorted.narrow(-1, last, 1)?;
            let values = largest.isnan()?.choose(&largest, values)?.movedim(-1, 0)?.to_dtype(self.dtype())?;
            values.into_shape(&[shares.shape(), &reduced.shape()].concat())
        })
    }

    /// How many elements fall into each of `bins` equal parts of `min..=max`. If those two are equal, the range is that of the
    /// elements, and one that is not finite is reported by the next read.
    #[track_caller]
    pub fn histc(&self, bins: usize, min: f64, max: f64) -> Result<Tensor> {
        op("histc", || {
            ensure!(bins > 0, "there must be at least one bin");
            ensure!(min <= max && (max - min).is_finite(), "{min} to {max} is not a finite range");
            check_shape(&[bins.saturating_add(1)])?;
            self.check_number()?;
            unrecorded(|| {
                let x = self.to_dtype(DType::F32)?.reshape([self.numel()])?;
                let (mut low, mut high) = (Tensor::full([], min, &x)?, Tensor::full([], max, &x)?);
                if min == max && x.numel() > 0 {
                    let (least, most) = (x.amin(..)?, x.amax(..)?);
                    let is_endless = least.isfinite()?.logical_and(&most.isfinite()?)?.logical_not()?;
                    let margin =
                        least.eq(&most)?.unless_any(&is_endless, invalid!("the elements' range is not finite"))?;
                    (low, high) = ((least - &margin)?, (most + margin)?);
                }
                let bin = (((&x - &low)? * bins)? / (&high - &low))?.to_dtype(DType::I32)?.clamp(0, bins - 1)?;
                let bin = x.ge(low)?.logical_and(&x.le(high)?)?.choose(bin, bins)?;
                bin.ones_like()?.deposit(0, &bin, bins + 1)?.narrow(0, 0, bins)?.to_dtype(self.dtype())
            })
        })
    }

    /// This tensor with `dims` merged into a last dimension.
    fn as_samples(&self, dims: &impl Dims) -> Result<(Reduced, Tensor)> {
        let reduced = Reduced::new(dims, self.shape())?;
        ensure!(reduced.count() > 0, "dimensions {:?} of shape {:?} have no elements", reduced.dims, self.shape());
        let kept: Shape = (0..self.ndim()).filter(|dim| !reduced.dims.contains(dim)).collect();
        let shape = [self.numel() / reduced.count(), reduced.count()];
        let rows = self.permute([&kept[..], &reduced.dims].concat())?.reshape(shape)?;
        Ok((reduced, rows))
    }

    fn with_index(&self, index: Tensor, reduced: &Reduced) -> Result<(Tensor, Tensor)> {
        Ok((self.pick(1, &index)?.into_shape(&reduced.shape())?, index.into_shape(&reduced.shape())?))
    }

    /// The checked shares of a quantile, as `f32`.
    fn shares(&self, q: Input) -> Result<Tensor> {
        let q = match q {
            Input::Tensor(q) => q.to_dtype(DType::F32)?,
            Input::Scalar(q) => {
                ensure!((0.0..=1.0).contains(&q.to_f64()), "q must be between 0 and 1, not {q}");
                return Tensor::full([], q, (self.device(), DType::F32));
            }
        };
        self.check_same_device(&q)?;
        ensure!(q.ndim() <= 1, "q must be a number or a vector, not shape {:?}", q.shape());
        q.checked_by(&q.ge(0)?.logical_and(&q.le(1)?)?.logical_not()?, invalid!("q must be between 0 and 1"))
    }
}
