//! Factorisations. `shaders/linalg/team.wgsl` explains teams, cells, phases and passes.

use std::fmt::Write;

use smallvec::smallvec;

use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Extent, Shader, wgsl_type};
use super::{Anchor, Argument, Heavy, Kernel, Proposal, Rewriter};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Id, Inst, Method, Op, Operand, Size, count};

/// The most elements of a matrix or of a factor. One step over a larger one would not fit a pass.
const MAX_ELEMENTS: usize = 1 << 20;

/// The largest matrix and workspace that one invocation takes on alone.
const SOLO_ELEMENTS: usize = 36;
const SOLO_CELLS: usize = 96;
const SOLO_WORKGROUP: usize = 64;
/// The workgroup memory that every device has, and what a team's sums and votes take of it for each lane.
const WORKGROUP_BYTES: usize = 16 << 10;
const BYTES_PER_LANE: usize = 25;
/// The most loop iterations of one invocation in one pass.
const PASS_LOOPS: usize = 50_000;
/// Jacobi's method stops early once it has converged, which takes far fewer sweeps than this.
const SWEEPS: usize = 40;

impl Heavy for Method {
    fn check(&self, proposal: &Proposal<'_>) -> Result<()> {
        let Operand::Read(_, matrices) = &proposal.operands[0] else { return Ok(()) };
        let &[.., m, n] = &matrices.shape[..] else { return Ok(()) };
        ensure!(
            m * n <= MAX_ELEMENTS,
            "a matrix can have at most {MAX_ELEMENTS} elements (1024 x 1024), and these are {m} x {n}"
        );
        let elements = |shape: &[usize]| shape.iter().map(|&size| size as u64).product();
        let largest = self.results(m, n).iter().map(|factor| elements(&factor.shape)).fold(0, u64::max);
        ensure!(
            largest <= MAX_ELEMENTS as u64,
            "a factor can have at most {MAX_ELEMENTS} elements (1024 x 1024), and the full basis of a {m} x {n} matrix \
             has {largest}: ask for Basis::Reduced"
        );
        if let cells @ 1.. = scratch(*self, m, n) {
            let elements = (proposal.limits.binding_bytes / 4).min(crate::layout::MAX_ELEMENTS as u64);
            let (count, fitting) = (matrices.numel() / (m * n), elements / cells as u64);
            ensure!(
                count as u64 <= fitting,
                "this device can bind the workspace of at most {fitting} matrices of {m} x {n}, and there are {count}: \
                 split the batch"
            );
        }
        Ok(())
    }

    /// It stores up to three results, none much larger than another or than its operand, and may have a workspace.
    fn bindings(&self, result: usize, largest: usize) -> usize {
        3 * result.max(largest) + 1
    }

    /// Matrices that don't fit workgroup memory get a workspace, as a second operand.
    fn split_call(&self, mut call: Inst, results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
        if let Some((batch, matrix)) = call.sources[0].view().and_then(|view| view.shape.split_last_chunk::<2>()) {
            let method = *self;
            let cells = Size::by_rule(matrix, move |sides| scratch(method, sides[0].fixed(), sides[1].fixed()).into());
            if cells > 0 {
                let workspace = program.push(Inst::leaf(Op::Empty, smallvec![count(batch), cells], DType::F32));
                call.sources.push(program.whole(workspace));
            }
        }
        program.push_call(call, results)
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        build(shader, anchor, *self)
    }
}

/// How the matrices of one size are factored.
struct Team {
    method: Method,
    /// The matrix that is worked on, which for a wide SVD is the transpose, and the columns of its orthogonal factor.
    m: usize,
    n: usize,
    width: usize,
    lanes: usize,
}

struct Phase {
    name: &'static str,
    steps: usize,
    /// A bound on the loop iterations of one invocation in one step.
    loops: usize,
}

