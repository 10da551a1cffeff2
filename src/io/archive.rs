//! The directory of a zip archive, which both PyTorch and NumPy write.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::sync::Arc;

use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use super::source::{Packing, Region, Source};
use crate::error::Result;

/// An archive may expand to this many times its size, or to `FREE_BYTES` if that is more.
const MAX_EXPANSION: u64 = 100;
const FREE_BYTES: u64 = 256 << 20;
/// The directory's last record, and the furthest from the end that it can start.
const END_SIGNATURE: &[u8] = b"PK\x05\x06";
const END_BYTES: u64 = 22 + 0xffff;

pub(super) type Members = BTreeMap<String, Arc<Region>>;

pub(super) fn members(source: &Arc<Source>) -> Result<Members> {
    // Without this, the whole file would be searched for it.
    let tail = source.read(source.len.saturating_sub(END_BYTES), END_BYTES)?;
    if !tail.windows(END_SIGNATURE.len()).rev().any(|window| window == END_SIGNATURE) {
        return Err(source.fault("it is a truncated zip archive: the directory at its end is missing"));
    }
    let damaged = |error| source.fault(format_args!("it is a damaged zip archive: {error}"));
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    // The reader seeks after each record, which empties its buffer, so a larger one would only read more.
    let mut archive = ZipArchive::with_config(config, BufReader::with_capacity(1024, source.at(0))).map_err(damaged)?;
    let mut members = Members::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        // Some tools write UTF-8 without saying so, and `name` would read that as code page 437.
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let method = member.compression();
        // What macOS adds when it makes an archive.
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let deflated = (method == CompressionMethod::DEFLATE).then(|| member.compressed_size());
        if member.encrypted() || deflated.is_none() && method != CompressionMethod::STORE {
            return Err(source.fault(format_args!(
                "its member {name:?} is encrypted, or compressed by a method other than deflate"
            )));
        }
        // PyTorch can be told to leave checksums out.
        let packing = Packing { deflated, crc: Some(member.crc32()).filter(|&crc| crc != 0) };
        let region = member.data_start().and_then(|start| Region::new(source, start, member.size(), packing));
        let beyond = || source.fault(format_args!("it is truncated or damaged: its member {name:?} goes past its end"));
        let region = region.ok_or_else(beyond)?;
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
