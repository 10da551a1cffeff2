//! GPT-2, with the names and layouts of Hugging Face's `transformers`, and a key-value cache.

use rushlight::prelude::*;
use rushlight_hub::Files;
use serde::Deserialize;

pub const DEFAULT_MODEL: &str = "distilbert/distilgpt2";

#[derive(Clone, Deserialize)]
pub struct Config {
    pub n_positions: usize,
    pub eos_token_id: u32,
    vocab_size: usize,
    n_embd: usize,
    n_head: usize,
    n_layer: usize,
    n_inner: Option<usize>,
    layer_norm_epsilon: f64,
    activation_function: String,
    tie_word_embeddings: Option<bool>,
    scale_attn_weights: Option<bool>,
    scale_attn_by_inverse_layer_idx: Option<bool>,
}

/// A linear layer whose weight is `[inputs, outputs]`.
struct Projection {
    weight: Tensor,
    bias: Tensor,
}

struct Attention {
    c_attn: Projection,
    c_proj: Projection,
}

struct Mlp {
    c_fc: Projection,
    c_proj: Projection,
}

struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
}

pub struct Gpt2 {
    wte: Embedding,
    wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
    lm_head: Linear,
    pub config: Config,
}

module!(Projection { weight, bias });
module!(Attention { c_attn, c_proj });
module!(Mlp { c_fc, c_proj });
module!(Block { ln_1, attn, ln_2, mlp });
module!(Gpt2 { wte, wpe, h, ln_f, lm_head; config });

/// The keys and values of the tokens so far. Its size is fixed, so every new token runs the same kernels.
pub struct Cache {
    /// For each block, `[2, heads, capacity, head width]`.
    blocks: Vec<Tensor>,
    capacity: usize,
    len: usize,
}

impl Projection {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Projection> {
        Ok(Projection { weight: Tensor::zeros([inputs, outputs], device)?, bias: Tensor::zeros([outputs], device)? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.weight)? + &self.bias
    }
}

impl Block {
    /// `x` is `[tokens, width]`, for the places from `start` on.
    fn forward(&self, x: &Tensor, cache: &Tensor, start: usize, visible: &Tensor) -> Result<Tensor> {
        let ([tokens, width], [_, heads, _, head_width]) = (x.dims()?, cache.dims()?);
        let qkv = self.attn.c_attn.forward(&self.ln_1.forward(x)?)?;
        let qkv = qkv.view([tokens, 3, heads, head_width])?.permute([1, 2, 0, 3])?;
        cache.narrow(2, start, tokens)?.copy_(qkv.slice(s![1..]))?;

        let (queries, keys, values) = (qkv.select(0, 0)?, cache.select(0, 0)?, cache.select(0, 1)?);
        let mixed = queries.scaled_dot_product_attention_with(&keys, &values, AttentionOptions::new().mask(visible))?;
        let x = (x + self.attn.c_proj.forward(&mixed.transpose(0, 1)?.reshape([tokens, width])?))?;
        &x + self.mlp.c_proj.forward(&self.mlp.c_fc.forward(&self.ln_2.forward(&x)?)?.gelu_tanh()?)
    }
}

impl Config {
    pub fn read(files: &Files) -> Result<Config> {
        let config: Config = files.json("config.json")?;
        let scales = (config.scale_attn_weights, config.scale_attn_by_inverse_layer_idx);
        let problem = match config.activation_function.as_str() {
            _ if config.n_head == 0 || !config.n_embd.is_multiple_of(config.n_head) => "n_head must divide n_embd",
            _ if !matches!(scales, (None | Some(true), None | Some(false))) => {
                "its attention is not scaled as GPT-2's is"
            }
            "gelu_new" | "gelu_pytorch_tanh" => return Ok(config),
            _ => "its activation_function is not GPT-2's gelu_new",
        };
        Err(Error::other(format!("config.json: {problem}")))
    }
}

impl Gpt2 {
    pub fn load(config: Config, files: &Files, device: &Device) -> Result<Gpt2> {
        // Older files hold each block's causal mask too.
        let is_mask = |name: &str| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
        let weights = files.weights()?;
        let weights =
            weights.rename(|name| (!is_mask(name)).then(|| name.trim_start_matches("transformer.").into()))?;
        let model = build_and_load(&weights, || Gpt2::new(config, device))?;
        model.freeze()?;
        Ok(model)
    }

    fn new(config: Config, device: &Device) -> Result<Gpt2> {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(4 * config.n_embd));
        let norm = || LayerNorm::builder(width).eps(config.layer_norm_epsilon).build(device);
        let projection = |inputs, outputs| Projection::new(inputs, outputs, device);
        let block = |_| {
            let attn = Attention { c_attn: projection(width, 3 * width)?, c_proj: projection(width, width)? };
            let mlp = Mlp { c_fc: projection(width, inner)?, c_proj: projection(inner, width)? };
            Ok(Block { ln_1: norm()?, attn, ln_2: norm()?, mlp })
        };
        let (wte, wpe) =
            (Embedding::new(config.vocab_size, width, device)?, Embedding::new(config.n_positions, width, device)?);
        let mut lm_head = Linear::builder(width, config.vocab_size).bias(false).build(device)?;
        if config.tie_word_embeddings != Some(false) {
            lm_head.weight = wte.weight.clone();
        }
        Ok(Gpt2 { wte, wpe, h: (0..config.n_layer).map(block).collect::<Result<_>>()?, ln_f: norm()?, lm_head, config })
    }

    /// An empty cache with room for `capacity` tokens.
    pub fn cache(&self, capacity: usize) -> Result<Cache> {
        let Config { n_embd, n_head, .. } = self.config;
        let block = |_| Tensor::zeros([2, n_head, capacity, n_embd / n_head], &self.wte.weight);
        Ok(Cache { blocks: self.h.iter().map(block).collect::<Result<_>>()?, capacity, len: 0 })
    }

    /// Appends `ids` to the text in `cache`, and returns the logits of the token after them.
    pub fn forward(&self, ids: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let (device, start) = (self.wte.weight.device(), cache.len);
        let ids = Tensor::new(Vec::from_iter(ids.iter().map(|&id| i64::from(id))), device)?;
        let places = Tensor::arange(start..start + ids.numel(), device)?;
        let visible = Tensor::arange(0..cache.capacity, device)?.le(places.unsqueeze(1))?;

        let mut x = (self.wte.forward(&ids)? + self.wpe.weight.narrow(0, start, ids.numel()))?;
        for (block, cached) in self.h.iter().zip(&cache.blocks) {
            x = block.forward(&x, cached, start, &visible)?;
        }
        cache.len += ids.numel();
        self.lm_head.forward(&self.ln_f.forward(&x.select(0, -1)?)?)
    }
}
