//! The kernel of one or several groups without a heavy op.

use super::hooks::Width;
use super::shader::{Extent, Shader};
use super::{Kernel, Variant};
use crate::graph::Size;

/// Below this many elements, more invocations serve better than wider ones.
const WORTH_VECTORS: usize = 4096;

pub(super) fn build(mut shader: Shader<'_>) -> Kernel {
    let (groups, mut workgroups) = (shader.groups, Size::ZERO);
    let large = groups.iter().any(|group| group.len >= 1 << 18);
    let workgroup = shader.candidate(128, [64, 256].into_iter().filter(|_| large));
    shader.stays_in_bounds().constant("workgroup", workgroup).constant("groups", groups.len());
    for (index, group) in groups.iter().enumerate() {
        shader.group = group;
        let wanted = match Variant::among(Variant::ELEMENTWISE, group.forced) {
            Some(variant) => variant == Variant::ElementwiseVec4,
            // Four neighbours fill whole words, and a GPU's atomics are dear.
            None => !shader.limits.software && shader.stores_atomically() || group.len >= WORTH_VECTORS,
        };
        let vectors = wanted && shader.can_store_four();
        let count = if vectors { group.len.div_ceil(4) } else { group.len };
        shader.flag(format!("vectors_{index}"), vectors).size(format!("invocations_{index}"), count);
        shader.numbered_store_hook(index, if vectors { Width::FourWithTail } else { Width::One });
        let first = if index == 0 { "0u".into() } else { shader.number(workgroups) };
        shader.define(format!("first_{index}"), first);
        workgroups = workgroups + count.div_ceil(workgroup);
    }
    shader.finish(
        &[include_str!("../../shaders/elementwise.wgsl")],
        Extent { name: "elementwise", workgroups, work: Size::ZERO },
    )
}
