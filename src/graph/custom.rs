//! A call of a user's kernel.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A user's WGSL, with an entry point `main`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Wgsl {
    pub name: &'static str,
    pub text: String,
    /// A hash of both.
    pub digest: u128,
    /// For each of its buffers, from binding 1 on, whether it is declared `read_write`.
    pub writable: Vec<bool>,
    /// The size of its uniform.
    pub words: usize,
    /// The invocations in a workgroup.
    pub invocations: u64,
}

/// Its operands are an `Empty` that tells it from other calls, a whole value for each buffer, and a scalar for each word.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Custom {
    pub wgsl: Arc<Wgsl>,
    pub grid: [u32; 3],
}

impl Custom {
    /// The places among the operands of the buffers that it writes.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        (1..).zip(&self.wgsl.writable).filter(|(_, writes)| **writes).map(|(place, _)| place)
    }
}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.wgsl.digest, self.grid).hash(state);
    }
}
