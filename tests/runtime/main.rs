//! Devices: opening, sharing, timing and tuning them, and what happens when they fail.

#[path = "../common/mod.rs"]
mod common;
mod device;
mod embedding;
mod failures;
mod host;
mod profile;
mod timing;
mod tuning;
mod warm_up;

#[global_allocator]
static ALLOCATOR: common::heap::Counting = common::heap::Counting;
