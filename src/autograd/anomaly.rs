//! Finds the first op that makes a NaN.

use crate::error::{Error, Result};
use crate::executor::settle;
use crate::modes;
use crate::site::Site;
use crate::tensor::Tensor;

/// Runs `body`, and fails with [`Error::Anomaly`] at the first op whose result or gradient holds a NaN.
///
/// The error names the line that called the op, for a gradient too. Every op waits for the device, and none is fused.
///
/// ```
/// # use rushlight::{prelude::*, detect_anomaly};
/// # let device = Device::new()?;
/// let x = Tensor::zeros([2], &device)?.requires_grad_(true)?;
/// let error = detect_anomaly(|| (x.sqrt()? * 0.0)?.sum(..)?.backward()).unwrap_err();
/// assert!(error.to_string().starts_with("the gradient of sqrt"));
/// # Ok::<(), Error>(())
/// ```
pub fn detect_anomaly<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _outer = modes::set(|modes| &mut modes.settings.detects_anomalies, true);
    body()
}

fn is_detecting() -> bool {
    modes::get(|modes| modes.settings.detects_anomalies)
}

/// Whether the results of an outermost op that starts now are to be checked.
pub(crate) fn start_checking() -> bool {
    // Work from before the op is not its doing.
    is_detecting().then(settle).is_some()
}

/// Looks at what the op has made since `start_checking`.
pub(crate) fn check_results() -> Result<()> {
    for (device, value) in settle() {
        let len = value.len();
        if has_nan(&Tensor::from_value(&device, value, &[len]))? {
            return Err(Error::Anomaly { site: Site::current(), backward: false });
        }
    }
    Ok(())
}

/// Looks at a gradient that the rule of the op at `site` has given.
pub(super) fn check_gradient(grad: &Tensor, site: &Site) -> Result<()> {
    if is_detecting() && has_nan(grad)? { Err(Error::Anomaly { site: site.clone(), backward: true }) } else { Ok(()) }
}

fn has_nan(tensor: &Tensor) -> Result<bool> {
    Ok(tensor.dtype().is_float() && tensor.isnan()?.any(..)?.item()?)
}
