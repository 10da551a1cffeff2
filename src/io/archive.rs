//! The directory of a zip archive, which both PyTorch and NumPy write.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use rawzip::{CompressionMethod, ErrorKind, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ReaderAt, ZipLocator};

use super::source::{Packing, Region, Source};
use crate::error::Result;

/// An archive may expand to this many times its size, or to `FREE_BYTES` if that is more.
const MAX_EXPANSION: u64 = 100;
const FREE_BYTES: u64 = 256 << 20;
/// The furthest from the end that the directory's last record can start.
const END_BYTES: u64 = 22 + 0xffff;

pub(super) type Members = BTreeMap<String, Arc<Region>>;

impl ReaderAt for Source {
    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<usize> {
        self.at(position).read(into)
    }
}

pub(super) fn members(source: &Arc<Source>) -> Result<Members> {
    let damaged = |error: rawzip::Error| match error.kind() {
        ErrorKind::MissingEndOfCentralDirectory => {
            source.fault("it is a truncated zip archive: the directory at its end is missing")
        }
        _ => source.fault(format_args!("it is a damaged zip archive: {error}")),
    };
    let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let located = ZipLocator::new().max_search_space(END_BYTES).locate_in_reader(&**source, &mut buffer, source.len);
    let archive = located.map_err(|(_, error)| damaged(error))?;
    let (mut directory, mut members) = (archive.entries(&mut buffer), Members::new());
    while let Some(member) = directory.next_entry().map_err(damaged)? {
        let name = String::from_utf8_lossy(member.file_path().as_bytes()).into_owned();
        // What macOS adds when it makes an archive.
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let method = member.compression_method();
        let deflated = (method == CompressionMethod::DEFLATE).then(|| member.compressed_size_hint());
        if member.flags().is_encrypted() || deflated.is_none() && method != CompressionMethod::STORE {
            return Err(source.fault(format_args!(
                "its member {name:?} is encrypted, or compressed by a method other than deflate"
            )));
        }
        // PyTorch can be told to leave checksums out.
        let packing = Packing { deflated, crc: Some(member.crc32()).filter(|&crc| crc != 0) };
        let (start, _) = archive.get_entry(member.wayfinder()).map_err(damaged)?.compressed_data_range();
        let beyond = || source.fault(format_args!("it is truncated or damaged: its member {name:?} goes past its end"));
        let region = Region::new(source, start, member.uncompressed_size_hint(), packing).ok_or_else(beyond)?;
        members.insert(name, region);
    }
    check_expansion(source, members.values().map(|region| region.len))?;
    Ok(members)
}

/// Refuses a small file that would give parts of these `sizes`.
pub(super) fn check_expansion(source: &Source, sizes: impl Iterator<Item = u64>) -> Result<()> {
    let (total, limit) = (sizes.fold(0, u64::saturating_add), source.len.saturating_mul(MAX_EXPANSION).max(FREE_BYTES));
    if total <= limit {
        return Ok(());
    }
    Err(source.fault(format_args!(
        "its {} bytes would expand to {total}, and the limit for its size is {limit}: if you trust it, save it again \
         uncompressed and contiguous",
        source.len
    )))
}