impl Team {
    fn new(method: Method, rows: usize, columns: usize) -> Team {
        let is_svd = matches!(method, Method::Svd { .. });
        let (m, n) = if is_svd && rows < columns { (columns, rows) } else { (rows, columns) };
        let width = if matches!(method, Method::Svd { full: true } | Method::Qr { full: true }) { m } else { m.min(n) };
        let team = Team { method, m, n, width, lanes: 1 };
        if m * n <= SOLO_ELEMENTS && team.cells() <= SOLO_CELLS {
            return team;
        }
        Team { lanes: (m * n.max(width) / 8).next_power_of_two().clamp(32, 256), ..team }
    }

    /// The regions of the workspace, in order, with their lengths.
    fn regions(&self) -> Vec<(&'static str, usize)> {
        let Team { m, n, width, .. } = *self;
        let jacobi = [("vectors", n * n), ("values", n), ("places", n), ("peak", 1), ("sweeps_needed", 1)];
        let householder = [("basis", m * width), ("work", m * n), ("taus", m.min(n))];
        match self.method {
            // The rotated matrix has moved on before the basis is built, so the two start at one cell.
            Method::Svd { .. } => [&[("rotated", 0)], &householder[..], &jacobi].concat(),
            Method::Eigh => [&[("rotated", n * n), ("turns", 4 * self.pairs())], &jacobi[..]].concat(),
            Method::Qr { .. } => householder.to_vec(),
            Method::Cholesky => vec![("work", n * n), ("failed", 1)],
            Method::Lu => vec![("work", n * n), ("origins", n), ("parity", 1)],
        }
    }

    fn cells(&self) -> usize {
        self.regions().iter().map(|region| region.1).sum()
    }

    /// The length of a workspace that is an array. Similar sizes share one, and so a pipeline.
    fn capacity(&self) -> usize {
        if self.lanes == 1 { self.cells() } else { self.cells().next_multiple_of(256) }
    }

    fn needs_scratch(&self) -> bool {
        let fits = 4 * self.capacity() + BYTES_PER_LANE * self.lanes <= WORKGROUP_BYTES;
        self.lanes > 1 && (!fits || passes(&self.phases(true)).len() > 1)
    }

    fn pairs(&self) -> usize {
        self.n.div_ceil(2)
    }

    fn rounds(&self) -> usize {
        2 * self.pairs() - 1
    }

    /// The lanes that lie side by side over `columns`.
    fn across(&self, columns: usize) -> usize {
        columns.next_power_of_two().min(self.lanes)
    }

    /// The iterations in which the team covers a run of elements, and then sums or votes.
    fn run_loops(&self, elements: usize) -> usize {
        elements.div_ceil(self.lanes) + self.lanes.ilog2() as usize + 3
    }

    /// The iterations in which it covers a matrix with `across` lanes side by side, and sums each column.
    fn tile_loops(&self, rows: usize, columns: usize, across: usize) -> usize {
        let depth = self.lanes / across;
        (rows.div_ceil(depth) + depth.ilog2() as usize + 3) * columns.div_ceil(across) + 1
    }

    fn round_loops(&self) -> usize {
        let tile = |rows| self.tile_loops(rows, self.pairs(), self.across(self.pairs()));
        if self.method != Method::Eigh {
            return tile(2 * self.m + self.n + 1) + 4;
        }
        let across = self.across(self.n);
        let rows = self.pairs().div_ceil(self.lanes / across) * (self.n.div_ceil(across) + 2);
        self.pairs().div_ceil(self.lanes) + tile(2 * self.n) + rows + 6
    }

    /// How many steps a sweep is cut into.
    fn stretches(&self) -> usize {
        self.rounds().div_ceil((PASS_LOOPS / self.round_loops()).max(1))
    }

