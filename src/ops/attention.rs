//! Scaled dot-product attention.
//!
//! The scores are never kept: backward computes them again. Long inputs are taken a block of queries at a time, so
//! that the scores in memory stay bounded.

use std::ops::Range;

use super::dropout::{check_probability, survivor_scale};
use crate::autograd::{Call, unrecorded};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::{Layout, Shape, broadcast_shapes};
use crate::tensor::args::keepdim;
use crate::tensor::{Draw, Tensor, op};

/// The most scores in a block. They fill the largest binding that every device has.
const BLOCK_SCORES: usize = 1 << 25;

/// Options for [`Tensor::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    causal: bool,
    scale: Option<f64>,
    dropout: f64,
    grouped: bool,
}

impl AttentionOptions {
    /// Every query sees every key, and nothing is dropped.
    pub fn new() -> Self {
        Self::default()
    }

    /// A tensor that broadcasts to `[.., queries, keys]`: `bool`, true where a query may see a key, or floats that are
    /// added to the scores. A query that may see no key gives zeros.
    pub fn mask(self, mask: &Tensor) -> Self {
        AttentionOptions { mask: Some(mask.clone()), ..self }
    }

    /// Query `i` sees only keys `0..=i`. It can be combined with a mask.
    pub fn causal(self, causal: bool) -> Self {
        AttentionOptions { causal, ..self }
    }

    /// The factor on the scores, in place of one over the square root of the width.
    pub fn scale(self, scale: f64) -> Self {
        AttentionOptions { scale: Some(scale), ..self }
    }

    /// The probability with which each attention weight is dropped.
    pub fn dropout(self, dropout: f64) -> Self {
        AttentionOptions { dropout, ..self }
    }

    /// Lets the keys and values have fewer heads than the queries, each serving a run of them: PyTorch's `enable_gqa`.
    pub fn grouped(self, grouped: bool) -> Self {
        AttentionOptions { grouped, ..self }
    }
}

impl Tensor {
    /// `softmax(self @ key.T * scale) @ value`, for queries `[.., queries, width]`, keys `[.., keys, width]` and values
    /// `[.., keys, value width]`. The heads are the last of the leading dimensions.
    ///
    /// ```
    /// # use rushlight::{prelude::*, AttentionOptions};
    /// # let device = Device::new()?;
    /// let (q, kv) = (Tensor::randn([2, 8, 10, 16], &device)?, Tensor::randn([2, 2, 10, 16], &device)?);
    /// let mixed = q.scaled_dot_product_attention(&kv, &kv, AttentionOptions::new().causal(true).grouped(true))?;
    /// assert_eq!(mixed.shape(), [2, 8, 10, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        op("scaled_dot_product_attention", || {
            let (query, key, value) = (self.lowered()?, key.lowered()?, value.lowered()?);
            let attention = Attention::new([&query, &key, &value], &options)?;
            let inputs: Vec<&Tensor> = [&query, &key, &value].into_iter().chain(&options.mask).collect();
            let result = unrecorded(|| attention.mix(&inputs)?.to_dtype(query.dtype())?.into_shape(&attention.result))?;
            Tensor::joint_gradient(&[&result], &inputs, &inputs, move |call| {
                Ok(attention.gradients(call)?.into_iter().collect())
            });
            Ok(result)
        })
    }
}

struct Attention {
    /// `[.., queries, keys]`
    scores: Shape,
    result: Shape,
    /// The heads of the keys, if each serves several heads of the queries.
    groups: Option<usize>,
    causal: bool,
    scale: f64,
    dropout: Option<(f64, Draw)>,
}

