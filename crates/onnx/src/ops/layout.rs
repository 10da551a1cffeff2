//! Ops that tell a shape, or rearrange elements. On the device most are views.

use rushlight::{PadMode, Result, Tensor};

use super::call::{axes, axis, size, sizes};
use super::{Call, Op};
use crate::array::{Array, Place, Value};
use crate::element::Number;
use crate::host::{Host, check_shape, numel};

pub(super) const OPS: &[Op] = &[
    Op::array("Shape", shape).attributes("start end"),
    Op::array("Size", |call| Ok(Host::ints(&[], [numel(call.array(0)?.shape()) as i64]).into())),
    Op::array("Reshape", reshape).reads(&[1]).attributes("allowzero"),
    Op::array("Flatten", flatten).attributes("axis"),
    Op::array("Squeeze", squeeze).reads(&[1]).attributes("axes"),
    Op::array("Unsqueeze", unsqueeze).reads(&[1]).attributes("axes"),
    Op::array("Transpose", transpose).attributes("perm"),
    Op::array("Expand", |call| call.array(0)?.expand(&sizes("a size", &call.ints(1)?)?, call.place)).reads(&[1]),
    Op::array("Tile", tile).reads(&[1]),
    Op::array("Concat", concat).attributes("axis"),
    Op::values("Split", split).reads(&[1]).attributes("axis num_outputs split"),
    Op::array("Slice", slice).reads(&[1, 2, 3, 4]).attributes("axes starts ends"),
    Op::array("Pad", pad).reads(&[1, 2, 3]).attributes("mode=constant|reflect|edge|wrap pads value"),
    Op::array("CenterCropPad", center).reads(&[1]).attributes("axes"),
    Op::array("DepthToSpace", depth_to_space).attributes("blocksize mode=DCR|CRD"),
    Op::array("SpaceToDepth", space_to_depth).attributes("blocksize mode=DCR|CRD"),
];

/// A bound of a range among `size`, which may count from the end, cut to `least..=most`.
fn bound(value: i64, size: usize, least: i64, most: i64) -> i64 {
    (if value < 0 { value + size as i64 } else { value }).min(most).max(least)
}

fn shape(call: &Call<'_>) -> Result<Array> {
    let all = call.array(0)?.shape();
    let [start, end] =
        [call.int("start", 0), call.int("end", i64::MAX)].map(|at| bound(at, all.len(), 0, all.len() as i64) as usize);
    let part = &all[start..end.max(start)];
    Ok(Host::ints(&[part.len()], part.iter().map(|&size| size as i64)).into())
}

fn reshape(call: &Call<'_>) -> Result<Array> {
    let (x, wanted) = (call.array(0)?, call.ints(1)?);
    let misfit = || invalid!("shape {:?} can't become {wanted:?}", x.shape());
    let mut shape = Vec::new();
    for (dim, &wanted) in wanted.iter().enumerate() {
        shape.push(match wanted {
            -1 => 1,
            0 if !call.flag("allowzero") => *x.shape().get(dim).ok_or_else(misfit)?,
            _ => size("a size", wanted)?,
        });
    }
    if let Some(dim) = wanted.iter().position(|&size| size == -1) {
        shape[dim] = numel(x.shape()).checked_div(numel(&shape)).ok_or_else(misfit)?;
    }
    if numel(&shape) == numel(x.shape()) { x.reshape(&shape) } else { Err(misfit()) }
}

fn flatten(call: &Call<'_>) -> Result<Array> {
    let x = call.array(0)?;
    let cut = if call.int("axis", 1) == x.rank() as i64 { x.rank() } else { call.axis(1, x.rank())? };
    x.reshape(&[numel(&x.shape()[..cut]), numel(&x.shape()[cut..])])
}

fn squeeze(call: &Call<'_>) -> Result<Array> {
    let (x, named) = (call.array(0)?, call.ints_or(1, "axes")?.filter(|named| !named.is_empty()));
    let named = named.map(|named| axes(&named, x.rank())).transpose()?;
    let is_removed = |dim: usize| named.as_ref().map_or(x.shape()[dim] == 1, |named| named.contains(&dim));
    x.reshape(&Vec::from_iter((0..x.rank()).filter(|&dim| !is_removed(dim)).map(|dim| x.shape()[dim])))
}

