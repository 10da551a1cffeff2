//! A matrix product by the device's library, as one more candidate for a group.
//!
//! A library fuses nothing, so the group becomes a sequence: an elementwise kernel for each operand that has a
//! prologue, the product, and an elementwise kernel for the epilogue. They meet in temporary buffers.

use super::shader::Shader;
use super::{Access, Anchor, Argument, Context, Expr, Group, Kernel, Offset, Output, Prologue, Step, Variant};
use super::{contract, elementwise};
use crate::backend::{Library, Matrices, Product};
use crate::dtype::DType;
use crate::graph::{Contract, Form, Id, Inst, Op, Program, View};
use crate::layout::{Shape, coalesce, numel};

/// Kernels that together stand for one. Their buffers are places in its own, followed by the temporaries.
#[derive(Default)]
pub(crate) struct Sequence {
    pub stages: Vec<Kernel>,
    /// The size of each, in bytes.
    pub temporaries: Vec<u64>,
    /// How far its results may be from those of our own kernel, relative to one more than their magnitude.
    pub tolerance: f32,
}

/// Adds the library's candidate to those of `own`, where it has one, and returns the kernel that is asked for.
pub(super) fn offer(mut own: Kernel, group: &Group, context: &Context<'_>) -> Kernel {
    let Some(job) = context.limits.library.and_then(|library| Job::of(group, library)) else { return own };
    if job.library.always || context.candidate == own.candidates {
        return Kernel { work: own.work, ..job.build(context) };
    }
    own.candidates += 1;
    own
}

/// A group that the library can run.
struct Job<'a> {
    group: &'a Group,
    operands: &'a [Prologue],
    library: Library,
    product: Product,
    /// The partial sums that the group gives, and the depth of each but the last.
    parts: usize,
    part_depth: usize,
}

/// The stages so far, and a program that also holds their temporaries.
struct Builder<'a> {
    context: &'a Context<'a>,
    program: Program,
    buffers: Vec<Id>,
    stages: Vec<Kernel>,
}

impl<'a> Job<'a> {
    fn of(group: &'a Group, library: Library) -> Option<Job<'a>> {
        let Anchor { op: Op::Contract(Contract { form: Form::Matmul, parts }), operands, .. } =
            group.anchor.as_ref()?
        else {
            return None;
        };
        let (a, b, dtype) = (&operands[0].view, &operands[1].view, dtype_of(&operands[0].expr));
        let (batch, &[rows, depth]) = a.shape.split_last_chunk()?;
        let part_depth = contract::part_depth(depth, *parts).min(depth);
        // How much of a prologue's value lies behind an offset is known only at run time.
        let is_reachable = |operand: &Prologue| stored(&operand.expr).is_some() || operand.view.offset.is_none();
        let suits = matches!((dtype, library.has_bf16), (DType::F32 | DType::F16, _) | (DType::BF16, true))
            && dtype_of(&operands[1].expr) == dtype
            && (parts - 1) * part_depth < depth
            && operands.iter().all(is_reachable)
            && Variant::among(Variant::MATMUL, group.forced).is_none();
        let (batch, columns, a, b) = (numel(batch), *b.shape.last()?, matrices(a)?, matrices(b)?);
        let product = Product { batch, rows, columns, depth, a, b, operands: dtype, result: DType::F32 };
        suits.then_some(Job { group, operands, library, product, parts: *parts, part_depth })
    }

    fn build(mut self, context: &Context<'_>) -> Kernel {
        let (program, buffers) = (context.program.clone(), context.buffers.to_vec());
        let mut builder = Builder { context, program, buffers, stages: vec![] };
        let [a, b] = [0, 1].map(|side| builder.operand(&self.operands[side]));
        let (group, dtype) = (self.group, dtype_of(&self.group.body));
        match (group.body.steps(), &group.outputs[..]) {
            ([(Step::Anchor, _)], [Output { value, access, base: None, .. }]) if access.is_identity() => {
                self.product.result = dtype;
                builder.stages.extend(self.calls([a, b, context.buffers[*value]]));
            }
            _ => {
                let sums = builder.temporary(group.len, DType::F32);
                builder.stages.extend(self.calls([a, b, sums]));
                builder.elementwise(epilogue(group, sums));
            }
        }
        builder.finish(self.tolerance())
    }

    /// One call for each partial sum, or where there is no batch, one for all that are of full depth.
    fn calls(&self, buffers: [Id; 3]) -> Vec<Kernel> {
        let Product { batch, rows, columns, depth, a, b, operands, result } = self.product;
        let along_depth = [if a.transposed { a.pitch } else { 1 }, if b.transposed { 1 } else { b.pitch }];
        let [a_step, b_step] = along_depth.map(|stride| stride * self.part_depth);
        let together = if batch == 1 { depth / self.part_depth } else { 1 };
        let call = |part: usize| {
            let mut product = Product { depth: self.part_depth.min(depth - part * self.part_depth), ..self.product };
            if part == 0 && together > 1 {
                (product.batch, product.a.stride, product.b.stride) = (together, a_step, b_step);
            }
            let start =
                |side: usize, step: usize| Argument::Past(Offset::of(&self.operands[side].view), (part * step) as u32);
            Kernel {
                buffers: buffers.into(),
                writable: vec![false, false, true],
                arguments: vec![
                    start(0, a_step),
                    start(1, b_step),
                    Argument::Fixed((part * batch * rows * columns) as u32),
                ],
                passes: 1,
                bytes_read: (product.batch * (rows + columns) * product.depth * operands.size()) as u64,
                bytes_written: (product.batch * rows * columns * result.size()) as u64,
                product: Some(Box::new(product)),
                ..Kernel::default()
            }
        };
        [0].into_iter().chain(together..self.parts).map(call).collect()
    }

    /// For operands near one: sums in another order, operands that are rounded once more, and a last place of a half.
    fn tolerance(&self) -> f32 {
        let last_place = |dtype| match dtype {
            DType::F16 => 2f32.powi(-10),
            DType::BF16 => 2f32.powi(-7),
            _ => 0.0,
        };
        let (depth, dtype) = (self.part_depth as f32, self.product.operands);
        let rounding = match dtype {
            DType::F32 => 2f32.powi(-self.library.mantissa),
            _ if self.operands.iter().all(|operand| stored(&operand.expr).is_some()) => 0.0,
            _ => last_place(dtype),
        };
        let results = self.group.body.steps().iter().map(|step| last_place(step.1)).fold(0.0, f32::max);
        1e-5 + 1e-6 * depth + 3.0 * rounding * depth.sqrt() + results
    }
}

impl Builder<'_> {
    fn temporary(&mut self, len: usize, dtype: DType) -> Id {
        let (id, shape) = (self.program.insts.len(), Shape::from_slice(&[len]));
        self.program.insts.push(Inst {
            op: Op::Input,
            shape,
            dtype,
            sources: Default::default(),
            live: false,
            forced: 0,
        });
        self.buffers.push(id);
        id
    }

