//! WGSL for a fused group, its variants and its launch sizes.
//!
//! Each kernel is a template in `shaders/` and a function here that gives the template its names. No invocation may
//! loop more than about 60,000 times in all, since some drivers silently stop there: each op with a long axis tells the
//! compiler how to split it.

mod access;
pub(crate) mod attention;
mod binding;
pub(crate) mod contract;
mod custom;
mod elementwise;
mod group;
mod hooks;
mod library;
pub(crate) mod linalg;
mod pool;
pub(crate) mod probe;
pub(crate) mod reduce;
pub(crate) mod resample;
mod shader;
mod sort;
mod sweep;
mod template;
mod variant;

pub(crate) use access::{Access, Offset};
pub(crate) use group::{Anchor, Expr, Group, Output, Prologue, Step, Term};
pub use variant::Variant;

use self::library::Sequence;
use self::shader::{Launch, Shader};
use crate::backend::{Limits, Product, Trust};
use crate::graph::{Id, Op, Program, Slot};

/// What a kernel needs to know of its plan.
pub(crate) struct Context<'a> {
    pub program: &'a Program,
    /// The buffer that holds each value, named by the first value that it held.
    pub buffers: &'a [Id],
    pub limits: &'a Limits,
    /// Whether sizes may be constants in the source.
    pub specialize: bool,
    /// Which of a kernel's [`candidates`](Kernel::candidates) to build. The first is the rule's own choice.
    pub candidate: usize,
}

/// One group's kernel, ready to be compiled.
#[derive(Default)]
pub(crate) struct Kernel {
    pub name: &'static str,
    pub source: String,
    pub buffers: Vec<Id>,
    pub writable: Vec<bool>,
    /// The [windows](Limits::windows) of each buffer. It may be left empty if each has one.
    pub windows: Vec<usize>,
    /// How many bytes of each buffer it sees. It may be left empty if it sees all.
    pub sizes: Vec<u64>,
    pub arguments: Vec<Argument>,
    pub grid: [u32; 3],
    /// How many times it is launched, one after another, on the same buffers.
    pub passes: usize,
    /// Of one pass.
    pub work: u64,
    /// Whether its work passes [`Limits::long_work`]. It can then be launched on any range of its workgroups.
    pub is_long: bool,
    pub relies_on: Option<Feature>,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// In how many ways it can be built, on the same buffers, for the autotuner to try.
    pub candidates: usize,
    pub trust: Trust,
    /// For a call of the device's library, which has no source.
    pub product: Option<Box<Product>>,
    /// If it has stages, they are launched in its place, one for each of its `passes`.
    pub sequence: Sequence,
}

impl Kernel {
    pub fn workgroups(&self) -> u64 {
        self.grid.iter().map(|&count| u64::from(count)).product()
    }
}

/// What not every device has, or has in working order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    Subgroups,
    Matrices,
}

/// Which of a launch's dispatches is meant.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    pub pass: usize,
    pub first_workgroup: u32,
}

/// A word that a kernel is given at run time.
pub(crate) enum Argument {
    Fixed(u32),
    Word(Slot),
    Offset(Offset),
    /// So many elements past an offset.
    Past(Offset, u32),
    /// A word for each pass.
    PerPass(Vec<u32>),
    FirstWorkgroup,
}

impl Argument {
    pub fn evaluate(&self, words: &[u32], position: Position) -> u32 {
        match self {
            Argument::Fixed(word) => *word,
            Argument::Word(slot) => words[*slot],
            Argument::Offset(offset) => offset.evaluate(words),
            Argument::Past(offset, elements) => offset.evaluate(words).wrapping_add(*elements),
            Argument::PerPass(words) => words[position.pass],
            Argument::FirstWorkgroup => position.first_workgroup,
        }
    }
}

/// The kernel of one group, or of several elementwise ones that don't depend on each other.
pub(crate) fn build(groups: &[Group], context: &Context<'_>) -> Kernel {
    if let Some(Anchor { op: Op::Custom { call, .. }, .. }) = &groups[0].anchor {
        return custom::build(call, &groups[0], context);
    }
    // These take every index from sizes, or clamp it. The variants for software adapters gain nothing, since such a
    // driver checks for itself.
    let heavy = groups[0].anchor.as_ref().map(|anchor| (&anchor.op, anchor.operands.len()));
    let in_bounds = matches!(heavy, None | Some((Op::Reduce(_), 1) | (Op::Contract(_), _)));
    let for_software = context.limits.software || Variant::among(Variant::FOR_SOFTWARE, groups[0].forced).is_some();
    let trust = if in_bounds && !for_software { Trust::InBounds } else { Trust::Ours };
    let mut kernel = Kernel { trust, ..write(Shader::new(groups, context)) };
    if trust == Trust::InBounds {
        // Pipelines are cached by their sources, and whoever reads or compiles one elsewhere needs to know too.
        kernel.source.push_str("\n// Compiled without bounds checks.\n");
    }
    kernel
}

fn write(shader: Shader<'_>) -> Kernel {
    let (group, context) = (shader.group, shader.context);
    let Some(anchor) = &group.anchor else { return elementwise::build(shader) };
    match &anchor.op {
        Op::Reduce(op) => reduce::build(shader, anchor, op),
        Op::Scan(op) => reduce::build_scan(shader, anchor, op),
        Op::Contract(op) => library::offer(contract::build(shader, anchor, op), group, context),
        Op::Resample(op) => resample::build(shader, op),
        Op::WindowArgmax(window) => pool::build_argmax(shader, anchor, window),
        Op::Unpool(window) => pool::build_unpool(shader, anchor, window),
        Op::Merge { run, ways } => sort::build_merge(shader, anchor, *run, *ways),
        Op::Bounds => sort::build_bounds(shader, anchor),
        Op::SegmentSum { block } => sort::build_segment_sum(shader, anchor, *block),
        Op::Factor { method, .. } => linalg::build_factor(shader, anchor, *method),
        Op::Flash { flash, .. } => attention::build(shader, anchor, flash),
        Op::Substitute { upper, unit } => linalg::build_substitute(shader, anchor, *upper, *unit),
        Op::Input | Op::Empty | Op::Map(_) | Op::Write | Op::Custom { .. } => elementwise::build(shader),
    }
}

impl Shader<'_> {
    /// Finishes a kernel whose template defines `each(i)`, to be run for `count` indices at about `cost` operations each.
    fn for_each(mut self, name: &'static str, template: &str, count: usize, cost: usize) -> Kernel {
        const WORKGROUP: usize = 128;
        self.size("invocations", count).constant("workgroup", WORKGROUP);
        let launch = Launch { name, workgroups: count.div_ceil(WORKGROUP), work: count * cost };
        self.finish(&[template, include_str!("../../shaders/for_each.wgsl")], launch)
    }
}
