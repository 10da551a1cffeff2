//! A GGUF file as a model: llama.cpp's keys and names, in Hugging Face's terms.

mod format;

use std::path::Path;

use rushlight::{DType, Result};

pub(crate) use self::format::{Gguf, Kind, Value};
use super::weights::Weights;
use super::{Contents, fault, vocabulary};
use crate::network::{Config, Family, Rotary, Scaling};

/// Llama 3's rotary scaling, as a divisor for each frequency.
pub(super) const ROTARY_FACTORS: &str = "rope_freqs.weight";

const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// What a GGUF file calls a tensor.
pub(super) fn own_name(name: &str) -> String {
    NAMES.iter().fold(name.to_owned(), |name, (theirs, own)| name.replacen(theirs, own, 1))
}

pub(super) fn open(path: &Path) -> Result<Contents> {
    let file = Gguf::open(path)?;
    if file.values.get("split.count").and_then(Value::int).is_some_and(|count| count > 1) {
        return Err(fault(path, "it is one of several parts: join them with llama-gguf-split --merge"));
    }
    let config = config(&file)?;
    let text = vocabulary::text(&file).map_err(|reason| fault(path, reason))?;
    let interleaved_width = (config.family == Family::Llama).then_some(config.head_width);
    Ok(Contents { config, text, weights: Weights::of_gguf(file, interleaved_width) })
}

fn config(file: &Gguf) -> Result<Config> {
    let (architecture, fault) =
        (file.text("general.architecture").unwrap_or_default(), |reason: String| fault(&file.path, reason));
    let family = Family::named(architecture).map_err(fault)?;
    let value = |key: &str| file.values.get(&format!("{architecture}.{key}"));
    let number = |key: &str| value(key).and_then(Value::float);
    let size = |key: &str, default: Option<usize>| {
        let given = value(key).map_or(default, |value| value.int()?.try_into().ok());
        given
            .filter(|&size| size > 0)
            .ok_or_else(|| fault(format!("its {architecture}.{key} is missing, or is not a count above 0")))
    };
    let (width, heads, context) =
        (size("embedding_length", None)?, size("attention.head_count", None)?, size("context_length", None)?);
    let head_width = size("attention.key_length", Some(width / heads))?;
    if number("expert_count").is_some_and(|count| count > 0.0)
        || size("rope.dimension_count", Some(head_width))? != head_width
    {
        return Err(fault("it has experts, or rotates only a part of each head, which is not supported".into()));
    }

    let factor =
        number("rope.scaling.factor").or(number("rope.scale_linear")).filter(|factor| *factor != 0.0).unwrap_or(1.0);
    let scaling = match (
        file.tensors.get(ROTARY_FACTORS),
        value("rope.scaling.type").and_then(Value::text).unwrap_or("linear"),
    ) {
        (Some(entry), _) if entry.kind == Kind::Plain(DType::F32) && entry.shape == [head_width / 2] => {
            let bytes = file.read(entry, 0, 4 * entry.shape[0])?;
            Scaling::Divisors(bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect())
        }
        (Some(_), _) => return Err(fault(format!("its {ROTARY_FACTORS} should be {} floats", head_width / 2))),
        (None, "none") => Scaling::None,
        (None, "linear") => Scaling::Linear(factor),
        (None, "yarn") => {
            let original = number("rope.scaling.original_context_length").unwrap_or(context as f64);
            Scaling::Yarn { factor, turns: [1.0, 32.0], original, amplitude: None }
        }
        (None, other) => {
            return Err(fault(format!("its rotary scaling is {other:?}, and only linear and yarn are supported")));
        }
    };
    let table =
        file.tensors.get("token_embd.weight").ok_or_else(|| fault("it has no tensor \"token_embd.weight\"".into()))?;
    let config = Config {
        family,
        layers: size("block_count", None)?,
        width,
        hidden: size("feed_forward_length", None)?,
        heads,
        key_heads: size("attention.head_count_kv", Some(heads))?,
        head_width,
        vocabulary: table.shape[0],
        context: context.max(scaling.reach()),
        epsilon: number("attention.layer_norm_rms_epsilon").unwrap_or(1e-6),
        is_tied: !file.tensors.contains_key("output.weight"),
        rotary: Rotary { base: number("rope.freq_base").unwrap_or(10_000.0), scaling },
    };
    config.check().map(|()| config).map_err(fault)
}
