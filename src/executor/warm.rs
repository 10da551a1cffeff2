//! Compiling a program's kernels without running them.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Device, pending};
use crate::error::{Error, Result, ensure};
use crate::generator::with_private_generators;
use crate::graph::{Capture, WeakValue};
use crate::modes::{self, Scope, ScopeKind};
use crate::site::{OnExit, Site, in_op};

struct WarmUp {
    location: &'static Location<'static>,
    number: u64,
}

impl Scope for WarmUp {
    const KIND: ScopeKind = ScopeKind::WarmUp;
}

#[inline]
pub(crate) fn is_warming_up() -> bool {
    modes::innermost::<WarmUp>().is_some()
}

/// A number from 1 on that tells this thread's warm-up from all others.
pub(crate) fn warm_up_number() -> Option<u64> {
    modes::innermost::<WarmUp>().map(|warm_up| warm_up.number)
}

/// Refuses to let a warm-up, which computes nothing, change what was not `made_in_one`.
#[inline]
pub(crate) fn check_may_change(made_in_one: bool) -> Result<()> {
    ensure!(
        made_in_one || !is_warming_up(),
        "warm_up computes nothing, so it can't change a tensor or a gradient from outside: make the model inside it"
    );
    Ok(())
}

impl Device {
    /// Compiles the kernels and the plans that `body` needs, and runs none of them. Call it on any thread, while a
    /// program loads.
    ///
    /// Write the closure as the real work is written, with the same shapes and the same `compile` calls. What it
    /// computes can't be read, and it changes nothing outside itself. Writing a tensor from outside, giving one a gradient
    /// or stepping its optimizer is refused. Generators, loaders, schedules, gradients and modes stay as they were. So
    /// to warm up training, make a model and an optimizer inside it, and take two steps.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (model, x) = (Linear::new(8, 2, &device)?, Tensor::ones([4, 8], &device)?);
    /// let predict = || compile(|| no_grad(|| model.forward(&x)?.softmax(1)));
    /// device.warm_up(predict)?;
    /// let before = device.stats();
    /// predict()?;
    /// assert_eq!(device.stats().since(&before).pipelines_compiled, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn warm_up<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<()> {
        pending::flush();
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let warm_up = Arc::new(WarmUp { location: Location::caller(), number: STARTED.fetch_add(1, Relaxed) + 1 });
        let result = modes::within(&warm_up, || {
            let _flush = OnExit(pending::flush);
            with_private_generators(body).map(drop)
        });
        result.and_then(|()| self.0.backend.health())
    }
}

/// Runs `body` outside any warm-up.
pub(super) fn for_real<T>(body: impl FnOnce() -> T) -> T {
    modes::outside(ScopeKind::WarmUp, body)
}

/// In a warm-up, takes the place of running a plan. Another thread's values that it has captured stay pending.
pub(super) fn skip(capture: &mut Capture, roots: &[WeakValue]) -> bool {
    let Some(warm_up) = modes::innermost::<WarmUp>() else { return false };
    let reason = "warm_up computes nothing, so what is made in it can't be read".into();
    let error = Error::InvalidArgument { site: in_op("warm_up", warm_up.location, Site::current), reason };
    let own = roots.iter().filter_map(WeakValue::upgrade);
    own.filter(|value| value.outcome().is_none()).for_each(|value| value.finish(Err(error.clone())));
    capture.clear();
    true
}
