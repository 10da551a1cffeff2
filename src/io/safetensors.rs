//! The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
//!
//! The crate describes and validates the header. The bytes are streamed here, since it wants them all in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use flate2::CrcWriter;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError};
use serde_json::value::RawValue;

use super::dict::{Entry, StateDict};
use super::kind::{Foreign, Kind};
use super::source::{Packing, Region, Source};
use super::stored::Stored;
use super::{MAX_HEADER_BYTES, checksums};
use crate::dtype::DType;
use crate::error::{Error, Result};

const METADATA: &str = "__metadata__";
const KINDS: [(Dtype, Kind); 18] = [
    (Dtype::BOOL, Kind::Ours(DType::Bool)),
    (Dtype::U8, Kind::Ours(DType::U8)),
    (Dtype::I32, Kind::Ours(DType::I32)),
    (Dtype::F16, Kind::Ours(DType::F16)),
    (Dtype::BF16, Kind::Ours(DType::BF16)),
    (Dtype::F32, Kind::Ours(DType::F32)),
    (Dtype::I8, Kind::Ours(DType::I8)),
    (Dtype::I64, Kind::Ours(DType::I64)),
    (Dtype::F64, Kind::Foreign(Foreign::F64)),
    (Dtype::I16, Kind::Foreign(Foreign::I16)),
    (Dtype::U16, Kind::Foreign(Foreign::U16)),
    (Dtype::U32, Kind::Foreign(Foreign::U32)),
    (Dtype::U64, Kind::Foreign(Foreign::U64)),
    (Dtype::F8_E4M3, Kind::Foreign(Foreign::E4M3)),
    (Dtype::F8_E4M3FNUZ, Kind::Foreign(Foreign::E4M3Uz)),
    (Dtype::F8_E5M2, Kind::Foreign(Foreign::E5M2)),
    (Dtype::F8_E5M2FNUZ, Kind::Foreign(Foreign::E5M2Uz)),
    (Dtype::F8_E8M0, Kind::Foreign(Foreign::E8M0)),
];

/// Where a dict's tensors go in a file, in the order of their bytes.
pub(super) struct Placement<'a> {
    dict: &'a StateDict,
    infos: Vec<(String, TensorInfo)>,
}

pub(super) fn read(source: &Arc<Source>, header_bytes: u64) -> Result<StateDict> {
    if header_bytes > source.len - 8 {
        let len = source.len;
        return Err(source.fault(format_args!(
            "it is truncated or damaged: it has {len} bytes, and its header claims {header_bytes}"
        )));
    }
    if header_bytes > MAX_HEADER_BYTES {
        return Err(
            source.fault(format_args!("its header takes {header_bytes} bytes, and the limit is {MAX_HEADER_BYTES}"))
        );
    }
    let (mut infos, mut metadata) = parse(&source.read(8, header_bytes)?).map_err(|reason| source.fault(reason))?;
    let (start, end) = (8 + header_bytes, infos.last().map_or(0, |(_, info)| info.data_offsets.1 as u64));
    match (end, source.len - start) {
        (needed, held) if needed > held => {
            Err(source
                .fault(format_args!("it is truncated: its tensors take {needed} bytes, and it holds {held} of them")))
        }
        (needed, held) if needed < held => {
            Err(source.fault(format_args!("it goes on for {} bytes after its last tensor", held - needed)))
        }
        _ => Ok(()),
    }?;
    infos.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let sums = checksums::taken_from(&mut metadata, infos.iter().map(|(name, info)| (name.as_str(), info)));
    let (sums, mut entries) = (sums.map_err(|reason| source.fault(reason))?, BTreeMap::new());
    for (number, (name, TensorInfo { dtype, shape, data_offsets: (first, last) })) in infos.into_iter().enumerate() {
        let known = KINDS.into_iter().find(|(known, _)| *known == dtype);
        let kind = known.map_or_else(|| Kind::Lacking(dtype.to_string().into()), |(_, kind)| kind);
        let packing = Packing { deflated: None, crc: sums.as_ref().map(|sums| sums[number]) };
        let region = Region::new(source, start + first as u64, (last - first) as u64, packing);
        let region = region.ok_or_else(|| source.fault(format_args!("the tensor {name:?} goes past its end")))?;
        let stored = Stored { region, kind, big_endian: false, shape, offset: 0, strides: None };
        entries.insert(name, Entry::Stored(Arc::new(stored)));
    }
    Ok(StateDict { entries, metadata, path: source.path.clone() })
}

type Contents = (Vec<(String, TensorInfo)>, BTreeMap<String, String>);

