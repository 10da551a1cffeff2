//! The jobs that are timed, each at a small size and at one that fills a large GPU.

use rushlight::DType::{BF16, F16, F32};
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::measure::Amount::{Bytes, Flops};
use crate::measure::Contest;

pub type Maker = fn(&Device, bool) -> Result<Contest>;

pub const ALL: &[(&str, Maker)] = &[
    ("matmul", |device, large| matmul(device, large, F32, [false, false])),
    ("matmul_nt", |device, large| matmul(device, large, F32, [false, true])),
    ("matmul_tn", |device, large| matmul(device, large, F32, [true, false])),
    ("matmul_f16", |device, large| matmul(device, large, F16, [false, false])),
    ("matmul_bf16", |device, large| matmul(device, large, BF16, [false, false])),
    ("matvec", matvec),
    ("matvec_q4_0", |device, large| quantized(device, large, BlockType::Q4_0, false)),
    ("matvec_q8_0", |device, large| quantized(device, large, BlockType::Q8_0, false)),
    ("matmul_q4_0", |device, large| quantized(device, large, BlockType::Q4_0, true)),
    ("conv_forward", |device, large| conv(device, large, F32, false, None)),
    ("conv_input_gradient", |device, large| conv(device, large, F32, false, Some(0))),
    ("conv_weight_gradient", |device, large| conv(device, large, F32, false, Some(1))),
    ("conv_depthwise", |device, large| conv(device, large, F32, true, None)),
    ("conv_forward_f16", |device, large| conv(device, large, F16, false, None)),
    ("conv_input_gradient_f16", |device, large| conv(device, large, F16, false, Some(0))),
    ("conv_weight_gradient_f16", |device, large| conv(device, large, F16, false, Some(1))),
    ("interpolate_forward", |device, large| interpolate(device, large, false)),
    ("interpolate_backward", |device, large| interpolate(device, large, true)),
    ("sum_rows", |device, large| reduction(device, large, 1, |x| x.sum(1))),
    ("sum_columns", |device, large| reduction(device, large, 1, |x| x.sum(0))),
    ("sum_all", |device, large| reduction(device, large, 1, |x| x.sum(..))),
    ("softmax", |device, large| reduction(device, large, 2, |x| x.softmax(1))),
    ("cross_entropy", |device, large| {
        reduction(device, large, 1, |x| x.cross_entropy(&Tensor::zeros([x.shape()[0]], (x.device(), DType::I32))?))
    }),
    ("cumsum", |device, large| reduction(device, large, 2, |x| x.cumsum(1))),
    ("topk", |device, large| ordering(device, large, Some(40))),
    ("sort", |device, large| ordering(device, large, None)),
    ("attention_forward", |device, large| attention(device, large, F32, false)),
    ("attention_backward", |device, large| attention(device, large, F32, true)),
    ("attention_forward_f16", |device, large| attention(device, large, F16, false)),
    ("attention_backward_f16", |device, large| attention(device, large, F16, true)),
    ("attention_decoding", decoding),
    ("chain", chain),
    ("chain_of_rows", chain_of_rows),
];

fn uniform(shape: impl AsRef<[usize]>, device: &Device) -> Result<Tensor> {
    (Tensor::rand(shape, device)? * 2.0)? - 1.0
}

/// Those of `kind` that the device has, without cooperative ones if they would be the workgroup tiles again.
fn variants_for(dtype: DType, kind: &[Variant], device: &Device) -> Result<Vec<Variant>> {
    let (x, mut variants) = (Tensor::zeros([8, 8], (device, dtype))?, device.variants(kind));
    let (_, profile) = device.profile(|| with_variants(&[Variant::MatmulCooperative], || x.matmul(&x)))?;
    if profile.kernels().iter().all(|kernel| kernel.name != "contract_cooperative") {
        variants.retain(|variant| ![Variant::MatmulCooperative, Variant::AttentionCooperative].contains(variant));
    }
    Ok(variants)
}

/// A kernel of its own, since fused ops round each result, and that is work too.
pub fn arithmetic(device: &Device, large: bool) -> Result<Contest> {
    const TURNS: usize = 256;
    const LINKS: usize = 4 * 8;
    let factors = uniform([if large { 1 << 22 } else { 1 << 15 }], device)?;
    let kernel = rushlight::Kernel::new("arithmetic", include_str!("arithmetic.wgsl"))?;
    Contest::of_variants(String::new(), Flops(2 * LINKS * TURNS * factors.numel()), vec![], move || {
        let call = kernel.call().scalar(TURNS).input(&factors).output_uninit(factors.shape(), &factors);
        call.run([factors.numel() / (4 * 64)]).map(|[sums]| vec![sums])
    })
}