fn unsqueeze(call: &Call<'_>) -> Result<Array> {
    let (x, named) = (call.array(0)?, call.ints_or(1, "axes")?.unwrap_or_default());
    check_shape(&vec![1; x.rank() + named.len()])?;
    let (mut shape, mut named) = (x.shape().to_vec(), axes(&named, x.rank() + named.len())?);
    named.sort_unstable();
    named.into_iter().for_each(|axis| shape.insert(axis, 1));
    x.reshape(&shape)
}

fn transpose(call: &Call<'_>) -> Result<Array> {
    let x = call.array(0)?;
    x.permute(&call.step.list("perm").map_or_else(|| Ok((0..x.rank()).rev().collect()), |order| axes(order, x.rank()))?)
}

fn tile(call: &Call<'_>) -> Result<Array> {
    let (mut x, repeats) = (call.array(0)?.clone(), sizes("a count of repeats", &call.ints(1)?)?);
    ensure!(repeats.len() == x.rank(), "the repeats {repeats:?} don't fit shape {:?}", x.shape());
    let tiled: Vec<usize> = x.shape().iter().zip(&repeats).map(|(size, count)| size.saturating_mul(*count)).collect();
    if x.host_for(&tiled).is_none() {
        return Ok(x.tensor(call.place)?.repeat(repeats)?.into());
    }
    for (axis, &count) in repeats.iter().enumerate() {
        let (mut shape, inner) = (x.shape().to_vec(), numel(&x.shape()[axis..]));
        shape[axis] = tiled[axis];
        x = x.reshape(&[numel(&shape[..axis]), 1, inner])?.expand(&[count, inner], call.place)?.reshape(&shape)?;
    }
    Ok(x)
}

fn concat(call: &Call<'_>) -> Result<Array> {
    let parts = call.arrays()?;
    Array::concat(&parts, call.axis(0, parts.iter().map(Array::rank).max().unwrap_or(0))?, call.place)
}

/// Pieces of these lengths along `axis`.
pub(super) fn pieces(x: &Array, axis: usize, lengths: &[usize]) -> Result<Vec<Array>> {
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    ensure!(total == x.shape()[axis], "pieces of {lengths:?} don't add up to axis {axis} of shape {:?}", x.shape());
    let mut start = 0;
    let piece = |&length: &usize| {
        start += length;
        x.slice(axis, start - length, length, 1)
    };
    lengths.iter().map(piece).collect()
}

fn split(call: &Call<'_>) -> Result<Vec<Value>> {
    let x = call.array(0)?;
    let axis = call.axis(0, x.rank())?;
    let (total, count) = (x.shape()[axis], call.step.outputs.len().max(1));
    let lengths = match call.ints_or(1, "split")? {
        Some(lengths) => sizes("a length", &lengths)?,
        None => (0..count)
            .map(|index| total.saturating_sub(index * total.div_ceil(count)).min(total.div_ceil(count)))
            .collect(),
    };
    Ok(pieces(x, axis, &lengths)?.into_iter().map(Value::from).collect())
}

