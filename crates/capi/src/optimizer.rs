//! Optimizers.

use std::mem::MaybeUninit;
use std::sync::Arc;

use parking_lot::Mutex;
use rushlight::prelude::*;

use crate::boundary::{call, make};
use crate::handles::{self, Handle, get};
use crate::model::RlModel;
use crate::status::{Failure, RlStatus};

/// Updates the parameters that a model had when the optimizer was made.
pub struct RlOptimizer;

impl Handle for RlOptimizer {
    type Object = Arc<Mutex<dyn Optimizer>>;
    const KIND: &str = "optimizer";
}

/// Stochastic gradient descent.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_sgd(
    model: *const RlModel,
    lr: f64,
    momentum: f64,
    weight_decay: f64,
    out: Option<&mut MaybeUninit<*mut RlOptimizer>>,
) -> RlStatus {
    let builder = Sgd::builder().momentum(momentum).weight_decay(weight_decay);
    make("rl_optimizer_sgd", out, || {
        Ok(Arc::new(Mutex::new(builder.build(get(model)?.layers.read().parameters(), lr)?)) as _)
    })
}

/// AdamW, with PyTorch's betas and epsilon.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_adamw(
    model: *const RlModel,
    lr: f64,
    weight_decay: f64,
    out: Option<&mut MaybeUninit<*mut RlOptimizer>>,
) -> RlStatus {
    let builder = AdamW::builder().weight_decay(weight_decay);
    make("rl_optimizer_adamw", out, || {
        Ok(Arc::new(Mutex::new(builder.build(get(model)?.layers.read().parameters(), lr)?)) as _)
    })
}

/// Frees the handle, which may be null.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_free(optimizer: *mut RlOptimizer) -> RlStatus {
    handles::free("rl_optimizer_free", optimizer)
}

/// Drops its parameters' gradients.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_zero_grad(optimizer: *const RlOptimizer) -> RlStatus {
    call("rl_optimizer_zero_grad", || get(optimizer).map(|optimizer| optimizer.lock().zero_grad()))
}

/// Updates each parameter that has a gradient.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_step(optimizer: *const RlOptimizer) -> RlStatus {
    call("rl_optimizer_step", || Ok(get(optimizer)?.lock().step()?))
}

/// Sets the learning rate.
#[unsafe(no_mangle)]
pub extern "C" fn rl_optimizer_set_lr(optimizer: *const RlOptimizer, lr: f64) -> RlStatus {
    call("rl_optimizer_set_lr", || match lr {
        0.0..=f64::MAX => get(optimizer).map(|optimizer| optimizer.lock().set_lr(lr)),
        _ => Err(Failure::invalid(format!("the learning rate must be finite and not negative, and it is {lr}"))),
    })
}
