//! The ops that `graph/patterns.rs` puts in place of what an exporter has spelled out. No file names them.

use rushlight::{AttentionOptions, Result, Tensor};

use super::product::matmul;
use super::{Call, Op};

pub(crate) static GELU: Op = Op::tensor("Gelu", |call| call.tensor(0)?.gelu());
pub(crate) static GELU_TANH: Op = Op::tensor("Gelu", |call| call.tensor(0)?.gelu_tanh());
pub(crate) static SILU: Op = Op::tensor("Swish", |call| call.tensor(0)?.silu());
pub(crate) static LAYER_NORM: Op = Op::tensor("LayerNormalization", |call| {
    norm(call, |x, width, epsilon| x.layer_norm_with([width], None, None, epsilon))
});
pub(crate) static RMS_NORM: Op =
    Op::tensor("RMSNormalization", |call| norm(call, |x, width, epsilon| x.rms_norm_with([width], None, epsilon)));
pub(crate) static ATTENTION: Op = Op::tensor("Attention", attention);

fn norm(call: &Call<'_>, apply: fn(&Tensor, usize, f64) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let axis = call.axis(-1, x.ndim())?;
    apply(&x.movedim(axis, -1)?, x.shape()[axis], call.float("epsilon", 0.0))?.movedim(-1, axis)
}

// The inputs of attention. The keys come transposed, and all but they, the queries and the values may be left out.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const QUERY_FACTOR: usize = 2;
const KEY_FACTOR: usize = 3;
const FACTOR: usize = 4;
const DIVISOR: usize = 5;
const VALUES: usize = 6;
const MASK: usize = 7;
/// Chooses between the next two, of which one hides a key and the other is left out, and stands for the scores.
const CONDITION: usize = 8;
const WHERE_TRUE: usize = 9;
const WHERE_FALSE: usize = 10;

fn attention(call: &Call<'_>) -> Result<Tensor> {
    // Only now are the shapes known. If they are not those of attention, the steps mean what they say.
    flash(call).or_else(|_| spelled_out(call))
}

fn chosen(call: &Call<'_>, scores: &Tensor) -> Result<Tensor> {
    let side = |input| Ok(call.optional_like(input, scores)?.unwrap_or_else(|| scores.clone()));
    call.tensor(CONDITION)?.choose(side(WHERE_TRUE), side(WHERE_FALSE))
}

fn flash(call: &Call<'_>) -> Result<Tensor> {
    let values = call.tensor(VALUES)?;
    let (queries, keys) = (call.tensor_like(QUERIES, &values)?, call.tensor_like(KEYS, &values)?);
    let rank = queries.ndim().max(keys.ndim());
    ensure!(call.axis(-1, rank)? + 1 == rank, "the softmax is not over the keys");
    let mut scale = 1.0;
    for input in [QUERY_FACTOR, KEY_FACTOR, FACTOR, DIVISOR].into_iter().filter(|&input| call.has(input)) {
        let factor = call.array(input)?;
        let number =
            factor.single().filter(|_| factor.rank() <= rank).ok_or_else(|| invalid!("a factor is not one number"))?;
        scale *= if input == DIVISOR { number.float().recip() } else { number.float() };
    }
    let mut mask = call.optional_tensor(MASK)?;
    if call.has(CONDITION) {
        mask = Some(chosen(call, &mask.map_or_else(|| Tensor::zeros([], values.device()), Ok)?)?);
    }
    let options = AttentionOptions::new().scale(scale);
    let options = if let Some(mask) = &mask { options.mask(mask) } else { options };
    queries.scaled_dot_product_attention_with(&keys.transpose(-1, -2)?, &values, options)
}

fn spelled_out(call: &Call<'_>) -> Result<Tensor> {
    let times = |x: Tensor, input| if call.has(input) { x * call.tensor(input) } else { Ok(x) };
    let mut scores =
        times(matmul(&times(call.tensor(QUERIES)?, QUERY_FACTOR)?, &times(call.tensor(KEYS)?, KEY_FACTOR)?)?, FACTOR)?;
    if call.has(DIVISOR) {
        scores = (scores / call.tensor(DIVISOR))?;
    }
    if call.has(MASK) {
        scores = (scores + call.tensor(MASK))?;
    }
    if call.has(CONDITION) {
        scores = chosen(call, &scores)?;
    }
    let axis = call.axis(-1, scores.ndim())? as isize;
    let weights = if call.flag("flattens") {
        scores.flatten(axis, -1)?.softmax(-1)?.reshape(scores.shape())?
    } else {
        scores.softmax(axis)?
    };
    matmul(
        &if call.flag("guarded") { weights.masked_fill(&weights.isnan()?, 0.0)? } else { weights },
        &call.tensor(VALUES)?,
    )
}
