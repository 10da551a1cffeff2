//! Reading and writing at indices, which may count from the end.

use rushlight::{Combine, DType, Result, Tensor};

use super::call::{axis, size};
use super::{Call, Op};
use crate::array::{Array, position};
use crate::host::{Host, dense_strides, numel};

pub(super) const OPS: &[Op] = &[
    Op::array("Gather", gather).attributes("axis"),
    Op::tensor("GatherElements", gather_elements).attributes("axis"),
    Op::array("GatherND", gather_tuples).attributes("batch_dims"),
    Op::tensor("Scatter", scatter_elements).attributes("axis"),
    Op::tensor("ScatterElements", scatter_elements).attributes("axis reduction=none|add|mul|max|min|mean"),
    Op::tensor("ScatterND", scatter_tuples).attributes("reduction=none|add|mul|max|min|mean"),
    Op::tensor("TensorScatter", update_cache).attributes("axis mode=linear|circular"),
    Op::tensor("OneHot", one_hot).reads(&[1]).attributes("axis"),
    Op::array("Trilu", triangle).reads(&[1]).attributes("upper"),
    Op::tensor("ReverseSequence", reverse_sequence).attributes("batch_axis=0|1 time_axis=0|1"),
];

fn gather(call: &Call<'_>) -> Result<Array> {
    let x = call.array(0)?;
    x.gather(call.axis(0, x.rank())?, call.array(1)?, call.place)
}

/// The data, the axis, and indices along it that count from the start.
fn along_axis(call: &Call<'_>) -> Result<(Tensor, isize, Tensor)> {
    let (x, indices) = (call.tensor(0)?, call.tensor(1)?);
    let axis = call.axis(0, x.ndim())?;
    let indices = indices.lt(0)?.choose(&indices + x.shape()[axis], &indices)?;
    Ok((x, axis as isize, indices))
}

fn gather_elements(call: &Call<'_>) -> Result<Tensor> {
    let (x, axis, indices) = along_axis(call)?;
    x.gather(axis, &indices)
}

/// `[0, 1, ..]` along dimension `dim` of `rank`.
pub(super) fn counting(like: &Tensor, count: usize, dim: usize, rank: usize) -> Result<Tensor> {
    let mut shape = vec![1; rank.max(dim + 1)];
    shape[dim] = count;
    Tensor::arange(0..count, like.device())?.reshape(shape)
}

fn gather_tuples(call: &Call<'_>) -> Result<Array> {
    let (x, indices, batch) = (call.array(0)?, call.array(1)?, size("batch_dims", call.int("batch_dims", 0))?);
    let misfit = || invalid!("indices of shape {:?} don't fit shape {:?}", indices.shape(), x.shape());
    let (&depth, tuples) = indices.shape().split_last().ok_or_else(misfit)?;
    if batch > tuples.len() || batch + depth > x.rank() {
        return Err(misfit());
    }
    let (indexed, rest) = x.shape().split_at(batch + depth);
    if let Some(indices) = indices.host().filter(|_| batch == 0 && depth > 0) {
        let row = |tuple: &[crate::element::Number]| {
            let steps = tuple.iter().zip(indexed).zip(dense_strides(indexed));
            steps
                .map(|((index, &size), stride)| Ok(position(index.int(), size)? as i64 * stride as i64))
                .sum::<Result<i64>>()
        };
        let rows = Host::ints(tuples, indices.numbers.chunks(depth).map(row).collect::<Result<Vec<_>>>()?);
        return x.reshape_at(0, depth, &[numel(indexed)])?.gather(0, &rows.into(), call.place);
    }
    if batch + depth == 0 {
        return x.expand(&[tuples, rest].concat(), call.place);
    }
    let indices = indices.tensor(call.place)?;
    let mut all = Vec::new();
    for (dim, &count) in indexed[..batch].iter().enumerate() {
        all.push(counting(&indices, count, dim, tuples.len())?.expand(tuples)?);
    }
    all.extend(indices.unbind(-1)?);
    Ok(x.tensor(call.place)?.index(&all)?.into())
}

fn scatter(call: &Call<'_>, x: &Tensor, axis: isize, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
    let combine = match call.text("reduction", "none") {
        "none" => return x.scatter(axis, indices, updates),
        "add" => Combine::Sum,
        "mul" => Combine::Prod,
        "mean" => Combine::Mean,
        "max" => Combine::Max,
        _ => Combine::Min,
    };
    let wide = if x.dtype() == DType::Bool { DType::I32 } else { x.dtype() };
    x.to_dtype(wide)?.scatter_reduce(axis, indices, &updates.to_dtype(wide)?, combine)?.to_dtype(x.dtype())
}

