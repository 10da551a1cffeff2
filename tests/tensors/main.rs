//! The front end: tensors, ops, their gradients and their errors.

mod accuracy;
mod arguments;
mod augment;
mod autograd;
#[path = "../common/mod.rs"]
mod common;
mod gradients;
mod integers;
mod linalg;
mod ops;
mod quantized;
mod random;
mod signals;
mod tensor;
mod version_errors;
