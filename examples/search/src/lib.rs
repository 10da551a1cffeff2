//! Sentences as vectors that lie close together if they mean the same.

mod passages;

pub use passages::{Passage, passages};
use rushlight::prelude::*;
use rushlight_hub::Files;
use rushlight_onnx::Model;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
const MAX_TOKENS: usize = 256;

pub struct Embedder {
    pub model: Model,
    tokenizer: Tokenizer,
}

impl Embedder {
    /// `name` is a folder or a name on Hugging Face, with `tokenizer.json` and `onnx/model.onnx`.
    pub fn load(name: &str, device: &Device) -> Result<Embedder> {
        let files = Files::find(name)?;
        let mut tokenizer = Tokenizer::from_file(files.file("tokenizer.json")?).map_err(Error::other)?;
        let truncation = TruncationParams { max_length: MAX_TOKENS, ..Default::default() };
        tokenizer
            .with_padding(Some(PaddingParams::default()))
            .with_truncation(Some(truncation))
            .map_err(Error::other)?;
        Ok(Embedder { model: Model::load(files.file("onnx/model.onnx")?, device)?, tokenizer })
    }

    /// The model's inputs for a batch of texts.
    pub fn inputs(&self, texts: &[&str]) -> Result<Vec<(&'static str, Tensor)>> {
        let encodings = self.tokenizer.encode_batch(texts.to_vec(), true).map_err(Error::other)?;
        let tensor = |part: fn(&tokenizers::Encoding) -> &[u32]| {
            let rows: Vec<Vec<i64>> =
                encodings.iter().map(|encoding| part(encoding).iter().map(|&id| id.into()).collect()).collect();
            Tensor::new(rows, self.model.device())
        };
        let mut inputs = vec![
            ("input_ids", tensor(tokenizers::Encoding::get_ids)?),
            ("attention_mask", tensor(tokenizers::Encoding::get_attention_mask)?),
            ("token_type_ids", tensor(tokenizers::Encoding::get_type_ids)?),
        ];
        inputs.retain(|(name, _)| {
            *name != "token_type_ids" || self.model.inputs().iter().any(|input| input.name == *name)
        });
        Ok(inputs)
    }

    /// A vector of length 1 for each text: the mean over its tokens. It records gradients, unless under `no_grad`.
    pub fn embed(&self, texts: &[&str]) -> Result<Tensor> {
        let inputs = self.inputs(texts)?;
        let mask = inputs[1].1.unsqueeze(2)?;
        compile(|| (self.model.forward_with(inputs)?.get("last_hidden_state")? * mask)?.sum(1)?.normalize(2.0, 1))
    }
}
