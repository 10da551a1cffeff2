//! The kernel of a group without a heavy op.

use super::hooks::Width;
use super::shader::Shader;
use super::{Kernel, Variant};

/// Below this many elements, more invocations serve better than wider ones.
const WORTH_VECTORS: usize = 4096;

pub(super) fn build(mut shader: Shader<'_>) -> Kernel {
    let len = shader.group.len;
    let wanted = Variant::among(Variant::ELEMENTWISE, shader.group.forced)
        .map_or(len >= WORTH_VECTORS, |variant| variant == Variant::ElementwiseVec4);
    let vectors = wanted && shader.can_store_four();
    shader.define("vectors", vectors).store_hook(if vectors { Width::FourWithTail } else { Width::One });
    let count = if vectors { len.div_ceil(4) } else { len };
    shader.for_each("elementwise", include_str!("../../shaders/elementwise.wgsl"), count, 0)
}