/// The tensors in the order of their bytes, and the metadata.
fn parse(header: &[u8]) -> Result<Contents, String> {
    // Each is parsed on its own, which names the one that is wrong and builds no tree of the whole.
    let mut fields: BTreeMap<String, &RawValue> =
        serde_json::from_slice(header).map_err(|error| format!("its header is not valid JSON: {error}"))?;
    let metadata: Option<BTreeMap<String, String>> =
        serde_json::from_str(fields.remove(METADATA).map_or("null", RawValue::get))
            .map_err(|error| format!("its metadata is not a map of strings: {error}"))?;
    let mut infos = Vec::new();
    for (name, field) in fields {
        let info: TensorInfo = serde_json::from_str(field.get())
            .map_err(|error| format!("the header's entry for the tensor {name:?} is wrong: {error}"))?;
        let (start, end) = info.data_offsets;
        let alone = end.checked_sub(start).map(|len| TensorInfo { data_offsets: (0, len), ..info.clone() });
        if alone.is_none_or(|alone| Metadata::new(None, vec![(String::new(), alone)]).is_err()) {
            let (dtype, shape) = (info.dtype, &info.shape[..info.shape.len().min(64)]);
            return Err(format!(
                "the size of the tensor {name:?} is wrong: {dtype} {shape:?} doesn't fill bytes {start} to {end}"
            ));
        }
        infos.push((name, info));
    }
    infos.sort_by_key(|(_, info)| info.data_offsets);
    match Metadata::new(None, infos.clone()) {
        Ok(_) => Ok((infos, metadata.unwrap_or_default())),
        Err(SafeTensorError::InvalidOffset(name)) => {
            Err(format!("the bytes of the tensor {name:?} overlap another's, or leave a gap before them"))
        }
        Err(error) => Err(format!("its header is wrong: {error}")),
    }
}

/// The same contents always give the same bytes.
pub(super) fn lay_out(dict: &StateDict) -> Result<Placement<'_>> {
    if dict.entries.contains_key(METADATA) {
        return Err(dict.fault(format_args!("a tensor in a safetensors file can't be called {METADATA}")));
    }
    let mut tensors = Vec::new();
    for (name, entry) in &dict.entries {
        let kind = entry.kind(name)?;
        let dtype = KINDS.into_iter().find(|(_, known)| *known == kind).map_or(Dtype::U8, |(dtype, _)| dtype);
        tensors.push((name.as_str(), dtype, kind.size(), entry.shape()));
    }
    // With the widest first, every tensor is aligned to its elements.
    tensors.sort_by_key(|(_, _, size, _)| Reverse(*size));
    let mut end = 0usize;
    let infos = tensors.iter().map(|&(name, dtype, size, shape)| {
        let start = end;
        end = end.saturating_add(shape.iter().fold(size, |bytes, &size| bytes.saturating_mul(size)));
        (name.to_owned(), TensorInfo { dtype, shape: shape.to_vec(), data_offsets: (start, end) })
    });
    let layout = Placement { dict, infos: infos.collect() };
    layout.header(&BTreeMap::new()).map(|_| layout)
}

impl Placement<'_> {
    /// Writes the file from its start. `failed` explains what goes wrong with `file`.
    pub async fn write(
        &self,
        file: &mut (impl Write + Seek),
        block: bool,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        // The checksums are known only at the end. The header is then written again, and is as long as before.
        let mut sums = BTreeMap::new();
        file.write_all(&self.header(&sums)?).map_err(&failed)?;
        for (name, _) in &self.infos {
            let mut summed = CrcWriter::new(&mut *file);
            self.dict.entries[name].write(name, block, |bytes| summed.write_all(bytes).map_err(&failed)).await?;
            sums.insert(name.as_str(), summed.crc().sum());
        }
        file.rewind().map_err(&failed)?;
        file.write_all(&self.header(&sums)?).map_err(&failed)
    }

    fn header(&self, sums: &BTreeMap<&str, u32>) -> Result<Vec<u8>> {
        let dict = self.dict;
        let by_name: BTreeMap<&str, &TensorInfo> =
            self.infos.iter().map(|(name, info)| (name.as_str(), info)).collect();
        let sums = by_name.keys().map(|name| sums.get(name).copied().unwrap_or(0));
        let metadata = checksums::added_to(&dict.metadata, by_name.iter().map(|(name, info)| (*name, *info)), sums);
        let unwritable = |error: SafeTensorError| dict.fault(format_args!("its header can't be written: {error}"));
        let header = Metadata::new(Some(metadata.into_iter().collect()), self.infos.clone()).map_err(unwritable)?;
        let mut json = serde_json::to_value(header).map_err(|error| unwritable(error.into()))?;
        json.sort_all_objects();

        let mut text = json.to_string().into_bytes();
        text.resize(text.len().next_multiple_of(8), b' ');
        if text.len() as u64 > MAX_HEADER_BYTES {
            let len = text.len();
            return Err(dict
                .fault(format_args!("its names and metadata take {len} bytes, and the limit is {MAX_HEADER_BYTES}")));
        }
        Ok([&(text.len() as u64).to_le_bytes()[..], &text].concat())
    }
}
