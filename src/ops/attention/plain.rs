//! Attention from matrix products and a softmax, a block of queries at a time, so that the scores in memory stay
//! bounded. It serves what flash attention can't: second derivatives, a mask's gradient, and very wide heads.

use std::ops::Range;

use super::Attention;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::dropout::survivor_scale;
use crate::tensor::Tensor;
use crate::tensor::args::keepdim;

/// The scores in a block. It grows towards the second number where it would have too few queries for a fast product.
const BLOCK_SCORES: usize = 1 << 21;
const MAX_BLOCK_SCORES: usize = 1 << 23;
const FEW_QUERIES: usize = 128;

impl Attention {
    /// An operand for the computation: in `f32` unless it is a `bool` mask, and with grouped heads as two dimensions.
    fn arranged(&self, x: &Tensor) -> Result<Tensor> {
        let x = if x.dtype().is_float() { x.to_dtype(DType::F32)? } else { x.clone() };
        match (self.groups, x.shape()) {
            (Some(_), [.., 1, _, _]) => x.unsqueeze(-3),
            (Some(groups), [.., heads, _, _]) => x.unflatten(-3, [groups, heads / groups]),
            _ => Ok(x),
        }
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let queries = self.scores[self.scores.len() - 2];
        let per_query = self.scores.iter().fold(1usize, |count, &size| count.saturating_mul(size)) / queries.max(1);
        let fitting = |scores: usize| (scores / per_query.max(1)).max(1);
        let step = FEW_QUERIES.clamp(fitting(BLOCK_SCORES), fitting(MAX_BLOCK_SCORES));
        (0..queries.max(1)).step_by(step).map(move |start| start..queries.min(start + step))
    }

    /// The softmax of the scores of the queries in `block`.
    fn weights(&self, block: &Range<usize>, query: &Tensor, key: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let mut scores = (rows(query, block)?.matmul(&key.t()?)? * self.scale)?;
        if let Some(mask) = mask {
            let mask = rows(mask, block)?;
            scores = if mask.dtype().is_float() { scores + mask } else { mask.choose(scores, f64::NEG_INFINITY) }?;
        }
        if scores.numel() == 0 {
            return Ok(scores);
        }
        if let Some(band) = &self.band {
            let queries = (Tensor::iota(key.device(), block.len())? + block.start)?.unsqueeze(1)?;
            let ahead = (Tensor::iota(key.device(), key.size(-2)?)? - queries)?;
            scores = ahead.clamp(*band.start(), *band.end())?.eq(ahead)?.choose(scores, f64::NEG_INFINITY)?;
        }
        // A row without a visible key gets zeros, where a plain softmax would give NaN.
        let peak = scores.detach().amax(keepdim(-1))?.clamp_min(f32::MIN)?;
        let weights = (scores - peak)?.exp()?;
        let total = weights.sum(keepdim(-1))?;
        weights / total.eq(0)?.choose(1.0, total)
    }

    /// Applies the dropout of `block`, which is the same each time.
    fn dropped(&self, block: &Range<usize>, weights: &Tensor) -> Result<Tensor> {
        let Some((p, draw)) = self.dropout else { return Ok(weights.clone()) };
        let places = Layout::dense(&self.scores).slice(self.scores.len() - 2, block.start, block.len(), 1);
        (weights * self.arranged(&draw.uniform(weights.device(), places)?)?.ge(p))? * survivor_scale(p)
    }

    pub(super) fn mix(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let inputs: Vec<Tensor> = inputs.iter().map(|x| self.arranged(x)).collect::<Result<_>>()?;
        let piece = |block| {
            let weights = self.weights(&block, &inputs[0], &inputs[1], inputs.get(3))?;
            self.dropped(&block, &weights)?.matmul(&inputs[2])
        };
        let pieces: Vec<Tensor> = self.blocks().map(piece).collect::<Result<_>>()?;
        if let [whole] = &pieces[..] { Ok(whole.clone()) } else { Tensor::cat(&pieces, -2) }
    }

    /// The gradients of the queries, the keys, the values and the mask.
    pub(super) fn gradients(&self, saved: &[&Tensor], grad: &Tensor, wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let inputs: Vec<Tensor> = saved.iter().map(|x| self.arranged(x)).collect::<Result<_>>()?;
        let (query, key, value, grad) = (&inputs[0], &inputs[1], &inputs[2], self.arranged(grad)?);
        let mut totals: Vec<Option<Tensor>> = vec![None; inputs.len()];
        for block in self.blocks() {
            let (weights, grad) = (self.weights(&block, query, key, inputs.get(3))?, rows(&grad, &block)?);
            let of_weights = self.dropped(&block, &grad.matmul(&value.t()?)?)?;
            let of_scores = (&weights * (&of_weights - (&of_weights * &weights)?.sum(keepdim(-1))))?;
            for (index, total) in totals.iter_mut().enumerate().filter(|(index, _)| wanted[*index]) {
                let (input, by_query) = (&inputs[index], matches!(index, 0 | 3));
                let part = match index {
                    0 => (of_scores.matmul(key)? * self.scale)?,
                    1 => (of_scores.t()?.matmul(&rows(query, &block)?)? * self.scale)?,
                    2 => self.dropped(&block, &weights)?.t()?.matmul(&grad)?,
                    _ => of_scores.clone(),
                };
                let share = |x: &Tensor| if by_query { rows(x, &block) } else { Ok(x.clone()) };
                let part = part.sum_to_size(share(input)?.shape())?;
                *total = Some(match total.take() {
                    None if part.shape() == input.shape() => part,
                    Some(total) if part.shape() == input.shape() => (total + part)?,
                    total => {
                        let total = total.map_or_else(|| input.zeros_like(), Ok)?;
                        share(&total)?.copy_(part)?;
                        total
                    }
                });
            }
        }
        let restore = |(total, input): (Option<Tensor>, &&Tensor)| total.map(|t| t.reshape(input.shape())).transpose();
        totals.into_iter().zip(saved).map(restore).collect()
    }
}

/// The rows of `x` for the queries in `block`, or all of it if it is broadcast over them.
fn rows(x: &Tensor, block: &Range<usize>) -> Result<Tensor> {
    match x.shape() {
        [.., count, _] if *count != 1 && *count != block.len() => x.narrow(-2, block.start, block.len()),
        _ => Ok(x.clone()),
    }
}
