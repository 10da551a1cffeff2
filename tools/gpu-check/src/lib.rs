//! Checks that need no recorded answers: they compare a device's fast kernels with its plain ones. The tests of the
//! platforms run them too.

pub mod cases;
pub mod families;
#[path = "../../../examples/workloads/steps.rs"]
pub mod steps;
pub mod training;
