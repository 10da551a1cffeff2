//! Reading a file. Nothing in it is trusted: each size is checked against what is there before anything is allocated.

mod external;
pub(crate) mod proto;
mod source;
mod stored;

pub(crate) use external::Externals;
pub(crate) use source::{Source, fault};
pub(crate) use stored::Stored;

/// How deeply subgraphs and calls of functions may nest. The decoder's own limit, of 100 messages, is a little deeper.
pub(crate) const MAX_NESTING: usize = 30;
