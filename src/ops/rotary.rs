//! Rotary position embedding (Su and others, 2021).

use crate::autograd::unrecorded;
use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::options::setters;
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::rotary_embedding_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RotaryOptions {
    base: Option<f64>,
    width: Option<usize>,
    frequencies: Option<Tensor>,
    interleaved: bool,
}

impl RotaryOptions {
    /// As Llama has it in `transformers`.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Pair `i` turns by `base ^ (-2 i / width)` radians a position: 10,000 by default.
        base: f64;
        /// How many of the first columns are rotated: all by default.
        width: usize;
        /// Whether a pair is two neighbours, as in GPT-J, and not a column from each half.
        interleaved: bool;
    }

    /// A vector of the radians by which each pair turns a position, in place of `base` and `width`.
    pub fn frequencies(self, frequencies: &Tensor) -> Self {
        RotaryOptions { frequencies: Some(frequencies.clone()), ..self }
    }

    fn frequencies_for(&self, x: &Tensor) -> Result<Tensor> {
        let (columns, base) = (x.size(-1)?, self.base.unwrap_or(10_000.0));
        let width = self.frequencies.as_ref().map_or(self.width.unwrap_or(columns), |given| 2 * given.numel());
        ensure!(
            width <= columns && width.is_multiple_of(2),
            "{width} of {columns} columns can't be rotated, in pairs with a frequency each"
        );
        let Some(given) = &self.frequencies else {
            ensure!(base > 0.0, "the base must be positive, not {base}");
            return Tensor::new(
                Vec::from_iter((0..width / 2).map(|pair| base.powf(-2.0 * pair as f64 / width as f64))),
                x.device(),
            );
        };
        ensure!(given.ndim() == 1, "the frequencies must be a vector, not shape {:?}", given.shape());
        ensure!(self.base.is_none() && self.width.is_none(), "frequencies leave nothing for base or width to say");
        given.to_dtype(DType::F32)
    }
}

impl Tensor {
    /// Rotates pairs of columns of the queries or keys `[.., length, width]` by angles that grow with each row's position.
    /// `positions` is that of the first row, as a number or a scalar tensor, or else a tensor that broadcasts to `[.., length]`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (cached, new) = (Tensor::randn([1, 8, 20, 64], &device)?, Tensor::randn([1, 8, 3, 64], &device)?);
    /// let (keys, queries) = (cached.rotary_embedding(0)?, new.rotary_embedding(17)?);
    /// let recent = AttentionOptions::new().causal(true).align_to_last_key(true).window(16);
    /// let mixed = queries.scaled_dot_product_attention_with(&keys, &cached, recent)?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn rotary_embedding(&self, positions: impl Operand) -> Result<Tensor> {
        self.rotary_embedding_with(positions, RotaryOptions::new())
    }

    /// [`rotary_embedding`](Tensor::rotary_embedding), with options.
    #[track_caller]
    pub fn rotary_embedding_with(&self, positions: impl Operand, options: RotaryOptions) -> Result<Tensor> {
        op("rotary_embedding", || {
            self.check_float()?;
            let positions = match positions.input()? {
                Input::Tensor(first) if first.ndim() == 0 => (Tensor::iota(self.device(), self.size(-2)?)? + first)?,
                Input::Tensor(positions) => positions,
                Input::Scalar(first @ Scalar::Int(_)) => (Tensor::iota(self.device(), self.size(-2)?)? + first)?,
                Input::Scalar(other) => return Err(invalid!("the first position must be an integer, not {other}")),
            };
            let (frequencies, rows) = (options.frequencies_for(self)?, &self.shape()[..self.ndim() - 1]);
            let fits = positions.layout().broadcast(rows).is_some();
            ensure!(fits, "positions of shape {:?} don't fit the rows of shape {:?}", positions.shape(), self.shape());
            self.rotated(&positions.to_dtype(DType::F32)?.unsqueeze(-1)?, &frequencies, options.interleaved)
        })
    }

    fn rotated(&self, positions: &Tensor, frequencies: &Tensor, interleaved: bool) -> Result<Tensor> {
        let (last, pairs) = (self.ndim() - 1, frequencies.numel());
        let value = || {
            if pairs == 0 {
                return self.copy();
            }
            // Each column is computed alike, from its partner and its pair's angle. Those past the pairs turn by nothing.
            let columns = Tensor::iota(self.device(), self.size(-1)?)?;
            let is_second = if interleaved { columns.bitwise_and(1)?.eq(1) } else { columns.ge(pairs) }?;
            let (apart, is_turned) = (if interleaved { 1 } else { pairs }, columns.lt(2 * pairs)?);
            let partner = is_turned.choose(is_second.choose(&columns - apart, &columns + apart), &columns)?;
            let pair = if interleaved { columns.bitwise_right_shift(1) } else { columns.minimum(&partner) }?;
            let angles = (positions * frequencies.pick(0, &pair.clamp_max(pairs - 1)?))?;
            let across = (self.pick(last, &partner.along(last, last + 1)?)?
                * is_second.choose(angles.sin(), angles.sin()?.neg()))?;
            is_turned.choose(self * angles.cos() + across, self)?.to_dtype(self.dtype())
        };
        // Angles that are learnt get their gradient through the parts.
        if positions.is_tracked() || frequencies.is_tracked() {
            return value();
        }
        let result = unrecorded(value)?;
        result.gradient_for(self, [positions, frequencies], move |grad, [positions, frequencies]| {
            grad.rotated(&positions.neg()?, frequencies, interleaved)
        });
        Ok(result)
    }
}