pub fn copy(device: &Device, large: bool) -> Result<Contest> {
    let x = uniform([if large { 1 << 26 } else { 1 << 22 }], device)?;
    Contest::of_variants(String::new(), Bytes(8 * x.numel()), device.variants(Variant::ELEMENTWISE), move || {
        Ok(vec![x.neg()?])
    })
}

fn matmul(device: &Device, large: bool, dtype: DType, transposed: [bool; 2]) -> Result<Contest> {
    let side: usize = if large { 4096 } else { 512 };
    let operand = |transposed| {
        let x = uniform([side, side], device)?.to_dtype(dtype)?;
        if transposed { x.t() } else { Ok(x) }
    };
    let (a, b) = (operand(transposed[0])?, operand(transposed[1])?);
    let variants = variants_for(dtype, Variant::MATMUL, device)?;
    Contest::of_variants(format!("{side}³, {dtype}"), Flops(2 * side.pow(3)), variants, move || {
        Ok(vec![a.matmul(&b)?])
    })
}

fn matvec(device: &Device, large: bool) -> Result<Contest> {
    let [k, n] = if large { [8192, 8192] } else { [768, 3072] };
    let (a, b) = (uniform([1, k], device)?, uniform([k, n], device)?);
    let mut variants = device.variants(Variant::MATMUL);
    variants.retain(|&variant| variant != Variant::MatmulCooperative);
    Contest::of_variants(format!("[1, {k}] x [{k}, {n}]"), Bytes(4 * k * n), variants, move || Ok(vec![a.matmul(&b)?]))
}

/// A quantized matrix times one vector, or times as many as a prompt has.
fn quantized(device: &Device, large: bool, block: BlockType, is_prompt: bool) -> Result<Contest> {
    let [k, n, prompt] = if large { [8192, 8192, 512] } else { [768, 3072, 32] };
    let m = if is_prompt { prompt } else { 1 };
    let (x, weight) = (uniform([m, k], device)?, Quantized::new(&uniform([n, k], device)?, block)?);
    let mut variants = device.variants(Variant::MATMUL);
    variants.retain(|&variant| variant != Variant::MatmulCooperative);
    let amount = if is_prompt { Flops(2 * m * k * n) } else { Bytes(weight.bytes()) };
    let work = move || Ok(vec![weight.linear(&x)?]);
    Contest::of_variants(format!("[{m}, {k}] x [{k}, {n}] in {block}"), amount, variants, work)
}

/// A 3x3 convolution, or the gradient of its input (0) or its weight (1).
fn conv(device: &Device, large: bool, dtype: DType, depthwise: bool, gradient: Option<usize>) -> Result<Contest> {
    let [batch, inputs, outputs, side] = if large { [64, 128, 128, 56] } else { [64, 16, 32, 14] };
    let (inputs, groups) = if depthwise { (outputs, outputs) } else { (inputs, 1) };
    let leaf = |shape: [usize; 4]| uniform(shape, device)?.to_dtype(dtype)?.requires_grad_(gradient.is_some());
    let operands = [leaf([batch, inputs, side, side])?, leaf([outputs, inputs / groups, 3, 3])?];
    let upstream = uniform([batch, outputs, side, side], device)?.to_dtype(dtype)?;
    let amount = if depthwise { Bytes(8 * upstream.numel()) } else { Flops(2 * 9 * inputs * upstream.numel()) };
    let shapes = format!("{:?} by {:?}, {dtype}", operands[0].shape(), operands[1].shape());
    let mut variants = device.variants(Variant::CONV);
    variants.retain(|&variant| depthwise || variant != Variant::ConvDepthwise);
    let work = move || {
        let y = operands[0].conv2d_with(&operands[1], None, ConvOptions::new().padding(1).groups(groups))?;
        gradient.map_or(Ok(vec![y.clone()]), |of| {
            grad_with(&y, [&operands[of]], BackwardOptions::new().gradient(&upstream))
        })
    };
    let contest = Contest::of_variants(shapes, amount, variants, work.clone())?;
    if depthwise || variants_for(dtype, &[Variant::MatmulCooperative], device)?.is_empty() {
        return Ok(contest);
    }
    let on_matrices = [Variant::ConvWorkgroupTiled, Variant::MatmulCooperative];
    Ok(contest.with("MatmulCooperative".into(), move || with_variants(&on_matrices, &work)))
}

