//! A file or bytes in memory, and the stretches of it that hold tensors.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// A message may quote a file, and must stay readable whatever that holds.
const MAX_REASON_CHARS: usize = 1200;

pub(super) struct Source {
    pub path: Option<PathBuf>,
    pub len: u64,
    bytes: Bytes,
}

enum Bytes {
    /// Kept open, so that it can still be read after a save has put another in its place.
    File(Mutex<File>),
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

pub(super) struct Cursor<'a> {
    source: &'a Source,
    position: u64,
}

/// A stretch of a source, which may be compressed.
pub(super) struct Region {
    pub source: Arc<Source>,
    /// Its length when it is expanded.
    pub len: u64,
    start: u64,
    packing: Packing,
    is_verified: AtomicBool,
}

#[derive(Default)]
pub(super) struct Packing {
    /// Its length in the source, if it is compressed.
    pub deflated: Option<u64>,
    pub crc: Option<u32>,
}

/// The error for a failed call of the operating system.
pub(super) fn failure(path: Option<&Path>, doing: impl Display, error: &io::Error) -> Error {
    Error::File { path: path.map(Path::to_owned), kind: error.kind(), reason: format!("{doing}: {error}") }
}

/// The error for what a file holds.
pub(super) fn fault(path: Option<&Path>, reason: impl Display) -> Error {
    let reason = reason.to_string().chars().take(MAX_REASON_CHARS).collect();
    Error::File { path: path.map(Path::to_owned), kind: ErrorKind::InvalidData, reason }
}

impl Source {
    pub fn open(path: &Path) -> Result<Arc<Source>> {
        let unreadable = |error| failure(Some(path), "it can't be read", &error);
        // Opening a pipe would block.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(fault(Some(path), "it is not a regular file"));
        }
        let file = File::open(path).map_err(unreadable)?;
        let len = file.metadata().map_err(unreadable)?.len();
        Ok(Arc::new(Source { path: Some(path.to_owned()), len, bytes: Bytes::File(Mutex::new(file)) }))
    }

    pub fn in_memory(bytes: Box<dyn AsRef<[u8]> + Send + Sync>) -> Arc<Source> {
        Arc::new(Source { path: None, len: (*bytes).as_ref().len() as u64, bytes: Bytes::Memory(bytes) })
    }

    pub fn at(&self, position: u64) -> Cursor<'_> {
        Cursor { source: self, position }
    }

    /// Up to `len` bytes from `start` on.
    pub fn read(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(start)) as usize];
        self.at(start).read_exact(&mut bytes).map_err(|error| self.failure("it can't be read", &error))?;
        Ok(bytes)
    }

    pub fn fault(&self, reason: impl Display) -> Error {
        fault(self.path.as_deref(), reason)
    }

    pub fn failure(&self, doing: impl Display, error: &io::Error) -> Error {
        failure(self.path.as_deref(), doing, error)
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = match &self.source.bytes {
            _ if self.position >= self.source.len => 0,
            Bytes::File(file) => {
                let mut file = file.lock();
                file.seek(SeekFrom::Start(self.position))?;
                file.read(into)?
            }
            Bytes::Memory(bytes) => (**bytes).as_ref().get(self.position as usize..).unwrap_or_default().read(into)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.source.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Region {
    /// `None` if it doesn't lie within the source.
    pub fn new(source: &Arc<Source>, start: u64, len: u64, packing: Packing) -> Option<Arc<Region>> {
        let is_verified = AtomicBool::new(packing.deflated.is_none() && packing.crc.is_none());
        let fits = start.checked_add(packing.deflated.unwrap_or(len))? <= source.len;
        fits.then(|| Arc::new(Region { source: source.clone(), start, len, packing, is_verified }))
    }

    pub fn whole(source: &Arc<Source>) -> Arc<Region> {
        let (start, len, packing, is_verified) = (0, source.len, Packing::default(), AtomicBool::new(true));
        Arc::new(Region { source: source.clone(), start, len, packing, is_verified })
    }

    /// Its bytes from `offset` on.
    pub fn reader(&self, offset: u64) -> io::Result<Box<dyn Read + Send + '_>> {
        let Some(deflated) = self.packing.deflated else {
            return Ok(Box::new(self.source.at(self.start + offset).take(self.len.saturating_sub(offset))));
        };
        let mut reader = DeflateDecoder::new(self.source.at(self.start).take(deflated)).take(self.len);
        io::copy(&mut (&mut reader).take(offset), &mut io::sink())?;
        Ok(Box::new(reader))
    }

    /// Reads it through, once, to see that it is as long as it claims to be and has the right checksum.
    pub fn verify(&self) -> io::Result<()> {
        if self.is_verified.load(Relaxed) {
            return Ok(());
        }
        let mut reader = CrcReader::new(self.reader(0)?);
        let len = io::copy(&mut io::BufReader::with_capacity(1 << 16, &mut reader), &mut io::sink())?;
        let damaged = |reason: String| Err(io::Error::new(ErrorKind::InvalidData, reason));
        if len != self.len {
            return damaged(format!("the archive promises {} bytes, and holds {len}", self.len));
        }
        if self.packing.crc.is_some_and(|crc| crc != reader.crc().sum()) {
            return damaged("its checksum is wrong, so the file is damaged".into());
        }
        self.is_verified.store(true, Relaxed);
        Ok(())
    }
}
