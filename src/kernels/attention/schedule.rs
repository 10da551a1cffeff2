//! The tiles of flash attention, and how its long sums are split.

use crate::backend::Limits;
use crate::graph::{FlashOperand, FlashPass, Size, Sizes, count};
use crate::kernels::Variant;
use crate::kernels::shader::Shader;

/// The widest keys and values whose outputs fit an invocation's registers.
const MAX_WIDTH: usize = 256;
/// On a software adapter, wider rows than this take longer to compile than matrix products take to run.
const MAX_REGISTER_WIDTH: usize = 128;
/// The invocations of a register-tiled workgroup: one SIMD vector of a software adapter.
const REGISTER_LANES: usize = 8;
/// The quads of output that a GPU's invocation can keep in registers beside its products and prefetches.
const MAX_SUMS: usize = 16;
/// The most quads of a row in a slab, and of all rows in a band.
const SLAB_QUADS: usize = 8;
const BAND_QUADS: usize = 256;
/// The most loop iterations that an invocation spends on the other rows.
const MAX_LOOPS: usize = 40_000;
/// A part starts at a multiple of this, which every tile of other rows divides.
const PART_ALIGNMENT: usize = 64;
/// The invocations that share one query's keys.
const DECODING_LANES: usize = 128;
/// One workgroup takes so many keys of a query in about the time that joining several parts would cost.
const DECODING_SPAN: usize = 512;

/// `batch` problems, in each of which `others` rows are streamed past `own` rows (see `shaders/attention/job.wgsl`).
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub pass: FlashPass,
    pub variant: Variant,
    /// See [`Flash::decoding`](crate::graph::Flash::decoding).
    pub decoding: bool,
    pub batch: Size,
    pub own: Size,
    pub others: Size,
    /// Of a key and of a value.
    pub widths: [usize; 2],
}

/// In the first two, an invocation has `patch` own rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Schedule {
    /// `down` lines of `across` invocations.
    Workgroup { down: usize, across: usize, patch: usize },
    /// A workgroup is one SIMD vector.
    Register { patch: usize },
    /// A workgroup has one own row.
    Decoding,
}

impl Problem {
    /// From the `shape` of each of a pass's operands.
    pub fn new(pass: FlashPass, shape: impl Fn(FlashOperand) -> Sizes, limits: &Limits, forced: u32) -> Problem {
        let rows = shape(Problem::own_rows(pass));
        let streamed = if pass == FlashPass::KeyGradient { FlashOperand::Query } else { FlashOperand::Key };
        let last = rows.len() - 1;
        let widths = [FlashOperand::Key, FlashOperand::Value].map(|role| shape(role)[last].fixed());
        let widest = widths[0].max(widths[1]);
        let variant = match Variant::among(Variant::ATTENTION, forced) {
            _ if widest > MAX_WIDTH => Variant::AttentionPlain,
            // Matrices take the place of workgroup tiles when a kernel is built, since they may yet fail their trial.
            Some(Variant::AttentionCooperative) => Variant::AttentionWorkgroupTiled,
            Some(variant) => variant,
            None if limits.needs_short_kernels => Variant::AttentionPlain,
            None if !limits.software => Variant::AttentionWorkgroupTiled,
            None if widest <= MAX_REGISTER_WIDTH => Variant::AttentionRegisterTiled,
            None => Variant::AttentionPlain,
        };
        let (batch, own, others) = (count(&rows[..last - 1]), rows[last - 1], shape(streamed)[last - 1]);
        Problem { pass, variant, decoding: false, batch, own, others, widths }
    }

    pub fn own_rows(pass: FlashPass) -> FlashOperand {
        if pass == FlashPass::KeyGradient { FlashOperand::KeyRows } else { FlashOperand::QueryRows }
    }

    pub fn quads(&self) -> [usize; 2] {
        self.widths.map(|width| width.div_ceil(4))
    }

