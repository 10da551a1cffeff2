//! The transformer. Its residual stream and its norms are always `f32`.

mod cache;
mod config;
mod projection;
mod rotary;

use rushlight::{AttentionOptions, BlockType, DType, Device, Result, Tensor, autocast};

pub(crate) use self::cache::Cache;
pub(crate) use self::config::{Config, Family};
use self::projection::Projection;
pub(crate) use self::projection::{Matrix, Output, Piece};
pub(crate) use self::rotary::{Rotary, Scaling};
use self::rotary::{Speeds, Turns};
use crate::files::weights::{Form, Weights};

pub(crate) struct Network {
    pub config: Config,
    /// Of plain matrices, the cache and attention.
    pub dtype: DType,
    /// Whether quantized products may round their inputs to that dtype.
    lowers: bool,
    tokens: Matrix,
    blocks: Vec<Block>,
    norm: Tensor,
    head: Option<Matrix>,
    speeds: Speeds,
}

struct Block {
    attention_norm: Tensor,
    queries_keys_values: Projection<3>,
    /// Of the queries and of the keys.
    head_norms: Option<[Tensor; 2]>,
    mix: Projection<1>,
    feed_norm: Tensor,
    gate: Projection<1>,
    up: Projection<1>,
    down: Projection<1>,
}

impl Network {
    pub fn load(
        config: Config,
        mut weights: Weights,
        dtype: Option<DType>,
        block: Option<BlockType>,
        device: &Device,
    ) -> Result<Network> {
        let stored = weights
            .dtype("model.layers.0.mlp.up_proj.weight", [config.hidden, config.width], device)?
            .filter(|_| block.is_none());
        let form = Form { device, dtype: dtype.or(stored).unwrap_or(device.fast_half()), block };
        // The tables lose the most by 4 bits, and a small model's are a third of it.
        let mut table = |name: &str| {
            weights.matrix(
                &[(name.into(), config.vocabulary)],
                config.width,
                Form { block: block.map(|_| BlockType::Q8_0), ..form },
            )
        };
        let (tokens, head) =
            (table("model.embed_tokens.weight")?, (!config.is_tied).then(|| table("lm_head.weight")).transpose()?);
        let mut blocks = Vec::new();
        for layer in 0..config.layers {
            blocks.push(Block::load(&config, &mut weights, &format!("model.layers.{layer}"), form)?);
        }
        let norm = weights.vector("model.norm.weight", config.width, device)?;
        weights.check_all_used()?;
        // A software adapter has no matrix units for half precision to reach.
        let lowers = stored.is_none()
            && form.dtype != DType::F32
            && (dtype.is_some() || device.info().kind != rushlight::AdapterKind::Software);
        Ok(Network {
            speeds: config.rotary.speeds(config.head_width),
            config,
            dtype: form.dtype,
            lowers,
            tokens,
            blocks,
            norm,
            head,
        })
    }

    pub fn device(&self) -> &Device {
        self.norm.device()
    }

    /// The memory of its matrices.
    pub fn bytes(&self) -> usize {
        let of_blocks = self.blocks.iter().flat_map(|it| {
            [&it.queries_keys_values.matrix, &it.mix.matrix, &it.gate.matrix, &it.up.matrix, &it.down.matrix]
        });
        of_blocks.chain([&self.tokens]).chain(&self.head).map(Matrix::bytes).sum()
    }

    /// Some of its weights, exactly as they are held, which tell it from another model of its sizes.
    #[cfg(feature = "command")]
    pub fn sample(&self) -> Result<Vec<f32>> {
        let ids = Tensor::new([0, self.config.vocabulary / 2], self.device())?;
        Ok([self.norm.to_vec()?, self.tokens.embedding(&ids)?.to_vec()?].concat())
    }

