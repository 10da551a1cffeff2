//! Ops along dimensions.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let dim = || call.get::<isize>(1, "dim");
    macro_rules! over_dims {
        ($method:ident $(, $argument:expr)*) => {{
            let dims = call.or(1, "dim", Vec::<isize>::new())?;
            if call.or(2, "keepdim", false)? { x()?.$method(keepdim(dims) $(, $argument)*)? } else { x()?.$method(dims $(, $argument)*)? }
        }};
    }
    all([match call.op {
        "sum" => over_dims!(sum),
        "mean" => over_dims!(mean),
        "var" => over_dims!(var_with, call.keyword("correction", 1)?),
        "logsumexp" => over_dims!(logsumexp),
        "amax" => over_dims!(amax),
        "amin" => over_dims!(amin),
        "argmax" => over_dims!(argmax),
        "argmin" => over_dims!(argmin),
        "any" => over_dims!(any),
        "all" => over_dims!(all),
        "max" => return all(<[Tensor; 2]>::from(over_dims!(max))),
        "min" => return all(<[Tensor; 2]>::from(over_dims!(min))),
        "cumsum" => x()?.cumsum(dim()?)?,
        "softmax" => x()?.softmax(dim()?)?,
        "log_softmax" => x()?.log_softmax(dim()?)?,
        _ => return Ok(None),
    }])
}