fn slice(call: &Call<'_>) -> Result<Array> {
    let mut x = call.array(0)?.clone();
    let (starts, ends) = (call.ints_or(1, "starts")?.unwrap_or_default(), call.ints_or(2, "ends")?.unwrap_or_default());
    let named = axes(&call.ints_or(3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = call.ints_or(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), named.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in length"
    );
    for (index, axis) in named.into_iter().enumerate() {
        let (size, step) = (x.shape()[axis], steps[index].clamp(-i64::from(i32::MAX), i32::MAX.into()));
        ensure!(step != 0, "its step is 0");
        let last = size as i64 - i64::from(step < 0);
        let (start, end) = (bound(starts[index], size, 0, last), bound(ends[index], size, -i64::from(step < 0), last));
        let count = (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        x = x.slice(axis, start as usize, count.min(size), step as isize)?;
    }
    Ok(x)
}

/// Adds elements before and after `axis`. A negative margin takes them away.
pub(super) fn pad_axis(
    x: &Array,
    axis: usize,
    margins: [i64; 2],
    mode: &str,
    fill: Number,
    place: Place<'_>,
) -> Result<Array> {
    // A cut may reach into the fill at the other end.
    if mode == "constant" && margins[0].signum() * margins[1].signum() < 0 {
        let grown = pad_axis(x, axis, margins.map(|margin| margin.max(0)), mode, fill, place)?;
        return pad_axis(&grown, axis, margins.map(|margin| margin.min(0)), mode, fill, place);
    }
    let [cut_before, cut_after] = [0, 1].map(|side| size("a margin", margins[side].saturating_neg().max(0)));
    let (cut_before, cut_after) = (cut_before?, cut_after?);
    let length = x.shape()[axis].checked_sub(cut_before + cut_after);
    let length =
        length.ok_or_else(|| invalid!("margins {margins:?} leave nothing of axis {axis} of shape {:?}", x.shape()))?;
    let x = x.slice(axis, cut_before, length, 1)?;
    let (before, after) = (size("a margin", margins[0].max(0))?, size("a margin", margins[1].max(0))?);
    let mut shape = x.shape().to_vec();
    shape[axis] = length.saturating_add(before).saturating_add(after);
    check_shape(&shape)?;
    if before + after == 0 {
        return Ok(x);
    }
    if mode == "constant" {
        if x.host_for(&shape).is_none() && x.element().is_float() {
            let pads = [vec![0; 2 * (x.rank() - 1 - axis)], vec![before, after]].concat();
            return Ok(x.tensor(place)?.pad(pads, PadMode::Constant(fill.float()))?.into());
        }
        let mut margin = |size| {
            shape[axis] = size;
            Array::full(&shape, fill, x.element(), place)
        };
        return Array::concat(&[margin(before)?, x.clone(), margin(after)?], axis, place);
    }
    ensure!(length > 0, "an empty axis has nothing to repeat");
    let places = (Tensor::arange(0..shape[axis], place.device()?)? - before)?;
    let places = match mode {
        "edge" => places.clamp(0, length - 1)?,
        "wrap" => places.remainder(length)?,
        _ => (places.remainder((2 * length - 2).max(1))? - (length - 1))?.abs()?.rsub(length - 1)?,
    };
    x.gather(axis, &places.into(), place)
}

fn pad(call: &Call<'_>) -> Result<Array> {
    let (mut x, pads) = (call.array(0)?.clone(), call.ints_or(1, "pads")?.unwrap_or_default());
    let named = if call.has(3) { axes(&call.ints(3)?, x.rank())? } else { (0..x.rank()).collect() };
    ensure!(pads.len() == 2 * named.len(), "the pads {pads:?} don't fit {} axes", named.len());
    let given = call.has(2).then(|| call.host(2)).transpose()?.and_then(|host| host.numbers.first().copied());
    let fill = given.unwrap_or(Number::Float(call.float("value", 0.0)));
    for (index, &axis) in named.iter().enumerate() {
        x = pad_axis(
            &x,
            axis,
            [pads[index], pads[named.len() + index]],
            call.text("mode", "constant"),
            fill,
            call.place,
        )?;
    }
    Ok(x)
}

fn center(call: &Call<'_>) -> Result<Array> {
    let (mut x, wanted) = (call.array(0)?.clone(), sizes("a size", &call.ints(1)?)?);
    let named = call.step.list("axes").map_or_else(|| (0..x.rank() as i64).collect(), <[i64]>::to_vec);
    ensure!(wanted.len() == named.len(), "the shape {wanted:?} doesn't fit {} axes", named.len());
    for (named, wanted) in named.into_iter().zip(wanted) {
        let axis = axis(named, x.rank())?;
        let growth = wanted as i64 - x.shape()[axis] as i64;
        x = pad_axis(&x, axis, [growth / 2, growth - growth / 2], "constant", Number::Int(0), call.place)?;
    }
    Ok(x)
}

fn images(call: &Call<'_>) -> Result<([usize; 4], usize)> {
    let shape = call.array(0)?.shape();
    Ok((
        shape.try_into().map_err(|_| invalid!("it takes 4 dimensions, not shape {shape:?}"))?,
        call.count("blocksize", None)?,
    ))
}

fn depth_to_space(call: &Call<'_>) -> Result<Array> {
    let (x, ([batch, channels, height, width], block)) = (call.array(0)?, images(call)?);
    let channels = channels / block / block;
    let blocks = match call.text("mode", "DCR") {
        "DCR" => x.reshape(&[batch, block, block, channels, height, width])?.permute(&[0, 3, 4, 1, 5, 2])?,
        _ => x.reshape(&[batch, channels, block, block, height, width])?.permute(&[0, 1, 4, 2, 5, 3])?,
    };
    blocks.reshape(&[batch, channels, height * block, width * block])
}

fn space_to_depth(call: &Call<'_>) -> Result<Array> {
    let ([batch, channels, height, width], block) = images(call)?;
    let blocks = call.array(0)?.reshape(&[batch, channels, height / block, block, width / block, block])?;
    let order = if call.text("mode", "DCR") == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    blocks.permute(&order)?.reshape(&[batch, channels * block * block, height / block, width / block])
}
