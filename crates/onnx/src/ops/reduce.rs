//! Reductions, running totals and softmax.

use rushlight::{DType, KeepDim, Result, Rounding, Tensor, keepdim};

use super::call::{axes, axis};
use super::elementwise::{ADD, Binary, MAXIMUM, MINIMUM, MULTIPLY};
use super::indexing::counting;
use super::layout::pad_axis;
use super::{Call, Op};
use crate::array::Array;
use crate::element::{Element, Number};
use crate::host::{Host, numel};

const fn reduction(op: Op) -> Op {
    op.reads(&[1]).attributes("axes keepdims noop_with_empty_axes")
}

pub(super) const OPS: &[Op] = &[
    reduction(Op::array("ReduceSum", |call| fold(call, &ADD, Number::Int(0), |x, dims| x.sum(dims)))),
    reduction(Op::array("ReduceProd", |call| fold(call, &MULTIPLY, Number::Int(1), |x, dims| x.prod(dims)))),
    reduction(Op::array("ReduceMax", |call| fold(call, &MAXIMUM, extremes(call)?[0], |x, dims| x.amax(dims)))),
    reduction(Op::array("ReduceMin", |call| fold(call, &MINIMUM, extremes(call)?[1], |x, dims| x.amin(dims)))),
    reduction(Op::tensor("ReduceMean", |call| reduce(call, mean))),
    reduction(Op::tensor("ReduceSumSquare", |call| reduce(call, |x, dims| widened(x)?.square()?.sum(dims)))),
    reduction(Op::tensor("ReduceL1", |call| reduce(call, |x, dims| x.abs()?.sum(dims)))),
    reduction(Op::tensor("ReduceL2", |call| reduce(call, |x, dims| x.to_dtype(DType::F32)?.norm(2.0, dims)))),
    reduction(Op::tensor("ReduceLogSum", |call| reduce(call, |x, dims| widened(x)?.sum(dims)?.log()))),
    reduction(Op::tensor("ReduceLogSumExp", |call| reduce(call, |x, dims| x.to_dtype(DType::F32)?.logsumexp(dims)))),
    Op::array("CumSum", |call| running(call, &ADD, 0, Tensor::cumsum)).reads(&[1]).attributes("exclusive reverse"),
    Op::array("CumProd", |call| running(call, &MULTIPLY, 1, Tensor::cumprod))
        .reads(&[1])
        .attributes("exclusive reverse"),
    Op::tensor("LogCumSumExp", |call| call.tensor(0)?.logcumsumexp(call.int("axis", 0) as isize)).attributes("axis"),
    Op::tensor("Softmax", |call| along_rows(call, Tensor::softmax)).attributes("axis"),
    Op::tensor("LogSoftmax", |call| along_rows(call, Tensor::log_softmax)).attributes("axis"),
    Op::tensor("Hardmax", |call| along_rows(call, hardmax)).attributes("axis"),
];

type Reduce = fn(&Tensor, KeepDim<&[usize]>) -> Result<Tensor>;

/// A half as `f32`.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { x.to_dtype(DType::F32) } else { Ok(x.clone()) }
}

/// The least and the greatest value of the input's type.
fn extremes(call: &Call<'_>) -> Result<[Number; 2]> {
    let element = call.array(0)?.element();
    let ints = || <[i64; 2]>::from(element.range()).map(Number::Int);
    Ok(if element.is_float() { [f64::NEG_INFINITY, f64::INFINITY].map(Number::Float) } else { ints() })
}

/// The axes to reduce, and the shape of the result.
fn reduced(call: &Call<'_>) -> Result<(Vec<usize>, Vec<usize>)> {
    let (x, named) = (call.array(0)?, call.ints_or(1, "axes")?.unwrap_or_default());
    let is_all = named.is_empty() && !call.flag("noop_with_empty_axes");
    let named = if is_all { (0..x.rank()).collect() } else { axes(&named, x.rank())? };
    let size = |dim: usize| {
        if named.contains(&dim) { (call.int("keepdims", 1) != 0).then_some(1) } else { Some(x.shape()[dim]) }
    };
    let shape = (0..x.rank()).filter_map(size).collect();
    Ok((named, shape))
}

