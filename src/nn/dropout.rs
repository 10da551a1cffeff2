//! Dropout layers.

use super::{Layer, Mode};
use crate::error::Result;
use crate::tensor::Tensor;

macro_rules! dropouts {
    ($($layer:ident = $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] in training mode, and nothing in evaluation mode.")]
        #[derive(Debug)]
        pub struct $layer {
            mode: Mode,
            p: f64,
        }

        impl $layer {
            /// Drops with probability `p`.
            pub fn new(p: f64) -> Self {
                $layer { mode: Mode::default(), p }
            }
        }

        crate::module!($layer { mode; p });

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                if self.mode.is_training() && self.p != 0.0 { input.$op(self.p) } else { Ok(input.clone()) }
            }
        }
    )*};
}

dropouts! {
    Dropout = dropout;
    Dropout2d = dropout2d;
}

impl Dropout {
    /// The probability with which it drops in the present mode.
    pub(super) fn rate(&self) -> f64 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }
}
