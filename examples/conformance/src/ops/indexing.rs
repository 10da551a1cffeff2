//! Reads and writes at indices that are themselves tensors.

use rushlight::Scalar;
use rushlight::prelude::*;
use serde_json::Value as Json;

use super::{Call, Value, all};
use crate::call::{Argument, Either};

/// One item of a subscript: a tensor, or null for all of a dimension.
struct Item(Option<Tensor>);

impl Argument for Item {
    fn read(json: &Json, call: &Call<'_>) -> Option<Self> {
        if json.is_null() { Some(Item(None)) } else { Tensor::read(json, call).map(Some).map(Item) }
    }
}

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let (dim, index) = (|| call.get::<isize>(1, "dim"), || call.tensor(2, "index"));
    let items = || call.get::<Vec<Item>>(1, "indices");
    macro_rules! with_source {
        ($($method:ident)*: $name:literal) => {
            $(if call.op == stringify!($method) {
                return all([x()?.$method(dim()?, &index()?, &call.tensor(3, $name)?)?]);
            })*
        };
    }
    macro_rules! scatter {
        ($method:ident) => {
            match call.get(3, "src")? {
                Either::Tensor(source) => x()?.$method(dim()?, &index()?, source)?,
                Either::Scalar(value) => x()?.$method(dim()?, &index()?, value)?,
            }
        };
    }
    macro_rules! put {
        ($method:ident) => {
            x()?.$method(tensors(&items()?), call.tensor(2, "values")?)?
        };
    }
    with_source!(scatter_add scatter_add_: "src");
    with_source!(index_add index_add_ index_copy index_copy_: "source");
    all([match call.op {
        "gather" => x()?.gather(dim()?, &index()?)?,
        "index_select" => x()?.index_select(dim()?, &index()?)?,
        "index_by" => x()?.index(tensors(&items()?))?,
        "index_put" if call.or(3, "accumulate", false)? => put!(index_put_add),
        "index_put_" if call.or(3, "accumulate", false)? => put!(index_put_add_),
        "index_put" => put!(index_put),
        "index_put_" => put!(index_put_),
        "scatter" => scatter!(scatter),
        "scatter_" => scatter!(scatter_),
        "index_fill" => x()?.index_fill(dim()?, &index()?, call.get::<Scalar>(3, "value")?)?,
        "index_fill_" => x()?.index_fill_(dim()?, &index()?, call.get::<Scalar>(3, "value")?)?,
        "masked_select" => x()?.masked_select(&call.tensor(1, "mask")?)?,
        "nonzero" => x()?.nonzero()?,
        "nonzero_static" => x()?.nonzero_static(call.get(1, "size")?)?,
        "embedding" => {
            let padding = call.optional(2, "padding_idx")?.into_iter();
            x()?.embedding_with(
                &call.tensor(1, "weight")?,
                padding.fold(EmbeddingOptions::new(), EmbeddingOptions::padding_idx),
            )?
        }
        "one_hot" => x()?.one_hot(call.get(1, "num_classes")?)?,
        _ => return Ok(None),
    }])
}

fn tensors(items: &[Item]) -> impl Iterator<Item = Option<&Tensor>> {
    items.iter().map(|item| item.0.as_ref())
}
