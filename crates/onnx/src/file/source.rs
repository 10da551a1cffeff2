//! A file or bytes in memory, from which messages are decoded and tensors are read.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Buf;
use rushlight::{Error, Result};

use super::MAX_NESTING;

/// The error for what a file holds. A name from the file may be of any length, so the reason is cut short.
pub(crate) fn fault(path: Option<&Path>, reason: impl Display) -> Error {
    Error::file(path, ErrorKind::InvalidData, String::from_iter(reason.to_string().chars().take(1000)))
}

trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

pub(crate) struct Source<'a> {
    pub path: Option<PathBuf>,
    pub len: u64,
    reader: BufReader<Box<dyn Stream + 'a>>,
}

impl<'a> Source<'a> {
    pub fn open(path: &Path) -> Result<Source<'a>> {
        let unreadable = |error: io::Error| Error::file(Some(path), error.kind(), format!("it can't be read: {error}"));
        let metadata = path.metadata().map_err(unreadable)?;
        // Opening a pipe would block.
        if !metadata.is_file() {
            return Err(fault(
                Some(path),
                if metadata.is_dir() { "it is a folder, not a file" } else { "it is not a regular file" },
            ));
        }
        let reader = BufReader::new(Box::new(File::open(path).map_err(unreadable)?) as Box<dyn Stream>);
        Ok(Source { path: Some(path.to_owned()), len: metadata.len(), reader })
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Source<'a> {
        Source { path: None, len: bytes.len() as u64, reader: BufReader::new(Box::new(Cursor::new(bytes))) }
    }

    pub fn fault(&self, reason: impl Display) -> Error {
        fault(self.path.as_deref(), reason)
    }

    fn failure(&self, error: &io::Error) -> Error {
        Error::file(self.path.as_deref(), error.kind(), format!("it can't be read: {error}"))
    }

    /// Appends `len` bytes from `offset`.
    pub fn read(&mut self, offset: u64, len: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.try_reserve_exact(len).map_err(|error| self.failure(&error.into()))?;
        bytes.resize(start + len, 0);
        let read = self.reader.seek(SeekFrom::Start(offset)).and_then(|_| self.reader.read_exact(&mut bytes[start..]));
        read.map_err(|error| self.failure(&error))
    }

    /// All of it as a message, which `what` describes.
    pub fn decode<M: Message + Default>(&mut self, what: &str) -> Result<M> {
        let remaining = usize::try_from(self.len).map_err(|_| self.fault("it is too large"))?;
        let mut rest = Rest { reader: &mut self.reader, remaining, failure: None };
        rest.advance(0);
        let decoded = M::decode(&mut rest);
        if let Some(error) = rest.failure {
            return Err(self.failure(&error));
        }
        decoded.map_err(|error| self.diagnose(what, &error.to_string()))
    }

    /// Says why it is not `what`, for the decoder's `complaint`.
    pub fn diagnose(&mut self, what: &str, complaint: &str) -> Error {
        let mut start = Vec::new();
        if let Err(error) = self.read(0, self.len.min(64) as usize, &mut start) {
            return error;
        }
        let complaint = complaint.rsplit(": ").next().unwrap_or(complaint);
        self.fault(match &start[..] {
            [] => "it is empty".into(),
            _ if start.starts_with(b"version https://git-lfs") => {
                "it is a Git LFS pointer, not the model itself: run `git lfs pull`, or download the file itself".into()
            }
            _ if start.trim_ascii_start().starts_with(b"<") => {
                "it is an HTML or XML page: the download probably got an error or a login page".into()
            }
            [b'P', b'K', 3, 4, ..] => {
                "it is a zip archive, such as a PyTorch file: export the model to ONNX first".into()
            }
            [_, _, 0 | 1, 0, 0, 0, 0, 0, b'{', ..] => "it is a safetensors file, which has weights and no graph".into(),
            [b'G', b'G', b'U', b'F', ..] => format!("it is a GGUF file, not {what}"),
            [0x1f, 0x8b, ..] => "it is compressed with gzip: unpack it first".into(),
            [0x08, ..] if complaint.contains("recursion") => format!("its graphs nest more than {MAX_NESTING} deep"),
            [0x08, ..] if complaint.contains("underflow") || complaint.contains("varint") => {
                format!("it is truncated, or a length in it lies: a field runs past its {} bytes", self.len)
            }
            _ if complaint.contains("(expected") => {
                format!("it is not {what}, or it is damaged: its fields don't fit one")
            }
            _ => format!("it is not {what}, or it is damaged: {complaint}"),
        })
    }
}

/// What is left of a source, for the decoder. Skipping a tensor's bytes is a seek.
struct Rest<'a, R> {
    reader: &'a mut BufReader<R>,
    remaining: usize,
    /// The decoder can't be told that a read failed, so from then on it is given bytes that are no field.
    failure: Option<io::Error>,
}

impl<R: Read + Seek> Buf for Rest<'_, R> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let chunk = if self.failure.is_some() { &[0; 64] } else { self.reader.buffer() };
        &chunk[..chunk.len().min(self.remaining)]
    }

    fn advance(&mut self, count: usize) {
        self.remaining -= count;
        if self.failure.is_none() && self.remaining > 0 {
            let filled = self.reader.seek_relative(count as i64).and_then(|()| self.reader.fill_buf().map(<[u8]>::len));
            self.failure = match filled {
                Ok(0) => Some(ErrorKind::UnexpectedEof.into()),
                filled => filled.err(),
            };
        }
    }
}
