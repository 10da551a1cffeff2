//! Dropout. It is always on: a layer decides whether to call it.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::layout::Shape;
use crate::tensor::{Tensor, op};

pub(super) fn check_probability(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), "a probability must be between 0 and 1, not {p}");
    Ok(())
}

/// The factor that keeps the expected value when a share `p` is dropped.
pub(super) fn survivor_scale(p: f64) -> f64 {
    if p < 1.0 { (1.0 - p).recip() } else { 0.0 }
}

impl Tensor {
    /// Zeroes each element with probability `p`, and divides the rest by `1 - p`. With `p = 0` it is this tensor.
    #[track_caller]
    pub fn dropout(&self, p: f64) -> Result<Tensor> {
        op("dropout", || self.dropout_with(p, self.device().generator()))
    }

    /// [`dropout`](Tensor::dropout), drawing from `generator`.
    #[track_caller]
    pub fn dropout_with(&self, p: f64, generator: &Generator) -> Result<Tensor> {
        op("dropout", || self.thinned(self.shape(), p, generator))
    }

    /// [`dropout`](Tensor::dropout) of whole channels of `[batch, channels, ..]`.
    #[track_caller]
    pub fn dropout2d(&self, p: f64) -> Result<Tensor> {
        op("dropout2d", || self.dropout2d_with(p, self.device().generator()))
    }

    /// [`dropout2d`](Tensor::dropout2d), drawing from `generator`.
    #[track_caller]
    pub fn dropout2d_with(&self, p: f64, generator: &Generator) -> Result<Tensor> {
        op("dropout2d", || {
            ensure!(self.ndim() >= 2, "the input must be [batch, channels, ..], not shape {:?}", self.shape());
            let mut channels = Shape::from_slice(self.shape());
            channels[2..].fill(1);
            self.thinned(&channels, p, generator)
        })
    }

    /// Drops elements by a random mask of `shape`, which broadcasts to this tensor's.
    fn thinned(&self, shape: &[usize], p: f64, generator: &Generator) -> Result<Tensor> {
        self.check_float()?;
        check_probability(p)?;
        if p == 0.0 {
            return Ok(self.clone());
        }
        let kept = Tensor::rand(shape, (self.device(), DType::F32, generator))?.ge(p)?;
        let scale = survivor_scale(p);
        let result = unrecorded(|| (self * &kept)? * scale)?;
        result.gradient_for(self, [&kept], move |grad, [kept]| (grad * kept)? * scale);
        Ok(result)
    }
}

in_place! {
    dropout_ = dropout(p: f64);
}
