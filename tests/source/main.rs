//! Checks of the source and the docs, which need no device.

mod layers;
mod manual;
