//! ONNX's own attention, and rotary embeddings.

use rushlight::{AttentionOptions, DType, PadMode, Result, Tensor};

use super::reduce::widened;
use super::{Call, Op};

pub(super) const OPS: &[Op] = &[
    Op::tensors("Attention", attention).attributes(
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap softmax_precision left_window_size right_window_size",
    ),
    Op::tensor("RotaryEmbedding", rotary).attributes("interleaved num_heads rotary_embedding_dim"),
];

const HIDDEN: f64 = f64::NEG_INFINITY;

/// `[batch, heads, length, width]`, from that or from `[batch, length, heads * width]`.
fn by_heads(call: &Call<'_>, x: Tensor, heads: &str) -> Result<Tensor> {
    let &[batch, length, width] = x.shape() else { return x.dims::<4>().map(|_| x.clone()) };
    let heads = call.count(heads, None)?;
    x.reshape([batch, length, heads, width / heads])?.transpose(1, 2)
}

/// The inverse of `by_heads`.
fn like_input(call: &Call<'_>, x: Tensor) -> Result<Tensor> {
    if call.array(0)?.rank() == 3 { x.transpose(1, 2)?.flatten(2, 3) } else { Ok(x) }
}

fn attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let queries = by_heads(call, call.tensor(0)?, "q_num_heads")?;
    let cached = |new, past| {
        let new = by_heads(call, call.tensor_like(new, &queries)?, "kv_num_heads")?;
        call.optional_like(past, &new)?.map_or(Ok(new.clone()), |past| Tensor::cat([&past, &new], 2))
    };
    let (keys, values) = (cached(1, 4)?, cached(2, 5)?);
    let ([_, heads, count, width], [_, key_heads, total, _]) = (queries.dims()?, keys.dims()?);
    let past = call.optional_tensor(4)?.map_or(Ok(0), |past| past.size(2))?;
    let (scale, cap) = (call.float("scale", (width as f64).sqrt().recip()), call.float("softcap", 0.0));

    if cap == 0.0 && !call.wants(3) {
        let is_built_in = call.flag("is_causal") && !call.has(6) && (past == 0 || past + count == total);
        let mut options =
            AttentionOptions::new().scale(scale).grouped(true).causal(is_built_in).align_to_last_key(past > 0);
        if let Some(mask) = mask(call, count, total, past, call.flag("is_causal") && !is_built_in)? {
            options = options.mask(&mask);
        }
        return Ok(vec![
            like_input(call, queries.scaled_dot_product_attention_with(&keys, &values, options)?)?,
            keys,
            values,
        ]);
    }
    ensure!(key_heads > 0 && heads.is_multiple_of(key_heads), "{heads} heads can't be grouped over {key_heads}");
    let for_each_head = |x: &Tensor| widened(x)?.repeat_interleave(heads / key_heads, 1);
    let raw = (widened(&queries)?.matmul(&for_each_head(&keys)?.transpose(2, 3)?)? * scale)?;
    let capped = if cap == 0.0 { raw.clone() } else { ((&raw / cap)?.tanh()? * cap)? };
    let masked =
        mask(call, count, total, past, call.flag("is_causal"))?.map_or(Ok(capped.clone()), |mask| &capped + mask)?;
    let sees_nothing = masked.eq(HIDDEN)?.all(rushlight::keepdim(-1))?;
    let weights = masked.masked_fill(&sees_nothing, 0.0)?.softmax(-1)?.masked_fill(&sees_nothing, 0.0)?;
    let result = like_input(call, weights.matmul(&for_each_head(&values)?)?.to_dtype(queries.dtype())?)?;
    let shown =
        [raw, capped, masked, weights][call.int("qk_matmul_output_mode", 0) as usize].to_dtype(queries.dtype())?;
    Ok(vec![result, keys, values, shown])
}

/// What is added to the scores of `count` queries over `total` keys, of which `past` came before them.
fn mask(call: &Call<'_>, count: usize, total: usize, past: usize, is_causal: bool) -> Result<Option<Tensor>> {
    let device = call.device()?;
    let mut mask = None;
    if let Some(given) = call.optional_tensor(3)? {
        let added = if given.dtype() == DType::Bool { given.choose(0.0, HIDDEN)? } else { widened(&given)? };
        let missing = total.saturating_sub(given.size(-1)?);
        mask = Some(if missing == 0 { added } else { added.pad([0, missing], PadMode::Constant(HIDDEN))? });
    }
    let (key, mut query) =
        (Tensor::arange(0..total, device)?, Tensor::arange(past..past + count, device)?.unsqueeze(1)?);
    let mut conditions = Vec::new();
    if let Some(lengths) = call.optional_tensor(6)? {
        let lengths = lengths.to_dtype(DType::I32)?.reshape([-1, 1, 1, 1])?;
        query = (query + (&lengths - count))?;
        conditions.push(key.lt(lengths)?);
    }
    let right = if is_causal { 0 } else { call.int("right_window_size", -1) };
    for (distance, reach) in [((&key - &query)?, right), ((&query - &key)?, call.int("left_window_size", -1))] {
        conditions.extend((reach >= 0).then(|| distance.le(reach)).transpose()?);
    }
    for sees in conditions {
        mask = Some(mask.map_or_else(|| sees.choose(0.0, HIDDEN), |mask| sees.choose(mask, HIDDEN))?);
    }
    Ok(mask)
}

fn rotary(call: &Call<'_>) -> Result<Tensor> {
    let x = by_heads(call, call.tensor(0)?, "num_heads")?;
    let table = |input| {
        let table = call.tensor(input)?;
        widened(&call.optional_tensor(3)?.map_or(Ok(table.clone()), |positions| table.index([&positions]))?)?
            .unsqueeze(1)
    };
    let (cos, sin, width) = (table(1)?, table(2)?, x.size(3)?);
    let turned = if call.flag("rotary_embedding_dim") { call.count("rotary_embedding_dim", None)? } else { width };
    let (shape, pair) = if call.flag("interleaved") { ([turned / 2, 2], 4) } else { ([2, turned / 2], 3) };
    let pairs = x.narrow(3, 0, turned)?.unflatten(3, shape)?;
    let (real, imaginary) = (pairs.select(pair, 0)?, pairs.select(pair, 1)?);
    let pairs = Tensor::stack([(&real * &cos)? - &imaginary * &sin, (&real * &sin)? + &imaginary * &cos], pair)?;
    like_input(call, Tensor::cat([pairs.flatten(3, 4)?.to_dtype(x.dtype()), x.narrow(3, turned, width - turned)], 3)?)
}
