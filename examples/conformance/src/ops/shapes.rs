//! Views, and copies that rearrange.

use rushlight::Index;
use rushlight::prelude::*;
use serde_json::Value as Json;

use super::{Call, Value, all, unknown};
use crate::call::{Either, either};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let ints = |name| call.spread::<isize>(1, name);
    let dim = || call.get::<isize>(1, "dim");
    let diagonal = || call.or::<isize>(1, "diagonal", 0);
    all([match call.op {
        "index" => x()?.slice(subscript(call.get(1, "parts")?)?)?,
        "assign_" => match (call.get(1, "value")?, assignee(x()?, call.get(2, "parts")?)?) {
            (Either::Tensor(value), target) => target.copy_(value)?,
            (Either::Scalar(value), target) => target.fill_(value)?,
        },
        "clone" => x()?.copy()?,
        "contiguous" => x()?.contiguous()?,
        "view" if call.get::<DType>(1, "dtype").is_ok() => x()?.bitcast(call.get(1, "dtype")?)?,
        "view" => x()?.view(ints("size")?)?,
        "reshape" => x()?.reshape(ints("shape")?)?,
        "expand" => x()?.expand(ints("size")?)?,
        "permute" => x()?.permute(ints("dims")?)?,
        "flip" => x()?.flip(ints("dims")?)?,
        "flatten" => x()?.flatten(call.or(1, "start_dim", 0)?, call.or(2, "end_dim", -1)?)?,
        "unflatten" => x()?.unflatten(dim()?, call.get::<Vec<isize>>(2, "sizes")?)?,
        "transpose" => x()?.transpose(call.get(1, "dim0")?, call.get(2, "dim1")?)?,
        "movedim" => x()?.movedim(call.get::<Vec<isize>>(1, "source")?, call.get::<Vec<isize>>(2, "destination")?)?,
        "t" => x()?.t()?,
        "unsqueeze" => x()?.unsqueeze(dim()?)?,
        "squeeze" => {
            call.optional::<Vec<isize>>(1, "dim")?.map_or_else(|| x()?.squeeze(..), |dims| x()?.squeeze(dims))?
        }
        "narrow" => x()?.narrow(dim()?, call.get::<isize>(2, "start")?, call.get(3, "length")?)?,
        "select" => x()?.select(dim()?, call.get::<isize>(2, "index")?)?,
        "diagonal" => x()?.diagonal(call.or(1, "offset", 0)?, call.or(2, "dim1", 0)?, call.or(3, "dim2", 1)?)?,
        "split" | "split_with_sizes" if call.get::<Json>(1, "split_sizes").is_ok_and(|sizes| sizes.is_array()) => {
            return all(x()?.split_with_sizes(call.get::<Vec<usize>>(1, "split_sizes")?, call.or(2, "dim", 0)?)?);
        }
        "split" => return all(x()?.split(call.get(1, "split_size")?, call.or(2, "dim", 0)?)?),
        "chunk" => return all(x()?.chunk(call.get(1, "chunks")?, call.or(2, "dim", 0)?)?),
        "unbind" => return all(x()?.unbind(call.or(1, "dim", 0)?)?),
        "cat" => Tensor::cat(&call.get::<Vec<Tensor>>(0, "tensors")?, call.or(1, "dim", 0)?)?,
        "stack" => Tensor::stack(&call.get::<Vec<Tensor>>(0, "tensors")?, call.or(1, "dim", 0)?)?,
        "expand_as" => x()?.expand_as(&call.tensor(1, "other")?)?,
        "unfold" => x()?.unfold(dim()?, call.get(2, "size")?, call.get(3, "step")?)?,
        "meshgrid" => {
            let swaps = call.choice(usize::MAX, "indexing", &[("ij", false), ("xy", true)])?;
            let grids = Tensor::meshgrid(&call.spread::<Tensor>(0, "tensors")?)?.into_iter();
            let arranged = |grid: Tensor| if swaps && grid.ndim() > 1 { grid.transpose(0, 1) } else { Ok(grid) };
            return all(grids.map(arranged).collect::<Result<Vec<_>>>()?);
        }
        "pad" => x()?.pad(call.get::<Vec<isize>>(1, "pad")?, pad_mode(call)?)?,
        "repeat" => x()?.repeat(call.spread::<usize>(1, "repeats")?)?,
        "repeat_interleave" => {
            // It only spares PyTorch a wait.
            call.keyword("output_size", 0usize)?;
            let (x, dim) =
                call.optional(2, "dim")?.map_or_else(|| (x().and_then(|x| x.flatten(0, -1)), 0), |dim| (x(), dim));
            either!(call.get(1, "repeats")?, |repeats| x?.repeat_interleave(repeats, dim)?)
        }
        "roll" => x()?.roll(call.get::<Vec<isize>>(1, "shifts")?, call.or(2, "dims", Vec::<isize>::new())?)?,
        "pixel_shuffle" => x()?.pixel_shuffle(call.get(1, "upscale_factor")?)?,
        "pixel_unshuffle" => x()?.pixel_unshuffle(call.get(1, "downscale_factor")?)?,
        "tril" => x()?.tril(diagonal()?)?,
        "tril_" => x()?.tril_(diagonal()?)?,
        "triu" => x()?.triu(diagonal()?)?,
        "triu_" => x()?.triu_(diagonal()?)?,
        "diag" => x()?.diag(diagonal()?)?,
        "diag_embed" => match [call.or(2, "dim1", -2)?, call.or(3, "dim2", -1)?] {
            [-2, -1] => x()?.diag_embed(call.or(1, "offset", 0)?)?,
            dims => x()?.diag_embed_with(call.or(1, "offset", 0)?, dims)?,
        },
        _ => return Ok(None),
    }])
}

fn pad_mode(call: &Call<'_>) -> Result<PadMode> {
    Ok(match call.or(2, "mode", String::from("constant"))?.as_str() {
        "constant" => PadMode::Constant(call.or(3, "value", 0.0)?),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        other => return Err(unknown("mode", other)),
    })
}

/// What `x[parts] = ..` writes to. Where the parts take everything, PyTorch writes to `x` and makes no view.
fn assignee(x: Tensor, parts: Vec<Json>) -> Result<Tensor> {
    let unit_steps = parts.iter().all(|part| part[2].as_i64().unwrap_or(1) == 1);
    let parts = subscript(parts)?;
    if unit_steps && x.detach().slice(&parts)?.shape() == x.shape() { Ok(x) } else { x.slice(parts) }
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
