//! Normalisation.

use rushlight::{DType, NormOptions, PadMode, Result, Tensor, keepdim};

use super::call::axes;
use super::convolution::per_channel;
use super::reduce::widened;
use super::{Call, Op};

pub(super) const OPS: &[Op] = &[
    Op::tensors("BatchNormalization", batch).since(7).attributes("epsilon momentum spatial=1 training_mode"),
    Op::tensor("InstanceNormalization", |call| by_groups(call, call.tensor(0)?.size(1)?)).attributes("epsilon"),
    Op::tensor("GroupNormalization", |call| by_groups(call, call.count("num_groups", None)?))
        .attributes("epsilon num_groups stash_type"),
    Op::tensors("LayerNormalization", layer).attributes("axis epsilon stash_type"),
    Op::tensor("RMSNormalization", root_mean_square).attributes("axis epsilon stash_type"),
    Op::tensor("SimplifiedLayerNormalization", root_mean_square).attributes("axis epsilon stash_type"),
    Op::tensor("MeanVarianceNormalization", mean_variance).attributes("axes epsilon"),
    Op::tensor("LpNormalization", length).attributes("axis p=1|2"),
    Op::tensor("LRN", local_response).attributes("alpha beta bias size"),
    Op::tensors("SkipLayerNormalization", |call| after_skip(call, true)).attributes("epsilon").microsoft(),
    Op::tensors("SkipSimplifiedLayerNormalization", |call| after_skip(call, false)).attributes("epsilon").microsoft(),
];

fn epsilon(call: &Call<'_>) -> f64 {
    call.float("epsilon", 1e-5)
}

fn batch(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let given = call.tensor(0)?;
    let x = if given.ndim() == 1 { given.unsqueeze(1)? } else { given.clone() };
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|input| widened(&call.tensor(input)?));
    let (scale, bias, mean, variance) = (scale?, bias?, mean?, variance?);
    let options = NormOptions::new().eps(epsilon(call));
    if !call.flag("training_mode") {
        let result = x.batch_norm_with(&scale, &bias, options.running(&mean, &variance).training(false))?;
        return Ok(vec![result.reshape(given.shape())?]);
    }
    let (others, kept): (Vec<usize>, f64) =
        ((0..x.ndim()).filter(|&dim| dim != 1).collect(), call.float("momentum", 0.9));
    let (result, seen) = (x.batch_norm_with(&scale, &bias, options.training(true))?, widened(&x.detach())?);
    Ok(vec![
        result.reshape(given.shape())?,
        seen.mean(&others)?.lerp(&mean, kept)?,
        seen.var_with(&others, 0)?.lerp(&variance, kept)?,
    ])
}

fn by_groups(call: &Call<'_>, groups: usize) -> Result<Tensor> {
    let x = call.tensor(0)?;
    // In opset 18, there is one scale for each group.
    let for_channels = |input| {
        let given = widened(&call.tensor(input)?)?;
        per_channel(&given.repeat_interleave(x.size(1)? / given.numel().max(1), 0)?, &x)
    };
    ((widened(&x)?.group_norm_with(groups, None, None, epsilon(call))? * for_channels(1))? + for_channels(2))?
        .to_dtype(x.dtype())
}

/// Scales and shifts a normalised `x`, and gives it the dtype of the input.
fn affine(call: &Call<'_>, mut x: Tensor, scale: usize, bias: Option<usize>) -> Result<Tensor> {
    x = (x * call.tensor(scale))?;
    if let Some(bias) = bias.filter(|&bias| call.has(bias)) {
        x = (x + call.tensor(bias))?;
    }
    x.to_dtype(call.array(scale)?.element().dtype())
}

fn layer(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = widened(&call.tensor(0)?)?;
    let axis = call.axis(-1, x.ndim())?;
    let mut results =
        vec![affine(call, x.layer_norm_with(&x.shape()[axis..], None, None, epsilon(call))?, 1, Some(2))?];
    if call.wants(1) || call.wants(2) {
        let dims: Vec<usize> = (axis..x.ndim()).collect();
        results.extend([x.mean(keepdim(&dims))?, (x.var_with(keepdim(&dims), 0)? + epsilon(call))?.rsqrt()?]);
    }
    Ok(results)
}

fn root_mean_square(call: &Call<'_>) -> Result<Tensor> {
    let x = widened(&call.tensor(0)?)?;
    affine(call, x.rms_norm_with(&x.shape()[call.axis(-1, x.ndim())?..], None, epsilon(call))?, 1, None)
}

fn after_skip(call: &Call<'_>, centres: bool) -> Result<Vec<Tensor>> {
    let mut sum = (call.tensor(0)? + call.tensor(1))?;
    if let Some(bias) = call.optional_tensor(if centres { 4 } else { 3 })? {
        sum = (sum + bias)?;
    }
    let (x, width, epsilon) = (widened(&sum)?, [sum.size(-1)?], call.float("epsilon", 1e-12));
    let (normal, mean) = if centres {
        (x.layer_norm_with(width, None, None, epsilon)?, x.mean(keepdim(-1))?)
    } else {
        (x.rms_norm_with(width, None, epsilon)?, x.narrow(-1, 0, 1)?.zeros_like()?)
    };
    let inverse = ((x - &mean)?.square()?.mean(keepdim(-1))? + epsilon)?.rsqrt()?;
    Ok(vec![affine(call, normal, 2, centres.then_some(3))?, mean, inverse, sum])
}

fn mean_variance(call: &Call<'_>) -> Result<Tensor> {
    let given = call.tensor(0)?;
    let (x, named) = (widened(&given)?, axes(call.step.list("axes").unwrap_or(&[0, 2, 3]), given.ndim())?);
    let named = if named.is_empty() { (0..x.ndim()).collect() } else { named };
    let spread = (x.std_with(keepdim(&named), 0)? + call.float("epsilon", 1e-9))?;
    ((&x - x.mean(keepdim(&named)))? / spread)?.to_dtype(given.dtype())
}

fn length(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let length = x.to_dtype(DType::F32)?.norm(call.int("p", 2) as f64, keepdim(call.axis(-1, x.ndim())?))?;
    (&x / length.eq(0.0)?.choose(1.0, &length))?.to_dtype(x.dtype())
}

fn local_response(call: &Call<'_>) -> Result<Tensor> {
    let (x, size) = (call.tensor(0)?, call.count("size", None)?);
    let squares = widened(&x)?.square()?.movedim(1, -1)?.pad([(size - 1) / 2, size / 2], PadMode::Constant(0.0))?;
    let means = squares.unfold(-1, size, 1)?.mean(-1)?.movedim(-1, 1)?;
    let damping = ((means * call.float("alpha", 1e-4))? + call.float("bias", 1.0))?.pow(-call.float("beta", 0.75))?;
    (&x * damping)?.to_dtype(x.dtype())
}
