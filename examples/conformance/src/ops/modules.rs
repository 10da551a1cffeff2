//! `torch.nn` layers, as ours.

use std::rc::Rc;

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

/// A layer, with its type where it takes more than a tensor.
pub enum Built {
    Plain(Box<dyn Layer>),
    Lstm(Lstm),
    Gru(Gru),
    Attention(MultiheadAttention),
    Transformer(Box<TransformerEncoderLayer>),
    Decoder(Box<TransformerDecoderLayer>),
}

impl Built {
    fn layer(&self) -> &dyn Module {
        match self {
            Built::Plain(layer) => layer,
            Built::Lstm(layer) => layer,
            Built::Gru(layer) => layer,
            Built::Attention(layer) => layer,
            Built::Transformer(layer) => layer,
            Built::Decoder(layer) => layer,
        }
    }
}

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let built = || match call.get(0, "layer")? {
        Value::Layer(built) => Ok(built),
        _ => Err(Error::other("it needs a layer")),
    };
    match call.op {
        "layer" => Ok(Some(vec![Value::Layer(Rc::new(build(call)?))])),
        "forward" => all(forward(&*built()?, call)?),
        "eval" => built().map(|built| built.layer().eval()).and_then(|()| all([])),
        "state" => {
            let built = built()?;
            let (names, tensors): (Vec<_>, Vec<_>) =
                built.layer().named_parameters().into_iter().chain(built.layer().named_buffers()).unzip();
            if names == call.get::<Vec<String>>(1, "names")? {
                all(tensors)
            } else {
                Err(Error::other(format!("the names are {names:?}")))
            }
        }
        _ => Ok(None),
    }
}

fn build(call: &Call<'_>) -> Result<Built> {
    let (kind, device): (String, _) = (call.get(0, "kind")?, call.device);
    let size = |position| call.get::<usize>(position, "");
    let sizes = |name, default| call.keyword::<Vec<usize>>(name, vec![default]);
    let (bias, batch_first, dropout) =
        (|| call.keyword("bias", true), || call.keyword("batch_first", false), || call.keyword("dropout", 0.0));
    macro_rules! plain {
        ($builder:expr) => {
            Built::Plain(Box::new($builder.build(device)?))
        };
    }
    macro_rules! weighted {
        ($builder:expr) => {{
            let layer = $builder.build(device)?;
            Built::Plain(match call.keyword("reparametrize", String::new())?.as_str() {
                "" => Box::new(layer),
                "weight_norm" => Box::new(WeightNorm::new(layer)?),
                "spectral_norm" => Box::new(SpectralNorm::new(layer)?),
                other => return Err(unknown("reparametrization", other)),
            })
        }};
    }
    macro_rules! transformer {
        ($layer:ident) => {{
            let activations: [(_, fn(&Tensor) -> Result<Tensor>); 2] = [("relu", Tensor::relu), ("gelu", Tensor::gelu)];
            let builder = $layer::builder(size(1)?, size(2)?).dim_feedforward(call.keyword("dim_feedforward", 2048)?);
            let builder =
                builder.dropout(dropout()?).activation(call.choice(usize::MAX, "activation", &activations)?);
            Box::new(builder.batch_first(batch_first()?).norm_first(call.keyword("norm_first", false)?).build(device)?)
        }};
    }
    macro_rules! conv {
        ($layer:ident) => {{
            let builder =
                $layer::builder(size(1)?, size(2)?, &call.get::<Vec<usize>>(3, "kernel_size")?[..]).bias(bias()?);
            let builder = builder.stride(&sizes("stride", 1)?[..]).padding_mode(padding_mode(call)?);
            let builder = match call.keyword("padding", String::new()).unwrap_or_default().as_str() {
                "same" => builder.same_padding(),
                "valid" => builder,
                _ => builder.padding(&sizes("padding", 0)?[..]),
            };
            let builder = builder.dilation(&sizes("dilation", 1)?[..]).output_padding(&sizes("output_padding", 0)?[..]);
            weighted!(builder.groups(call.keyword("groups", 1)?))
        }};
    }
    macro_rules! tracking {
        ($layer:ident, $default:expr) => {{
            let builder = $layer::builder(size(1)?)
                .affine(call.keyword("affine", $default)?)
                .momentum(call.keyword("momentum", 0.1)?);
            plain!(builder.track_running_stats(call.keyword("track_running_stats", $default)?))
        }};
    }
    macro_rules! recurrent {
        ($layer:ident) => {{
            let builder = $layer::builder(size(1)?, size(2)?).num_layers(call.keyword("num_layers", 1)?).bias(bias()?);
            Built::$layer(
                builder
                    .batch_first(batch_first()?)
                    .bidirectional(call.keyword("bidirectional", false)?)
                    .build(device)?,
            )
        }};
    }
    Ok(match kind.as_str() {
        "Linear" => weighted!(Linear::builder(size(1)?, size(2)?).bias(bias()?)),
        "Conv1d" => conv!(Conv1d),
        "Conv2d" => conv!(Conv2d),
        "Conv3d" => conv!(Conv3d),
        "ConvTranspose3d" => conv!(ConvTranspose3d),
        "ConvTranspose1d" => conv!(ConvTranspose1d),
        "ConvTranspose2d" => conv!(ConvTranspose2d),
        "LayerNorm" => plain!(
            LayerNorm::builder(&call.get::<Vec<usize>>(1, "")?[..]).eps(call.keyword("eps", 1e-5)?).bias(bias()?)
        ),
        "RMSNorm" => plain!(RmsNorm::builder(&call.get::<Vec<usize>>(1, "")?[..])),
        "GroupNorm" => plain!(GroupNorm::builder(size(1)?, size(2)?)),
        "BatchNorm1d" | "BatchNorm2d" | "BatchNorm3d" => tracking!(BatchNorm, true),
        "InstanceNorm1d" | "InstanceNorm2d" | "InstanceNorm3d" => tracking!(InstanceNorm, false),
        "PReLU" => Built::Plain(Box::new(PRelu::new(size(1)?, device)?)),
        "Embedding" => plain!(Embedding::builder(size(1)?, size(2)?).padding_idx(call.get(3, "padding_idx")?)),
        "LSTM" => recurrent!(Lstm),
        "GRU" => recurrent!(Gru),
        "MultiheadAttention" => {
            let builder = MultiheadAttention::builder(size(1)?, size(2)?).bias(bias()?).batch_first(batch_first()?);
            Built::Attention(
                builder.kdim(call.keyword("kdim", size(1)?)?).vdim(call.keyword("vdim", size(1)?)?).build(device)?,
            )
        }
        "TransformerEncoderLayer" => Built::Transformer(transformer!(TransformerEncoderLayer)),
        "TransformerDecoderLayer" => Built::Decoder(transformer!(TransformerDecoderLayer)),
        other => return Err(unknown("layer", other)),
    })
}

