//! What the tests share. Each test opens its own device, so that its counters are its own.
#![allow(dead_code)]

pub mod child;
pub mod heap;

use rushlight::Stats;
use rushlight::prelude::*;

/// Fails, and never skips, without an adapter.
pub fn device() -> Device {
    Device::new().unwrap()
}

/// What `work` returns, and what the device did for it.
pub fn counted<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> (T, Stats) {
    device.reset_peak_bytes();
    let before = device.stats();
    let result = work().unwrap();
    (result, device.stats().since(&before))
}

/// Runs `work` inside `compile`, or not.
pub fn run<T>(compiled: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if compiled { compile(work) } else { work() }
}

/// Runs `test` eagerly and then compiled.
pub fn in_both_modes(test: impl Fn() -> Result<()>) {
    test().unwrap();
    compile(&test).unwrap();
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).unwrap().to_vec().unwrap()
}

pub fn leaf(shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
    Tensor::randn(shape, device).unwrap().requires_grad_(true).unwrap()
}

#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, tolerance: f32) {
    assert_eq!(got.shape(), want.shape());
    for (index, (got, want)) in floats(got).into_iter().zip(floats(want)).enumerate() {
        let close = (got - want).abs() <= tolerance * (1.0 + want.abs());
        assert!(close || got == want || (got.is_nan() && want.is_nan()), "element {index} is {got}, not {want}");
    }
}

/// The message of an `InvalidArgument`.
#[track_caller]
pub fn refusal<T>(outcome: Result<T>) -> String {
    match outcome {
        Err(error @ Error::InvalidArgument { .. }) => error.to_string(),
        Err(other) => panic!("another error: {other}"),
        Ok(_) => panic!("it was not refused"),
    }
}

/// The Fashion-MNIST network.
pub fn cnn(device: &Device) -> Result<Sequential> {
    let stage = |inputs, outputs| {
        let conv = Conv2d::builder(inputs, outputs, 3).padding(1).build(device)?;
        Ok::<_, Error>(Sequential::new().push(conv).push(Relu).push(MaxPool2d::new(2)))
    };
    Ok(Sequential::new().push(stage(1, 16)?).push(stage(16, 32)?).push(Flatten).push(Linear::new(1568, 10, device)?))
}

pub fn mlp(widths: [usize; 3], device: &Device) -> Result<Sequential> {
    Ok(Sequential::new()
        .push(Linear::new(widths[0], widths[1], device)?)
        .push(Relu)
        .push(Linear::new(widths[1], widths[2], device)?))
}

/// One step of classifier training. Returns the loss.
pub fn train_step(model: &dyn Layer, optimizer: &mut dyn Optimizer, x: &Tensor, labels: &Tensor) -> Result<Tensor> {
    optimizer.zero_grad();
    let loss = model.forward(x)?.cross_entropy(labels)?;
    loss.backward()?;
    optimizer.step()?;
    Ok(loss)
}
