//! Compiling a program's kernels without running them.
//!
//! A warm-up plans its work as usual, and then fails the values in place of computing them. What it changes of the
//! program's state goes to shadows (`tensor/shadow.rs`).

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Device, pending};
use crate::error::{Result, ensure, invalid};
use crate::generator::with_private_generators;
use crate::graph::{Capture, Value, WeakValue};
use crate::modes::{self, Scope, ScopeKind};
use crate::site::OnExit;

/// An outermost call of `warm_up`. One inside it is a part of it.
pub(crate) struct WarmUp {
    location: &'static Location<'static>,
    /// From 1 on, and different for each.
    number: u64,
    /// The values that a real run would have overwritten, and that their storages still hold.
    displaced: Mutex<Vec<WeakValue>>,
    clean_ups: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Scope for WarmUp {
    const KIND: ScopeKind = ScopeKind::WarmUp;
}

impl WarmUp {
    fn start(location: &'static Location<'static>) -> Arc<WarmUp> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let number = STARTED.fetch_add(1, Relaxed) + 1;
        Arc::new(WarmUp { location, number, displaced: Mutex::default(), clean_ups: Mutex::default() })
    }

    /// The one that this thread is in.
    #[inline]
    pub fn current() -> Option<Arc<WarmUp>> {
        modes::innermost()
    }

    /// Notes that a holder of `value` would have let go of it by now, in a real run.
    pub fn displace(&self, value: &Value) {
        self.displaced.lock().push(value.downgrade());
    }

    /// Runs `clean_up` when this warm-up has ended.
    pub fn afterwards(&self, clean_up: impl FnOnce() + Send + 'static) {
        self.clean_ups.lock().push(Box::new(clean_up));
    }
}

impl Drop for WarmUp {
    fn drop(&mut self) {
        self.clean_ups.get_mut().drain(..).for_each(|clean_up| clean_up());
    }
}

/// The number of the warm-up that something was made in, if any. That one may change it for real.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MadeIn(u64);

impl MadeIn {
    pub const NO_WARM_UP: MadeIn = MadeIn(0);

    #[inline]
    pub fn now() -> MadeIn {
        MadeIn(warm_up_number().unwrap_or(0))
    }

    /// The warm-up that this thread is in, if it is not this one.
    #[inline]
    pub fn other_warm_up(self) -> Option<Arc<WarmUp>> {
        WarmUp::current().filter(|warm_up| warm_up.number != self.0)
    }

    /// Whether this thread is in a warm-up that must leave the thing as it is.
    pub fn is_outside(self) -> bool {
        self.other_warm_up().is_some()
    }

    /// Refuses a `change` for which there is no shadow.
    pub fn check_may(self, change: &str) -> Result<()> {
        ensure!(!self.is_outside(), "warm_up changes nothing outside itself, so it can't {change}");
        Ok(())
    }
}

pub(crate) fn is_warming_up() -> bool {
    WarmUp::current().is_some()
}

/// A number from 1 on that tells this thread's warm-up from all others.
#[inline]
pub(crate) fn warm_up_number() -> Option<u64> {
    WarmUp::current().map(|warm_up| warm_up.number)
}

impl Device {
    /// Compiles the kernels and the plans that `body` needs, and runs none of them. Call it on any thread, while a
    /// program loads.
    ///
    /// Write the closure as the real work is written, with the same `compile` calls. What is compiled is also prepared for
    /// other sizes, as far as they pick the same kernels. The closure may train a model or write to a cache from outside, and only it sees those changes.
    /// Tensors, gradients, optimizers, schedules, scalers, generators, loaders and modes stay as they were, also if it fails
    /// or panics. Take two steps of training, since the first may differ from the rest.
    ///
    /// What it computes can't be read. Your own variables are not put back, so keep no tensor that it makes.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (model, x) = (Linear::new(8, 8, &device)?, Tensor::ones([4, 8], &device)?);
    /// let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
    /// let mut step = || {
    ///     compile(|| {
    ///         optimizer.zero_grad();
    ///         model.forward(&x)?.mse_loss(&x)?.backward()?;
    ///         optimizer.step()
    ///     })
    /// };
    /// let before = model.weight.to_vec::<f32>()?;
    /// device.warm_up(|| step().and_then(|()| step()))?;
    /// assert_eq!(model.weight.to_vec::<f32>()?, before);
    ///
    /// let warm = device.stats();
    /// step()?;
    /// assert_eq!(device.stats().since(&warm).pipelines_compiled, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn warm_up<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<()> {
        pending::flush();
        let location = Location::caller();
        let warm_up = WarmUp::current().unwrap_or_else(|| WarmUp::start(location));
        modes::within(&warm_up, || {
            let _flush = OnExit(pending::flush);
            with_private_generators(body).map(drop)
        })?;
        self.0.backend.health()
    }
}

/// Runs `body` outside any warm-up.
pub(super) fn for_real<T>(body: impl FnOnce() -> T) -> T {
    modes::outside(ScopeKind::WarmUp, body)
}

/// The values that real storages hold only because this is a warm-up. A capture waives two references to each, the
/// storage's and this list's, so that the plan works in place wherever the real one will.
pub(super) fn displaced_values() -> Vec<Value> {
    let Some(warm_up) = WarmUp::current() else { return Vec::new() };
    let mut displaced = warm_up.displaced.lock();
    // No work can read one that only its storage still holds.
    displaced.retain(|value| value.holders() > 1);
    displaced.iter().filter_map(WeakValue::upgrade).collect()
}

/// In a warm-up, takes the place of running a plan. Another thread's values that it has captured stay pending.
pub(super) fn skip(capture: &mut Capture, roots: &[WeakValue]) -> bool {
    let Some(warm_up) = WarmUp::current() else { return false };
    // The error names the warm-up, even if an eager op is running its work.
    let _op = modes::set(|modes| &mut modes.op, Some(("warm_up", warm_up.location)));
    let error = invalid!("it computes nothing, so what is made in it can't be read");
    let own = roots.iter().filter_map(WeakValue::upgrade);
    own.filter(|value| value.outcome().is_none()).for_each(|value| value.finish(Err(error.clone())));
    capture.clear();
    true
}