    /// Without `basis`, the orthogonal factor that reflections give is left out.
    fn phases(&self, basis: bool) -> Vec<Phase> {
        let Team { m, n, width, .. } = *self;
        let phase = |name, steps, loops| Phase { name, steps, loops };
        let across = self.across(n.max(width));
        let once = |name| phase(name, 1, 3 * self.run_loops(m * n.max(width)) + m.min(n));
        let reflection = |columns| self.tile_loops(2 * m + 1, columns, across) + 3 * self.run_loops(m);
        let stretch = self.rounds().div_ceil(self.stretches()) * self.round_loops() + self.run_loops(0);
        let jacobi = || {
            [
                once("prepare"),
                phase("sweep", SWEEPS * self.stretches(), stretch),
                phase("measure", 1, self.tile_loops(m, n, across)),
                phase("rank", 1, n.div_ceil(self.lanes) * (n + 2)),
                once("emit"),
            ]
        };
        let eliminate = phase("eliminate", m.min(n), reflection(n));
        let grow = [once("start_basis"), phase("grow_basis", m.min(n), reflection(width)), once("emit_basis")];
        let grow = grow.into_iter().filter(|_| basis);
        match self.method {
            Method::Svd { .. } if basis => {
                jacobi().into_iter().chain([once("arrange"), eliminate]).chain(grow).collect()
            }
            Method::Svd { .. } | Method::Eigh => jacobi().into(),
            Method::Qr { .. } => [once("prepare"), eliminate, once("emit")].into_iter().chain(grow).collect(),
            Method::Cholesky | Method::Lu => {
                let update = n.div_ceil(self.lanes / across) * (n.div_ceil(across) + 2);
                vec![once("prepare"), phase("eliminate", n, update + 3 * self.run_loops(n)), once("emit")]
            }
        }
    }
}

/// For each pass, how many steps of each phase are done at its end.
fn passes(phases: &[Phase]) -> Vec<Vec<u32>> {
    let (mut passes, mut done, mut loops) = (Vec::new(), vec![0; phases.len()], 0);
    for (index, phase) in phases.iter().enumerate() {
        for _ in 0..phase.steps {
            if loops > 0 && loops + phase.loops > PASS_LOOPS {
                passes.push(done.clone());
                loops = 0;
            }
            loops += phase.loops;
            done[index] += 1;
        }
    }
    passes.push(done);
    passes
}

/// The `f32` elements of scratch memory that factoring one matrix takes.
fn scratch(method: Method, rows: usize, columns: usize) -> usize {
    let team = Team::new(method, rows, columns);
    if team.needs_scratch() { team.cells() } else { 0 }
}

macro_rules! templates {
    ($($name:literal),*) => { &[$(include_str!(concat!("../../shaders/linalg/", $name, ".wgsl"))),*] };
}

fn build(mut shader: Shader<'_>, anchor: &Anchor, method: Method) -> Kernel {
    let view = &anchor.operands[0].view;
    let (rows, columns) = (view.shape[view.shape.len() - 2].fixed(), view.shape[view.shape.len() - 1].fixed());
    let (team, batch, wide) = (Team::new(method, rows, columns), view.numel() / (rows * columns), rows < columns);
    let stored = shader.load_hook(0, Width::One).part_hooks(method, rows, columns);
    let (name, templates, rotations, basis): (_, &[&str], _, _) = match method {
        Method::Svd { .. } => {
            let (rotations, basis) = if wide { ("u", "vh") } else { ("vh", "u") };
            ("svd", templates!("svd", "jacobi", "householder", "team"), rotations, basis)
        }
        Method::Eigh => ("eigh", templates!("eigh", "jacobi", "team"), "vectors", ""),
        Method::Qr { .. } => ("qr", templates!("qr", "householder", "team"), "", "q"),
        Method::Cholesky => ("cholesky", templates!("cholesky", "team"), "", ""),
        Method::Lu => ("lu", templates!("lu", "team"), "", ""),
    };
    if wide && matches!(method, Method::Svd { .. }) {
        shader.flag("wide", true);
    }
    if stored.contains(&rotations) {
        shader.flag("accumulates", true);
    }
    shader.size("batch", batch).describe_team(&team);
    if let Some((scratch, _)) = anchor.operands.get(1).and_then(|operand| operand.expr.reads().next()) {
        let [read, write] = [Touch::Read, Touch::Write].map(|touch| shader.accessor(scratch, touch));
        shader.flag("scratch", true).define("read_scratch", read).define("write_scratch", write);
    }
    let phases = team.phases(stored.contains(&basis));
    shader.passes = shader.schedule(&phases, team.lanes == 1);

    let loops: usize = phases.iter().map(|phase| phase.steps * phase.loops).sum();
    let workgroups = if team.lanes == 1 { batch.div_ceil(SOLO_WORKGROUP) } else { batch };
    let work = batch * team.lanes * 8 * loops.min(PASS_LOOPS);
    shader.finish(templates, Extent { name, workgroups, work })
}

