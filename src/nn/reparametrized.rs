//! Layers whose weight is computed from other parameters. They have the names of `torch.nn.utils.weight_norm` and
//! `spectral_norm`, under which published models were saved.

use super::{Buffer, Copier, Layer, Mode, Module, Visitor, as_layer};
use crate::autograd::{no_grad, without_autocast};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::resolve_dim;
use crate::tensor::args::keepdim;
use crate::tensor::{Tensor, op};

/// A layer with one weight: [`Linear`](super::Linear) or a convolution.
pub trait Weighted: sealed::Weighted {}

impl<L: sealed::Weighted> Weighted for L {}

pub(super) mod sealed {
    use super::{Layer, Tensor};

    pub trait Weighted: Layer + Sized {
        /// The dimension of the weight that runs over the outputs.
        const OUTPUTS: usize;

        /// The weight and the bias.
        fn parts(&self) -> (&Tensor, Option<&Tensor>);
        fn with_weight(&self, weight: Tensor) -> Self;

        /// Whether those two are all that it computes with.
        fn is_plain(&self) -> bool {
            true
        }
    }
}

/// Splits a layer's weight into lengths, `weight_g`, and directions, `weight_v`, which are learnt apart.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let conv = WeightNorm::new(Conv1d::new(4, 8, 3, &device)?)?;
/// let y = conv.forward(&Tensor::rand([1, 4, 20], &device)?)?;
/// let for_inference: Conv1d = conv.merged()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct WeightNorm<L> {
    /// Its weight is the directions.
    layer: L,
    weight_g: Tensor,
    dim: Option<usize>,
}

impl<L: Weighted> WeightNorm<L> {
    /// One length for each element of the weight's first dimension. The layer computes what it did before.
    #[track_caller]
    pub fn new(layer: L) -> Result<Self> {
        WeightNorm::along(layer, 0)
    }

    /// One length for each element of the weight's `dim`. As in PyTorch, -1 gives one length for the whole weight.
    #[track_caller]
    pub fn along(layer: L, dim: isize) -> Result<Self> {
        op("WeightNorm", || {
            let weight = plain_weight(&layer)?;
            let dim = (dim != -1).then(|| resolve_dim(dim, weight.shape())).transpose()?;
            let weight_g =
                no_grad(|| lengths(weight, dim)?.to_dtype(weight.dtype()))?.requires_grad_(weight.requires_grad())?;
            Ok(WeightNorm { layer, weight_g, dim })
        })
    }

    /// A plain layer with the weight that this one has now.
    #[track_caller]
    pub fn merged(&self) -> Result<L> {
        op("WeightNorm::merged", || {
            self.layer.with_weight(no_grad(|| self.weight())?.requires_grad_(true)?).deep_copy()
        })
    }

    fn weight(&self) -> Result<Tensor> {
        let directions = self.layer.parts().0;
        op("WeightNorm", || {
            (directions * (&self.weight_g / lengths(directions, self.dim)))?.to_dtype(directions.dtype())
        })
    }
}

fn plain_weight(layer: &impl Weighted) -> Result<&Tensor> {
    ensure!(layer.is_plain(), "the layer is quantized or has an adapter");
    Ok(layer.parts().0)
}

fn lengths(weight: &Tensor, dim: Option<usize>) -> Result<Tensor> {
    let weight = weight.to_dtype(DType::F32)?;
    let Some(dim) = dim else { return weight.norm(2.0, ..) };
    weight.norm(2.0, keepdim(Vec::from_iter((0..weight.ndim()).filter(|&other| other != dim))))
}

impl<L: Weighted> Module for WeightNorm<L> {
    fn visit(&self, visitor: &mut Visitor) {
        let (weight, bias) = self.layer.parts();
        visitor.field("bias", &bias.cloned());
        visitor.field("weight_g", &self.weight_g);
        visitor.field("weight_v", weight);
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Self> {
        Ok(WeightNorm {
            layer: copier.unreworked(&self.layer)?,
            weight_g: copier.field(&self.weight_g)?,
            dim: self.dim,
        })
    }

    fn describe(&self) -> String {
        format!("WeightNorm({})", self.layer.describe())
    }
}

impl<L: Weighted> Layer for WeightNorm<L> {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        as_layer("WeightNorm", || self.layer.with_weight(self.weight()?).forward(input))
    }
}

