//! Views, copies that rearrange, and indexing.

use rushlight::Index;
use rushlight::prelude::*;
use serde_json::Value as Json;

use super::{Call, Value, all, unknown};
use crate::call::Either;

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let ints = |name| call.get::<Vec<isize>>(1, name);
    let dim = || call.get::<isize>(1, "dim");
    all([match call.op {
        "index" => x()?.slice(subscript(call.get(1, "parts")?)?)?,
        "assign_" => match (call.get(1, "value")?, x()?.slice(subscript(call.get(2, "parts")?)?)?) {
            (Either::Tensor(value), target) => target.copy_(value)?,
            (Either::Scalar(value), target) => target.fill_(value)?,
        },
        "clone" => x()?.copy()?,
        "contiguous" => x()?.contiguous()?,
        "view" => x()?.view(ints("size")?)?,
        "reshape" => x()?.reshape(ints("shape")?)?,
        "expand" => x()?.expand(ints("size")?)?,
        "permute" => x()?.permute(ints("dims")?)?,
        "flip" => x()?.flip(ints("dims")?)?,
        "flatten" => x()?.flatten(call.or(1, "start_dim", 0)?, call.or(2, "end_dim", -1)?)?,
        "unflatten" => x()?.unflatten(dim()?, call.get::<Vec<isize>>(2, "sizes")?)?,
        "transpose" => x()?.transpose(call.get(1, "dim0")?, call.get(2, "dim1")?)?,
        "movedim" => x()?.movedim(call.get(1, "source")?, call.get(2, "destination")?)?,
        "t" => x()?.t()?,
        "unsqueeze" => x()?.unsqueeze(dim()?)?,
        "squeeze" => x()?.squeeze(call.or(1, "dim", Vec::<isize>::new())?)?,
        "narrow" => x()?.narrow(dim()?, call.get(2, "start")?, call.get(3, "length")?)?,
        "select" => x()?.select(dim()?, call.get(2, "index")?)?,
        "diagonal" => x()?.diagonal(call.or(1, "offset", 0)?, call.or(2, "dim1", 0)?, call.or(3, "dim2", 1)?)?,
        "split" => return all(x()?.split(call.get(1, "split_size")?, call.or(2, "dim", 0)?)?),
        "chunk" => return all(x()?.chunk(call.get(1, "chunks")?, call.or(2, "dim", 0)?)?),
        "unbind" => return all(x()?.unbind(call.or(1, "dim", 0)?)?),
        "cat" => Tensor::cat(&call.get::<Vec<Tensor>>(0, "tensors")?, call.or(1, "dim", 0)?)?,
        "stack" => Tensor::stack(&call.get::<Vec<Tensor>>(0, "tensors")?, call.or(1, "dim", 0)?)?,
        "gather" => x()?.gather(dim()?, &call.tensor(2, "index")?)?,
        "index_select" => x()?.index_select(dim()?, &call.tensor(2, "index")?)?,
        "scatter_add" => x()?.scatter_add(dim()?, &call.tensor(2, "index")?, &call.tensor(3, "src")?)?,
        "scatter_add_" => x()?.scatter_add_(dim()?, &call.tensor(2, "index")?, &call.tensor(3, "src")?)?,
        "index_add" => x()?.index_add(dim()?, &call.tensor(2, "index")?, &call.tensor(3, "source")?)?,
        "index_add_" => x()?.index_add_(dim()?, &call.tensor(2, "index")?, &call.tensor(3, "source")?)?,
        _ => return Ok(None),
    }])
}

fn subscript(parts: Vec<Json>) -> Result<Vec<Index>> {
    let part = |part: &Json| match part {
        Json::Array(range) if range.len() == 3 => {
            let step = range[2].as_i64().unwrap_or(1) as isize;
            Ok(Index::from(range[0].as_i64().unwrap_or(0)..range[1].as_i64().unwrap_or(i64::MAX)).step(step))
        }
        _ if part == "new" => Ok(NewAxis.into()),
        _ if part == "..." => Ok(Ellipsis.into()),
        _ => part.as_i64().map(Index::from).ok_or_else(|| unknown("subscript", part)),
    };
    parts.iter().map(part).collect()
}
