//! The ways in which quantized weights are stored.

use std::fmt;

/// How a [`Quantized`](crate::Quantized) matrix stores each block of neighbours in a row. All but the last two are GGUF's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are GGUF's names")]
pub enum BlockType {
    /// 32 weights of 8 bits, and a scale.
    Q8_0,
    /// 32 weights of 4 bits, and a scale.
    Q4_0,
    /// 32 weights of 4 bits, a scale and an offset.
    Q4_1,
    /// 32 weights of 5 bits, and a scale.
    Q5_0,
    /// 32 weights of 5 bits, a scale and an offset.
    Q5_1,
    /// 256 weights of 4 bits, with a scale and an offset for each 32.
    Q4_K,
    /// 256 weights of 5 bits, with a scale and an offset for each 32.
    Q5_K,
    /// 256 weights of 6 bits, with a scale for each 16.
    Q6_K,
    /// 32 weights of 4 bits that pick from uneven levels, and a scale.
    IQ4_NL,
    /// A scale and an offset in `f32`, and 32 weights of 4 bits, with neighbours in one byte.
    Affine4,
    /// A scale and an offset in `f32`, and 32 weights of 8 bits.
    Affine8,
}

/// A block on the device. The *codes* of all blocks lie in one tensor, where kernels load them 16 bytes at a time. What is
/// left of each block, which is mostly its scale, lies in another.
#[derive(Clone, Copy)]
pub(crate) struct BlockLayout {
    pub weights: usize,
    pub code_bytes: usize,
    pub rest_bytes: usize,
    /// Whether a file has the rest after the codes, and not before.
    pub rest_is_last: bool,
    /// The distance between the two halves of a run (see `shaders/quantized/blocks.wgsl`).
    pub apart: usize,
}

impl BlockType {
    /// All of them.
    pub const ALL: &[BlockType] = {
        use BlockType::*;
        &[Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, IQ4_NL, Affine4, Affine8]
    };

    pub(crate) fn layout(self) -> BlockLayout {
        use BlockType::*;
        let (weights, code_bytes, rest_bytes, apart) = match self {
            Q8_0 => (32, 32, 2, 16),
            Q4_0 | IQ4_NL => (32, 16, 2, 16),
            Q4_1 => (32, 16, 4, 16),
            Q5_0 => (32, 16, 6, 16),
            Q5_1 | Affine4 => (32, 16, 8, 16),
            Affine8 => (32, 32, 8, 16),
            Q4_K => (256, 144, 0, 32),
            Q5_K => (256, 176, 0, 32),
            Q6_K => (256, 208, 2, 64),
        };
        BlockLayout { weights, code_bytes, rest_bytes, rest_is_last: self == Q6_K, apart }
    }

    /// The weights in a block.
    pub fn weights(self) -> usize {
        self.layout().weights
    }

    /// The bytes of a block, in a file and on the device.
    pub fn bytes(self) -> usize {
        self.layout().code_bytes + self.layout().rest_bytes
    }
}

impl fmt::Display for BlockType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
