//! Reads and writes at indices that are themselves tensors.

use rushlight::Scalar;
use rushlight::prelude::*;

use super::{Call, Value, all};
use crate::call::either;

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let (dim, index) = (|| call.get::<isize>(1, "dim"), || call.tensor(2, "index"));
    let items = || call.get::<Vec<Option<Tensor>>>(1, "indices");
    macro_rules! with_source {
        ($($method:ident)*: $name:literal) => {
            $(if call.op == stringify!($method) {
                return all([x()?.$method(dim()?, &index()?, &call.tensor(3, $name)?)?]);
            })*
        };
    }
    let alpha = |source: Tensor| {
        call.optional::<Scalar>(usize::MAX, "alpha")?.map_or(Ok(source.clone()), |alpha| source * alpha)
    };
    let filled = || either!(call.get(3, "src")?, |source| Tensor::zeros(index()?.shape(), &x()?)?.copy_(source));
    let combine = || {
        let combine = call.choice(4, "reduce", COMBINATIONS)?;
        Ok::<_, Error>(ScatterOptions::new(combine).include_self(call.keyword("include_self", true)?))
    };
    macro_rules! put {
        ($method:ident) => {
            x()?.$method(tensors(&items()?), call.tensor(2, "values")?)?
        };
    }
    with_source!(scatter_add scatter_add_: "src");
    with_source!(index_copy index_copy_: "source");
    all([match call.op {
        "gather" => x()?.gather(dim()?, &index()?)?,
        "index_select" => x()?.index_select(dim()?, &index()?)?,
        "index_by" => x()?.index(tensors(&items()?))?,
        "index_put" if call.or(3, "accumulate", false)? => put!(index_put_add),
        "index_put_" if call.or(3, "accumulate", false)? => put!(index_put_add_),
        "index_put" => put!(index_put),
        "index_put_" => put!(index_put_),
        "index_add" => x()?.index_add(dim()?, &index()?, &alpha(call.tensor(3, "source")?)?)?,
        "index_add_" => x()?.index_add_(dim()?, &index()?, &alpha(call.tensor(3, "source")?)?)?,
        "scatter" if call.optional::<String>(4, "reduce")?.is_some() => {
            x()?.scatter_reduce(dim()?, &index()?, &call.tensor(3, "src").or_else(|_| filled())?, combine()?)?
        }
        "scatter" => either!(call.get(3, "src")?, |source| x()?.scatter(dim()?, &index()?, source)?),
        "scatter_" => either!(call.get(3, "src")?, |source| x()?.scatter_(dim()?, &index()?, source)?),
        "scatter_reduce" => x()?.scatter_reduce(dim()?, &index()?, &call.tensor(3, "src")?, combine()?)?,
        "scatter_reduce_" => x()?.scatter_reduce_(dim()?, &index()?, &call.tensor(3, "src")?, combine()?)?,
        "embedding_bag" => x()?.embedding_bag_with(&call.tensor(1, "weight")?, bags(call)?)?,
        "index_fill" => either!(call.get(3, "value")?, |value| x()?.index_fill(dim()?, &index()?, value)?),
        "index_fill_" => either!(call.get(3, "value")?, |value| x()?.index_fill_(dim()?, &index()?, value)?),
        "masked_select" => x()?.masked_select(&call.tensor(1, "mask")?)?,
        "take" => x()?.flatten(0, -1)?.index([&call.tensor(1, "index")?])?,
        "nonzero" if call.keyword("as_tuple", false)? && x()?.ndim() == 0 => {
            x()?.unsqueeze(0)?.nonzero()?.select(1, 0)?
        }
        "nonzero" if call.keyword("as_tuple", false)? => return all(x()?.nonzero()?.unbind(1)?),
        "nonzero" => x()?.nonzero()?,
        "nonzero_static" => x()?.nonzero_static(call.get(1, "size")?)?,
        "embedding" => {
            let padding = padding_row(call, 2)?.into_iter();
            x()?.embedding_with(
                &call.tensor(1, "weight")?,
                padding.fold(EmbeddingOptions::new(), EmbeddingOptions::padding_idx),
            )?
        }
        "one_hot" => match usize::try_from(call.or::<isize>(1, "num_classes", -1)?) {
            Ok(classes) => x()?.one_hot(classes)?,
            Err(_) => x()?.one_hot(x()?.amax(..)?.item::<usize>()? + 1)?,
        },
        _ => return Ok(None),
    }])
}

fn tensors(items: &[Option<Tensor>]) -> impl Iterator<Item = Option<&Tensor>> {
    items.iter().map(Option::as_ref)
}

const COMBINATIONS: &[(&str, Combine)] = &[
    ("mean", Combine::Mean),
    ("sum", Combine::Sum),
    ("add", Combine::Sum),
    ("prod", Combine::Prod),
    ("multiply", Combine::Prod),
    ("amax", Combine::Max),
    ("max", Combine::Max),
    ("amin", Combine::Min),
];

/// It may count from the end of the table.
fn padding_row(call: &Call<'_>, position: usize) -> Result<Option<usize>> {
    let rows = call.tensor(1, "weight")?.size(0)?;
    Ok(call
        .optional::<isize>(position, "padding_idx")?
        .map(|row| if row < 0 { rows.wrapping_add_signed(row) } else { row as usize }))
}

fn bags(call: &Call<'_>) -> Result<BagOptions> {
    let options = BagOptions::from(call.choice(6, "mode", COMBINATIONS)?);
    let options = call.set(options, 2, "offsets", |options, offsets| options.offsets(&offsets))?;
    let options =
        call.set(options, 8, "per_sample_weights", |options, weights| options.per_sample_weights(&weights))?;
    let options = call.set(options, 9, "include_last_offset", BagOptions::include_last_offset)?;
    Ok(padding_row(call, 10)?.into_iter().fold(options, BagOptions::padding_idx))
}