impl Attention {
    fn new([query, key, value]: [&Tensor; 3], options: &AttentionOptions) -> Result<Attention> {
        query.check_float()?;
        query.check_same_dtype(key)?;
        query.check_same_dtype(value)?;
        check_probability(options.dropout)?;
        let (q, k, v) = (query.shape(), key.shape(), value.shape());
        let back = |shape: &[usize], dim: usize| shape.len().checked_sub(dim).map(|dim| shape[dim]);
        ensure!(
            [q, k, v].iter().all(|shape| shape.len() >= 2) && back(q, 1) == back(k, 1) && back(k, 2) == back(v, 2),
            "queries {q:?}, keys {k:?} and values {v:?} must be [.., queries, width], [.., keys, width] and [.., keys, any]"
        );
        let [mut batch, mut key_batch, mut value_batch] = [q, k, v].map(|s| Shape::from_slice(&s[..s.len() - 2]));
        let mut groups = None;
        if let (true, Some(&heads), Some(key_heads), Some(value_heads)) =
            (options.grouped, batch.last(), key_batch.last_mut(), value_batch.last_mut())
        {
            ensure!(
                key_heads == value_heads && heads.is_multiple_of(*key_heads),
                "{heads} query heads can't be grouped over {key_heads} key heads and {value_heads} value heads"
            );
            groups = Some(*key_heads).filter(|&groups| groups != heads);
            (*key_heads, *value_heads) = (heads, heads);
        }
        batch = broadcast_shapes(&broadcast_shapes(&batch, &key_batch)?, &value_batch)?;
        let shaped = |columns: usize| batch.iter().copied().chain([q[q.len() - 2], columns]).collect::<Shape>();
        let (scores, result) = (shaped(k[k.len() - 2]), shaped(v[v.len() - 1]));
        if let Some(mask) = &options.mask {
            query.check_same_device(mask)?;
            let (dtype, shape) = (mask.dtype(), mask.shape());
            ensure!(dtype == DType::Bool || dtype.is_float(), "the mask must be bool or floating-point, not {dtype}");
            ensure!(
                mask.layout().broadcast(&scores).is_some(),
                "a mask of shape {shape:?} doesn't fit scores {scores:?}"
            );
        }
        let scale = options.scale.unwrap_or((q[q.len() - 1].max(1) as f64).sqrt().recip());
        let dropout = (options.dropout > 0.0).then(|| (options.dropout, Draw::next(query.device().generator())));
        Ok(Attention { scores, result, groups, causal: options.causal, scale, dropout })
    }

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
        let step = (BLOCK_SCORES / per_query.max(1)).max(1);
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
        if self.causal {
            scores = scores.above_diagonal(block.start as isize)?.choose(f64::NEG_INFINITY, scores)?;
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

    fn mix(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let inputs: Vec<Tensor> = inputs.iter().map(|x| self.arranged(x)).collect::<Result<_>>()?;
        let piece = |block| {
            let weights = self.weights(&block, &inputs[0], &inputs[1], inputs.get(3))?;
            self.dropped(&block, &weights)?.matmul(&inputs[2])
        };
        let pieces: Vec<Tensor> = self.blocks().map(piece).collect::<Result<_>>()?;
        if let [whole] = &pieces[..] { Ok(whole.clone()) } else { Tensor::cat(&pieces, -2) }
    }

    /// The gradients of the queries, the keys, the values and the mask.
    fn gradients(&self, call: &Call<'_>) -> Result<Vec<Option<Tensor>>> {
        let [Some(grad)] = call.grads else { return Ok(Vec::new()) };
        let inputs: Vec<Tensor> = call.saved.iter().map(|x| self.arranged(x)).collect::<Result<_>>()?;
        let (query, key, value, grad) = (&inputs[0], &inputs[1], &inputs[2], self.arranged(grad)?);
        let mut totals: Vec<Option<Tensor>> = vec![None; inputs.len()];
        for block in self.blocks() {
            let (weights, grad) = (self.weights(&block, query, key, inputs.get(3))?, rows(&grad, &block)?);
            let of_weights = self.dropped(&block, &grad.matmul(&value.t()?)?)?;
            let of_scores = (&weights * (&of_weights - (&of_weights * &weights)?.sum(keepdim(-1))))?;
            for (index, total) in totals.iter_mut().enumerate().filter(|(index, _)| call.wanted[*index]) {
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
        let restore = |(total, input): (Option<Tensor>, &Tensor)| total.map(|t| t.reshape(input.shape())).transpose();
        totals.into_iter().zip(call.saved).map(restore).collect()
    }
}

/// The rows of `x` for the queries in `block`, or all of it if it is broadcast over them.
fn rows(x: &Tensor, block: &Range<usize>) -> Result<Tensor> {
    match x.shape() {
        [.., count, _] if *count != 1 && *count != block.len() => x.narrow(-2, block.start as isize, block.len()),
        _ => Ok(x.clone()),
    }
}
