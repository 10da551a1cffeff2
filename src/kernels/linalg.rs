//! Factorisations and triangular solves. `shaders/linalg/team.wgsl` explains teams, cells, phases and passes.

use std::fmt::Write;

use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Launch, Shader, wgsl_type};
use super::{Anchor, Argument, Kernel};
use crate::graph::{Method, Op};

/// The most elements of a matrix or of a factor. One step over a larger one would not fit a pass.
pub(crate) const MAX_ELEMENTS: usize = 1 << 20;
/// The largest triangle that one invocation solves.
pub(crate) const MAX_TRIANGLE: usize = 32;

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
pub(crate) fn scratch(method: Method, rows: usize, columns: usize) -> usize {
    let team = Team::new(method, rows, columns);
    if team.needs_scratch() { team.cells() } else { 0 }
}

macro_rules! templates {
    ($($name:literal),*) => { &[$(include_str!(concat!("../../shaders/linalg/", $name, ".wgsl"))),*] };
}

pub(super) fn build_factor(mut shader: Shader<'_>, anchor: &Anchor, method: Method) -> Kernel {
    let view = &anchor.operands[0].view;
    let (rows, columns) = (view.shape[view.shape.len() - 2], view.shape[view.shape.len() - 1]);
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
    shader.size("batch", batch).define("wide", wide).define("accumulates", stored.contains(&rotations));
    shader.describe_team(&team);
    if let Some((scratch, _)) = anchor.operands.get(1).and_then(|operand| operand.expr.reads().next()) {
        let [read, write] = [Touch::Read, Touch::Write].map(|touch| shader.accessor(scratch, touch));
        shader.define("scratch", true).define("read_scratch", read).define("write_scratch", write);
    }
    let phases = team.phases(stored.contains(&basis));
    let passes = shader.schedule(&phases, team.lanes == 1);

    let loops: usize = phases.iter().map(|phase| phase.steps * phase.loops).sum();
    let workgroups = if team.lanes == 1 { batch.div_ceil(SOLO_WORKGROUP) } else { batch };
    let work = (batch * team.lanes).saturating_mul(8 * loops.min(PASS_LOOPS));
    let outputs = shader.group.outputs.iter().map(|output| shader.context.program.insts[output.value].bytes() as u64);
    Kernel { passes, bytes_written: outputs.sum(), ..shader.finish(templates, Launch { name, workgroups, work }) }
}

impl Shader<'_> {
    /// Defines `store_{name}` for each of a method's results, and returns the names of those that are wanted.
    fn part_hooks(&mut self, method: Method, rows: usize, columns: usize) -> Vec<&'static str> {
        let (insts, mut stored) = (&self.context.program.insts, Vec::new());
        for (index, part) in method.parts(rows, columns).into_iter().enumerate() {
            let mut values = self.group.outputs.iter().map(|output| output.value);
            let value = values.find(|&value| insts[value].op == Op::Factor { method, part: index });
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
        self.define("solo", solo).constant("lanes", team.lanes).constant("capacity", team.capacity());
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
            self.define(format!("iterative_{name}"), iterative).define(format!("unrolled_{name}"), solo && !iterative);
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

pub(super) fn build_substitute(mut shader: Shader<'_>, anchor: &Anchor, upper: bool, unit: bool) -> Kernel {
    let (n, columns) = (anchor.shape[anchor.shape.len() - 2], anchor.shape[anchor.shape.len() - 1]);
    let count = shader.group.len / n;
    shader.constant("n", n).size_or_one("columns", columns).define("upper", upper).define("unit", unit).scalar_hooks();
    shader.for_each("substitute", include_str!("../../shaders/linalg/substitute.wgsl"), count, 4 * n * n)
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
