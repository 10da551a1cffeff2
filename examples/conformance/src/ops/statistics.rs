//! Searching, counting and statistics of order.

use rushlight::prelude::*;

use super::{Call, Value, all};
use crate::call::either;

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let side = || {
        call.keyword("out_int32", false)?;
        let is_right =
            call.keyword("right", false)? | call.choice(usize::MAX, "side", &[("left", false), ("right", true)])?;
        Ok::<_, Error>(if is_right { Side::Right } else { Side::Left })
    };
    /// Calls `$body` with the dimensions that are at `$position`, and are kept if the next argument says so.
    macro_rules! over {
        ($position:literal, $default:expr, |$dims:ident| $body:expr) => {{
            let $dims = call.or::<Vec<isize>>($position, "dim", $default)?;
            if call.or($position + 1, "keepdim", false)? {
                let $dims = keepdim($dims);
                $body
            } else {
                $body
            }
        }};
    }
    all([match call.op {
        "searchsorted" => {
            let sorted = call.tensor(0, "sorted_sequence")?;
            let sorted =
                call.optional(usize::MAX, "sorter")?.map_or(Ok(sorted.clone()), |order| sorted.gather(-1, &order))?;
            either!(call.get(1, "input")?, |values| sorted.searchsorted_with(values, side()?)?)
        }
        "bucketize" => call.tensor_or_number(0, "input")?.bucketize_with(&call.tensor(1, "boundaries")?, side()?)?,
        "median" if call.optional::<isize>(1, "dim")?.is_none() => x()?.median(..)?.0,
        "median" => return all(<[_; 2]>::from(over!(1, vec![], |dims| x()?.median(dims)?))),
        "kthvalue" => return all(<[_; 2]>::from(over!(2, vec![-1], |dims| x()?.kthvalue(call.get(1, "k")?, dims)?))),
        "quantile" => {
            use Interpolation::*;
            let all = [
                ("linear", Linear),
                ("lower", Lower),
                ("higher", Higher),
                ("nearest", Nearest),
                ("midpoint", Midpoint),
            ];
            let interpolation = call.choice(4, "interpolation", &all)?;
            either!(call.get(1, "q")?, |q| over!(2, vec![], |dims| x()?.quantile_with(q, dims, interpolation)?))
        }
        "histc" => x()?.histc(call.or(1, "bins", 100)?, call.or(2, "min", 0.0)?, call.or(3, "max", 0.0)?)?,
        "bincount" => {
            let needed = if x()?.numel() == 0 { 0 } else { x()?.amax(..)?.item::<usize>()? + 1 };
            let bins = needed.max(call.or(2, "minlength", 0)?);
            match call.optional::<Tensor>(1, "weights")? {
                Some(weights) => x()?.bincount_with(bins, &weights.to_dtype(DType::F32)?)?,
                None => x()?.bincount(bins)?,
            }
        }
        "unique" | "unique_consecutive" => {
            // Ours is always sorted.
            let first = if call.op == "unique" { call.or(1, "sorted", true).map(|_| 2)? } else { 1 };
            let wanted = [true, call.or(first, "return_inverse", false)?, call.or(first + 1, "return_counts", false)?];
            let dim = call.optional(first + 2, "dim")?;
            let results = if call.op == "unique" { x()?.unique_with(dim) } else { x()?.unique_consecutive_with(dim) }?;
            return all(<[_; 3]>::from(results)
                .into_iter()
                .zip(wanted)
                .filter(|(_, wanted)| *wanted)
                .map(|(result, _)| result));
        }
        _ => return Ok(None),
    }])
}
