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
        "std" => over_dims!(std_with, call.keyword("correction", 1)?),
        "prod" => over_dims!(prod),
        "count_nonzero" => over_dims!(count_nonzero),
        "norm" => {
            let (p, dims) = (call.or(1, "p", 2.0)?, call.or(2, "dim", Vec::<isize>::new())?);
            if call.or(3, "keepdim", false)? { x()?.norm(p, keepdim(dims))? } else { x()?.norm(p, dims)? }
        }
        "normalize" => x()?.normalize_with(call.or(1, "p", 2.0)?, call.or(2, "dim", 1)?, call.or(3, "eps", 1e-12)?)?,
        "cosine_similarity" => {
            x()?.cosine_similarity_with(&call.tensor(1, "x2")?, call.or(2, "dim", 1)?, call.or(3, "eps", 1e-8)?)?
        }
        "trace" => x()?.trace()?,
        "cumsum_" => x()?.cumsum_(dim()?)?,
        "cumprod" => x()?.cumprod(dim()?)?,
        "cumprod_" => x()?.cumprod_(dim()?)?,
        "glu" => x()?.glu(call.or(1, "dim", -1)?)?,
        "sort" | "argsort" => {
            // Ours is always stable.
            call.keyword("stable", true)?;
            let (dim, order) = (call.or(1, "dim", -1)?, order(call.or(2, "descending", false)?));
            if call.op == "sort" {
                return all(<[Tensor; 2]>::from(x()?.sort_with(dim, order)?));
            }
            x()?.argsort_with(dim, order)?
        }
        "topk" => {
            let best =
                x()?.topk_with(call.get(1, "k")?, call.or(2, "dim", -1)?, order(call.or(3, "largest", true)?))?;
            return all(<[Tensor; 2]>::from(best));
        }
        _ => return Ok(None),
    }])
}

fn order(descending: bool) -> Order {
    if descending { Order::Descending } else { Order::Ascending }
}