    /// The quads of each half that a pass sums for one own row.
    fn summed(&self) -> [usize; 2] {
        let [key, value] = self.quads();
        match self.pass {
            FlashPass::Forward | FlashPass::Merge => [0, value],
            FlashPass::QueryGradient => [key, 0],
            FlashPass::KeyGradient | FlashPass::Backward => [key, value],
        }
    }

    /// The rule's choice, and then others that sum in the same order. None depends on the number of other rows.
    pub fn schedules(&self, limits: &Limits) -> (Schedule, Vec<Schedule>) {
        if self.variant == Variant::AttentionRegisterTiled {
            let quads: usize = self.quads().iter().sum();
            // A second row halves the loads, but doubles the time that the kernel takes to compile.
            let pairs = (quads <= 32 && self.own > REGISTER_LANES).then_some(Schedule::Register { patch: 2 });
            return (Schedule::Register { patch: 1 }, pairs.into_iter().collect());
        }
        if self.decoding {
            return (Schedule::Decoding, Vec::new());
        }
        let summed = self.summed();
        let across = if summed.iter().sum::<usize>() > 32 { 16 } else { 8 };
        let chunks: usize = summed.iter().map(|quads| quads.div_ceil(across)).sum();
        let schedule = |(lanes, patch): (usize, usize)| Schedule::Workgroup { down: lanes / across, across, patch };
        let fits = |&shape: &(usize, usize)| {
            let schedule = schedule(shape);
            shape.1 * chunks <= MAX_SUMS
                && self.own * 2 > schedule.tile()
                && 16 * (schedule.capacity(self) + shape.0) <= limits.workgroup_bytes
        };
        // Larger patches do more arithmetic for each load, as long as there are tiles enough for a large GPU.
        let fills = |&shape: &(usize, usize)| shape.1 <= 2 || self.tiles(schedule(shape)) >= 128;
        let shapes = [(128, 4), (128, 2), (128, 1), (64, 1)].into_iter().filter(fits);
        let chosen = shapes.clone().find(fills).unwrap_or((4 * across, 1));
        let others = shapes.chain([(256, 4), (256, 2), (64, 4)].into_iter().filter(fits));
        (schedule(chosen), others.filter(|shape| shape.1 > 1).map(schedule).collect())
    }

    fn tiles(&self, schedule: Schedule) -> Size {
        self.batch * self.own.div_ceil(schedule.tile())
    }

    /// The other rows in each of `parts`.
    pub fn span(&self, parts: Size) -> Size {
        self.others.div_ceil(parts).next_multiple_of(PART_ALIGNMENT)
    }

    /// The fewest parts that keep an invocation's loops short.
    pub fn least_parts(&self, limits: &Limits) -> Size {
        self.others.div_ceil(self.schedules(limits).0.longest_span(self))
    }

    /// The number of parts into which a pass should be split: more than the least, to fill the device, when there are few
    /// own rows.
    pub fn parts(self, limits: Limits) -> Size {
        Size::by_rule(&[self.batch, self.own, self.others], move |sizes| {
            let problem = Problem { batch: sizes[0], own: sizes[1], others: sizes[2], ..self };
            let (schedule, _) = problem.schedules(&limits);
            let (busy, least_span) = if limits.software { (16, 512) } else { ((1 << 16) / schedule.workgroup(), 128) };
            let wanted = match (busy / problem.tiles(schedule)).min(problem.others / least_span).fixed().min(128) {
                _ if schedule == Schedule::Decoding && problem.others <= DECODING_SPAN => 1,
                idle_parts if self.decoding => idle_parts.max(1),
                idle_parts @ 4.. => idle_parts,
                _ => 1,
            };
            let part_bytes = problem.batch * problem.own * 4 * self.widths[0].max(self.widths[1]).max(2);
            (Size::of_bytes(limits.binding_bytes) / part_bytes).min(wanted).max(problem.least_parts(&limits))
        })
    }
}

impl Schedule {
    /// The own rows of one workgroup.
    pub fn tile(self) -> usize {
        match self {
            Schedule::Workgroup { down, patch, .. } => down * patch,
            Schedule::Register { patch } => REGISTER_LANES * patch,
            Schedule::Decoding => 1,
        }
    }

