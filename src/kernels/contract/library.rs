//! A matrix product by the device's library.
//!
//! A library fuses only a bias, so the group becomes stages: an elementwise kernel for each operand that has a prologue, the
//! product, and an elementwise kernel for the rest of the epilogue. They meet in temporary buffers.

use smallvec::{SmallVec, smallvec};

use super::rule::Circumstances;
use super::vector::MOST_VECTORS;
use crate::backend::{Matrices, Product};
use crate::dtype::DType;
use crate::graph::{Form, Id, Inst, Op, Primitive, Size, View, coalesce, count};
use crate::kernels::shader::Shader;
use crate::kernels::{Access, Argument, Context, Expr, Feature, Group, Kernel, Offset, Options, Output, Prologue};
use crate::kernels::{Routine, Stage, Step, Term, Variant, elementwise};

/// With fewer multiplications a product's time is that of its launches, and our kernel needs only one.
const LEAST_WORK: usize = 1 << 24;

/// The product of `a` and `b`, if the rule gives it to the library.
pub(super) fn product([a, b]: [&View; 2], given: &Circumstances) -> Option<Product<Size>> {
    let (library, dtype) = (given.limits.library.filter(|_| given.form == Form::Matmul)?, given.dtype);
    let ((batch, &[rows, depth]), columns) = (a.shape.split_last_chunk()?, *b.shape.last()?);
    let is_large = || rows.min(columns) > MOST_VECTORS && count(&a.shape) * columns >= LEAST_WORK;
    let suits = matches!((dtype, library.has_bf16), (DType::F32 | DType::F16, _) | (DType::BF16, true))
        && Variant::among(Variant::MATMUL, given.forced).is_none()
        && (library.always || is_large());
    let (a, b) = if suits { (matrices(a)?, matrices(b)?) } else { return None };
    Some(Product { batch: count(batch), rows, columns, depth, a, b, dtype, has_bias: false })
}

/// The kernel of a group whose anchor is `product`, unless the library can't reach an operand.
pub(super) fn build(
    group: &Group,
    operands: &[Prologue],
    mut product: Product<Size>,
    context: Context<'_>,
) -> Option<Kernel> {
    // How much of a prologue's value lies behind an offset is known only at run time.
    if operands.iter().any(|operand| operand.stored().is_none() && operand.view.offset.is_some()) {
        return None;
    }
    let mut builder = Builder::new(context);
    let anchor = group.body.steps().iter().position(|(step, _)| *step == Step::Anchor)?;
    let mut buffers = vec![builder.operand(&operands[0]), builder.operand(&operands[1])];
    let biased = biased(group, anchor, &product);
    let (computed, bias) =
        (biased.as_ref().map_or(anchor, |(sum, _)| *sum), biased.map(|(_, bias)| builder.operand(&bias)));

    // The library may write a result itself, if nothing is still to read what its buffer holds.
    let is_direct = |output: &&Output| {
        let is_overwritten = |(id, _): (Id, _)| context.buffer(id) == context.buffer(output.value);
        output.term == computed && output.base.is_none() && !group.reads().any(is_overwritten)
    };
    let direct = group.outputs.iter().find(is_direct).map(|output| output.value);
    let result = direct.unwrap_or_else(|| builder.temporary(group.len, product.dtype));
    buffers.extend([context.buffer(result)].into_iter().chain(bias));
    product.has_bias = bias.is_some();
    let arguments = operands.iter().map(|operand| Argument::Offset(Offset::of(&operand.view))).collect();
    builder.call(product, buffers, arguments);
    let rest = epilogue(group, computed, result);
    if !rest.outputs.is_empty() {
        builder.elementwise(rest);
    }
    Some(builder.finish(product.batch * product.rows * product.columns * product.depth))
}

/// If all that is done with the product is to add a number to each column: the term of that sum, and those numbers.
fn biased(group: &Group, anchor: Term, product: &Product<Size>) -> Option<(Term, Prologue)> {
    let steps = group.body.steps();
    let mut users = (0..steps.len()).filter(|&term| steps[term].0.arguments().contains(&anchor));
    let (Some(sum), None) = (users.next(), users.next()) else { return None };
    let &(Step::Apply(Primitive::Add, ref addends), dtype) = &steps[sum] else { return None };
    let bias = *addends.iter().find(|&&term| term != anchor)?;
    // Autocast gives a bias a cast.
    let loaded = if let Step::Cast(term) = steps[bias].0 { term } else { bias };
    let (Step::Load(value, access), stored_as) = &steps[loaded] else { return None };
    let (shape, strides) = (smallvec![product.rows, product.columns], smallvec![Size::ZERO, Size::ONE]);
    let suits = [dtype, steps[bias].1] == [product.dtype; 2]
        && group.outputs.iter().all(|output| output.term != anchor)
        && product.batch == 1
        && product.rows.min(product.columns).min(product.depth) > 1
        && *access == Access::of(&View { shape, strides, offset: None, aligned: true });
    let mut expr = Expr::default();
    let term = expr.push(Step::Load(*value, Access::default()), *stored_as);
    if loaded != bias {
        expr.push(Step::Cast(term), dtype);
    }
    suits.then(|| (sum, Prologue { view: View::dense(&[product.columns]), expr }))
}

