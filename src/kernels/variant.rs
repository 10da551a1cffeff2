//! The ways in which a kernel can be written.

use std::fmt;

use self::Variant::*;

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
    /// Reductions, with subgroup shuffles: for GPUs. A device without subgroups takes the tree.
    ReduceSubgroup,
    /// Matrix products, one output an invocation.
    MatmulPlain,
    /// Matrix products, with tiles in workgroup memory: for GPUs.
    MatmulWorkgroupTiled,
    /// Matrix products, with large tiles in registers and no barriers: for software adapters.
    MatmulRegisterTiled,
    /// Matrix products, a team of invocations for each output: for a matrix times one or a few vectors.
    /// Convolutions that are forced to take workgroup tiles follow suit.
    MatmulVector,
    /// Matrix products on cooperative matrices. A dtype for which the device has none takes workgroup tiles.
    /// Convolutions that take workgroup tiles follow suit.
    MatmulCooperative,
    /// Convolutions and their gradients, one output an invocation.
    ConvPlain,
    /// Convolutions and their gradients, with tiles in workgroup memory: for GPUs.
    ConvWorkgroupTiled,
    /// Convolutions and their gradients, with large tiles in registers and no barriers: for software adapters.
    ConvRegisterTiled,
    /// Convolutions and their gradients, straight from the window: for depthwise ones, which have no channels to tile.
    /// Others, and windows more than 31 wide or 4 apart, take what the rule picks.
    ConvDepthwise,
    /// Interpolation and average pooling, one element an invocation.
    ResamplePlain,
    /// Nearest, linear and cubic interpolation, a patch of elements an invocation, which share their weights and
    /// loads. Other filters, and extreme scales, stay plain.
    ResampleTiled,
    /// Attention from matrix products and a softmax, a block of queries at a time.
    AttentionPlain,
    /// Flash attention, with tiles in workgroup memory: for GPUs. Heads wider than 256, second derivatives and a
    /// mask's gradient stay plain, as they do with register tiles.
    AttentionWorkgroupTiled,
    /// Flash attention, with tiles in registers and no barriers: for software adapters.
    AttentionRegisterTiled,
    /// Flash attention on cooperative matrices. A dtype for which the device has none takes workgroup tiles, and so do
    /// heads wider than 128.
    AttentionCooperative,
    /// No fusion: each primitive is a kernel of its own, in every plan that has an op with this forced on it.
    Unfused,
}

const KINDS: [&[Variant]; 6] =
    [Variant::ELEMENTWISE, Variant::REDUCE, Variant::MATMUL, Variant::CONV, Variant::RESAMPLE, Variant::ATTENTION];

impl Variant {
    /// The variants of elementwise kernels.
    pub const ELEMENTWISE: &[Variant] = &[ElementwiseScalar, ElementwiseVec4];
    /// The variants of reductions, and of what is built on them, such as softmax and the norms.
    pub const REDUCE: &[Variant] = &[ReduceSerial, ReduceTree, ReduceSubgroup];
    /// The variants of matrix products.
    pub const MATMUL: &[Variant] =
        &[MatmulPlain, MatmulWorkgroupTiled, MatmulRegisterTiled, MatmulVector, MatmulCooperative];
    /// The variants of convolutions.
    pub const CONV: &[Variant] = &[ConvPlain, ConvWorkgroupTiled, ConvRegisterTiled, ConvDepthwise];
    /// The variants of interpolation and average pooling.
    pub const RESAMPLE: &[Variant] = &[ResamplePlain, ResampleTiled];
    /// The variants of attention.
    pub const ATTENTION: &[Variant] =
        &[AttentionPlain, AttentionWorkgroupTiled, AttentionRegisterTiled, AttentionCooperative];
    /// The variant of each kind that suits a GPU.
    pub const FOR_GPUS: &[Variant] = &[
        ElementwiseVec4,
        ReduceSubgroup,
        MatmulWorkgroupTiled,
        ConvWorkgroupTiled,
        ResampleTiled,
        AttentionWorkgroupTiled,
    ];

    pub(crate) const FOR_SOFTWARE: &[Variant] = &[MatmulRegisterTiled, ConvRegisterTiled];

    fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The set `forced`, with this variant in place of any other of its kind.
    pub(crate) fn force(self, forced: u32) -> u32 {
        let rivals = KINDS.into_iter().filter(|kind| kind.contains(&self)).flatten();
        rivals.fold(forced, |forced, rival| forced & !rival.bit()) | self.bit()
    }

    /// The variant of `kind` that is in the set `forced`.
    pub(crate) fn among(kind: &[Variant], forced: u32) -> Option<Variant> {
        kind.iter().copied().find(|variant| forced & variant.bit() != 0)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