fn padding_mode(call: &Call<'_>) -> Result<PadMode> {
    match call.keyword("padding_mode", String::from("zeros"))?.as_str() {
        "zeros" => Ok(PadMode::Constant(0.0)),
        "reflect" => Ok(PadMode::Reflect),
        "replicate" => Ok(PadMode::Replicate),
        "circular" => Ok(PadMode::Circular),
        other => Err(unknown("padding mode", other)),
    }
}

fn forward(built: &Built, call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.tensor(1, "input")?;
    // With `is_causal`, PyTorch wants the causal mask as well. Ours is made from the flag.
    let masks = |attention, padding, causal| {
        let causal = call.keyword(causal, false)?;
        let masks = call
            .optional::<Tensor>(usize::MAX, attention)?
            .iter()
            .filter(|_| !causal)
            .fold(MaskOptions::new(), MaskOptions::attn_mask);
        Ok::<_, Error>(
            call.optional::<Tensor>(usize::MAX, padding)?
                .iter()
                .fold(masks, MaskOptions::key_padding_mask)
                .causal(causal),
        )
    };
    Ok(match built {
        Built::Plain(layer) => vec![layer.forward(&x)?],
        Built::Lstm(lstm) => {
            let state = call.or(2, "hx", Vec::<Tensor>::new())?;
            let (outputs, (hidden, cell)) = lstm.forward_with(&x, state.first().zip(state.get(1)))?;
            vec![outputs, hidden, cell]
        }
        Built::Gru(gru) => <[Tensor; 2]>::from(gru.forward_with(&x, call.optional(2, "hx")?.as_ref())?).into(),
        Built::Attention(attention) => {
            let (key, value, masks) = (
                call.tensor(2, "key")?,
                call.tensor(3, "value")?,
                masks("attn_mask", "key_padding_mask", "is_causal")?,
            );
            vec![
                attention.forward_with(&x, &key, &value, masks.clone())?,
                attention.attention_weights(&x, &key, masks)?,
            ]
        }
        Built::Transformer(block) => {
            vec![block.forward_with(&x, masks("src_mask", "src_key_padding_mask", "is_causal")?)?]
        }
        Built::Decoder(block) => {
            let own = masks("tgt_mask", "tgt_key_padding_mask", "tgt_is_causal")?;
            let theirs = masks("memory_mask", "memory_key_padding_mask", "memory_is_causal")?;
            vec![block.forward_with(&x, &call.tensor(2, "memory")?, [own, theirs])?]
        }
    })
}
