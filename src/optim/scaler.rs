//! Loss scaling for `f16` training, decided on the device.

use std::sync::{Arc, Weak};

use super::{Optimizer, ParamGroup};
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::executor::Device;
use crate::io::State;
use crate::options::setters;
use crate::tensor::{Shadowed, Storage, Tensor, all_or_nothing, op, unless};

/// The most gradients that one reduction checks.
const SHARED_CHECK: usize = 12;

/// Multiplies the loss so that small `f16` gradients don't vanish, and skips a step whose gradients overflow.
///
/// Nothing is read back. A skipped step still runs, on zero gradients, and each of its in-place writes keeps the old
/// value. So it works with any [`Optimizer`] that updates its state in place.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// # let (model, x) = (Linear::new(4, 4, &device)?, Tensor::rand([2, 4], &device)?);
/// let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
/// let mut scaler = GradScaler::new(&device)?;
/// compile(|| {
///     optimizer.zero_grad();
///     let loss = autocast(DType::F16, || model.forward(&x)?.mse_loss(&x))?;
///     scaler.scale(&loss)?.backward()?;
///     scaler.step(&mut optimizer)?;
///     scaler.update()
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct GradScaler {
    settings: GradScalerBuilder,
    scale: Tensor,
    /// The steps since the scale last changed.
    streak: Tensor,
    /// The optimizers whose gradients have been unscaled since the last update.
    unscaled: Shadowed<Vec<Unscaled>>,
}

#[derive(Clone, Debug)]
struct Unscaled {
    optimizer: usize,
    /// Whether any of its gradients overflowed.
    overflow: Tensor,
    /// Its first gradient, to notice when new ones have taken their place.
    gradient: Weak<Storage>,
    /// Once it has been stepped, whether a fault has cancelled that step.
    cancelled: Option<Tensor>,
}

/// See [`GradScaler::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GradScalerBuilder {
    init_scale: f64,
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: u32,
}

impl GradScalerBuilder {
    setters! {
        /// The first scale: 65,536 by default.
        init_scale: f64;
        /// The scale is multiplied by this after enough steps without overflow: 2 by default.
        growth_factor: f64;
        /// How many steps that takes: 2,000 by default.
        growth_interval: u32;
        /// The scale is multiplied by this after an overflow: 0.5 by default.
        backoff_factor: f64;
    }

    /// Makes the scaler.
    #[track_caller]
    pub fn build(self, device: &Device) -> Result<GradScaler> {
        op("GradScaler", || {
            let shrinks = self.backoff_factor > 0.0 && self.backoff_factor < 1.0;
            let sound = self.init_scale > 0.0 && self.growth_factor >= 1.0 && self.growth_interval > 0 && shrinks;
            ensure!(sound, "the scale must be positive, grow by at least 1 and back off by less, unlike {self:?}");
            let (scale, streak) = (Tensor::full([], self.init_scale, device)?, Tensor::full([], 0, device)?);
            Ok(GradScaler { settings: self, scale, streak, unscaled: Shadowed::new(Vec::new()) })
        })
    }
}

impl GradScaler {
    /// A scaler with PyTorch's defaults.
    #[track_caller]
    pub fn new(device: &Device) -> Result<GradScaler> {
        GradScaler::builder().build(device)
    }

    /// Starts a scaler with other settings.
    pub fn builder() -> GradScalerBuilder {
        GradScalerBuilder { init_scale: 65536.0, growth_factor: 2.0, backoff_factor: 0.5, growth_interval: 2000 }
    }

    /// The present scale, as a scalar on the device.
    pub fn factor(&self) -> &Tensor {
        &self.scale
    }

