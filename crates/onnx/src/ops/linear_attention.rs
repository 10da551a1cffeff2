//! Attention as a recurrence: a matrix for each head decays, and takes in one key and value at each step.

use rushlight::{DType, Result, Tensor};

use super::{Call, Op};

pub(super) const OPS: &[Op] = &[Op::tensors("LinearAttention", linear_attention)
    .attributes("chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta v_num_heads")];

fn linear_attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let (query_heads, key_heads) = (call.count("q_num_heads", None)?, call.count("kv_num_heads", None)?);
    let heads = if call.flag("v_num_heads") { call.count("v_num_heads", None)? } else { key_heads };
    // Each is `[batch, steps, heads, width]`.
    let split = |input, heads: usize| {
        let x = call.tensor(input)?.to_dtype(DType::F32)?;
        x.unflatten(2, [heads, x.size(2)? / heads])
    };
    let (keys, values) = (split(1, key_heads)?.repeat_interleave(heads / key_heads, 2)?, split(2, heads)?);
    let ([batch, steps, _, key_width], [.., value_width]) = (keys.dims()?, values.dims::<4>()?);
    let (queries, served) =
        (split(0, query_heads)?.repeat_interleave((heads / query_heads).max(1), 2)?, (query_heads / heads).max(1));
    let scale =
        Some(call.float("scale", 0.0)).filter(|scale| *scale != 0.0).unwrap_or((key_width as f64).sqrt().recip());
    let queries = (queries.unflatten(2, [heads, served])? * scale)?;
    let rule = call.text("update_rule", "gated_delta");
    let decays = rule.starts_with("gated").then(|| split(4, heads)?.exp()).transpose()?;
    let rates = rule.ends_with("delta").then(|| call.tensor(5)?.to_dtype(DType::F32)?.unsqueeze(3)).transpose()?;

    let dtype = call.tensor(0)?.dtype();
    let first = call
        .optional_tensor(3)?
        .map_or_else(|| Tensor::zeros([batch, heads, key_width, value_width], (call.device()?, dtype)), Ok)?;
    let mut state = first.to_dtype(DType::F32)?;
    // Each list starts with no steps, so that an empty sequence has a shape.
    let mut results = vec![Tensor::zeros([batch, 0, heads, served, value_width], &state)?];
    let mut states = vec![Tensor::zeros([batch, 0, heads, key_width, value_width], &state)?];
    for step in 0..steps {
        let (key, mut update) = (keys.select(1, step)?.unsqueeze(3)?, values.select(1, step)?);
        if let Some(decays) = &decays {
            state = (state * decays.select(1, step)?.unsqueeze(3))?;
        }
        if let Some(rates) = &rates {
            update = ((update - (&state * &key)?.sum(2))? * rates.select(1, step))?;
        }
        state = (state + key * update.unsqueeze(2))?;
        results.push((queries.select(1, step)?.unsqueeze(4)? * state.unsqueeze(2))?.sum(3)?.unsqueeze(1)?);
        states.extend(call.wants(2).then(|| state.unsqueeze(1)).transpose()?);
    }
    let result = Tensor::cat(results, 1)?.flatten(2, 4)?.to_dtype(dtype)?;
    Ok(vec![result, state.to_dtype(first.dtype())?, Tensor::cat(states, 1)?.to_dtype(first.dtype())?])
}
