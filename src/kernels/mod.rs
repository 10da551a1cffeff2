//! How each op is computed: the WGSL for a fused group, its variants and its launch sizes.
//!
//! Each kernel is a template in `shaders/`, and a function here that gives the template its names. A heavy op has a module
//! of its own, which implements [`Heavy`]. No invocation may loop more than about 60,000 times in all, since some drivers
//! silently stop there, so an op with a long axis splits itself.

// The heavy ops.
mod attention;
mod contract;
mod custom;
mod factor;
mod fourier;
mod interleave;
mod lattice;
mod pool;
mod put;
mod quantized;
pub(crate) mod reduce;
mod reinterpret;
mod resample;
mod scan;
mod segment_sum;
mod sort;
mod substitute;

// What they share.
mod access;
mod binding;
mod elementwise;
mod group;
mod heavy;
mod hooks;
mod kernel;
mod matrices;
pub(crate) mod probe;
mod rewriter;
mod shader;
mod sweep;
mod template;
mod variant;

pub(crate) use access::{Access, Offset};
pub(crate) use group::{Anchor, Expr, Group, Output, Prologue, Step, Term};
pub(crate) use heavy::{Heavy, Proposal, heavy, needs_stored};
pub(crate) use kernel::{Argument, Code, Feature, Kernel, Position, Routine, Stage};
pub(crate) use rewriter::Rewriter;
pub use variant::Variant;

use self::shader::Shader;
use crate::backend::Limits;
use crate::graph::{Id, Inst, Program};

/// Which of the kernels for a group to build.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub limits: Limits,
    /// Whether a group whose sizes are all constants may have them in its source.
    pub specialize: bool,
    /// One of the kernel's [`candidates`](Kernel::candidates). The first is the rule's own choice.
    pub candidate: usize,
}

/// What a kernel needs to know of its plan.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub program: &'a Program,
    /// The buffer that holds each value, named by the first value that it held.
    pub buffers: &'a [Id],
    /// The values that a kernel's stages hand to each other. They are numbered after the program's.
    pub temporaries: &'a [Inst],
    pub options: &'a Options,
}

impl<'a> Context<'a> {
    fn inst(&self, id: Id) -> &'a Inst {
        self.program.insts.get(id).unwrap_or_else(|| &self.temporaries[id - self.program.insts.len()])
    }

    fn buffer(&self, id: Id) -> Id {
        self.buffers.get(id).copied().unwrap_or(id)
    }
}

/// The kernel of one group, or of several elementwise ones that don't depend on each other.
pub(crate) fn build(groups: &[Group], context: Context<'_>) -> Kernel {
    let shader = Shader::new(groups, context);
    match groups[0].anchor.as_ref().and_then(|anchor| Some((heavy(&anchor.op)?, anchor))) {
        Some((op, anchor)) => op.build(shader, anchor),
        None => elementwise::build(shader),
    }
}
