//! Fusion and kernels: compiled equals eager, and each variant equals the plain kernel.

mod attention;
#[path = "../common/mod.rs"]
mod common;
mod differential;
mod fusion;
mod indexed;
mod matrices;
mod ordering;
mod regressions;
mod resample;
mod rows;
mod sizes;
mod variants;
mod windows;
mod workloads;

/// wgpu needs no leave to use its matrices.
fn with_all_matrices(builder: rushlight::DeviceBuilder) -> rushlight::DeviceBuilder {
    builder
}
