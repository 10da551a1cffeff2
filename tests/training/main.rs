//! Models, optimizers, loaders, and the files that hold their state.

mod adapters;
#[path = "../common/mod.rs"]
mod common;
mod data;
mod files;
mod nn;
mod optim;
mod ports;
mod reshaping;
