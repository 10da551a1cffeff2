//! The tape: what ops record, the version checks on what they save, and the backward pass.
//!
//! A gradient is summed in its base's *gradient space*, a flat run in which each view of the base is a region. So a
//! view needs no rule of its own, and N row views cost N rows.

mod accumulate;
mod anomaly;
mod checkpoint;
mod engine;
mod function;
mod gradcheck;
mod lineage;
mod mode;
mod record;
mod saved;
mod surface;
mod tape;

pub use anomaly::detect_anomaly;
pub(crate) use anomaly::{check_results, start_checking};
pub use checkpoint::checkpoint;
pub use function::{BackwardContext, ForwardContext, Function};
pub use gradcheck::{GradcheckOptions, gradcheck, gradcheck_with};
pub(crate) use lineage::Lineage;
pub(crate) use mode::without_autocast;
pub use mode::{autocast, enable_grad, is_grad_enabled, no_grad, preserve_saved};
pub(crate) use record::unrecorded;
pub use surface::{BackwardOptions, Hook, grad, grad_with};
pub(crate) use tape::RuleInput;
