//! Weight matrices, plain or quantized, and the linear layers that are made of them.

use rushlight::nn::{Layer, Lora};
use rushlight::{DType, Quantized, Result, Tensor};

use crate::files::weights::{Form, Weights};

pub(crate) enum Piece {
    Plain(Tensor),
    Quantized(Quantized),
}

/// Rows in pieces, one below the other. There are several if they differ in type, or one buffer can't hold them.
pub(crate) struct Matrix {
    pub pieces: Vec<Piece>,
}

impl Piece {
    fn rows(&self) -> usize {
        match self {
            Piece::Plain(weight) => weight.shape()[0],
            Piece::Quantized(weight) => weight.shape()[0],
        }
    }

    fn linear(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Piece::Plain(weight) => x.to_dtype(weight.dtype())?.linear(weight, None),
            Piece::Quantized(weight) => weight.linear(x),
        }
    }

    fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        match self {
            Piece::Plain(weight) => ids.embedding(weight)?.to_dtype(DType::F32),
            Piece::Quantized(weight) => weight.embedding(ids),
        }
    }
}

impl Matrix {
    pub fn bytes(&self) -> usize {
        let bytes = |piece: &Piece| match piece {
            Piece::Plain(weight) => weight.numel() * weight.dtype().size(),
            Piece::Quantized(weight) => weight.bytes(),
        };
        self.pieces.iter().map(bytes).sum()
    }

    pub fn linear(&self, x: &Tensor) -> Result<Tensor> {
        match &self.pieces[..] {
            [piece] => piece.linear(x),
            pieces => Tensor::cat(pieces.iter().map(|piece| piece.linear(x)), -1),
        }
    }

    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        let (mut first, mut found) = (0, None::<Tensor>);
        for (index, piece) in self.pieces.iter().enumerate() {
            // An id before the first piece or past the last is still reported.
            let own = if index > 0 { (ids - first)?.clamp_min(0)? } else { ids.clone() };
            let rows =
                piece.embedding(&if index + 1 < self.pieces.len() { own.clamp_max(piece.rows() - 1)? } else { own })?;
            found =
                Some(found.map_or(Ok(rows.clone()), |earlier| ids.lt(first)?.unsqueeze(-1)?.choose(earlier, rows))?);
            first += piece.rows();
        }
        found.ok_or_else(|| wrong!("the table of tokens is empty"))
    }
}

/// One of the linear layers that a projection computes.
pub(crate) struct Output {
    /// Such as `model.layers.0.self_attn.q_proj`.
    pub path: String,
    pub inputs: usize,
    pub width: usize,
    pub adapter: Option<Lora>,
}

/// `N` linear layers with one input, as one product.
pub(crate) struct Projection<const N: usize> {
    pub matrix: Matrix,
    bias: Option<Tensor>,
    pub outputs: Vec<Output>,
}

impl<const N: usize> Projection<N> {
    /// `layers` are their paths within `prefix`, with their widths.
    pub fn load(
        weights: &mut Weights,
        prefix: &str,
        layers: [(&str, usize); N],
        inputs: usize,
        form: Form<'_>,
    ) -> Result<Self> {
        let outputs =
            layers.map(|(name, width)| Output { path: format!("{prefix}.{name}"), inputs, width, adapter: None });
        let named = |part: &str| outputs.each_ref().map(|output| (format!("{}.{part}", output.path), output.width));
        let (matrix, biases) = (weights.matrix(&named("weight"), inputs, form)?, named("bias"));
        let has_bias = weights.has(&biases[0].0);
        let bias = has_bias
            .then(|| Tensor::cat(biases.iter().map(|(name, width)| weights.vector(name, *width, form.device)), 0));
        Ok(Projection { matrix, bias: bias.transpose()?, outputs: outputs.into() })
    }

    pub fn forward(&self, x: &Tensor) -> Result<[Tensor; N]> {
        let mut all = self.matrix.linear(x)?;
        if let Some(bias) = &self.bias {
            all = (all + bias)?;
        }
        let (mut results, mut start) = (std::array::from_fn(|_| all.clone()), 0);
        for (result, output) in results.iter_mut().zip(&self.outputs) {
            if N > 1 {
                *result = all.narrow(-1, start, output.width)?;
            }
            if let Some(adapter) = &output.adapter {
                *result = (&*result + adapter.forward(x))?;
            }
            start += output.width;
        }
        Ok(results)
    }
}
