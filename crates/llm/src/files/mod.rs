//! A model's files. Both kinds give the same things, under Hugging Face's names.

mod folder;
mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod vocabulary;
pub(crate) mod weights;

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rushlight::{Error, Result};

use self::weights::Weights;
use crate::network::Config;
use crate::text::Text;

pub(crate) struct Contents {
    pub config: Config,
    pub text: Text,
    pub weights: Weights,
}

pub(crate) fn open(path: &Path) -> Result<Contents> {
    if path.is_dir() { folder::open(path) } else { gguf::open(path) }
}

/// The path of a model, which is fetched if `model` is no path and is a name on Hugging Face.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub(crate) fn find(model: &Path, shows_progress: bool) -> Result<PathBuf> {
    match model.metadata() {
        Ok(_) => Ok(model.to_owned()),
        #[cfg(feature = "hub")]
        Err(_) if hub::is_name(model) => hub::fetch(&model.to_string_lossy(), shows_progress),
        #[cfg(not(feature = "hub"))]
        Err(error) if model.is_relative() && model.iter().count() == 2 => {
            let advice = "To load a model by its name, give rushlight-llm the feature `hub`";
            Err(Error::file(Some(model), error.kind(), format!("it can't be read: {error}. {advice}")))
        }
        Err(error) => Err(unreadable(model, &error)),
    }
}

/// The error for what a file holds. A name from the file may be of any length, so the reason is cut short.
pub(crate) fn fault(path: &Path, reason: impl Display) -> Error {
    Error::file(Some(path), ErrorKind::InvalidData, String::from_iter(reason.to_string().chars().take(1000)))
}

pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::file(Some(path), error.kind(), format!("it can't be read: {error}"))
}

/// A file in UTF-8, or in UTF-16 with a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
        return Err(fault(path, format_args!("line {line} is not UTF-8: save the file in that encoding")));
    }
    Ok(text.into_owned())
}

pub(crate) fn read_json(path: &Path) -> Result<serde_json::Value> {
    serde_json::from_str(&read_text(path)?).map_err(|error| fault(path, format_args!("it is not JSON: {error}")))
}
