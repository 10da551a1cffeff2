//! The guide's code, compiled as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/language-models.md")]
struct Manual;