fn interpolate(device: &Device, large: bool, backward: bool) -> Result<Contest> {
    let [batch, side] = if large { [16, 512] } else { [8, 128] };
    let x = uniform([batch, 3, side, side], device)?.requires_grad_(backward)?;
    let upstream = uniform([batch, 3, 2 * side, 2 * side], device)?;
    let (shapes, amount) =
        (format!("bilinear, {:?} to twice the size", x.shape()), Bytes(4 * (x.numel() + upstream.numel())));
    Contest::of_variants(shapes, amount, device.variants(Variant::RESAMPLE), move || {
        let y = x.interpolate(Resize::to([2 * side, 2 * side]).bilinear())?;
        if backward { grad_with(&y, &x, BackwardOptions::new().gradient(&upstream)) } else { Ok(vec![y]) }
    })
}

fn matrix(device: &Device, large: bool) -> Result<Tensor> {
    uniform(if large { [16384, 4096] } else { [1024, 1024] }, device)
}

/// `op` must move its operand's bytes this many `times`.
fn reduction(device: &Device, large: bool, times: usize, op: fn(&Tensor) -> Result<Tensor>) -> Result<Contest> {
    let x = matrix(device, large)?;
    let (shapes, amount) = (format!("{:?}", x.shape()), Bytes(4 * times * x.numel()));
    Contest::of_variants(shapes, amount, device.variants(Variant::REDUCE), move || Ok(vec![op(&x)?]))
}

/// The `k` largest of each row, or the order of all.
fn ordering(device: &Device, large: bool, k: Option<usize>) -> Result<Contest> {
    let x = uniform([if large { 256 } else { 4 }, 50_257], device)?;
    let variants = if k.is_none() { vec![Variant::ReduceSerial, Variant::ReduceTree] } else { vec![] };
    Contest::of_variants(format!("{:?}", x.shape()), Bytes(4 * x.numel()), variants, move || {
        Ok(vec![k.map_or_else(|| x.argsort(1), |k| Ok(x.topk(k, 1)?.1))?])
    })
}

/// Without a mask. The backward contest includes the forward pass: six products in all, not counting any done twice.
fn attention(device: &Device, large: bool, dtype: DType, backward: bool) -> Result<Contest> {
    let shape = if large { [4, 16, 2048, 64] } else { [2, 4, 256, 32] };
    let leaf = || uniform(shape, device)?.to_dtype(dtype)?.requires_grad_(backward);
    let (q, k, v, upstream) = (leaf()?, leaf()?, leaf()?, leaf()?.detach());
    let amount = Flops(if backward { 12 } else { 4 } * q.numel() * shape[2]);
    let shapes = format!("{shape:?}, {dtype}{}", if backward { ", with the forward pass" } else { "" });
    Contest::of_variants(shapes, amount, variants_for(dtype, Variant::ATTENTION, device)?, move || {
        let y = q.scaled_dot_product_attention(&k, &v)?;
        if backward { grad_with(&y, [&q, &k, &v], BackwardOptions::new().gradient(&upstream)) } else { Ok(vec![y]) }
    })
}

/// One query for each of 32 heads, over a cache in `f16` with 8 heads of keys.
fn decoding(device: &Device, large: bool) -> Result<Contest> {
    let cache = [1, 8, if large { 32_768 } else { 1024 }, 64];
    let half = |shape: [usize; 4]| uniform(shape, device)?.to_dtype(F16);
    let (q, k, v) = (half([1, 32, 1, 64])?, half(cache)?, half(cache)?);
    let (amount, variants) = (Bytes(4 * k.numel()), variants_for(F32, Variant::ATTENTION, device)?);
    Contest::of_variants(format!("one query over {cache:?}, f16"), amount, variants, move || {
        Ok(vec![q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().grouped(true))?])
    })
}

fn chain(device: &Device, large: bool) -> Result<Contest> {
    let len = if large { 1 << 26 } else { 1 << 22 };
    let (a, b, c) = (uniform([len], device)?, uniform([len], device)?, uniform([len], device)?);
    Contest::of_modes(format!("tanh(a*b + c)*0.5 + relu(a), [{len}]"), Bytes(16 * len), move || {
        Ok(vec![((&a * &b + &c)?.tanh()? * 0.5 + a.relu()?)?])
    })
}

fn chain_of_rows(device: &Device, large: bool) -> Result<Contest> {
    let x = matrix(device, large)?;
    Contest::of_modes(format!("(x - mean) / sqrt(variance), {:?}", x.shape()), Bytes(8 * x.numel()), move || {
        let centred = (&x - x.mean(keepdim(1)))?;
        Ok(vec![(&centred / centred.square()?.mean(keepdim(1))?.sqrt())?])
    })
}
