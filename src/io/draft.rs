//! Replaces a file all at once.
//!
//! A draft is written beside its target, synced, and renamed over it. Its writer holds a lock on it, which the system
//! lets go when the process dies. That is how a later save tells an abandoned draft from one that is being written.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::source::failure;
use crate::error::{Error, Result};

const SUFFIX: &str = ".part";
/// As much of a target's name as leaves room for the rest of a draft's.
const MAX_NAME_BYTES: usize = 160;
/// As on Linux.
const MAX_LINKS: usize = 40;

/// Makes the file at `path` from what `write` writes. An old one is replaced whole, or not at all if anything fails or the
/// process is killed.
pub fn replace_file(path: impl AsRef<Path>, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut draft = Draft::create(path.as_ref())?;
    write(&mut draft).map_err(|error| match &error {
        Error::Other(cause) => cause.downcast_ref().map_or(error.clone(), |cause| Draft::failure(path.as_ref(), cause)),
        _ => error,
    })?;
    draft.commit()
}

pub(super) struct Draft {
    file: BufWriter<File>,
    own_path: PathBuf,
    /// With links followed, so that a link stays one.
    target: PathBuf,
    /// As the caller wrote it.
    path: PathBuf,
}

impl Draft {
    pub fn create(path: &Path) -> Result<Draft> {
        Draft::try_create(path).map_err(|error| Draft::failure(path, &error))
    }

    pub fn failure(path: &Path, error: &io::Error) -> Error {
        failure(Some(path), "it can't be written", error)
    }

    fn try_create(path: &Path) -> io::Result<Draft> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let target = follow_links(path)?;
        let old = target.metadata().ok();
        let (Some(folder), Some(name), true) =
            (target.parent(), target.file_name(), old.as_ref().is_none_or(|old| old.is_file()))
        else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        };
        // A rename would replace a file that may not be written. Root may open any, and is refused a read-only one too.
        if let Some(old) = &old {
            if old.permissions().readonly() {
                return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
            }
            File::options().write(true).open(&target)?;
        }
        // A link into a folder that is missing may point to a disk that isn't mounted, so none is made for it.
        if !path.is_symlink() {
            fs::create_dir_all(folder)?;
        }
        let name = name.to_string_lossy();
        let prefix = format!(".{}.rushlight-", &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
        remove_abandoned(folder, &prefix);

        // Processes in different containers may have the same id.
        let (file, own_path) = loop {
            let own_path =
                folder.join(format!("{prefix}{}-{}{SUFFIX}", std::process::id(), DRAFTS.fetch_add(1, Relaxed)));
            match File::create_new(&own_path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => break (file?, own_path),
            }
        };
        // Some file systems have no locks, and some no permissions.
        let _ = file.lock();
        let _ = old.map(|old| file.set_permissions(old.permissions()));
        Ok(Draft { file: BufWriter::new(file), own_path, target, path: path.to_owned() })
    }

    pub fn commit(mut self) -> Result<()> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        synced
            .and_then(|()| fs::rename(&self.own_path, &self.target))
            .map_err(|error| Draft::failure(&self.path, &error))?;
        // This makes the new name last, where a folder can be synced. Either way, a whole file is there.
        let _ = self.target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Draft {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.own_path);
    }
}

/// Where `path` leads, even if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(next) => path = path.parent().unwrap_or(&path).join(next),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::new(ErrorKind::InvalidInput, "its links go round in a circle"))
}

fn remove_abandoned(folder: &Path, prefix: &str) {
    let is_draft =
        |name: OsString| name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| is_draft(entry.file_name())) {
        // An empty one may be so new that it is not locked yet.
        let has_bytes = entry.metadata().is_ok_and(|draft| draft.is_file() && draft.len() > 0);
        if has_bytes && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
