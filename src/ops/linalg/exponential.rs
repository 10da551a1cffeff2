//! The exponential of a matrix.

use crate::autograd::without_autocast;
use crate::error::Result;
use crate::tensor::args::keepdim;
use crate::tensor::{Tensor, op};

/// With a norm of at most 1, the terms after these are below an `f32`'s last digit.
const TERMS: i32 = 10;

impl Tensor {
    /// The exponential of each square matrix. It waits for the device, since the matrices' norms decide how many products
    /// it takes.
    #[track_caller]
    pub fn matrix_exp(&self) -> Result<Tensor> {
        op("matrix_exp", || {
            let side = self.square_side()?;
            let [result] = self.through_f32(|a| without_autocast(|| Ok([exponential(a, side)?])))?;
            Ok(result)
        })
    }
}

/// Each matrix is halved until its series is short, and that is squared as often.
fn exponential(a: &Tensor, side: usize) -> Result<Tensor> {
    if a.numel() == 0 {
        return a.copy();
    }
    let norms = a.detach().abs()?.sum(keepdim(-2))?.amax(keepdim(-1))?;
    let halvings = norms.isfinite()?.choose(norms.log2()?.ceil()?.clamp_min(0.0), 0.0)?;
    let (small, identity) = ((a * halvings.neg()?.exp2())?, a.diagonal_mask(side, side)?);
    let mut excess = (&small / TERMS)?;
    for term in (1..TERMS).rev() {
        excess = ((&small + small.matmul(&excess))? / term)?;
    }
    let mut result = (excess + identity)?;
    for done in 0..halvings.amax(..)?.item::<f32>()? as i32 {
        result = halvings.gt(done)?.choose(result.matmul(&result), &result)?;
    }
    Ok(result)
}
