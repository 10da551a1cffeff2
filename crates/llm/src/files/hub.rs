//! Fetches a model into Hugging Face's cache.

use std::path::{Path, PathBuf};

use rushlight::Result;
use rushlight_hub::Files;

/// Whether it is `owner/model` or `owner/model/file.gguf`, and not a path whose folder exists.
pub(super) fn is_name(model: &Path) -> bool {
    let text = model.to_string_lossy();
    let parts: Vec<&str> = text.split('/').collect();
    let is_shaped = if text.ends_with(".gguf") { parts.len() >= 3 } else { parts.len() == 2 };
    is_shaped && parts.iter().all(|part| !part.is_empty() && !part.starts_with('.')) && !Path::new(parts[0]).exists()
}

pub(super) fn fetch(name: &str, shows_progress: bool) -> Result<PathBuf> {
    let (repository, file) =
        name.match_indices('/').nth(1).map_or((name, ""), |(at, _)| (&name[..at], &name[at + 1..]));
    let files = Files::find(repository)?.with_progress(shows_progress);
    if !file.is_empty() {
        return files.file(file);
    }
    // A model that is not supported is refused before its weights are fetched.
    let config = files.file("config.json")?;
    super::folder::config(&config)?;
    files.file("tokenizer.json")?;
    for optional in super::folder::OPTIONAL_FILES {
        files.optional(optional)?;
    }
    files.weights()?;
    Ok(config.with_file_name(""))
}
