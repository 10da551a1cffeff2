//! The network and its input. The page in `examples/web` uses them too.

use rushlight::prelude::*;

use crate::dataset::{CLASSES, Images, SIDE};

/// The mean and standard deviation of the training set's pixels, on a scale of 0 to 255.
const MEAN: f64 = 72.94;
const STD: f64 = 90.02;

pub fn network(device: &Device) -> Result<Sequential> {
    Ok(Sequential::new()
        .push(Conv2d::builder(1, 16, 3).padding(1).build(device)?)
        .push(Relu)
        .push(MaxPool2d::new(2))
        .push(Conv2d::builder(16, 32, 3).padding(1).build(device)?)
        .push(Relu)
        .push(MaxPool2d::new(2))
        .push(Flatten)
        .push(Linear::new(32 * 7 * 7, CLASSES.len(), device)?))
}

/// The images at `indices`, normalised in place, and their labels.
pub fn batch(images: &Images, indices: &[usize], device: &Device) -> Result<(Tensor, Tensor)> {
    let pixels: Vec<u8> = indices.iter().flat_map(|&index| images.pixels(index)).copied().collect();
    let labels: Vec<usize> = indices.iter().map(|&index| images.label(index)).collect();
    let x = Tensor::from_slice(&pixels, [indices.len(), 1, SIDE, SIDE], (device, DType::F32))?;
    x.sub_(MEAN)?.div_(STD)?;
    Ok((x, Tensor::new(labels, device)?))
}
