//! Stable sorting, and the search in what has been sorted.
//!
//! A short row is sorted by merging, and a long one by radix, a byte at a time. If only the first few positions are wanted,
//! they are selected, and only they are sorted.

use smallvec::smallvec;

use super::shader::{Extent, Shader};
use super::{Anchor, Heavy, Kernel, Rewriter, Variant};
use crate::graph::{Axis, Bounds, Fold, Function, Id, Inst, Op, Scan, Size, Sizes, Sort, Source, View};

/// A row this short is merged in one pass. A longer one starts from short runs, and merges a few at a time.
const ONE_PASS: usize = 256;
const FIRST_RUN: usize = 32;
const WAYS: usize = 4;
/// Past this length, the passes of a radix sort take less than the searches of merging.
const LONGEST_MERGED: usize = 1 << 14;
/// The values of a digit. A workgroup has an invocation for each.
const RADIX: usize = 256;
/// The keys of one workgroup, when it sorts by radix and when it selects.
const TILE: usize = 2048;
const CHUNK: usize = 8192;
/// On a software adapter each invocation has a tile, and a workgroup is one SIMD vector.
const SERIAL_WORKGROUP: usize = 8;

const DIGIT_SOURCE: &str = include_str!("../../shaders/sort/digits.wgsl");

impl Heavy for Sort {
    /// A pass reads the positions that the one before it gave.
    fn bindings(&self, result: usize, largest: usize) -> usize {
        2 * result.max(largest)
    }

    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        let Sort::Whole { bytes } = *self else { return program.push(inst) };
        let Some(&[rows, len]) = inst.sources[0].view().map(|view| &view.shape[..]) else { return program.push(inst) };
        let (passes, wanted) = (Passes { like: &inst, rows }, inst.shape[1]);
        let is_whole = wanted == len;
        let fits_pairs = || rows * len * 8 <= Size::of_bytes(program.limits.window_bytes());
        let last = if !is_whole && len > ONE_PASS && wanted * 4 <= len.min(CHUNK) {
            let selected = passes.select(len, wanted, program);
            passes.merge(wanted, Some(selected), program)
        } else {
            let by_radix = len > LONGEST_MERGED && fits_pairs();
            let all = if by_radix { passes.radix(len, bytes, program) } else { passes.merge(len, None, program) };
            let first = View { shape: inst.shape.clone(), ..View::dense(&[rows, len]) };
            let narrow =
                Inst { op: Op::Map(Function::Cast), sources: smallvec![Source::Read(all, first)], ..inst.clone() };
            if is_whole { all } else { program.push(narrow) }
        };
        program.insts[last].live = inst.live;
        last
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (operands, keys) = (&anchor.operands, &anchor.operands[0].view.shape);
        let (rows, key_len) = (keys[keys.len() - 2], keys[keys.len() - 1]);
        // How many positions of each row take part.
        let len = match self {
            Sort::Merge { .. } | Sort::Select { .. } => operands.get(1).map_or(key_len, |order| order.view.shape[1]),
            _ => key_len,
        };
        shader.size("rows", rows).size("len", len).size("key_len", key_len).scalar_hooks();
        let forced = Variant::among(Variant::REDUCE, shader.group.forced);
        let is_serial = forced.map_or(shader.limits.software, |variant| variant == Variant::ReduceSerial);
        let (is_last, mut tiles_each) = (anchor.shape.len() == 2, 1);
        let (name, template, tile) = match *self {
            Sort::Whole { .. } => return merge(shader, 1, len, operands.len() > 1),
            Sort::Merge { run, ways } => return merge(shader, run, ways, operands.len() > 1),
            Sort::Select { keep } => {
                shader.flag("ordered", operands.len() > 1).size("keep", keep).size("kept", anchor.shape[1]);
                ("select", include_str!("../../shaders/sort/select.wgsl"), CHUNK)
            }
            Sort::Count { digit } | Sort::Scatter { digit } if is_serial => {
                shader.flag("moves", operands.len() > 1).flag("first", digit == 0).flag("last", is_last);
                shader.word("digit", digit).constant("workgroup", SERIAL_WORKGROUP);
                tiles_each = SERIAL_WORKGROUP;
                ("radix_serial", include_str!("../../shaders/sort/serial.wgsl"), TILE)
            }
            Sort::Count { digit } => {
                shader.word("digit", digit);
                ("radix_count", include_str!("../../shaders/sort/count.wgsl"), TILE)
            }
            Sort::Scatter { digit } => {
                shader.word("digit", digit).flag("first", digit == 0).flag("last", is_last);
                ("radix_scatter", include_str!("../../shaders/sort/scatter.wgsl"), TILE)
            }
        };
        shader.constant("tile", tile).size("tiles", len.div_ceil(tile));
        shader.finish(
            &[DIGIT_SOURCE, template],
            Extent { name, workgroups: (rows * len.div_ceil(tile)).div_ceil(tiles_each), work: rows * len * 64 },
        )
    }
}

