//! A few steps of training, whose losses must be those of eager steps with plain kernels.

use std::fmt;

use rushlight::prelude::*;
use rushlight::with_variants;
use rushlight_conformance::Kernels;

use crate::families::compare;
use crate::steps::classes;
use crate::steps::models::{Gpt, GptSize, resnet};
use crate::steps::trainer::Trainer;

const STEPS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Mlp,
    ResNet,
    Gpt,
}

#[derive(Clone, Copy)]
pub struct Course {
    pub network: Network,
    /// Linear layers, convolutions (three a block) or transformer blocks.
    pub layers: usize,
    /// Or else AdamW.
    pub sgd: bool,
    pub clips: bool,
    pub precision: DType,
}

impl Course {
    /// The loss of each step, from the same initial weights every time.
    pub fn losses(&self, device: &Device, compiled: bool) -> Result<Vec<f32>> {
        device.manual_seed(0);
        let mut trainer = self.trainer(device)?.in_precision(self.precision)?;
        if self.sgd {
            trainer = trainer.with_sgd()?;
        }
        trainer.max_norm = self.clips.then_some(0.5);
        (0..STEPS).map(|_| trainer.step(compiled)).collect()
    }

    pub fn plain_losses(&self, device: &Device) -> Result<Vec<f32>> {
        with_variants(Kernels::Plain.variants(), || self.losses(device, false))
    }

    /// Fails unless the device gives the `plain` losses.
    pub fn check(&self, device: &Device, compiled: bool, plain: &[f32]) -> Result<Vec<f32>> {
        let tolerance = if self.precision == DType::F32 { 1e-3 } else { 1e-2 };
        let losses = self.losses(device, compiled)?;
        compare(&losses, plain, tolerance).map_err(|problem| Error::other(format!("in the losses, {problem}")))?;
        Ok(losses)
    }

    fn trainer(&self, device: &Device) -> Result<Trainer> {
        match self.network {
            Network::Mlp => {
                let mut model = Sequential::new();
                for _ in 0..self.layers {
                    model = model.push(Linear::new(40, 40, device)?).push(LayerNorm::new(40, device)?).push(Tanh);
                }
                Trainer::new(model, Tensor::randn([72, 40], device)?, classes(72, 40, device)?)
            }
            Network::ResNet => {
                let model = resnet(&[self.layers / 6; 2], 8, 10, device)?;
                Trainer::new(model, Tensor::randn([12, 3, 24, 24], device)?, classes(12, 10, device)?)
            }
            Network::Gpt => {
                let size = GptSize { length: 40, width: 32, heads: 2, layers: self.layers, vocabulary: 101 };
                let ids = classes(3 * size.length, size.vocabulary, device)?;
                Trainer::new(Gpt::like_gpt2(size, device)?, ids.view([3, size.length])?, ids)
            }
        }
    }
}

impl fmt::Display for Course {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Course { network, layers, sgd, clips, precision } = self;
        let (optimizer, clipping) = (if *sgd { "SGD" } else { "AdamW" }, if *clips { " with clipping" } else { "" });
        write!(f, "{network:?} of {layers} layers, {optimizer}{clipping}, {precision}")
    }
}
