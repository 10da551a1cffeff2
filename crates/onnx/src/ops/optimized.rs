//! What ONNX Runtime's optimiser and quantizer write in place of ordinary ops.

use rushlight::{DType, PadMode, Quantized, Result, Tensor, keepdim};

use super::pool::{average, spatial_axes};
use super::quantized::{along, centred, rounded};
use super::{Call, Op, convolution, product};

pub(super) const OPS: &[Op] = &[
    Op::tensor("FusedConv", fused_convolution)
        .attributes(
            "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| dilations group kernel_shape pads strides \
             activation=Relu|Sigmoid|Tanh|LeakyRelu|HardSigmoid|Clip activation_params",
        )
        .microsoft(),
    Op::tensor("FusedGemm", fused_product)
        .attributes("alpha beta transA transB activation=Relu|Sigmoid|Tanh|LeakyRelu|HardSigmoid activation_alpha activation_beta")
        .microsoft(),
    Op::tensor("MatMulNBits", block_product)
        .attributes("K N accuracy_level bits=4|8 block_size=32|64|128|256")
        .microsoft(),
    Op::tensor("QGemm", quantized_product).attributes("alpha transA transB").microsoft(),
    Op::tensor("QLinearAdd", |call| stored(call, real(call, 0)? + real(call, 3), 6)).microsoft(),
    Op::tensor("QLinearMul", |call| stored(call, real(call, 0)? * real(call, 3), 6)).microsoft(),
    Op::tensor("QLinearSigmoid", |call| stored(call, real(call, 0)?.sigmoid(), 3)).microsoft(),
    Op::tensor("QLinearLeakyRelu", |call| stored(call, real(call, 0)?.leaky_relu(call.float("alpha", 0.01)), 3))
        .attributes("alpha")
        .microsoft(),
    Op::tensor("QLinearSoftmax", quantized_softmax).attributes("axis opset").microsoft(),
    Op::tensor("QLinearConcat", quantized_concat).attributes("axis").microsoft(),
    Op::tensor("QLinearAveragePool", |call| stored(call, average(call, real(call, 0)?), 3))
        .attributes("auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| ceil_mode count_include_pad kernel_shape pads strides channels_last=0")
        .microsoft(),
    Op::tensor("QLinearGlobalAveragePool", |call| stored(call, real(call, 0)?.mean(keepdim(spatial_axes(call)?)), 3))
        .attributes("channels_last=0")
        .microsoft(),
];

fn activated(call: &Call<'_>, x: Tensor, parameters: &[f64]) -> Result<Tensor> {
    match (call.text("activation", ""), parameters) {
        ("", _) => Ok(x),
        ("Relu", _) => x.relu(),
        ("Sigmoid", _) => x.sigmoid(),
        ("Tanh", _) => x.tanh(),
        ("LeakyRelu", &[slope, ..]) => x.leaky_relu(slope),
        ("HardSigmoid", &[slope, offset]) => ((x * slope)? + offset)?.clamp(0.0, 1.0),
        ("Clip", &[least, most]) => x.clamp(least, most),
        (name, _) => Err(invalid!("{name} can't have the parameters {parameters:?}")),
    }
}

fn fused_convolution(call: &Call<'_>) -> Result<Tensor> {
    let mut result = convolution::conv(call)?;
    if call.has(3) {
        result = (result + call.tensor(3))?;
    }
    activated(call, result, call.floats("activation_params"))
}

fn fused_product(call: &Call<'_>) -> Result<Tensor> {
    let usual_slope = if call.text("activation", "") == "LeakyRelu" { 0.01 } else { 0.2 };
    let parameters = [call.float("activation_alpha", usual_slope), call.float("activation_beta", 0.5)];
    activated(call, product::gemm(call)?, &parameters)
}

/// Each of the `N` rows of the weights is padded to whole blocks, and each block has a scale and a zero point.
fn block_product(call: &Call<'_>) -> Result<Tensor> {
    ensure!(!call.has(4), "weights in another order than their blocks' (g_idx) are not supported");
    let (depth, rows, bits) = (call.count("K", None)?, call.count("N", None)?, call.count("bits", Some(4))?);
    let block_size = call.count("block_size", None)?;
    let (x, blocks) = (call.tensor(0)?, depth.div_ceil(block_size));
    ensure!(x.shape().last() == Some(&depth), "an input of shape {:?} doesn't fit K = {depth}", x.shape());
    let zero_points = match call.optional_tensor(3)? {
        None => Tensor::full([], f64::from(1 << (bits - 1)), x.device())?,
        Some(given) if given.dtype().is_float() || bits == 8 => given.reshape([rows, blocks])?,
        Some(packed) => {
            let pairs = packed.reshape([rows, blocks.div_ceil(2)])?.to_dtype(DType::I32)?;
            let high = (&pairs / 16.0)?.floor()?;
            Tensor::stack([(pairs - &high * 16.0)?, high], 2)?.flatten(1, 2)?.narrow(1, 0, blocks)?
        }
    };
    let levels = call.tensor(1)?.reshape([rows, blocks * block_size * bits / 8])?;
    let weight = Quantized::from_levels(&levels, bits, &call.tensor(2)?.reshape([rows, blocks])?, &zero_points)?;
    let result = weight.linear(&x.pad([0, blocks * block_size - depth], PadMode::default())?)?;
    call.optional_like(5, &result)?.map_or(Ok(result.clone()), |bias| result + bias)
}

/// The floats that an input stands for. Its scale and its zero point are the next two.
fn real(call: &Call<'_>, input: usize) -> Result<Tensor> {
    centred(call, [input, input + 2], 0)?.to_dtype(DType::F32)? * along(call, input + 1, 0)
}

/// `values` as integers, by the input `scale` and the zero point after it.
fn stored(call: &Call<'_>, values: Result<Tensor>, scale: usize) -> Result<Tensor> {
    let zero = call.has(scale + 1).then(|| along(call, scale + 1, 0)).transpose()?;
    let element = call.array(if zero.is_some() { scale + 1 } else { 0 })?.element();
    rounded(&(values? / along(call, scale, 0))?, zero, element)
}

fn quantized_product(call: &Call<'_>) -> Result<Tensor> {
    let turned = |input: usize, name: &str| {
        let matrix = call.tensor(input)?.to_dtype(DType::I32)?;
        let matrix = if call.flag(name) { matrix.t()? } else { matrix };
        if call.has(input + 2) { matrix - along(call, input + 2, 0) } else { Ok(matrix) }
    };
    let mut sums = turned(0, "transA")?.matmul(&turned(3, "transB")?)?;
    if call.has(6) {
        sums = (sums + call.tensor(6))?;
    }
    let values = sums.to_dtype(DType::F32)? * ((along(call, 1, 0)? * along(call, 4, 0))? * call.float("alpha", 1.0));
    if call.has(7) { stored(call, values, 7) } else { values }
}

fn quantized_softmax(call: &Call<'_>) -> Result<Tensor> {
    let x = real(call, 0)?;
    let axis = call.axis(-1, x.ndim())? as isize;
    if call.int("opset", 13) >= 13 {
        return stored(call, x.softmax(axis), 3);
    }
    stored(call, x.flatten(axis, -1)?.softmax(-1)?.reshape(x.shape()), 3)
}

fn quantized_concat(call: &Call<'_>) -> Result<Tensor> {
    let parts = (2..call.step.inputs.len()).step_by(3).map(|input| real(call, input));
    stored(call, Tensor::cat(parts, call.axis(0, call.array(2)?.rank())? as isize), 0)
}
