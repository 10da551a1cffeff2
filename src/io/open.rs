//! Tells a file's format from its contents, and gathers the shards of a model.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::dict::StateDict;
#[cfg(feature = "numpy")]
use super::numpy;
use super::source::{Region, Source, fault};
use super::{MAX_HEADER_BYTES, UNNAMED, archive, safetensors, torch};
use crate::error::Result;

/// What a model's folder calls its weights, best first.
const USUAL_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

enum Format {
    Safetensors { header_bytes: u64 },
    Zip,
    OldTorch,
    Npy,
    Json,
}

pub(super) fn path(path: &Path) -> Result<StateDict> {
    if path.is_dir() {
        let found = USUAL_NAMES.iter().map(|name| path.join(name)).find(|file| file.is_file());
        let none = || fault(Some(path), format_args!("it is a folder, and holds none of {}", USUAL_NAMES.join(", ")));
        return self::path(&found.ok_or_else(none)?);
    }
    let file = Source::open(path)?;
    if let Format::Json = format(&file)? { shards(&file, path) } else { source(&file) }
}

/// Reads one file that is whole in itself.
pub(super) fn source(source: &Arc<Source>) -> Result<StateDict> {
    match format(source)? {
        Format::Safetensors { header_bytes } => safetensors::read(source, header_bytes),
        Format::OldTorch => torch::legacy::read(source),
        Format::Npy => numpy::read(source, [(UNNAMED.to_owned(), Region::whole(source))]),
        Format::Zip => {
            let members = archive::members(source)?;
            if let Some(root) = members.keys().find_map(|name| torch::root(name)) {
                return torch::read(source, &members, root);
            }
            let array = |(name, region): (String, _)| match name.strip_suffix(".npy") {
                Some(name) => Ok((name.to_owned(), region)),
                None => Err(source
                    .fault(format_args!("it is a zip archive, but neither PyTorch's nor NumPy's: it holds {name:?}"))),
            };
            numpy::read(source, members.into_iter().map(array).collect::<Result<Vec<_>>>()?)
        }
        Format::Json => {
            weight_map(source)?;
            Err(source.fault("it is the index of a sharded model: open it by its path, or join its shards with merge"))
        }
    }
}

fn format(source: &Source) -> Result<Format> {
    let start = source.read(0, 256)?;
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start).trim_ascii_start();
    let is_text = |bytes: &[u8]| bytes.iter().all(|byte| matches!(byte, b'\t'..=b'\r' | b' '..0xf8));
    let starts = |prefix: &[u8]| start.starts_with(prefix);
    if starts(b"PK\x03\x04") || starts(b"PK\x05\x06") {
        return Ok(Format::Zip);
    }
    if starts(b"\x93NUMPY") {
        return Ok(Format::Npy);
    }
    if starts(b"\x80") && torch::legacy::is_at(&start) {
        return Ok(Format::OldTorch);
    }
    // This comes before the shorter signatures, since a header's length can start like any of them.
    if let Some((length, header)) = start.split_first_chunk()
        && header.trim_ascii_start().starts_with(b"{")
        && !is_text(length)
    {
        return Ok(Format::Safetensors { header_bytes: u64::from_le_bytes(*length) });
    }
    Err(source.fault(match &start[..] {
        _ if text.starts_with(b"{") && is_text(text) => return Ok(Format::Json),
        [] => "it is empty".into(),
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the weights themselves: run `git lfs pull`, or download the file itself"
                .into()
        }
        _ if text.starts_with(b"<") && is_text(text) => {
            "it is an HTML or XML page, not weights: the download probably got an error or a login page".into()
        }
        _ if starts(b"GGUF") => "it is a GGUF file, which the crate rushlight-llm loads".into(),
        // The version of its format, and then a field that is a name or the graph.
        [0x08, 1..=0x20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] if !is_text(&start) => {
            "it is an ONNX model: load it with the crate rushlight-onnx, whose Model has a state_dict".into()
        }
        _ if is_text(&start) => {
            let line = String::from_utf8_lossy(text).lines().next().unwrap_or_default().to_owned();
            format!("it is text, not weights. It starts with {line:?}")
        }
        _ if start.len() < 10 => format!("it is truncated: it has only {} bytes", start.len()),
        [0x80, 2..=5, ..] => {
            format!("it is a bare pickle, which torch.save has not written. {}", torch::HOW_TO_CONVERT)
        }
        _ if source.read(257, 5)? == b"ustar" => {
            format!("it is a tar archive, such as PyTorch wrote before version 0.2. {}", torch::HOW_TO_CONVERT)
        }
        [0x1f, 0x8b, ..] => "it is compressed with gzip: unpack it first".into(),
        _ => "it is not a safetensors, PyTorch or NumPy file".into(),
    }))
}

/// The shard of each tensor.
fn weight_map(index: &Source) -> Result<BTreeMap<String, String>> {
    if index.len > MAX_HEADER_BYTES {
        return Err(index.fault(format_args!(
            "it is JSON of {} bytes, and the limit for an index is {MAX_HEADER_BYTES}",
            index.len
        )));
    }
    let bytes = index.read(0, index.len)?;
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let wrong = |error| index.fault(format_args!("it is not a valid index of shards: {error}"));
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(text).map_err(wrong)?;
    let Some(map) = fields.get("weight_map") else {
        let start = String::from_utf8_lossy(&text[..text.len().min(120)]);
        return Err(index.fault(format_args!("it is JSON with no weight_map, not weights. It starts with {start:?}")));
    };
    serde_json::from_str(map.get()).map_err(wrong)
}

fn shards(index: &Source, path: &Path) -> Result<StateDict> {
    let (mut dict, mut shards) = (StateDict { path: Some(path.to_owned()), ..StateDict::new() }, BTreeMap::new());
    for (name, file) in weight_map(index)? {
        if !Path::new(&file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(index.fault(format_args!("its shard {file:?} lies outside its folder")));
        }
        if !shards.contains_key(&file) {
            let mut shard = source(&Source::open(&path.with_file_name(&file))?)?;
            dict.metadata.append(&mut shard.metadata);
            shards.insert(file.clone(), shard);
        }
        let absent = || index.fault(format_args!("it places the tensor {name:?} in {file:?}, which doesn't hold it"));
        let entry = shards[&file].entries.get(&name).ok_or_else(absent)?.clone();
        dict.entries.insert(name, entry);
    }
    Ok(dict)
}

#[cfg(not(feature = "numpy"))]
mod numpy {
    use super::{Result, Source, StateDict};

    pub fn read<T>(source: &Source, _arrays: T) -> Result<StateDict> {
        Err(source.fault("it is a NumPy file, and reading those needs Rushlight's feature `numpy`"))
    }
}
