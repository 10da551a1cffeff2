//! Elementwise ops and their in-place twins.

use rushlight::Scalar;
use rushlight::prelude::*;

use super::{Call, Value, all, unknown};
use crate::call::{Either, either};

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
                return all([either!(scaled(call)?, |other| x()?.$method(other)?)]);
            })*
        };
    }
    // A layer's flag for working in place names another op here.
    if call.keyword("inplace", false)? {
        return Err(unknown("option", "inplace"));
    }
    by_name!(
        neg neg_ abs abs_ sign sign_ floor floor_ ceil ceil_ trunc trunc_ square square_ sqrt sqrt_ rsqrt rsqrt_
        reciprocal reciprocal_ exp exp_ expm1 expm1_ log log_ log2 log2_ log1p log1p_ sin sin_ cos cos_ tanh tanh_ erf erf_
        relu relu_ sigmoid sigmoid_ silu silu_ gelu_ isnan isinf isfinite logical_not logical_not_ zero_ tan tan_ asin asin_
        acos acos_ atan atan_ sinh sinh_ cosh cosh_ log10 log10_ exp2 exp2_ erfinv erfinv_ ndtr logsigmoid mish mish_
        relu6 relu6_ hardsigmoid hardsigmoid_ hardswish hardswish_ nan_to_num_ asinh asinh_ acosh acosh_ atanh atanh_
        erfc erfc_ lgamma lgamma_ digamma digamma_ bitwise_not bitwise_not_ selu selu_ softsign tanhshrink: ()
    );
    by_name!(logical_and logical_and_ logical_or logical_or_ logical_xor logical_xor_ atan2 atan2_ logaddexp: (&call.tensor(1, "other")?));
    by_name!(celu celu_: (call.or(1, "alpha", 1.0)?));
    by_name!(hardshrink softshrink: (call.or(1, "lambd", 0.5)?));
    by_name!(threshold threshold_: (call.get(1, "threshold")?, call.get(2, "value")?));
    by_name!(fill_: (call.get::<Scalar>(1, "value")?));
    by_name!(leaky_relu leaky_relu_: (call.or(1, "negative_slope", 0.01)?));
    by_name!(elu elu_: (call.or(1, "alpha", 1.0)?));
    by_name!(hardtanh hardtanh_: (call.or(1, "min_val", -1.0)?, call.or(2, "max_val", 1.0)?));
    by_name!(prelu: (&call.tensor(1, "weight")?));
    with_operand!(remainder remainder_ fmod fmod_ floor_divide floor_divide_);
    with_operand!(add add_ sub sub_ mul mul_ pow pow_ maximum minimum eq eq_ ne ne_ lt lt_ le le_ gt gt_ ge ge_ copy_);
    with_operand!(bitwise_and bitwise_and_ bitwise_or bitwise_or_ bitwise_xor bitwise_xor_ bitwise_left_shift);
    with_operand!(bitwise_left_shift_ bitwise_right_shift bitwise_right_shift_ hypot hypot_ xlogy xlogy_ copysign copysign_);
    with_operand!(maximum_ minimum_ clamp_min clamp_min_ clamp_max clamp_max_);

    let conversions = {
        use DType::*;
        [
            ("float", F32),
            ("half", F16),
            ("bfloat16", BF16),
            ("long", I64),
            ("int", I32),
            ("char", I8),
            ("byte", U8),
            ("bool", Bool),
        ]
    };
    if let Some(&(_, dtype)) = conversions.iter().find(|(name, _)| *name == call.op) {
        return all([x()?.to_dtype(dtype)?]);
    }
    all([match call.op {
        "rsub" => {
            let x = call.optional::<Scalar>(usize::MAX, "alpha")?.map_or_else(x, |alpha| x()? * alpha)?;
            either!(call.get(1, "other")?, |other| x.rsub(other)?)
        }
        "div" | "div_" | "true_divide" => {
            let modes = [("", None), ("trunc", Some(Rounding::Trunc)), ("floor", Some(Rounding::Floor))];
            either!(call.get(1, "other")?, |other| match (
                call.choice(usize::MAX, "rounding_mode", &modes)?,
                call.op == "div_"
            ) {
                (None, false) => x()?.div(other)?,
                (None, true) => x()?.div_(other)?,
                (Some(rounding), false) => x()?.div_with(other, rounding)?,
                (Some(rounding), true) => x()?.copy_(x()?.copy()?.div_with(other, rounding))?,
            })
        }
        "round" => call.optional(1, "decimals")?.map_or_else(|| x()?.round(), |decimals| x()?.round_with(decimals))?,
        "round_" => x()?.round_()?,
        "logit" => call.optional(1, "eps")?.map_or_else(|| x()?.logit(), |eps| x()?.logit_with(eps))?,
        "logit_" => x()?.logit_()?,
        "softplus" => match (call.or(1, "beta", 1.0)?, call.or(2, "threshold", 20.0)?) {
            (1.0, 20.0) => x()?.softplus()?,
            (beta, threshold) => x()?.softplus_with(SoftplusOptions::new().beta(beta).threshold(threshold))?,
        },
        "rrelu" if !call.or(3, "training", false)? => {
            x()?.leaky_relu((call.or(1, "lower", 1.0 / 8.0)? + call.or(2, "upper", 1.0 / 3.0)?) / 2.0)?
        }
        "masked_fill" => either!(call.get(2, "value")?, |value| x()?.masked_fill(&call.tensor(1, "mask")?, value)?),
        "masked_fill_" => either!(call.get(2, "value")?, |value| x()?.masked_fill_(&call.tensor(1, "mask")?, value)?),
        "to" => x()?.to_dtype(call.get(1, "dtype")?)?,
        "gelu" => match call.keyword("approximate", String::from("none"))?.as_str() {
            "none" => x()?.gelu()?,
            "tanh" => x()?.gelu_tanh()?,
            other => return Err(unknown("approximation", other)),
        },
        "clamp" | "clamp_" => match (call.optional(1, "min")?, call.optional(2, "max")?, call.op == "clamp") {
            (Some(min), Some(max), true) => either!(min, |min| either!(max, |max| x()?.clamp(min, max)?)),
            (Some(min), Some(max), false) => either!(min, |min| either!(max, |max| x()?.clamp_(min, max)?)),
            (Some(min), None, true) => either!(min, |min| x()?.clamp_min(min)?),
            (Some(min), None, false) => either!(min, |min| x()?.clamp_min_(min)?),
            (None, Some(max), true) => either!(max, |max| x()?.clamp_max(max)?),
            (None, Some(max), false) => either!(max, |max| x()?.clamp_max_(max)?),
            (None, None, _) => return Err(Error::other("clamp needs a bound")),
        },
        "where" => either!(call.get(1, "input")?, |a| either!(call.get(2, "other")?, |b| x()?.choose(a, b)?)),
        "lerp" => either!(call.get(2, "weight")?, |weight| x()?.lerp(&call.tensor(1, "end")?, weight)?),
        "lerp_" => either!(call.get(2, "weight")?, |weight| x()?.lerp_(&call.tensor(1, "end")?, weight)?),
        "nan_to_num" => {
            let options = NanToNumOptions::new().nan(call.or(1, "nan", 0.0)?);
            let options = call.optional(2, "posinf")?.into_iter().fold(options, NanToNumOptions::posinf);
            x()?.nan_to_num_with(call.optional(3, "neginf")?.into_iter().fold(options, NanToNumOptions::neginf))?
        }
        "isclose" => x()?.isclose_with(
            &call.tensor(1, "other")?,
            CloseOptions::new().rtol(call.or(2, "rtol", 1e-5)?).atol(call.or(3, "atol", 1e-8)?).equal_nan(call.or(
                4,
                "equal_nan",
                false,
            )?),
        )?,
        _ => return Ok(None),
    }])
}

/// The second operand, times the `alpha` of a sum or a difference.
fn scaled(call: &Call<'_>) -> Result<Either> {
    let name = call.op.trim_end_matches('_');
    let other = match name {
        "clamp_min" | "clamp_max" => &name["clamp_".len()..],
        "pow" => "exponent",
        _ => "other",
    };
    match matches!(name, "add" | "sub").then(|| call.optional::<Scalar>(usize::MAX, "alpha")).transpose()?.flatten() {
        Some(alpha) => Ok(Either::Tensor((call.tensor_or_number(1, other)? * alpha)?)),
        None => call.get(1, other),
    }
}
