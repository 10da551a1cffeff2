//! A pretrained ResNet, the photos that it takes, and fine-tuning.

pub mod finetune;
pub mod model;
pub mod photo;
