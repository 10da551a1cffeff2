//! A call of a user's kernel.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Size;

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

/// Its operands are a whole value for each buffer, and a scalar for each word. Each operand that the kernel writes has a
/// result with the same number, which holds what the kernel left there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Custom {
    pub wgsl: Arc<Wgsl>,
    pub grid: [Size; 3],
}

impl Wgsl {
    /// The places of the buffers that it writes.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        (0..self.writable.len()).filter(|&place| self.writable[place])
    }
}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.wgsl.digest.hash(state);
    }
}
