//! Rushlight's C interface. `include/rushlight.h` is its reference, and states what every function needs of pointers.

#![deny(missing_docs, clippy::undocumented_unsafe_blocks, clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![expect(clippy::missing_safety_doc, reason = "the header states the one rule for all of them")]

mod boundary;
pub mod device;
pub mod handles;
pub mod model;
pub mod onnx;
pub mod ops;
pub mod optimizer;
pub mod status;
pub mod tensor;