    fn workgroup(self) -> usize {
        match self {
            Schedule::Workgroup { down, across, .. } => down * across,
            Schedule::Register { .. } => REGISTER_LANES,
            Schedule::Decoding => DECODING_LANES,
        }
    }

    /// The most other rows that an invocation's loops can take.
    fn longest_span(self, problem: &Problem) -> usize {
        match self {
            Schedule::Workgroup { across, .. } => {
                let loops: usize = problem.quads().iter().map(|quads| 2 * quads + 3 * across + 4).sum();
                MAX_LOOPS / loops * 4 * across
            }
            Schedule::Register { .. } | Schedule::Decoding => MAX_LOOPS,
        }
    }

    /// The quads of workgroup memory in which it stages operands.
    fn capacity(self, problem: &Problem) -> usize {
        let Schedule::Workgroup { across, .. } = self else { return 0 };
        let needed = |quads: usize| {
            let factors_and_band = self.tile() * (across + 1) + band(quads, across) * quads.next_multiple_of(across);
            factors_and_band.max((self.tile() + 4 * across) * (slab(quads) | 1))
        };
        problem.quads().into_iter().map(needed).fold(0, usize::max)
    }

    /// Gives its template its names, and returns the kernel's name and that template.
    pub fn describe(self, shader: &mut Shader<'_>, problem: &Problem) -> (&'static str, &'static str) {
        let workgroup = self.workgroup();
        shader.constant("workgroup", workgroup);
        for (half, quads) in ["k", "v"].into_iter().zip(problem.quads()) {
            shader.loop_end(format!("{half}_quads_end"), quads);
        }
        let (down, across, patch) = match self {
            Schedule::Workgroup { down, across, patch } => (down, across, patch),
            Schedule::Register { patch } => {
                shader.constant("patch", patch);
                return ("attention_register", include_str!("../../../shaders/attention/register_tiled.wgsl"));
            }
            Schedule::Decoding => {
                shader.stays_in_bounds().constant("across", problem.quads()[1].next_power_of_two().max(4));
                return ("attention_decoding", include_str!("../../../shaders/attention/decoding.wgsl"));
            }
        };
        shader.constant("down", down).constant("across", across).constant("patch", patch);
        shader.constant("capacity", self.capacity(problem)).loop_end("across_end".into(), across);
        for (half, quads) in ["k", "v"].into_iter().zip(problem.quads()) {
            let (slab, band, chunks) = (slab(quads), band(quads, across), quads.div_ceil(across));
            let numbers = [
                ("slab", slab),
                ("band", band),
                ("chunks", chunks),
                ("own_rounds", (self.tile() * slab).div_ceil(workgroup)),
                ("other_rounds", (4 * across * slab).div_ceil(workgroup)),
                ("band_rounds", (band * chunks * across).div_ceil(workgroup)),
            ];
            for (name, number) in numbers {
                shader.constant(format!("{half}_{name}"), number);
            }
            shader.loop_end(format!("{half}_slab_end"), slab);
            shader.loop_end(format!("{half}_band_end"), band);
            shader.flag(format!("{half}_several_slabs"), slab < quads);
            shader.flag(format!("{half}_several_bands"), band < 4 * across);
        }
        ("attention_workgroup", include_str!("../../../shaders/attention/workgroup_tiled.wgsl"))
    }
}

impl Shader<'_> {
    /// Gives `$name` the fixed end of a loop. A software adapter would take seconds to compile the loop unrolled, so
    /// it learns the end at run time.
    fn loop_end(&mut self, name: String, end: usize) {
        if self.limits.software {
            self.word(name, end);
        } else {
            self.constant(name, end);
        }
    }
}

/// The quads of a row that a product stages at a time.
fn slab(quads: usize) -> usize {
    quads.div_ceil(quads.div_ceil(SLAB_QUADS))
}

/// The rows that a sum stages at a time.
fn band(quads: usize, across: usize) -> usize {
    (BAND_QUADS / quads.next_multiple_of(across).next_power_of_two()).clamp(4, 4 * across)
}
