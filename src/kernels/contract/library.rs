//! A matrix product by the device's library, as one more candidate for a group.
//!
//! A library fuses nothing, so the group becomes stages: an elementwise kernel for each operand that has a
//! prologue, the product, and an elementwise kernel for the epilogue. They meet in temporary buffers.

use smallvec::{SmallVec, smallvec};

use crate::backend::{Library, Matrices, Product};
use crate::dtype::DType;
use crate::graph::{Contract, Form, Id, Inst, Op, Size, View, coalesce, count};
use crate::kernels::shader::Shader;
use crate::kernels::{Access, Anchor, Argument, Context, Expr, Group, Kernel, Offset, Options, Output, Prologue};
use crate::kernels::{Routine, Stage, Step, Variant, elementwise};

/// Adds the library's candidate to those of `own`, where it has one, and returns the kernel that is asked for.
pub(super) fn offer(mut own: Kernel, group: &Group, context: Context<'_>) -> Kernel {
    let Some(job) = context.options.limits.library.and_then(|library| LibraryGroup::of(group, library)) else {
        return own;
    };
    if job.library.always || context.options.candidate == own.candidates {
        return Kernel { work: own.work, ..job.build(context) };
    }
    own.candidates += 1;
    own
}

/// A group that the library can run.
struct LibraryGroup<'a> {
    group: &'a Group,
    operands: &'a [Prologue],
    library: Library,
    product: Product<Size>,
    /// The partial sums that the group gives, and the depth of each but the last.
    parts: Size,
    part_depth: Size,
}

/// The stages so far. Until they are finished, they name their buffers by id.
struct Builder<'a> {
    context: Context<'a>,
    temporaries: Vec<Inst>,
    stages: SmallVec<[Stage; 1]>,
    written: Vec<Id>,
    bytes_read: Size,
    bytes_written: Size,
}

