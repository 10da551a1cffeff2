//! Elementwise ops and their in-place twins.

use rushlight::Scalar;
use rushlight::prelude::*;

use super::{Call, Value, all, unknown};
use crate::call::Either;

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    macro_rules! by_name {
        ($($method:ident)*: $arguments:tt) => {
            $(if call.op == stringify!($method) {
                return all([x()?.$method $arguments?]);
            })*
        };
    }
    macro_rules! with_operand {
        ($($method:ident)*) => {
            $(if call.op == stringify!($method) {
                return all([match call.get(1, "other")? {
                    Either::Tensor(other) => x()?.$method(other)?,
                    Either::Scalar(other) => x()?.$method(other)?,
                }]);
            })*
        };
    }
    by_name!(
        neg neg_ abs abs_ sign sign_ floor floor_ ceil ceil_ round round_ trunc trunc_ square square_ sqrt sqrt_ rsqrt rsqrt_
        reciprocal reciprocal_ exp exp_ expm1 expm1_ log log_ log2 log2_ log1p log1p_ sin sin_ cos cos_ tanh tanh_ erf erf_
        relu relu_ sigmoid sigmoid_ silu silu_ gelu_ isnan isinf isfinite logical_not logical_not_ zero_ tan tan_ asin asin_
        acos acos_ atan atan_ sinh sinh_ cosh cosh_ log10 log10_ exp2 exp2_ erfinv erfinv_ ndtr softplus logsigmoid mish mish_
        relu6 relu6_ hardsigmoid hardsigmoid_ hardswish hardswish_ nan_to_num_: ()
    );
    by_name!(logical_and logical_and_ logical_or logical_or_ logical_xor logical_xor_ atan2 atan2_: (&call.tensor(1, "other")?));
    by_name!(masked_fill masked_fill_: (&call.tensor(1, "mask")?, call.get::<Scalar>(2, "value")?));
    by_name!(fill_: (call.get::<Scalar>(1, "value")?));
    by_name!(leaky_relu leaky_relu_: (call.or(1, "negative_slope", 0.01)?));
    by_name!(elu elu_: (call.or(1, "alpha", 1.0)?));
    by_name!(hardtanh hardtanh_: (call.or(1, "min_val", -1.0)?, call.or(2, "max_val", 1.0)?));
    by_name!(prelu: (&call.tensor(1, "weight")?));
    with_operand!(remainder remainder_ fmod fmod_ floor_divide floor_divide_);
    with_operand!(add add_ sub sub_ rsub mul mul_ div div_ pow pow_ maximum minimum eq eq_ ne ne_ lt lt_ le le_ gt gt_ ge ge_ copy_);

    all([match call.op {
        "to" => x()?.to_dtype(call.get(1, "dtype")?)?,
        "gelu" => match call.keyword("approximate", String::from("none"))?.as_str() {
            "none" => x()?.gelu()?,
            "tanh" => x()?.gelu_tanh()?,
            other => return Err(unknown("approximation", other)),
        },
        "clamp" | "clamp_" => {
            match (call.optional::<Scalar>(1, "min")?, call.optional::<Scalar>(2, "max")?, call.op == "clamp") {
                (Some(min), Some(max), true) => x()?.clamp(min, max)?,
                (Some(min), Some(max), false) => x()?.clamp_(min, max)?,
                (Some(min), None, true) => x()?.clamp_min(min)?,
                (Some(min), None, false) => x()?.clamp_min_(min)?,
                (None, Some(max), true) => x()?.clamp_max(max)?,
                (None, Some(max), false) => x()?.clamp_max_(max)?,
                (None, None, _) => return Err(Error::other("clamp needs a bound")),
            }
        }
        "where" => match (call.get(1, "input")?, call.get(2, "other")?) {
            (Either::Tensor(a), Either::Tensor(b)) => x()?.choose(a, b)?,
            (Either::Tensor(a), Either::Scalar(b)) => x()?.choose(a, b)?,
            (Either::Scalar(a), Either::Tensor(b)) => x()?.choose(a, b)?,
            (Either::Scalar(a), Either::Scalar(b)) => x()?.choose(a, b)?,
        },
        "lerp" => match call.get(2, "weight")? {
            Either::Tensor(weight) => x()?.lerp(&call.tensor(1, "end")?, weight)?,
            Either::Scalar(weight) => x()?.lerp(&call.tensor(1, "end")?, weight)?,
        },
        "lerp_" => x()?.lerp_(&call.tensor(1, "end")?, call.get::<f64>(2, "weight")?)?,
        "nan_to_num" => {
            let options = NanToNumOptions::new().nan(call.or(1, "nan", 0.0)?);
            let options = call.optional(2, "posinf")?.into_iter().fold(options, NanToNumOptions::posinf);
            x()?.nan_to_num_with(call.optional(3, "neginf")?.into_iter().fold(options, NanToNumOptions::neginf))?
        }
        "isclose" => x()?.isclose_with(
            &call.tensor(1, "other")?,
            CloseOptions::new().rtol(call.or(2, "rtol", 1e-5)?).atol(call.or(3, "atol", 1e-8)?),
        )?,
        _ => return Ok(None),
    }])
}