impl Shader<'_> {
    /// Defines `store_{name}` for each of a method's results, and returns the names of those that are wanted.
    fn part_hooks(&mut self, method: Method, rows: usize, columns: usize) -> Vec<&'static str> {
        let (insts, mut stored) = (&self.context.program.insts, Vec::new());
        for (index, part) in method.results(rows, columns).into_iter().enumerate() {
            let mut values = self.group.outputs.iter().map(|output| output.value);
            let value = values.find(|&value| insts[value].op == Op::Result(index));
            stored.extend(value.map(|_| part.name));
            let body = value.map(|value| format!("{}(i, x);", self.accessor(value, Touch::Write))).unwrap_or_default();
            let _ = writeln!(self.code, "fn store_{}(i: u32, x: {}) {{ {body} }}", part.name, wgsl_type(part.dtype));
        }
        stored
    }

    fn describe_team(&mut self, team: &Team) {
        let solo = team.lanes == 1;
        let mut sizes = vec![("m", team.m), ("n", team.n), ("width", team.width)];
        sizes.extend([("team_n", team.n), ("team_width", team.width)]);
        let mut cells = 0;
        for (name, len) in team.regions() {
            sizes.push((name, cells));
            cells += len;
        }
        sizes.extend([("cells", cells), ("pairs", team.pairs()), ("rounds", team.rounds())]);
        sizes.extend([("stretches", team.stretches()), ("stretch", team.rounds().div_ceil(team.stretches()))]);
        for (name, size) in sizes {
            if solo {
                self.constant(name, size)
            } else {
                self.size(name, size)
            };
        }
        self.flag("solo", solo).constant("lanes", team.lanes).constant("capacity", team.capacity());
        self.constant("workgroup", if solo { SOLO_WORKGROUP } else { team.lanes }).constant("sweeps", SWEEPS);
        self.constant("across", team.across(team.n.max(team.width)));
        self.constant("pairs_across", team.across(team.pairs()));
    }

    /// Names the phases and the steps of each that a pass runs, and returns the number of passes.
    fn schedule(&mut self, phases: &[Phase], solo: bool) -> usize {
        let passes = if solo { vec![Vec::new()] } else { passes(phases) };
        self.define("phases", phases.iter().map(|phase| phase.name).collect::<Vec<_>>().join(" "));
        for (index, &Phase { name, steps, .. }) in phases.iter().enumerate() {
            let iterative = name == "sweep";
            self.flag(format!("iterative_{name}"), iterative).flag(format!("unrolled_{name}"), solo && !iterative);
            let [first, end] = if solo {
                [0, steps].map(|step| format!("{step}u"))
            } else {
                let ends: Vec<u32> = passes.iter().map(|done| done[index]).collect();
                [[&[0], &ends[..]].concat(), ends].map(|words| self.argument(Argument::PerPass(words), "u32"))
            };
            self.define(format!("first_{name}"), first).define(format!("end_{name}"), end);
        }
        passes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_of_an_accepted_size_fits_the_loop_limit() {
        let sides = (0..=20).flat_map(|power| [1 << power, (1 << power) + 1, 3 << power]);
        for (short, long) in sides.filter(|&side| side <= 1024).map(|side| (side, MAX_ELEMENTS / side)) {
            let oblong = [Method::Svd { full: false }, Method::Qr { full: false }];
            let square = [Method::Eigh, Method::Cholesky, Method::Lu].map(|method| (method, short, short));
            let full = [(Method::Svd { full: true }, 1024, short), (Method::Qr { full: true }, 1024, short)];
            let oblong = oblong.into_iter().flat_map(|method| [(method, short, long), (method, long, short)]);
            for (method, rows, columns) in oblong.chain(square).chain(full) {
                for Phase { name, loops, .. } in Team::new(method, rows, columns).phases(true) {
                    assert!(loops < 60_000, "{name} of {method:?} on {rows} x {columns} loops {loops} times");
                }
            }
        }
    }
}
