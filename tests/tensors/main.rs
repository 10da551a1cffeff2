//! The front end: tensors, ops, their gradients and their errors.

mod accuracy;
mod arguments;
mod autograd;
#[path = "../common/mod.rs"]
mod common;
mod gradients;
mod linalg;
mod ops;
mod random;
mod tensor;
mod version_errors;
