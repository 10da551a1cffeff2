//! The device handle, each thread's pending work, the plan cache, running plans, and counters.

mod device;
mod faults;
mod journal;
mod launch;
mod pace;
mod pending;
mod pin;
mod plans;
mod profile;
mod read;
mod readback;
mod rehearse;
mod run;
mod sizes;
mod stats;
mod submit;
mod time;
mod tune;
mod upload;
mod warm;

pub use device::{Device, DeviceBuilder};
pub(crate) use journal::{Batch, Holder};
pub use pace::Pacer;
pub(crate) use pending::{Hold, forced, hold, is_nested, settle};
pub use pending::{compile, with_variants};
pub use profile::{KernelProfile, Profile};
pub(crate) use read::{Reading, Reports};
pub use readback::Readback;
pub use stats::Stats;
pub use tune::TuningStats;
pub(crate) use warm::{MadeIn, WarmUp, is_warming_up, warm_up_number};
