//! Datasets, and a loader that shuffles and batches them on a thread.
//!
//! ```
//! use rushlight::data::Dataset;
//! use rushlight::prelude::*;
//!
//! struct Squares;
//!
//! impl Dataset for Squares {
//!     type Item = ([f32; 1], f32);
//!
//!     fn len(&self) -> usize {
//!         10
//!     }
//!
//!     fn get_item(&self, index: usize) -> Result<Self::Item> {
//!         Ok(([index as f32], (index * index) as f32))
//!     }
//! }
//!
//! # let device = Device::new()?;
//! let mut loader = DataLoader::new(Squares, 4, &device)?.shuffle(7).drop_last(true);
//! for batch in &mut loader {
//!     let (x, y) = batch?;
//!     assert_eq!((x.shape(), y.shape()), (&[4, 1][..], &[4][..]));
//! }
//! # Ok::<(), Error>(())
//! ```

mod dataset;
mod loader;
mod shard;
mod shuffle;
mod subset;

pub use dataset::{Dataset, Sample};
pub use loader::{Batches, DataLoader};
pub(crate) use shard::Shard;
pub use subset::{Subset, random_split};
