//! The ways in which a kernel can be written.

use std::fmt;

/// One way to run a kind of kernel. Each gives the same results, to rounding, on any adapter.
///
/// A rule on the adapter and the sizes picks one; [`with_variants`](crate::with_variants) overrides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Variant {
    /// Elementwise ops, one element an invocation.
    ElementwiseScalar,
    /// Elementwise ops, four elements an invocation with `vec4` loads and stores. A write to a strided or unaligned
    /// region stays scalar.
    ElementwiseVec4,
    /// Reductions, one invocation for each result.
    ReduceSerial,
    /// Reductions, a tree in workgroup memory for each result.
    ReduceTree,
    /// Matrix products, one output an invocation.
    MatmulPlain,
    /// Matrix products, with tiles in workgroup memory: for GPUs.
    MatmulWorkgroupTiled,
    /// Matrix products, with large tiles in registers and no barriers: for software adapters.
    MatmulRegisterTiled,
    /// Convolutions and their gradients, one output an invocation.
    ConvPlain,
    /// Convolutions and their gradients, with tiles in workgroup memory: for GPUs.
    ConvWorkgroupTiled,
    /// Convolutions and their gradients, with large tiles in registers and no barriers: for software adapters.
    ConvRegisterTiled,
}

const KINDS: [&[Variant]; 4] = [Variant::ELEMENTWISE, Variant::REDUCE, Variant::MATMUL, Variant::CONV];

impl Variant {
    /// The variants of elementwise kernels.
    pub const ELEMENTWISE: &[Variant] = &[Variant::ElementwiseScalar, Variant::ElementwiseVec4];
    /// The variants of reductions.
    pub const REDUCE: &[Variant] = &[Variant::ReduceSerial, Variant::ReduceTree];
    /// The variants of matrix products.
    pub const MATMUL: &[Variant] = &[Variant::MatmulPlain, Variant::MatmulWorkgroupTiled, Variant::MatmulRegisterTiled];
    /// The variants of convolutions.
    pub const CONV: &[Variant] = &[Variant::ConvPlain, Variant::ConvWorkgroupTiled, Variant::ConvRegisterTiled];

    fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The set `forced`, with this variant in place of any other of its kind.
    pub(crate) fn force(self, forced: u32) -> u32 {
        let rivals = KINDS.into_iter().filter(|kind| kind.contains(&self)).flatten();
        rivals.fold(forced, |forced, rival| forced & !rival.bit()) | self.bit()
    }

    /// The variant of `kind` that is in the set `forced`.
    pub(super) fn among(kind: &[Variant], forced: u32) -> Option<Variant> {
        kind.iter().copied().find(|variant| forced & variant.bit() != 0)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
