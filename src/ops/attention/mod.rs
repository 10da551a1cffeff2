//! Scaled dot-product attention. The scores are never kept: backward computes them again.

mod flash;
mod plain;

use std::ops::RangeInclusive;

use super::dropout::check_probability;
use crate::autograd::{is_grad_enabled, no_grad, unrecorded};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::{MAX_ELEMENTS, Shape, broadcast_shapes};
use crate::tensor::{Draw, Tensor, op};

/// Options for [`Tensor::scaled_dot_product_attention_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    causal: bool,
    from_last_key: bool,
    window: Option<usize>,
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

    /// Lines the last query up with the last key, and not the first with the first, for `causal` and `window`. New queries
    /// need that against a cache of keys.
    pub fn align_to_last_key(self, from_last_key: bool) -> Self {
        AttentionOptions { from_last_key, ..self }
    }

    /// A query sees only the keys that are less than `window` places from its own. With `causal`, that makes `window` keys.
    /// The others cost no time.
    pub fn window(self, window: usize) -> Self {
        AttentionOptions { window: Some(window), ..self }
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

    /// An end that hides no key is the least or the greatest `i32`.
    fn band(&self, queries: usize, keys: usize) -> Result<Option<RangeInclusive<i32>>> {
        ensure!(self.window != Some(0), "a window of 0 holds no key");
        let (queries, keys) = (queries as i64, keys as i64);
        let own = if self.from_last_key { keys - queries } else { 0 };
        let reach = self.window.map_or(i32::MAX.into(), |window| window.min(MAX_ELEMENTS) as i64 - 1);
        let (low, high) = (own - reach, if self.causal { own } else { own + reach });
        let low = if self.window.is_some() && low > 1 - queries { low as i32 } else { i32::MIN };
        // The plain causal mask keeps one kernel for all lengths.
        let is_plain = self.causal && !self.from_last_key;
        let high =
            if is_plain || high < keys - 1 && (self.causal || self.window.is_some()) { high as i32 } else { i32::MAX };
        Ok(Some(low..=high).filter(|band| *band != (i32::MIN..=i32::MAX)))
    }
}

impl Tensor {
    /// `softmax(self @ key.T * scale) @ value`, for queries `[.., queries, width]`, keys `[.., keys, width]` and values
    /// `[.., keys, value width]`. The heads are the last of the leading dimensions.
    ///
    /// It takes memory in proportion to the lengths, and not to their product, forward and backward.
    ///
    /// ```
    /// # use rushlight::{prelude::*, AttentionOptions};
    /// # let device = Device::new()?;
    /// let (q, kv) = (Tensor::randn([2, 8, 10, 16], &device)?, Tensor::randn([2, 2, 10, 16], &device)?);
    /// let mixed = q.scaled_dot_product_attention_with(&kv, &kv, AttentionOptions::new().causal(true).grouped(true))?;
    /// assert_eq!(mixed.shape(), [2, 8, 10, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        self.scaled_dot_product_attention_with(key, value, AttentionOptions::new())
    }

    /// [`scaled_dot_product_attention`](Tensor::scaled_dot_product_attention), with options.
    #[track_caller]
    pub fn scaled_dot_product_attention_with(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        self.attend_permuted(key, value, &options, None)
    }

    /// Attention, as a row-major result whose dimensions are permuted by `order`, which keeps the last in its place.
    /// Heads can then be joined without a copy.
    #[track_caller]
    pub(crate) fn attend_permuted(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: &AttentionOptions,
        order: Option<&[usize]>,
    ) -> Result<Tensor> {
        op("scaled_dot_product_attention", || {
            let (query, key, value) = (self.lowered()?, key.lowered()?, value.lowered()?);
            let inputs: Vec<&Tensor> = [&query, &key, &value].into_iter().chain(&options.mask).collect();
            Attention::new([&query, &key, &value], options, order)?.attend(&inputs)
        })
    }
}

struct Attention {
    /// `[.., queries, keys]`
    scores: Shape,
    result: Shape,
    /// How the result's dimensions are permuted for the caller.
    order: Shape,
    /// Of a key and of a value.
    widths: [usize; 2],
    /// The heads of the keys, if each serves several heads of the queries.
    groups: Option<usize>,
    /// Which keys a query sees, unless it is all: those whose place less its own is in this range.
    band: Option<RangeInclusive<i32>>,
    scale: f64,
    dropout: Option<(f64, Draw)>,
}

impl Attention {
    fn new(
        [query, key, value]: [&Tensor; 3],
        options: &AttentionOptions,
        order: Option<&[usize]>,
    ) -> Result<Attention> {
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
        let common = broadcast_shapes(&batch, &key_batch).and_then(|common| broadcast_shapes(&common, &value_batch));
        let advice = if options.grouped { "" } else { ". For fewer key heads, set grouped(true)" };
        batch = common.map_err(|_| invalid!("queries {q:?}, keys {k:?} and values {v:?} don't broadcast{advice}"))?;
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
        let order = order.map_or_else(|| (0..result.len()).collect(), Shape::from_slice);
        let band = options.band(q[q.len() - 2], k[k.len() - 2])?;
        let widths = [k[k.len() - 1], v[v.len() - 1]];
        Ok(Attention { scores, result, order, widths, groups, band, scale, dropout })
    }

    /// The result, permuted by `self.order`, with its rule.
    fn attend(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let kept = no_grad(|| self.flash(inputs))?;
        // The rule keeps a result of its own, which shares its memory with the caller's until that is written.
        let result = unrecorded(|| match &kept {
            Some([result, _]) => Ok(result.clone()),
            None => self.mix(inputs)?.to_dtype(inputs[0].dtype())?.reshape(&self.result[..])?.permute(&self.order[..]),
        })?;
        let (count, saves) = (inputs.len(), inputs.iter().copied().chain(kept.iter().flatten()).collect::<Vec<_>>());
        Tensor::joint_gradient(&[&result], inputs, &saves, move |call| {
            let [Some(grad)] = call.grads else { return Ok(Default::default()) };
            let (inputs, kept) = call.saved.split_at(count);
            let (inputs, grad) = (inputs.iter().collect::<Vec<_>>(), grad.unpermute(&self.order)?);
            let flashed = match kept {
                [result, totals] if !is_grad_enabled() && call.wanted.get(3) != Some(&true) => {
                    self.flash_gradients(&inputs, [&grad, result, totals], call.wanted)?
                }
                _ => None,
            };
            Ok(flashed.map_or_else(|| self.gradients(&inputs, &grad, call.wanted), Ok)?.into_iter().collect())
        });
        Ok(result)
    }
}