fn merge(mut shader: Shader<'_>, run: usize, ways: Size, ordered: bool) -> Kernel {
    shader.size_or_one("run", run).size("ways", ways).flag("ordered", ordered);
    let (count, cost) = (shader.group.len, ways * 16 * (run.ilog2() as usize + 1));
    shader.for_each("merge", &[include_str!("../../shaders/sort/merge.wgsl")], count, cost)
}

/// Adds the passes that stand for one sort.
struct Passes<'a> {
    like: &'a Inst,
    rows: Size,
}

impl Passes<'_> {
    fn push(&self, op: Sort, shape: Sizes, keys: &Source, other: Option<Id>, program: &mut Rewriter<'_>) -> Id {
        let sources = [keys.clone()].into_iter().chain(other.map(|id| program.whole(id))).collect();
        program.push(Inst { op: Op::Sort(op), shape, sources, live: false, ..self.like.clone() })
    }

    /// Sorts `len` positions of each row: the `given` ones, or all.
    fn merge(&self, len: Size, given: Option<Id>, program: &mut Rewriter<'_>) -> Id {
        let mut pass = |run, ways, order| {
            self.push(Sort::Merge { run, ways }, smallvec![self.rows, len], &self.like.sources[0], order, program)
        };
        let (mut order, mut run) = (pass(1, if len <= ONE_PASS { len } else { FIRST_RUN.into() }, given), FIRST_RUN);
        while len > ONE_PASS && len > run {
            order = pass(run, WAYS.into(), Some(order));
            run *= WAYS;
        }
        order
    }

    /// The positions of the `keep` lowest keys of each row, in the order of the positions.
    fn select(&self, mut len: Size, keep: Size, program: &mut Rewriter<'_>) -> Id {
        let mut candidates = None;
        loop {
            let is_last = len <= CHUNK;
            len = if is_last { keep } else { len / CHUNK * keep + keep.min(len % CHUNK) };
            let kept =
                self.push(Sort::Select { keep }, smallvec![self.rows, len], &self.like.sources[0], candidates, program);
            if is_last {
                return kept;
            }
            candidates = Some(kept);
        }
    }

    fn radix(&self, len: Size, digits: usize, program: &mut Rewriter<'_>) -> Id {
        let (mut keys, mut moved) = (self.like.sources[0].clone(), 0);
        for digit in 0..digits {
            let shape: Sizes = smallvec![self.rows, RADIX.into(), len.div_ceil(TILE)];
            let op = Op::Scan(Scan { fold: Fold::Sum, axis: Axis::of(&shape, 1..3) });
            let counts = self.push(Sort::Count { digit }, shape, &keys, None, program);
            let ends =
                program.add(Inst { op, sources: smallvec![program.whole(counts)], ..program.insts[counts].clone() });
            let shape =
                if digit + 1 < digits { smallvec![2.into(), self.rows, len] } else { smallvec![self.rows, len] };
            moved = self.push(Sort::Scatter { digit }, shape, &keys, Some(ends), program);
            keys = program.whole(moved);
        }
        moved
    }
}

impl Heavy for Bounds {
    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (count, len) = (shader.group.len, anchor.operands[0].view.shape[1]);
        shader.size("len", len).size("edges", anchor.shape[1]).scalar_hooks();
        shader.for_each("bounds", &[include_str!("../../shaders/sort/bounds.wgsl")], count, (len.ilog2() + 1) * 16)
    }
}