fn reduce(call: &Call<'_>, on_device: Reduce) -> Result<Tensor> {
    let (x, (named, shape)) = (call.tensor(0)?, reduced(call)?);
    // Reducing no axis still applies the op's function, as over an axis of one element.
    let result = if named.is_empty() {
        on_device(&x.reshape([x.numel(), 1])?, keepdim(&[1]))
    } else {
        on_device(&x, keepdim(&named))
    };
    result?.reshape(shape)?.to_dtype(x.dtype())
}

fn fold(call: &Call<'_>, join: &Binary, start: Number, on_device: Reduce) -> Result<Array> {
    let (x, (named, shape)) = (call.array(0)?, reduced(call)?);
    if numel(x.shape()) == 0 {
        return Array::full(&shape, start, x.element(), call.place);
    }
    let order: Vec<usize> = (0..x.rank()).filter(|dim| !named.contains(dim)).chain(named.iter().copied()).collect();
    let rows = x.host_for(x.shape()).map(|_| x.permute(&order)).transpose()?;
    let Some(rows) = rows.as_ref().and_then(Array::host) else { return Ok(reduce(call, on_device)?.into()) };
    let total = |row: &[Number]| row.iter().try_fold(start, |total, &number| join.of_numbers(total, number));
    let totals = rows.numbers.chunks(rows.numbers.len() / numel(&shape)).map(total).collect::<Result<Vec<_>>>()?;
    Ok(Host::new(rows.element, &shape, totals).into())
}

fn mean(x: &Tensor, dims: KeepDim<&[usize]>) -> Result<Tensor> {
    if x.dtype().is_float() {
        return x.mean(dims);
    }
    let sums = x.sum(dims)?;
    sums.div_with((x.numel() / sums.numel().max(1)).max(1), Rounding::Trunc)
}

fn running(
    call: &Call<'_>,
    join: &Binary,
    start: i64,
    on_device: fn(&Tensor, isize) -> Result<Tensor>,
) -> Result<Array> {
    let mut x = call.array(0)?.clone();
    let axis = axis(call.number(1)?.int(), x.rank())?;
    let (length, element): (usize, Element) = (x.shape()[axis], x.element());
    let turned =
        |x: Array| if call.flag("reverse") { x.slice(axis, length.saturating_sub(1), length, -1) } else { Ok(x) };
    x = turned(x)?;
    if call.flag("exclusive") && length > 0 {
        x = pad_axis(&x, axis, [1, -1], "constant", Number::Int(start), call.place)?;
    }
    let Some(host) = x.host_for(x.shape()) else {
        return turned(on_device(&x.tensor(call.place)?, axis as isize)?.to_dtype(element.dtype())?.into());
    };
    let (mut totals, stride) = (host.numbers.clone(), numel(&host.shape[axis + 1..]));
    for place in (0..totals.len()).filter(|place| place / stride % length > 0) {
        totals[place] = join.of_numbers(totals[place - stride], totals[place])?;
    }
    turned(Host::new(element, &host.shape, totals).into())
}

/// Before opset 13, a row is everything from the axis on.
fn along_rows(call: &Call<'_>, apply: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    if call.step.opset >= 13 {
        return apply(&x, call.axis(-1, x.ndim())? as isize);
    }
    apply(&x.flatten(call.axis(1, x.ndim())? as isize, -1)?, -1)?.reshape(x.shape())
}

fn hardmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    let dim = axis.rem_euclid(x.ndim() as isize) as usize;
    x.argmax(keepdim(axis))?.eq(counting(x, x.size(axis)?, dim, x.ndim()))?.to_dtype(x.dtype())
}
