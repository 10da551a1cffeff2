//! Ops along dimensions.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || {
        let x = call.tensor(0, "input")?;
        x.to_dtype(call.keyword("dtype", x.dtype())?)
    };
    let is_whole = || call.optional::<Vec<isize>>(1, "dim").is_ok_and(|dims| dims.is_none());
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
        "var" | "std" => spread(call, &x()?)?,
        "logsumexp" => over_dims!(logsumexp),
        "amax" => over_dims!(amax),
        "amin" => over_dims!(amin),
        "argmax" => over_dims!(argmax),
        "argmin" => over_dims!(argmin),
        "any" => over_dims!(any),
        "all" => over_dims!(all),
        "max" if call.tensor(1, "other").is_ok() => x()?.maximum(call.tensor(1, "other"))?,
        "min" if call.tensor(1, "other").is_ok() => x()?.minimum(call.tensor(1, "other"))?,
        "max" if is_whole() => x()?.amax(..)?,
        "min" if is_whole() => x()?.amin(..)?,
        "max" => return all(<[Tensor; 2]>::from(over_dims!(max))),
        "min" => return all(<[Tensor; 2]>::from(over_dims!(min))),
        "cumsum" => x()?.cumsum(dim()?)?,
        "softmax" => x()?.softmax(dim()?)?,
        "log_softmax" => x()?.log_softmax(dim()?)?,
        "softmin" => x()?.softmin(dim()?)?,
        "logcumsumexp" => x()?.logcumsumexp(dim()?)?,
        "cummax" => return all(<[Tensor; 2]>::from(x()?.cummax(dim()?)?)),
        "cummin" => return all(<[Tensor; 2]>::from(x()?.cummin(dim()?)?)),
        "sum_to_size" => x()?.sum_to_size(call.spread::<usize>(1, "size")?)?,
        "cdist" => {
            // Ours always sums the differences.
            call.or(3, "compute_mode", String::new())?;
            x()?.cdist(&call.tensor(1, "x2")?, call.or(2, "p", 2.0)?)?
        }
        "prod" => over_dims!(prod),
        "count_nonzero" => over_dims!(count_nonzero),
        "norm" | "vector_norm" => {
            let name = if call.op == "norm" && !call.is_from("linalg") { "p" } else { "ord" };
            let p = call.or(1, name, 2.0).or_else(|_| call.choice(1, name, &[("fro", 2.0)]))?;
            let dims = call.or(2, "dim", Vec::<isize>::new())?;
            let is_of_matrices = dims.len() == 2 || dims.is_empty() && x()?.ndim() == 2;
            if call.op == "norm" && name == "ord" && is_of_matrices && call.get::<f64>(1, name).is_ok() {
                return Err(super::unknown("norm of a matrix", p));
            }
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
            // Ours is always sorted.
            call.or(4, "sorted", true)?;
            let best =
                x()?.topk_with(call.get(1, "k")?, call.or(2, "dim", -1)?, order(call.or(3, "largest", true)?))?;
            return all(<[Tensor; 2]>::from(best));
        }
        _ => return Ok(None),
    }])
}

/// `var` or `std`.
fn spread(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let (dims, unbiased) = match call.get::<bool>(1, "") {
        Ok(unbiased) => (Vec::new(), unbiased),
        Err(_) => (call.or(1, "dim", Vec::<isize>::new())?, call.or(2, "unbiased", true)?),
    };
    let correction = call.keyword("correction", f64::from(unbiased))?;
    let whole = correction as usize;
    let result = match (call.op, call.or(3, "keepdim", false)?) {
        ("var", true) => x.var_with(keepdim(dims), whole)?,
        ("var", false) => x.var_with(dims, whole)?,
        (_, true) => x.std_with(keepdim(dims), whole)?,
        (_, false) => x.std_with(dims, whole)?,
    };
    if correction == whole as f64 {
        return Ok(result);
    }
    let count = (x.numel() / result.numel().max(1)) as f64;
    let factor = (count - whole as f64) / (count - correction).max(0.0);
    result * if call.op == "var" { factor } else { factor.sqrt() }
}

fn order(descending: bool) -> Order {
    if descending { Order::Descending } else { Order::Ascending }
}
