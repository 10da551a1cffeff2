//! Lists of tensors and optional values. They live inside a model, whose inputs and outputs are tensors.

use rushlight::Result;

use super::call::{size, sizes};
use super::layout::pieces;
use super::{Call, Op};
use crate::array::{Array, Value, position};
use crate::element::Element;
use crate::host::Host;

pub(super) const OPS: &[Op] = &[
    Op::values("SequenceEmpty", |_| sequence(Vec::new())).attributes("dtype"),
    Op::values("SequenceConstruct", |call| sequence(call.arrays()?)),
    Op::array("SequenceLength", |call| Ok(Host::ints(&[], [items(call)?.len() as i64]).into())),
    Op::array("SequenceAt", |call| Ok(items(call)?[position(call.number(1)?.int(), items(call)?.len())?].clone()))
        .reads(&[1]),
    Op::values("SequenceInsert", insert).reads(&[2]),
    Op::values("SequenceErase", erase).reads(&[1]),
    Op::values("SplitToSequence", split).reads(&[1]).attributes("axis keepdims"),
    Op::array("ConcatFromSequence", join).attributes("axis new_axis"),
    Op::values("Optional", |call| Ok(vec![call.value(0).clone()])).attributes("type"),
    Op::array("OptionalHasElement", |call| Ok(Host::new(Element::Bool, &[], [call.has(0).into()]).into())),
    Op::values("OptionalGetElement", element),
];

/// A list is on the host even if its tensors are empty, so its length is bounded.
const MAX_PIECES: usize = 1 << 20;

fn sequence(items: Vec<Array>) -> Result<Vec<Value>> {
    Ok(vec![Value::Sequence(items)])
}

fn items<'a>(call: &Call<'a>) -> Result<&'a [Array]> {
    if let Value::Sequence(items) = call.value(0) {
        Ok(items)
    } else {
        Err(invalid!("its first input is not a sequence"))
    }
}

fn insert(call: &Call<'_>) -> Result<Vec<Value>> {
    let mut items = items(call)?.to_vec();
    let wanted = call.optional_number(2)?.map(|place| place.int()).filter(|&place| place != items.len() as i64);
    items.insert(wanted.map_or(Ok(items.len()), |place| position(place, items.len()))?, call.array(1)?.clone());
    sequence(items)
}

fn erase(call: &Call<'_>) -> Result<Vec<Value>> {
    let mut items = items(call)?.to_vec();
    items.remove(position(call.optional_number(1)?.map_or(-1, |place| place.int()), items.len())?);
    sequence(items)
}

fn split(call: &Call<'_>) -> Result<Vec<Value>> {
    let x = call.array(0)?;
    let axis = call.axis(0, x.rank())?;
    if call.has(1) && call.array(1)?.rank() > 0 {
        return sequence(pieces(x, axis, &sizes("a length", &call.ints(1)?)?)?);
    }
    let (total, length) =
        (x.shape()[axis], size("a length", call.optional_number(1)?.map_or(1, |length| length.int()))?);
    ensure!(length > 0 && total / length <= MAX_PIECES, "{total} elements can't be split into pieces of {length}");
    let drops_axis = !call.has(1) && call.int("keepdims", 1) == 0;
    let piece =
        |start| if drops_axis { x.select(axis, start) } else { x.slice(axis, start, length.min(total - start), 1) };
    sequence((0..total).step_by(length).map(piece).collect::<Result<_>>()?)
}

fn join(call: &Call<'_>) -> Result<Array> {
    let items = items(call)?;
    let rank = items.first().ok_or_else(|| invalid!("its sequence is empty"))?.rank();
    if call.flag("new_axis") {
        Array::stack(items, call.axis(0, rank + 1)?, call.place)
    } else {
        Array::concat(items, call.axis(0, rank)?, call.place)
    }
}

fn element(call: &Call<'_>) -> Result<Vec<Value>> {
    ensure!(call.has(0), "its input is empty");
    Ok(vec![call.value(0).clone()])
}