impl<'a> LibraryGroup<'a> {
    fn of(group: &'a Group, library: Library) -> Option<LibraryGroup<'a>> {
        let Anchor { op: Op::Contract(Contract { form: Form::Matmul, parts }), operands, .. } =
            group.anchor.as_ref()?
        else {
            return None;
        };
        let (a, b, dtype) = (&operands[0].view, &operands[1].view, operands[0].dtype());
        let (batch, &[rows, depth]) = a.shape.split_last_chunk()?;
        let part_depth = super::part_depth(depth, *parts).min(depth);
        // How much of a prologue's value lies behind an offset is known only at run time.
        let is_reachable = |operand: &Prologue| stored(&operand.expr).is_some() || operand.view.offset.is_none();
        let suits = matches!((dtype, library.has_bf16), (DType::F32 | DType::F16, _) | (DType::BF16, true))
            && operands[1].dtype() == dtype
            && (*parts - 1) * part_depth < depth
            && operands.iter().all(is_reachable)
            && Variant::among(Variant::MATMUL, group.forced).is_none();
        let (batch, columns, a, b) = (count(batch), *b.shape.last()?, matrices(a)?, matrices(b)?);
        let product = Product { batch, rows, columns, depth, a, b, operands: dtype, result: DType::F32 };
        suits.then_some(LibraryGroup { group, operands, library, product, parts: *parts, part_depth })
    }

    fn build(mut self, context: Context<'_>) -> Kernel {
        let (bytes_read, bytes_written) = (Size::ZERO, Size::ZERO);
        let mut builder =
            Builder { context, temporaries: vec![], stages: smallvec![], written: vec![], bytes_read, bytes_written };
        let [a, b] = [0, 1].map(|side| builder.operand(&self.operands[side]));
        let (group, dtype) = (self.group, dtype_of(&self.group.body));
        match (group.body.steps(), &group.outputs[..]) {
            ([(Step::Anchor, _)], [Output { value, access, base: None, .. }]) if access.is_identity() => {
                self.product.result = dtype;
                self.add_calls([a, b, context.buffer(*value)], &mut builder);
            }
            _ => {
                let sums = builder.temporary(group.len, DType::F32);
                self.add_calls([a, b, sums], &mut builder);
                builder.elementwise(epilogue(group, sums));
            }
        }
        builder.finish(self.tolerance())
    }

    /// One call for each partial sum, or where there is no batch, one for all that are of full depth.
    fn add_calls(&self, buffers: [Id; 3], builder: &mut Builder<'_>) {
        let Product { batch, rows, columns, depth, a, b, operands, result } = self.product;
        let along_depth =
            [if a.transposed { a.pitch } else { Size::ONE }, if b.transposed { Size::ONE } else { b.pitch }];
        let [a_step, b_step] = along_depth.map(|stride| stride * self.part_depth);
        let together = if batch == 1 { (depth / self.part_depth).fixed() } else { 1 };
        for part in [0].into_iter().chain(together..self.parts.fixed()) {
            let mut product = Product { depth: self.part_depth.min(depth - self.part_depth * part), ..self.product };
            if part == 0 && together > 1 {
                (product.batch, product.a.stride, product.b.stride) = (together.into(), a_step, b_step);
            }
            let start = |side: usize, step: Size| Argument::Past(Offset::of(&self.operands[side].view), step * part);
            let arguments = vec![start(0, a_step), start(1, b_step), Argument::Number(batch * rows * columns * part)];
            builder.stages.push(Stage { routine: Routine::Library(product), buffers: buffers.into(), arguments });
            builder.bytes_read =
                builder.bytes_read + product.batch * (rows + columns) * product.depth * operands.size();
            builder.bytes_written = builder.bytes_written + product.batch * rows * columns * result.size();
        }
        builder.written.push(buffers[2]);
    }

    /// For operands near one: sums in another order, operands that are rounded once more, and a last place of a half.
    fn tolerance(&self) -> f32 {
        let last_place = |dtype| match dtype {
            DType::F16 => 2f32.powi(-10),
            DType::BF16 => 2f32.powi(-7),
            _ => 0.0,
        };
        let (depth, dtype) = (self.part_depth.sample() as f32, self.product.operands);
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
    fn temporary(&mut self, len: Size, dtype: DType) -> Id {
        self.temporaries.push(Inst::leaf(Op::Empty, smallvec![len], dtype));
        self.context.program.insts.len() + self.temporaries.len() - 1
    }

    fn elementwise(&mut self, group: Group) {
        let options = &Options { candidate: 0, ..*self.context.options };
        let context = Context { temporaries: &self.temporaries, options, ..self.context };
        let kernel = elementwise::build(Shader::new(&[group], context));
        self.written.extend(kernel.written());
        self.bytes_read = self.bytes_read + kernel.bytes_read;
        self.bytes_written = self.bytes_written + kernel.bytes_written;
        self.stages.extend(kernel.stages.into_iter().map(|stage| Stage { buffers: kernel.buffers.clone(), ..stage }));
    }

    /// The buffer in which the library finds an operand.
    fn operand(&mut self, Prologue { view, expr }: &Prologue) -> Id {
        if let Some(value) = stored(expr) {
            return self.context.buffer(value);
        }
        let len = view.dims().map(|(size, stride)| (size - 1) * stride.abs()).sum::<Size>() + 1;
        let value = self.temporary(len, dtype_of(expr));
        let outputs = vec![Output { value, term: expr.result, ..Output::default() }];
        self.elementwise(Group { len, anchor: None, body: expr.clone(), outputs, folds: vec![], forced: 0 });
        value
    }

    fn finish(mut self, tolerance: f32) -> Kernel {
        let (first_temporary, mut buffers) = (self.context.program.insts.len(), Vec::new());
        for &buffer in self.stages.iter().flat_map(|stage| &stage.buffers) {
            if buffer < first_temporary && !buffers.contains(&buffer) {
                buffers.push(buffer);
            }
        }
        for buffer in self.stages.iter_mut().flat_map(|stage| &mut stage.buffers) {
            let place = buffers.iter().position(|own| own == buffer);
            *buffer = place.unwrap_or_else(|| buffers.len() + *buffer - first_temporary);
        }
        Kernel {
            name: "library_product",
            writable: buffers.iter().map(|buffer| self.written.contains(buffer)).collect(),
            buffers,
            stages: self.stages,
            temporaries: self.temporaries.iter().map(Inst::bytes).collect(),
            work: Size::ZERO,
            bytes_read: self.bytes_read,
            bytes_written: self.bytes_written,
            relies_on: None,
            candidates: 1,
            tolerance,
        }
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
fn matrices(view: &View) -> Option<Matrices<Size>> {
    let rank = view.shape.len();
    let stride = match coalesce(view.dims().take(rank - 2))[..] {
        [] => Size::ZERO,
        [(_, stride)] if stride >= 0 => stride,
        _ => return None,
    };
    [false, true].into_iter().find_map(|transposed| {
        let (within, across) = if transposed { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
        let run = view.shape[within];
        let pitch = if view.shape[across] == 1 { run } else { view.strides[across] };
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
