//! A loaded model: its network and its tokenizer.

use std::fmt;
use std::path::Path;

use rushlight::{BlockType, DType, Device, Result, Tensor, compile};

use crate::files::{self, Contents};
use crate::network::Network;
use crate::text::{Message, Text};

/// The model that the command uses unless it is given another.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A language model on a device. Any number of [`Chat`](crate::Chat)s and [`Session`](crate::Session)s may share it, on any threads.
///
/// As a `Module`, its parameters are its adapters, so an optimizer and a checkpoint see only those.
pub struct Model {
    pub(crate) network: Network,
    pub(crate) text: Text,
    /// As it was asked for, which an adapter's file records.
    pub(crate) name: String,
}

/// Loads a model with options. See [`Model::loader`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    dtype: Option<DType>,
    block: Option<BlockType>,
    shows_progress: bool,
}

impl Loader {
    /// The float dtype of plain weights, of the cache and of attention. By default it is that of the file's weights, or for
    /// quantized ones the device's faster half.
    pub fn dtype(self, dtype: DType) -> Self {
        Loader { dtype: Some(dtype), ..self }
    }

    /// Quantizes plain weights to `Q8_0` or `Q4_0` as they are loaded. The tables of tokens get `Q8_0` either way.
    pub fn quantize(self, block: BlockType) -> Self {
        Loader { block: Some(block), ..self }
    }

    /// Whether a download draws a progress bar on a terminal. By default it doesn't.
    pub fn show_progress(self, shows_progress: bool) -> Self {
        Loader { shows_progress, ..self }
    }

    /// See [`Model::load`].
    pub fn load(&self, model: impl AsRef<Path>, device: &Device) -> Result<Model> {
        if let Some(dtype) = self.dtype.filter(|dtype| !dtype.is_float()) {
            return Err(wrong!("a model's dtype can't be {dtype}"));
        }
        let Contents { config, text, weights } = files::open(&files::find(model.as_ref(), self.shows_progress)?)?;
        let network = Network::load(config, weights, self.dtype, self.block, device)?;
        Ok(Model { network, text, name: model.as_ref().display().to_string() })
    }
}

impl Model {
    /// Loads a GGUF file or a Hugging Face folder. With the feature `hub`, it may also be `owner/model` or
    /// `owner/model/file.gguf` on Hugging Face, which is downloaded unless it is in the cache.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Model> {
        Model::loader().load(model, device)
    }

    /// Starts a load with other options.
    pub fn loader() -> Loader {
        Loader::default()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.network.device()
    }

    /// The most tokens of a prompt and its continuation.
    pub fn context(&self) -> usize {
        self.network.config.context
    }

    /// The tokens that it has a score for.
    pub fn vocabulary(&self) -> usize {
        self.network.config.vocabulary
    }

    /// Its layers.
    pub fn layers(&self) -> usize {
        self.network.config.layers
    }

    /// The memory of its weight matrices.
    pub fn weight_bytes(&self) -> usize {
        self.network.bytes()
    }

    /// The tokens of a text, after any that start every text. Nothing in the text becomes a control token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.text.encode(text)
    }

    /// The tokens of a conversation as the model's template has it, up to where its next reply starts.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        Ok(self.text.encode_chat(messages, true)?.into_iter().map(|(id, _)| id).collect())
    }

    /// The text of some tokens, without control tokens.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.text.decode(tokens)
    }

    /// The scores of the token after each of `tokens`, as `[length, vocabulary]`. It records the gradients of any adapters.
    pub fn logits(&self, tokens: &[u32]) -> Result<Tensor> {
        self.check_tokens(tokens)?;
        if !(1..=self.context()).contains(&tokens.len()) {
            return Err(wrong!("there are {} tokens, and the model takes from 1 to {}", tokens.len(), self.context()));
        }
        compile(|| self.network.logits(&self.network.hidden(&self.tensor_of(&[tokens])?, None)?.select(0, 0)?))
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        match tokens.iter().find(|&&id| id as usize >= self.vocabulary()) {
            Some(id) => Err(wrong!("the token {id} is not among the model's {}", self.vocabulary())),
            None => Ok(()),
        }
    }

    /// Rows of tokens, with the shorter ones padded at their ends.
    pub(crate) fn tensor_of(&self, rows: &[&[u32]]) -> Result<Tensor> {
        let length = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let padded = rows.iter().flat_map(|row| (0..length).map(|place| row.get(place).map_or(0, |&id| id as i32)));
        Tensor::from_slice(&Vec::from_iter(padded), [rows.len(), length], self.device())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("name", &self.name).field("config", &self.network.config).finish_non_exhaustive()
    }
}
