//! Decompositions and sparse matrices.

use rushlight::prelude::*;

use super::{Call, Value};

pub fn run(_call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    Ok(None)
}
