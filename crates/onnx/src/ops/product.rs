//! Matrix products.

use rushlight::{DType, Result, Tensor};

use super::{Call, Op};

pub(super) const OPS: &[Op] = &[
    Op::tensor("MatMul", |call| matmul(&call.tensor(0)?, &call.tensor(1)?)),
    Op::tensor("Gemm", gemm).since(7).attributes("alpha beta transA transB"),
    Op::tensor("GroupedMatMul", grouped).attributes("transB"),
    Op::tensor("Einsum", einsum).attributes("equation"),
    Op::tensor("Det", |call| call.tensor(0)?.to_dtype(DType::F32)?.det()?.to_dtype(call.array(0)?.element().dtype())),
    Op::tensor("FusedMatMul", |call| scaled_product(call, &call.tensor(0)?))
        .attributes("alpha transA transB transBatchA=0 transBatchB=0")
        .microsoft(),
];

/// In the dtype of `b`, which is usually a weight and would be the dearer one to convert.
pub(super) fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.dtype().is_float() && b.dtype().is_float() { a.to_dtype(b.dtype())?.matmul(b) } else { a.matmul(b) }
}

fn scaled(x: Tensor, factor: f64) -> Result<Tensor> {
    match factor {
        1.0 => Ok(x),
        _ if !x.dtype().is_float() && factor.fract() == 0.0 => x.mul(factor as i64),
        _ => x * factor,
    }
}

fn scaled_product(call: &Call<'_>, a: &Tensor) -> Result<Tensor> {
    let turned = |x: &Tensor, name| if call.flag(name) && x.ndim() > 1 { x.transpose(-1, -2) } else { Ok(x.clone()) };
    scaled(matmul(&turned(a, "transA")?, &turned(&call.tensor(1)?, "transB")?)?, call.float("alpha", 1.0))
}

pub(super) fn gemm(call: &Call<'_>) -> Result<Tensor> {
    let (a, beta) = (call.tensor(0)?, call.float("beta", 1.0));
    let mut result = scaled_product(call, &a)?;
    if call.has(2) && beta != 0.0 {
        result = (result + scaled(call.tensor(2)?, beta))?;
    }
    if a.dtype().is_float() { Ok(result) } else { result.to_dtype(a.dtype()) }
}

fn grouped(call: &Call<'_>) -> Result<Tensor> {
    let (x, mut weights, chosen) = (call.tensor(0)?, call.tensor(1)?, call.tensor(2)?);
    if call.flag("transB") {
        weights = weights.transpose(-1, -2)?;
    }
    let ([rows, depth], [groups, _, columns], [_, choices]) = (x.dims()?, weights.dims()?, chosen.dims()?);
    // A few rows take their own matrices. Many are multiplied by all of them, which then needs less memory.
    let result = if chosen.numel() <= groups {
        matmul(&x.reshape([rows, 1, 1, depth])?, &weights.index([&chosen])?)?.reshape([rows, choices, columns])?
    } else {
        matmul(&x, &weights)?.index([&chosen, &Tensor::arange(0..rows, x.device())?.unsqueeze(1)?])?
    };
    match call.optional_tensor(3)? {
        Some(bias) => result + bias.index([&chosen]),
        None => Ok(result),
    }
}

fn einsum(call: &Call<'_>) -> Result<Tensor> {
    let first = call.tensor(0)?;
    let operands = (0..call.step.inputs.len()).map(|input| call.tensor_like(input, &first));
    Tensor::einsum(call.text("equation", ""), operands)?.to_dtype(first.dtype())
}