    /// The linear layers that can take an adapter.
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.blocks
            .iter()
            .flat_map(|it| {
                [&it.queries_keys_values.outputs, &it.mix.outputs, &it.gate.outputs, &it.up.outputs, &it.down.outputs]
            })
            .flatten()
    }

    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Output> {
        let blocks = self.blocks.iter_mut();
        blocks
            .flat_map(|it| {
                [
                    &mut it.queries_keys_values.outputs,
                    &mut it.mix.outputs,
                    &mut it.gate.outputs,
                    &mut it.up.outputs,
                    &mut it.down.outputs,
                ]
            })
            .flatten()
    }

    fn in_precision<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.lowers { autocast(self.dtype, body) } else { body() }
    }

    /// The last layer's output for `ids`, which are `[batch, length]`. With a cache, which must have room, the batch is 1, and
    /// they follow its tokens and are added to it.
    pub fn hidden(&self, ids: &Tensor, cache: Option<&mut Cache>) -> Result<Tensor> {
        let (past, length) = (cache.as_ref().map_or(0, |cache| cache.len), ids.size(1)?);
        let (turns, mut x) = (self.speeds.turns(past, length, self.device())?, self.tokens.embedding(ids)?);
        for (index, block) in self.blocks.iter().enumerate() {
            let kept = cache.as_ref().map(|cache| &cache.layers[index]);
            x = self.in_precision(|| block.forward(&x, self, &turns, kept, past))?;
        }
        cache.into_iter().for_each(|cache| cache.len += length);
        Ok(x)
    }

    /// The scores of the next token, in `f32`, for rows of `hidden`.
    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let head = self.head.as_ref().unwrap_or(&self.tokens);
        self.in_precision(|| head.linear(&self.normed(hidden, &self.norm)?))?.to_dtype(DType::F32)
    }

    fn normed(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        x.to_dtype(DType::F32)?.rms_norm_with(gain.shape(), gain, self.config.epsilon)
    }
}

impl Block {
    fn load(config: &Config, weights: &mut Weights, prefix: &str, form: Form<'_>) -> Result<Block> {
        let Config { width, hidden, head_width, .. } = *config;
        let (queries, keys) = (config.heads * head_width, config.key_heads * head_width);
        let mut gain = |name: &str, len| weights.vector(&format!("{prefix}.{name}.weight"), len, form.device);
        let head_norms = match config.family {
            Family::Qwen3 => Some([gain("self_attn.q_norm", head_width)?, gain("self_attn.k_norm", head_width)?]),
            Family::Llama | Family::Qwen2 => None,
        };
        let (attention_norm, feed_norm) = (gain("input_layernorm", width)?, gain("post_attention_layernorm", width)?);
        let three = [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
        Ok(Block {
            attention_norm,
            queries_keys_values: Projection::load(weights, prefix, three, width, form)?,
            head_norms,
            mix: Projection::load(weights, prefix, [("self_attn.o_proj", width)], queries, form)?,
            feed_norm,
            gate: Projection::load(weights, prefix, [("mlp.gate_proj", hidden)], width, form)?,
            up: Projection::load(weights, prefix, [("mlp.up_proj", hidden)], width, form)?,
            down: Projection::load(weights, prefix, [("mlp.down_proj", width)], hidden, form)?,
        })
    }

    fn forward(
        &self,
        x: &Tensor,
        network: &Network,
        turns: &Turns,
        cache: Option<&[Tensor; 2]>,
        past: usize,
    ) -> Result<Tensor> {
        let ([batch, length, _], dtype) = (x.dims()?, network.dtype);
        let by_heads = |x: Tensor| x.view((batch, length, -1, network.config.head_width))?.transpose(1, 2);
        let [queries, keys, values] =
            self.queries_keys_values.forward(&network.normed(x, &self.attention_norm)?)?.map(by_heads);
        let turned = |x: Tensor, which: usize| match &self.head_norms {
            Some(gains) => turns.apply(&network.normed(&x, &gains[which])?),
            None => turns.apply(&x),
        };
        let remembered = |new: Tensor, which: usize| {
            let Some(cache) = cache else { return new.to_dtype(dtype) };
            cache[which].narrow(2, past, length)?.copy_(new)?;
            cache[which].narrow(2, 0, past + length)
        };
        let (queries, keys, values) =
            (turned(queries?, 0)?.to_dtype(dtype)?, remembered(turned(keys?, 1)?, 0)?, remembered(values?, 1)?);
        let options = AttentionOptions::new().causal(true).align_to_last_key(cache.is_some()).grouped(true);
        let attended = queries.scaled_dot_product_attention_with(&keys, &values, options)?;
        let [mixed] = self.mix.forward(&attended.transpose(1, 2)?.flatten(2, 3)?)?;

        let x = (x + mixed)?;
        let normed = network.normed(&x, &self.feed_norm)?;
        let ([gate], [up]) = (self.gate.forward(&normed)?, self.up.forward(&normed)?);
        let [fed] = self.down.forward(&(gate.silu()? * up)?)?;
        x + fed
    }
}