    /// `loss` times the scale, as `f32`.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        op("GradScaler::scale", || loss.to_dtype(DType::F32)? * &self.scale)
    }

    /// Divides the optimizer's gradients by the scale, to clip or inspect them. `step` does it if you haven't.
    #[track_caller]
    pub fn unscale(&mut self, optimizer: &(impl Optimizer + ?Sized)) -> Result<()> {
        op("GradScaler::unscale", || {
            ensure!(
                self.place_of(optimizer).is_none(),
                "these gradients have been unscaled already: call update() first"
            );
            self.unscale_once(optimizer).map(drop)
        })
    }

    /// Steps the optimizer, unless one of its gradients is infinite or NaN. A second step needs an `update` first.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) -> Result<()> {
        op("GradScaler::step", || {
            let unscaled = self.unscale_once(optimizer)?;
            ensure!(unscaled.cancelled.is_none(), "this optimizer has been stepped already: call update() first");
            let overflow = &unscaled.overflow;
            no_grad(|| gradients(optimizer).try_for_each(|grad| grad.masked_fill_(overflow, 0).map(drop)))?;
            let cancelled = Tensor::full([], true, overflow.device())?;
            all_or_nothing(overflow.device(), [overflow.clone()], |_| {
                unless(overflow, || optimizer.step())?;
                cancelled.fill_(false)
            })?;
            unscaled.cancelled = Some(cancelled);
            Ok(())
        })
    }

    /// Adjusts the scale for the next iteration. Call it once, after every optimizer's `step`.
    #[track_caller]
    pub fn update(&mut self) -> Result<()> {
        op("GradScaler::update", || {
            ensure!(!self.unscaled.get().is_empty(), "no optimizer has been stepped since the last update");
            let GradScalerBuilder { growth_factor, backoff_factor, growth_interval, .. } = self.settings;
            let mut overflow = Tensor::full([], false, self.scale.device())?;
            let mut cancelled = overflow.clone();
            for own in self.unscaled.get_mut().drain(..) {
                overflow = overflow.logical_or(&own.overflow)?;
                cancelled = own.cancelled.map_or(Ok(cancelled.clone()), |own| cancelled.logical_or(&own))?;
            }
            let streak = overflow.choose(0, &self.streak + 1)?;
            let (due, grown) = (streak.ge(growth_interval)?, (&self.scale * growth_factor)?);
            let kept = due.logical_and(&grown.isfinite()?)?.choose(&grown, &self.scale)?;
            all_or_nothing(overflow.device(), [overflow.clone()], |_| {
                unless(&cancelled, || {
                    self.scale.copy_(overflow.choose(&self.scale * backoff_factor, kept))?;
                    self.streak.copy_(due.choose(0, streak)).map(drop)
                })
            })
        })
    }

    pub(crate) fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        state.tensor("scale", &self.scale);
        state.tensor("growth_tracker", &self.streak);
        if state.is_restoring() {
            self.unscaled.get_mut().clear();
        }
        Ok(())
    }

    fn place_of(&mut self, optimizer: &(impl Optimizer + ?Sized)) -> Option<usize> {
        // An error may have ended an iteration between unscaling and the step. The next one's gradients are scaled again.
        let is_abandoned = |own: &Unscaled| own.cancelled.is_none() && !own.gradient.ptr_eq(&first_gradient(optimizer));
        self.unscaled.get_mut().retain(|own| own.optimizer != identity(optimizer) || !is_abandoned(own));
        self.unscaled.get().iter().position(|unscaled| unscaled.optimizer == identity(optimizer))
    }

    fn unscale_once(&mut self, optimizer: &(impl Optimizer + ?Sized)) -> Result<&mut Unscaled> {
        if let Some(place) = self.place_of(optimizer) {
            return Ok(&mut self.unscaled.get_mut()[place]);
        }
        let half = gradients(optimizer).find(|grad| grad.dtype() == DType::F16);
        ensure!(half.is_none(), "unscaled f16 gradients would vanish: keep the parameters in f32, and use autocast");
        let overflow = no_grad(|| {
            let overflow = self.any_overflows(gradients(optimizer).collect())?;
            gradients(optimizer).try_for_each(|grad| grad.div_(&self.scale).map(drop)).map(|()| overflow)
        })?;
        let gradient = first_gradient(optimizer);
        let unscaled = Unscaled { optimizer: identity(optimizer), overflow, gradient, cancelled: None };
        Ok(self.unscaled.get_mut().push_mut(unscaled))
    }

    /// Whether a gradient is not finite, or would not be once unscaled.
    fn any_overflows(&self, mut gradients: Vec<Tensor>) -> Result<Tensor> {
        let largest = (self.scale.minimum(1.0)? * f32::MAX)?;
        let mut any = Tensor::full([], false, self.scale.device())?;
        // Those of one shape share a reduction, which reads several of them in one kernel.
        gradients.sort_by(|a, b| a.shape().cmp(b.shape()));
        for alike in gradients.chunk_by(|a, b| a.shape() == b.shape()).flat_map(|alike| alike.chunks(SHARED_CHECK)) {
            let fits = |grad: &Tensor| grad.to_dtype(DType::F32)?.abs()?.le(&largest);
            let all = alike[1..].iter().try_fold(fits(&alike[0])?, |all, grad| all.logical_and(&fits(grad)?))?;
            any = any.logical_or(&all.logical_not()?.any(..)?)?;
        }
        Ok(any)
    }
}

fn gradients(optimizer: &(impl Optimizer + ?Sized)) -> impl Iterator<Item = Tensor> {
    super::groups::gradients(optimizer.groups())
}

fn first_gradient(optimizer: &(impl Optimizer + ?Sized)) -> Weak<Storage> {
    gradients(optimizer).next().map_or_else(Weak::new, |grad| Arc::downgrade(grad.storage()))
}

/// Tells optimizers apart by their first parameter, which stays the same when one is moved.
fn identity(optimizer: &(impl Optimizer + ?Sized)) -> usize {
    optimizer.groups().iter().flat_map(ParamGroup::parameters).next().map_or(0, Tensor::identity)
}