/// Divides a layer's weight, `weight_orig`, by its largest singular value. Each `forward` in training mode improves the
/// estimate of that by one step of power iteration, whose vectors are the buffers `weight_u` and `weight_v`.
#[derive(Debug)]
pub struct SpectralNorm<L> {
    layer: L,
    weight_u: Buffer,
    weight_v: Buffer,
    mode: Mode,
}

impl<L: Weighted> SpectralNorm<L> {
    /// Wraps `layer`. The estimate starts from a few steps, so that the layer is also right if it is evaluated at once.
    #[track_caller]
    pub fn new(layer: L) -> Result<Self> {
        op("SpectralNorm", || {
            let weight = plain_weight(&layer)?;
            ensure!(weight.numel() > 0, "a weight of shape {:?} has no singular value", weight.shape());
            let rows = weight.shape()[L::OUTPUTS];
            let (weight_u, weight_v) =
                (Buffer(Tensor::zeros([rows], weight)?), Buffer(Tensor::randn([weight.numel() / rows], weight)?));
            let own = SpectralNorm { layer, weight_u, weight_v, mode: Mode::default() };
            let matrix = no_grad(|| own.matrix())?;
            approach(&own.weight_u, &matrix, &own.weight_v)?;
            (0..15).try_for_each(|_| own.iterate(&matrix)).map(|()| own)
        })
    }

    fn matrix(&self) -> Result<Tensor> {
        self.layer.parts().0.to_dtype(DType::F32)?.movedim(L::OUTPUTS, 0)?.flatten(1, -1)
    }

    fn iterate(&self, matrix: &Tensor) -> Result<()> {
        approach(&self.weight_v, &matrix.t()?, &self.weight_u)?;
        approach(&self.weight_u, matrix, &self.weight_v)
    }

    fn weight(&self) -> Result<Tensor> {
        let (weight, matrix) = (self.layer.parts().0, self.matrix()?);
        if self.mode.is_training() {
            self.iterate(&matrix)?;
        }
        // A discriminator runs twice before one backward, so what is saved must be copies.
        let (u, v) = (self.weight_u.cast(DType::F32)?, self.weight_v.cast(DType::F32)?);
        (weight / without_autocast(|| u.dot(&matrix.matmul(&v)?)))?.to_dtype(weight.dtype())
    }
}

/// Makes `target` the unit vector along `matrix @ other`.
fn approach(target: &Tensor, matrix: &Tensor, other: &Tensor) -> Result<()> {
    no_grad(|| {
        without_autocast(|| target.copy_(matrix.matmul(&other.to_dtype(DType::F32)?)?.normalize(2.0, 0)).map(drop))
    })
}

impl<L: Weighted> Module for SpectralNorm<L> {
    fn visit(&self, visitor: &mut Visitor) {
        let (weight, bias) = self.layer.parts();
        visitor.field("bias", &bias.cloned());
        visitor.field("weight_orig", weight);
        visitor.field("weight_u", &self.weight_u);
        visitor.field("weight_v", &self.weight_v);
        visitor.field("mode", &self.mode);
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Self> {
        let (weight_u, weight_v) = (copier.field(&self.weight_u)?, copier.field(&self.weight_v)?);
        Ok(SpectralNorm { layer: copier.unreworked(&self.layer)?, weight_u, weight_v, mode: copier.field(&self.mode)? })
    }

    fn describe(&self) -> String {
        format!("SpectralNorm({})", self.layer.describe())
    }
}

impl<L: Weighted> Layer for SpectralNorm<L> {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        as_layer("SpectralNorm", || self.layer.with_weight(op("SpectralNorm", || self.weight())?).forward(input))
    }
}