/// What is left of the group's body, once its term `computed` can be read from `result`.
fn epilogue(group: &Group, computed: Term, result: Id) -> Group {
    let outputs: Vec<&Output> = group.outputs.iter().filter(|output| output.value != result).collect();
    let needed = group.body.needed(outputs.iter().map(|output| output.term), |term| term == computed);
    let (mut body, mut places) = (Expr::default(), 0..);
    let add = |body: &mut Expr, step, dtype| match places.next()? {
        term if term == computed => Some(body.push(Step::Load(result, Access::default()), dtype)),
        term if needed[term] => Some(body.push(step, dtype)),
        _ => Some(0),
    };
    let terms = body.absorb_with(&group.body, &Access::default(), add).unwrap_or_default();
    let outputs = outputs.into_iter().map(|output| Output { term: terms[output.term], ..output.clone() }).collect();
    Group { len: group.len, anchor: None, body, outputs, folds: vec![], forced: group.forced }
}

/// The stages so far. Until they are finished, they name their buffers by id.
struct Builder<'a> {
    context: Context<'a>,
    temporaries: Vec<Inst>,
    stages: SmallVec<[Stage; 1]>,
    written: Vec<Id>,
    relies_on: Vec<Feature>,
    bytes_read: Size,
    bytes_written: Size,
}

impl<'a> Builder<'a> {
    fn new(context: Context<'a>) -> Self {
        let (temporaries, stages, written, relies_on) = Default::default();
        Builder { context, temporaries, stages, written, relies_on, bytes_read: Size::ZERO, bytes_written: Size::ZERO }
    }

    fn call(&mut self, product: Product<Size>, buffers: Vec<Id>, arguments: Vec<Argument>) {
        let Product { batch, rows, columns, depth, dtype, .. } = product;
        self.bytes_read = self.bytes_read + batch * (rows + columns) * depth * dtype.size();
        self.bytes_written = self.bytes_written + batch * rows * columns * dtype.size();
        self.written.push(buffers[2]);
        self.stages.push(Stage { routine: Routine::Library(product), buffers, arguments });
    }

    fn temporary(&mut self, len: Size, dtype: DType) -> Id {
        self.temporaries.push(Inst::leaf(Op::Empty, smallvec![len], dtype));
        self.context.program.insts.len() + self.temporaries.len() - 1
    }

    fn elementwise(&mut self, group: Group) {
        let options = &Options { candidate: 0, ..*self.context.options };
        let context = Context { temporaries: &self.temporaries, options, ..self.context };
        let kernel = elementwise::build(Shader::new(&[group], context));
        self.written.extend(kernel.written());
        self.relies_on.extend(&kernel.relies_on);
        self.bytes_read = self.bytes_read + kernel.bytes_read;
        self.bytes_written = self.bytes_written + kernel.bytes_written;
        self.stages.extend(kernel.stages.into_iter().map(|stage| Stage { buffers: kernel.buffers.clone(), ..stage }));
    }

    /// The buffer in which the library finds an operand.
    fn operand(&mut self, operand @ Prologue { view, expr }: &Prologue) -> Id {
        if let Some(value) = operand.stored() {
            return self.context.buffer(value);
        }
        let len = view.dims().map(|(size, stride)| (size - 1) * stride.abs()).sum::<Size>() + 1;
        let value = self.temporary(len, operand.dtype());
        let outputs = vec![Output { value, term: expr.result, ..Output::default() }];
        self.elementwise(Group { len, anchor: None, body: expr.clone(), outputs, folds: vec![], forced: 0 });
        value
    }

    fn finish(mut self, work: Size) -> Kernel {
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
            work,
            bytes_read: self.bytes_read,
            bytes_written: self.bytes_written,
            relies_on: self.relies_on,
            candidates: 1,
        }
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
