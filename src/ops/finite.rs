//! Replacing NaN and the infinities.

use crate::dtype::DType;
use crate::error::Result;
use crate::options::setters;
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::nan_to_num_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NanToNumOptions {
    nan: f64,
    posinf: Option<f64>,
    neginf: Option<f64>,
}

impl NanToNumOptions {
    /// The replacements of [`Tensor::nan_to_num`].
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// What replaces NaN.
        nan: f64;
        /// What replaces infinity.
        posinf: f64;
        /// What replaces negative infinity.
        neginf: f64;
    }
}

impl Tensor {
    /// This tensor with zero for each NaN, and its dtype's largest or smallest number for each infinity.
    #[track_caller]
    pub fn nan_to_num(&self) -> Result<Tensor> {
        self.nan_to_num_with(NanToNumOptions::new())
    }

    /// [`nan_to_num`](Tensor::nan_to_num), with other replacements.
    #[track_caller]
    pub fn nan_to_num_with(&self, options: NanToNumOptions) -> Result<Tensor> {
        op("nan_to_num", || {
            let largest: f64 = match self.dtype() {
                DType::F32 => f32::MAX.into(),
                DType::F16 => half::f16::MAX.into(),
                DType::BF16 => half::bf16::MAX.into(),
                _ => return self.copy(),
            };
            let (nan, high, low) = (options.nan, options.posinf.unwrap_or(largest), options.neginf.unwrap_or(-largest));
            let result =
                self.in_f32(|x| x.isfinite()?.choose(x, x.isnan()?.choose(nan, x.gt(0)?.choose(high, low))))?;
            result.gradient_for(self, [self], |grad, [x]| grad * x.isfinite());
            Ok(result)
        })
    }
}

in_place! {
    nan_to_num_ = nan_to_num();
}
