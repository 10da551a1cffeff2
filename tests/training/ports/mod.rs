//! Models ported from PyTorch as a user would, against the losses that `record.py` saw there.

mod field;
mod speech;
mod unet;

use crate::common::run;
use rushlight::prelude::*;

fn fixture(name: &str) -> Result<StateDict> {
    StateDict::open(format!("{}/tests/training/ports/fixtures/{name}.safetensors", env!("CARGO_MANIFEST_DIR")))
}

/// Takes a step for each loss in `recorded`, and expects that loss.
fn assert_same_losses(
    recorded: &StateDict,
    device: &Device,
    compiled: bool,
    mut optimizer: impl Optimizer,
    loss: impl Fn() -> Result<Tensor>,
) -> Result<()> {
    for (step, want) in recorded.get("losses", device)?.to_vec::<f32>()?.into_iter().enumerate() {
        let got = run(compiled, || {
            let loss = loss()?;
            optimizer.zero_grad();
            loss.backward()?;
            optimizer.step()?;
            Ok(loss)
        })?
        .item::<f32>()?;
        assert!((got - want).abs() <= 1e-4 * want, "step {step}, compiled {compiled}: {got}, and in PyTorch {want}");
    }
    Ok(())
}
