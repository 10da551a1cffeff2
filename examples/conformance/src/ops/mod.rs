//! PyTorch's calls, as ours. Each family returns `None` for an op that isn't its own.

mod attention;
mod creation;
mod distributions;
mod elementwise;
mod indexing;
mod layers;
mod linalg;
mod losses;
mod modules;
mod norms;
mod pools;
mod reductions;
mod shapes;
mod signals;
mod statistics;
mod training;

use rushlight::prelude::*;

pub use self::modules::Built;
use super::call::{Call, Value};

type Family = fn(&Call<'_>) -> Result<Option<Vec<Value>>>;

pub fn run(call: &Call<'_>) -> Result<Vec<Value>> {
    let families: [Family; _] = [
        creation::run,
        training::run,
        elementwise::run,
        shapes::run,
        reductions::run,
        indexing::run,
        layers::run,
        pools::run,
        statistics::run,
        signals::run,
        attention::run,
        norms::run,
        losses::run,
        distributions::run,
        linalg::run,
        modules::run,
    ];
    for family in families {
        if let Some(results) = family(call)? {
            return Ok(results);
        }
    }
    Err(Error::other("unknown op"))
}

fn all(tensors: impl IntoIterator<Item = Tensor>) -> Result<Option<Vec<Value>>> {
    Ok(Some(tensors.into_iter().map(Value::Tensor).collect()))
}

fn unknown(what: &str, value: impl std::fmt::Display) -> Error {
    Error::other(format!("unknown {what} {value}"))
}
