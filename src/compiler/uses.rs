//! How each value is used, found by walking the program backwards.
//!
//! A *sink* is a value that may end up in memory: a heavy op, a write, or a map that is live, read at random, or
//! needed by several sinks. Every other map belongs to exactly one sink, and can be computed inside it.

use crate::graph::{Id, Op, Program, Size};
use crate::kernels::{heavy, needs_stored};

#[derive(Clone, Copy, Default, PartialEq)]
enum Flow {
    #[default]
    Nowhere,
    Into(Id),
    Many,
}

#[derive(Clone, Default)]
pub(super) struct Use {
    flow: Flow,
    /// Whether anything needs it.
    pub needed: bool,
    /// Whether it is live, or something can only read it from memory.
    pub stored: bool,
    /// The last instruction that reads it.
    pub last_read: Id,
    /// The last sink that it flows into.
    pub needed_until: Id,
    /// Whether something reads each of its elements several times.
    pub expanded: bool,
    /// About how many times contractions load each of its elements.
    pub tiles: Size,
    /// Whether an extremum is taken of it, or of maps of it. Two kernels may round a map differently, and then it
    /// would not equal its own maximum.
    pub compared: bool,
    /// The sinks at or after it.
    pub sinks_from_here: usize,
}

impl Use {
    pub fn is_shared(&self) -> bool {
        self.flow == Flow::Many
    }
}

pub(super) fn find(program: &Program) -> Vec<Use> {
    let mut uses = vec![Use::default(); program.insts.len()];
    let mut sinks = 0;
    for (id, inst) in program.insts.iter().enumerate().rev() {
        let own = &mut uses[id];
        own.needed |= inst.live;
        own.stored |= inst.live;
        let is_map = matches!(inst.op, Op::Map(_));
        let sink = match own.flow {
            Flow::Into(sink) if is_map && !own.stored => sink,
            _ => id,
        };
        sinks += usize::from(own.needed && sink == id && !matches!(inst.op, Op::Input | Op::Empty | Op::Result(_)));
        own.sinks_from_here = sinks;
        if !own.needed {
            continue;
        }
        let heavy = heavy(&inst.op);
        let compared = heavy.is_some_and(|op| op.picks_an_element()) || (is_map && own.compared && !own.stored);
        for (index, source, view) in inst.reads() {
            let read = &mut uses[source];
            read.flow =
                if [Flow::Nowhere, Flow::Into(sink)].contains(&read.flow) { Flow::Into(sink) } else { Flow::Many };
            read.needed = true;
            read.stored |= needs_stored(&inst.op, index);
            read.last_read = read.last_read.max(id);
            read.needed_until = read.needed_until.max(sink);
            read.expanded |= view.dims().any(|(size, stride)| stride == 0 && size > 1);
            read.compared |= compared;
            read.tiles = read.tiles + heavy.map_or(Size::ZERO, |op| op.tile_loads(inst, index));
        }
    }
    uses
}