    fn elementwise(&mut self, group: Group) {
        let context = Context { program: &self.program, buffers: &self.buffers, candidate: 0, ..*self.context };
        self.stages.push(elementwise::build(Shader::new(&[group], &context)));
    }

    /// The buffer in which the library finds an operand.
    fn operand(&mut self, Prologue { view, expr }: &Prologue) -> Id {
        if let Some(value) = stored(expr) {
            return self.buffers[value];
        }
        let len = 1 + view.dims().map(|(size, stride)| (size - 1) * stride.unsigned_abs()).sum::<usize>();
        let value = self.temporary(len, dtype_of(expr));
        let outputs = vec![Output { value, term: expr.result, ..Output::default() }];
        self.elementwise(Group { len, anchor: None, body: expr.clone(), outputs, folds: vec![], forced: 0 });
        value
    }

    fn finish(mut self, tolerance: f32) -> Kernel {
        let first_temporary = self.context.program.insts.len();
        let mut whole =
            Kernel { name: "library_product", passes: self.stages.len(), candidates: 1, ..Kernel::default() };
        let bound = || self.stages.iter().flat_map(|stage| stage.buffers.iter().zip(&stage.writable));
        for (&buffer, _) in bound() {
            if buffer < first_temporary && !whole.buffers.contains(&buffer) {
                whole.buffers.push(buffer);
                whole.writable.push(bound().any(|(&other, &writes)| other == buffer && writes));
            }
        }
        for stage in &mut self.stages {
            for buffer in &mut stage.buffers {
                let place = whole.buffers.iter().position(|own| own == buffer);
                *buffer = place.unwrap_or_else(|| whole.buffers.len() + *buffer - first_temporary);
            }
            whole.source +=
                if stage.product.is_some() { "// A product by the device's library.\n" } else { &stage.source };
            whole.bytes_read += stage.bytes_read;
            whole.bytes_written += stage.bytes_written;
        }
        let temporaries = self.program.insts[first_temporary..].iter().map(|inst| inst.bytes() as u64).collect();
        Kernel { sequence: Sequence { stages: self.stages, temporaries, tolerance }, ..whole }
    }
}

fn dtype_of(expr: &Expr) -> DType {
    expr.steps()[expr.result].1
}

/// The value that an operand is, if it has no prologue.
fn stored(expr: &Expr) -> Option<Id> {
    match expr.steps() {
        [(Step::Load(value, access), _)] if access.is_identity() => Some(*value),
        _ => None,
    }
}

/// `None` if a library can't take the view as it lies. A stride along a size of one means nothing.
fn matrices(view: &View) -> Option<Matrices> {
    let rank = view.shape.len();
    let stride = match coalesce(view.dims().take(rank - 2))[..] {
        [] => 0,
        [(_, stride)] => usize::try_from(stride).ok()?,
        _ => return None,
    };
    [false, true].into_iter().find_map(|transposed| {
        let (within, across) = if transposed { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
        let run = view.shape[within];
        let pitch = if view.shape[across] == 1 { run } else { usize::try_from(view.strides[across]).ok()? };
        ((run == 1 || view.strides[within] == 1) && pitch >= run).then_some(Matrices { transposed, pitch, stride })
    })
}

/// The group's body, with the product read from `sums`.
fn epilogue(group: &Group, sums: Id) -> Group {
    let mut body = Expr::default();
    let read = |body: &mut Expr, step, dtype| match step {
        Step::Anchor => Some(body.push(Step::Load(sums, Access::default()), dtype)),
        step => Some(body.push(step, dtype)),
    };
    let terms = body.absorb_with(&group.body, &Access::default(), read).unwrap_or_default();
    let outputs = group.outputs.iter().map(|output| Output { term: terms[output.term], ..output.clone() }).collect();
    Group { len: group.len, anchor: None, body, outputs, folds: vec![], forced: group.forced }
}
