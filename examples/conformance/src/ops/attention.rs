//! Attention, and rotary embedding.

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    all([match call.op {
        "scaled_dot_product_attention" => x()?.scaled_dot_product_attention_with(
            &call.tensor(1, "key")?,
            &call.tensor(2, "value")?,
            attention(call)?,
        )?,
        "rotary_embedding" => {
            let options = call.set(RotaryOptions::new(), 2, "base", RotaryOptions::base)?;
            let options = call.set(options, 3, "width", RotaryOptions::width)?;
            x()?.rotary_embedding_with(
                call.tensor(1, "positions")?,
                options.interleaved(call.or(4, "interleaved", false)?),
            )?
        }
        _ => return Ok(None),
    }])
}

fn attention(call: &Call<'_>) -> Result<AttentionOptions> {
    if call.or(4, "dropout_p", 0.0)? != 0.0 {
        return Err(unknown("random option", "dropout_p"));
    }
    let options =
        AttentionOptions::new().causal(call.or(5, "is_causal", false)?).grouped(call.keyword("enable_gqa", false)?);
    let options = options.align_to_last_key(call.keyword("lower_right", false)?);
    let options = call.set(options, usize::MAX, "window", AttentionOptions::window)?;
    let options = call.set(options, 3, "attn_mask", |options, mask| options.mask(&mask))?;
    call.set(options, 6, "scale", AttentionOptions::scale)
}
