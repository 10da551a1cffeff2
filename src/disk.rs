//! The folder in which results are kept between runs.

use std::env;
use std::path::PathBuf;

/// The folder that `RUSHLIGHT_CACHE` names, or else ours among the user's caches.
pub(crate) fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("RUSHLIGHT_CACHE") {
        return (chosen.as_os_str() != "off").then_some(chosen);
    }
    let absolute = |name| variable(name).filter(|path| path.is_absolute());
    let caches = if cfg!(windows) {
        absolute("LOCALAPPDATA")
    } else if cfg!(target_vendor = "apple") {
        absolute("HOME").map(|home| home.join("Library/Caches"))
    } else {
        absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
    };
    Some(caches?.join("rushlight"))
}
