//! NumPy's `.npy`, and `.npz`, which is a zip archive of those.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::UNNAMED;
use super::dict::{Entry, StateDict};
use super::draft::Draft;
use super::kind::{Foreign, Kind};
use super::source::{Region, Source, fault};
use super::stored::Stored;
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::Tensor;

/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;
const KINDS: [(&str, Kind); 12] = [
    ("b1", Kind::Ours(DType::Bool)),
    ("u1", Kind::Ours(DType::U8)),
    ("i4", Kind::Ours(DType::I32)),
    ("f2", Kind::Ours(DType::F16)),
    ("f4", Kind::Ours(DType::F32)),
    ("i1", Kind::Ours(DType::I8)),
    ("i8", Kind::Ours(DType::I64)),
    ("f8", Kind::Foreign(Foreign::F64)),
    ("i2", Kind::Foreign(Foreign::I16)),
    ("u2", Kind::Foreign(Foreign::U16)),
    ("u4", Kind::Foreign(Foreign::U32)),
    ("u8", Kind::Foreign(Foreign::U64)),
];

pub(super) fn read(source: &Source, arrays: impl IntoIterator<Item = (String, Arc<Region>)>) -> Result<StateDict> {
    let mut dict = StateDict { path: source.path.clone(), ..StateDict::new() };
    for (name, region) in arrays {
        let stored =
            array(region).map_err(|error| source.fault(format_args!("the array {name:?} can't be read: {error}")))?;
        dict.entries.insert(name, Entry::Stored(Arc::new(stored)));
    }
    Ok(dict)
}

fn array(region: Arc<Region>) -> io::Result<Stored> {
    let wrong = |reason: String| io::Error::new(ErrorKind::InvalidData, reason);
    let mut start = Vec::new();
    region.reader(0)?.take(12 + MAX_HEADER_BYTES as u64).read_to_end(&mut start)?;
    let (before, len) = match *start.strip_prefix(b"\x93NUMPY").ok_or_else(|| wrong("it is not an .npy file".into()))? {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(wrong("its header is truncated".into())),
    };
    if len > MAX_HEADER_BYTES {
        return Err(wrong(format!("its header claims {len} bytes, and the limit is {MAX_HEADER_BYTES}")));
    }
    let text = start.get(before..before + len).ok_or_else(|| wrong("its header is truncated".into()))?;
    let lacking = |kind: &str| (Kind::Lacking(kind.into()), false);

    // The crate's parser backtracks on nested brackets, and multiplies sizes unchecked.
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        let (kind, big_endian) = lacking("structured");
        return Ok(Stored { region, kind, big_endian, shape: Vec::new(), offset: 0, strides: None });
    }
    let mut numbers = text
        .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .filter(|word| word.first().is_some_and(u8::is_ascii_digit));
    let times = |count: usize, word: &[u8]| count.checked_mul(str::from_utf8(word).ok()?.parse::<usize>().ok()?.max(1));
    numbers.try_fold(1, times).ok_or_else(|| wrong("its shape is too large, or not made of plain numbers".into()))?;

    let header = NpyHeader::from_reader(&start[..before + len])?;
    let (kind, big_endian) = match header.dtype() {
        npyz::DType::Plain(plain) => match KINDS.into_iter().find(|(code, _)| *code == &plain.to_string()[1..]) {
            Some((_, kind)) => (kind, plain.endianness() == Endianness::Big),
            None => lacking(&plain.to_string()),
        },
        _ => lacking("structured"),
    };
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let strides = (header.order() == Order::Fortran).then(|| header.strides().to_vec());
    let stored = Stored { region, kind, big_endian, shape, offset: (before + len) as u64, strides };
    if !stored.is_in_bounds() {
        let (shape, held) = (&stored.shape, stored.region.len - stored.offset);
        return Err(wrong(format!("it is truncated: shape {shape:?} takes more than the {held} bytes that it holds")));
    }
    Ok(stored)
}

fn write_array(name: &str, entry: &Entry, path: &Path, mut out: impl Write) -> Result<()> {
    let (kind, failed) = (entry.kind(name)?, |error| Draft::failure(path, &error));
    let code = KINDS.into_iter().find(|(_, known)| *known == kind).map(|(code, _)| code);
    let order = if kind.size() == 1 { '|' } else { '<' };
    let Some(plain) = code.and_then(|code| format!("{order}{code}").parse().ok()) else {
        return Err(fault(
            Some(path),
            format_args!("the tensor {name:?} is bf16 or an 8-bit float, which NumPy lacks: convert it to f32"),
        ));
    };
    let shape: Vec<u64> = entry.shape().iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(plain)).shape(&shape);
    options.writer(&mut out).write_header_only().map_err(failed)?;
    pollster::block_on(entry.write(name, true, |bytes| out.write_all(bytes).map_err(failed)))
}

/// Keeps its first error to itself, since a zip writer that can't finish prints one when it is dropped.
struct Quiet<'a> {
    draft: &'a mut Draft,
    error: &'a Cell<Option<io::Error>>,
}

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.error.set(self.error.take().or_else(|| self.draft.write_all(bytes).err()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl StateDict {
    /// Writes its tensors as an uncompressed NumPy `.npz`, as safely as [`save`](StateDict::save) does. That format has no
    /// metadata and no `bf16`.
    pub fn save_npz(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, error) = (path.as_ref(), Cell::new(None));
        let failed = |error: io::Error| Draft::failure(path, &error);
        let mut draft = Draft::create(path)?;
        let mut archive = ZipWriter::new_stream(Quiet { draft: &mut draft, error: &error });
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::STORE).large_file(true);
        for (name, entry) in &self.entries {
            archive.start_file(format!("{name}.npy"), options).map_err(|error| failed(error.into()))?;
            write_array(name, entry, path, &mut archive)?;
        }
        archive.finish().map_err(|error| failed(error.into()))?;
        error.take().map_or_else(|| draft.commit(), |error| Err(failed(error)))
    }
}

impl Tensor {
    /// Writes a NumPy `.npy` file, as safely as [`StateDict::save`] does. [`Tensor::load`] reads one.
    #[track_caller]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, mut dict) = (path.as_ref(), StateDict::new());
        dict.insert(UNNAMED, self)?;
        let mut draft = Draft::create(path)?;
        write_array(UNNAMED, &dict.entries[UNNAMED], path, &mut draft)?;
        draft.commit()
    }
}