fn scatter_elements(call: &Call<'_>) -> Result<Tensor> {
    let (x, axis, indices) = along_axis(call)?;
    scatter(call, &x, axis, &indices, &call.tensor_like(2, &x)?)
}

fn scatter_tuples(call: &Call<'_>) -> Result<Tensor> {
    let (x, indices) = (call.tensor(0)?, call.tensor(1)?);
    let (updates, depth) = (call.tensor_like(2, &x)?, indices.size(-1)?);
    ensure!(depth <= x.ndim(), "indices of shape {:?} don't fit shape {:?}", indices.shape(), x.shape());
    if call.text("reduction", "none") == "none" && depth > 0 {
        return x.index_put(&indices.unbind(-1)?, updates);
    }
    // Looking each tuple up in a table of rows checks it, and wraps it.
    let (indexed, rest) = x.shape().split_at(depth);
    let (table, count) =
        (Tensor::arange(0..numel(indexed), x.device())?, numel(&indices.shape()[..indices.ndim() - 1]));
    let rows = if depth == 0 { table.expand([count])? } else { table.reshape(indexed)?.index(&indices.unbind(-1)?)? };
    let (rows, updates) =
        (rows.reshape([count, 1])?.expand([count, numel(rest)])?, updates.reshape([count, numel(rest)])?);
    scatter(call, &x.reshape([numel(indexed), numel(rest)])?, 0, &rows, &updates)?.reshape(x.shape())
}

fn update_cache(call: &Call<'_>) -> Result<Tensor> {
    let cache = call.tensor(0)?;
    let (update, axis) = (call.tensor_like(1, &cache)?, call.axis(-2, cache.ndim())?);
    let mut places = counting(&cache, update.size(axis as isize)?, axis, cache.ndim())?;
    if let Some(starts) = call.optional_tensor(2)? {
        places = (places + starts.reshape([vec![starts.numel()], vec![1; cache.ndim() - 1]].concat()))?;
    }
    if call.text("mode", "linear") == "circular" {
        places = places.remainder(cache.shape()[axis])?;
    }
    cache.scatter(axis as isize, &places.expand(update.shape())?, update)
}

fn one_hot(call: &Call<'_>) -> Result<Tensor> {
    let (classes, values) = (call.tensor(0)?.to_dtype(DType::I64)?, call.tensor(2)?);
    let (depth, axis) = (size("the depth", call.number(1)?.int())?, call.axis(-1, classes.ndim() + 1)?);
    let classes = classes.lt(0)?.choose(&classes + depth, &classes)?.unsqueeze(axis as isize)?;
    classes.eq(counting(&classes, depth, axis, classes.ndim()))?.choose(values.select(0, 1), values.select(0, 0))
}

fn triangle(call: &Call<'_>) -> Result<Array> {
    let (x, is_upper) = (call.array(0)?, call.int("upper", 1) != 0);
    let diagonal = call.optional_number(1)?.map_or(0, |k| k.int()).clamp(-i64::from(i32::MAX), i32::MAX.into());
    let (Some(host), &[.., rows, columns]) = (x.host_for(x.shape()), x.shape()) else {
        let x = call.tensor(0)?;
        return Ok(if is_upper { x.triu(diagonal as isize) } else { x.tril(diagonal as isize) }?.into());
    };
    let kept = host.numbers.iter().enumerate().map(|(place, &number)| {
        let offset = (place % columns) as i64 - (place / columns % rows) as i64;
        if offset == diagonal || (offset > diagonal) == is_upper { number } else { false.into() }
    });
    Ok(Host::new(host.element, &host.shape, kept).into())
}

/// `x` with the first `lengths[b]` steps of each sequence `b` reversed.
pub(super) fn reversed(x: &Tensor, lengths: &Tensor, time: usize, batch: usize) -> Result<Tensor> {
    let steps = counting(x, x.shape()[time], time, x.ndim())?;
    let lengths = lengths.reshape(counting(x, x.shape()[batch], batch, x.ndim())?.shape())?;
    x.gather(time as isize, &steps.lt(&lengths)?.choose((&lengths - 1)? - &steps, &steps)?.expand(x.shape())?)
}

fn reverse_sequence(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    reversed(
        &x,
        &call.tensor(1)?,
        axis(call.int("time_axis", 0), x.ndim())?,
        axis(call.int("batch_axis", 1), x.ndim())?,
    )
}
