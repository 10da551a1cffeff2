//! The module behind `site/index.html`: it trains the Fashion-MNIST network on WebGPU. `scripts/web` builds and serves it.
//!
//! A browser can't block, so each method queues its work and returns a promise of the read.

#[path = "../../fashion_mnist/dataset.rs"]
mod dataset;
#[path = "../../fashion_mnist/model.rs"]
mod model;
#[cfg(feature = "conformance")]
mod tests;

use dataset::{CLASSES, Images};
use rushlight::Readback;
use rushlight::prelude::*;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

const BATCH: usize = 64;

#[wasm_bindgen]
pub struct Trainer {
    device: Device,
    model: Sequential,
    optimizer: AdamW,
    training: Images,
    test: Images,
    steps: usize,
}

#[wasm_bindgen]
impl Trainer {
    pub async fn open() -> Result<Trainer, JsError> {
        let (training, test) = dataset::load(None).map_err(|problem| JsError::new(&problem))?;
        let device = Device::new_async().await?;
        let model = model::network(&device)?;
        Ok(Trainer { optimizer: AdamW::new(model.parameters(), 3e-3)?, device, model, training, test, steps: 0 })
    }

    pub fn adapter(&self) -> String {
        self.device.info().to_string()
    }

    /// Trains on the next batch, and promises its loss.
    pub fn step(&mut self) -> Result<JsValue, JsError> {
        // A stride that shares no factor with their number visits the images in a scattered order.
        let count = self.training.len();
        let indices: Vec<usize> = (0..BATCH).map(|place| (self.steps * BATCH + place) % count * 1031 % count).collect();
        self.steps += 1;
        let loss = compile(|| {
            let (x, labels) = model::batch(&self.training, &indices, &self.device)?;
            let loss = self.model.forward(&x)?.cross_entropy(&labels)?;
            self.optimizer.zero_grad();
            loss.backward()?;
            self.optimizer.step().map(|()| loss)
        })?;
        Ok(promise(loss.item_async::<f32>()))
    }

    /// Promises the classes that it gives the first `count` test images.
    pub fn predict(&self, count: usize) -> Result<JsValue, JsError> {
        let indices = Vec::from_iter(0..count.min(self.test.len()));
        let classify = || self.model.forward(&model::batch(&self.test, &indices, &self.device)?.0)?.argmax(1);
        Ok(promise(compile(|| no_grad(classify))?.to_vec_async::<i32>()))
    }

    pub fn pixels(&self, index: usize) -> Vec<u8> {
        self.test.pixels(index).into()
    }

    pub fn label(&self, index: usize) -> usize {
        self.test.label(index)
    }

    pub fn classes() -> Vec<String> {
        CLASSES.map(String::from).into()
    }
}

fn promise<T: Into<JsValue> + 'static>(read: Readback<T>) -> JsValue {
    future_to_promise(async { Ok(read.await.map_err(JsError::from)?.into()) }).into()
}
