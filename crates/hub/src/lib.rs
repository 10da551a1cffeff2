//! A pretrained model's files, from a folder or from Hugging Face.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressStyle};
use rushlight::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub enum Files {
    Folder(PathBuf),
    Hub { client: HFClientSync, name: String, shows_progress: bool },
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Files {
    /// `model` is a folder, or else a name such as `timm/resnet18.a1_in1k`.
    pub fn find(model: &str) -> Result<Files> {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match Path::new(model) {
            path if path.is_dir() => Ok(Files::Folder(path.to_owned())),
            path if path.exists() => Err(Error::other(format!("{model} is a file: give the folder that holds it"))),
            _ if !model.splitn(2, '/').all(is_word) => {
                Err(Error::other(format!("{model} is neither a folder nor a name on Hugging Face")))
            }
            _ => Ok(Files::Hub {
                client: HFClientSync::new().map_err(Error::other)?,
                name: model.into(),
                shows_progress: true,
            }),
        }
    }

    /// Whether a download draws a progress bar on a terminal. It does by default.
    pub fn with_progress(mut self, shown: bool) -> Files {
        if let Files::Hub { shows_progress, .. } = &mut self {
            *shows_progress = shown;
        }
        self
    }

    /// The path of one of its files, which is fetched unless it is in the cache.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| self.lacks(file))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        read_json(&self.file(file)?)
    }

    /// Its weights, in one file or in shards.
    pub fn weights(&self) -> Result<StateDict> {
        for usual in ["model.safetensors", "pytorch_model.bin"] {
            if let Some(path) = self.optional(usual)? {
                return StateDict::open(path);
            }
            if let Some(path) = self.optional(&format!("{usual}.index.json"))? {
                let shards: BTreeSet<String> = read_json::<Index>(&path)?.weight_map.into_values().collect();
                // Any other name is for `open` to refuse.
                let is_plain = |shard: &&String| !shard.contains(['/', '\\']);
                shards.iter().filter(is_plain).try_for_each(|shard| self.file(shard).map(drop))?;
                return StateDict::open(path);
            }
        }
        Err(self.lacks("model.safetensors or pytorch_model.bin"))
    }

    /// Like `file`, for one that it may not have.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let (client, name, shows_progress) = match self {
            Files::Folder(folder) => return Ok(Some(folder.join(file)).filter(|path| path.exists())),
            Files::Hub { client, name, shows_progress } => (client, name, *shows_progress),
        };
        let (owner, repository) = hf_hub::split_id(name);
        let style = ProgressStyle::with_template("{prefix} {bar:30} {bytes}/{total_bytes}  {bytes_per_sec}");
        let bar = if shows_progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let bar = bar.with_style(style.map_err(Error::other)?).with_prefix(file.to_owned());
        let offline = std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| value == "1");
        let repository = client.model(owner, repository);
        let fetched =
            repository.download_file().filename(file).local_files_only(offline).progress(Bar(bar.clone())).send();
        bar.finish_and_clear();
        match fetched {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(error) => Err(Error::other(format!(
                "{name} is not a folder, and its {file} can't be fetched from Hugging Face: {error}"
            ))),
        }
    }

    fn lacks(&self, file: &str) -> Error {
        Error::other(match self {
            Files::Folder(folder) => format!("the folder {} has no {file}", folder.display()),
            Files::Hub { name, .. } => {
                format!("{name} is not a folder, and no {file} was found for it on Hugging Face")
            }
        })
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let named = |problem: String| Error::other(format!("{}: {problem}", path.display()));
    let bytes = std::fs::read(path).map_err(|error| named(error.to_string()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).map_err(|error| named(error.to_string()))
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (*bytes_completed, *total_bytes)
            }
            _ => return,
        };
        self.0.set_length(total);
        self.0.set_position(done);
    }
}
