//! Losses of the difference from a target.

use super::{LossOptions, Reduction};
use crate::autograd::unrecorded;
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The mean squared difference from `target`.
    #[track_caller]
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.mse_loss_with(target, Reduction::Mean)
    }

    /// [`mse_loss`](Tensor::mse_loss), with options.
    #[track_caller]
    pub fn mse_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("mse_loss", || self.distance(target, options.into().only(&[])?.reduction, |d| d.square(), |d| d * 2.0))
    }

    /// The mean absolute difference from `target`.
    #[track_caller]
    pub fn l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.l1_loss_with(target, Reduction::Mean)
    }

    /// [`l1_loss`](Tensor::l1_loss), with options.
    #[track_caller]
    pub fn l1_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("l1_loss", || self.distance(target, options.into().only(&[])?.reduction, |d| d.abs(), |d| d.sign()))
    }

    /// The mean of a loss that is `d² / 2` for a difference `d` up to [`delta`](LossOptions::delta), and grows linearly
    /// from there.
    #[track_caller]
    pub fn huber_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.huber_loss_with(target, Reduction::Mean)
    }

    /// [`huber_loss`](Tensor::huber_loss), with options.
    #[track_caller]
    pub fn huber_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("huber_loss", || {
            let LossOptions { reduction, delta, .. } = options.into().only(&["delta"])?;
            let delta = delta.unwrap_or(1.0);
            ensure!(delta > 0.0, "delta must be positive, not {delta}");
            self.huber(target, reduction, delta, 1.0)
        })
    }

    /// [`huber_loss`](Tensor::huber_loss) divided by [`beta`](LossOptions::beta), so that its slope far from the target is 1.
    #[track_caller]
    pub fn smooth_l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.smooth_l1_loss_with(target, Reduction::Mean)
    }

    /// [`smooth_l1_loss`](Tensor::smooth_l1_loss), with options.
    #[track_caller]
    pub fn smooth_l1_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("smooth_l1_loss", || {
            let LossOptions { reduction, beta, .. } = options.into().only(&["beta"])?;
            let beta = beta.unwrap_or(1.0);
            ensure!(beta >= 0.0, "beta can't be {beta}");
            if beta == 0.0 {
                self.l1_loss_with(target, reduction)
            } else {
                self.huber(target, reduction, beta, beta.recip())
            }
        })
    }

    fn huber(&self, target: &Tensor, reduction: Reduction, delta: f64, scale: f64) -> Result<Tensor> {
        let slope = move |d: &Tensor| d.clamp(-delta, delta)? * scale;
        self.distance(target, reduction, |d| slope(d)? * (d - d.clamp(-delta, delta)? * 0.5), slope)
    }

    /// A loss that is `value` of the difference from `target`. It saves the two tensors and nothing else.
    fn distance(
        &self,
        target: &Tensor,
        reduction: Reduction,
        value: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: impl Fn(&Tensor) -> Result<Tensor> + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let x = self.widened()?;
        x.check_target(target)?;
        let losses = unrecorded(|| value(&(&x - target)?))?;
        losses.gradient_for(&x, [&x, target], move |grad, [x, target]| grad * slope(&(x - target)?));
        losses.gradient_for(target, [&x, target], move |grad, [x, target]| grad * slope(&(x - target)?)?.neg());
        reduction.apply(losses)
    }
}
