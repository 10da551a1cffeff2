//! Ops that pick elements. Where the size of a result depends on data, that data is read back, and the picking is done here.

use std::cmp::Ordering;

use rushlight::{DType, Order, Result, Tensor};

use super::call::size;
use super::{Call, Op};
use crate::array::{Array, Value};
use crate::element::Number;
use crate::host::{Host, dense_strides, numel};

pub(super) const OPS: &[Op] = &[
    Op::tensor("ArgMax", |call| arg_extreme(call, |x, axis| x.argmax(axis)))
        .attributes("axis keepdims select_last_index"),
    Op::tensor("ArgMin", |call| arg_extreme(call, |x, axis| x.argmin(axis)))
        .attributes("axis keepdims select_last_index"),
    Op::tensors("TopK", top).reads(&[1]).attributes("axis k largest sorted"),
    Op::array("NonZero", nonzero).reads(&[0]),
    Op::array("Compress", compress).reads(&[1]).attributes("axis"),
    Op::values("Unique", unique).reads(&[0]).attributes("axis sorted"),
];

fn arg_extreme(call: &Call<'_>, find: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let axis = call.axis(0, x.ndim())? as isize;
    let places = if call.flag("select_last_index") {
        find(&x.flip(axis)?, axis)?.rsub(x.size(axis)? - 1)?
    } else {
        find(&x, axis)?
    };
    if call.int("keepdims", 1) != 0 { places.unsqueeze(axis)? } else { places }.to_dtype(DType::I64)
}

fn top(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, count) = (call.tensor(0)?, size("k", call.optional_number(1)?.map_or(call.int("k", -1), Number::int))?);
    let order = if call.int("largest", 1) != 0 { Order::Descending } else { Order::Ascending };
    let (values, places) = x.topk_with(count, call.axis(-1, x.ndim())? as isize, order)?;
    Ok(vec![values, places.to_dtype(DType::I64)?])
}

fn true_places(host: &Host) -> Vec<i64> {
    (0..).zip(&host.numbers).filter(|(_, number)| number.is_true()).map(|(place, _)| place).collect()
}

fn nonzero(call: &Call<'_>) -> Result<Array> {
    let x = call.host(0)?;
    let (places, mut coordinates) = (true_places(x), Vec::new());
    for (&size, stride) in x.shape.iter().zip(dense_strides(&x.shape)) {
        coordinates.extend(places.iter().map(|place| place / stride as i64 % size as i64));
    }
    Ok(Host::ints(&[x.shape.len(), places.len()], coordinates).into())
}

/// The input and the attribute `axis`. Without that, the input as a vector.
fn along_axis_or_flat(call: &Call<'_>) -> Result<(Array, usize)> {
    let x = call.array(0)?;
    match call.step.int("axis") {
        Some(_) => Ok((x.clone(), call.axis(0, x.rank())?)),
        None => Ok((x.reshape(&[numel(x.shape())])?, 0)),
    }
}

fn vector(ints: Vec<i64>) -> Array {
    Host::ints(&[ints.len()], ints).into()
}

fn compress(call: &Call<'_>) -> Result<Array> {
    let (x, axis) = along_axis_or_flat(call)?;
    x.gather(axis, &vector(true_places(call.host(1)?)), call.place)
}

/// NaN comes last, and equals itself.
fn total_order(a: &Number, b: &Number) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| a.float().is_nan().cmp(&b.float().is_nan()))
}

fn unique(call: &Call<'_>) -> Result<Vec<Value>> {
    let (x, axis) = along_axis_or_flat(call)?;
    let leading = x.permute(&Vec::from_iter([axis].into_iter().chain((0..x.rank()).filter(|&dim| dim != axis))))?;
    let (numbers, count) = (leading.host().map_or(&[][..], |host| &host.numbers), x.shape()[axis]);
    ensure!(count == 0 || !numbers.is_empty(), "its slices are empty");
    let slice = |index: usize| &numbers[index * (numbers.len() / count)..][..numbers.len() / count];
    let compare = |a: &usize, b: &usize| {
        let mut orders = slice(*a).iter().zip(slice(*b)).map(|(a, b)| total_order(a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(compare);
    let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if call.int("sorted", 1) == 0 {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    for (number, group) in (0..).zip(&groups) {
        group.iter().for_each(|&index| inverse[index] = number);
    }
    let firsts = vector(groups.iter().map(|group| group[0] as i64).collect());
    let counts = vector(groups.iter().map(|group| group.len() as i64).collect());
    Ok([x.gather(axis, &firsts, call.place)?, firsts, vector(inverse), counts].map(Value::from).into())
}
