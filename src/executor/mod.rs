//! The device handle, each thread's pending work, the plan cache, running plans, and counters.

mod device;
mod pending;
mod plans;
mod profile;
mod read;
mod run;
mod sizes;
mod stats;
mod submit;
mod time;
mod tune;
mod upload;

pub use device::{Device, DeviceBuilder};
pub use pending::{compile, with_variants};
pub(crate) use pending::{forced, forcing, hold, is_held, settle};
pub use profile::{KernelProfile, Profile};
pub(crate) use read::Reading;
pub use stats::Stats;
pub use tune::TuningStats;
