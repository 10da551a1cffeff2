//! The checksums that a safetensors file of ours carries in its metadata.
//!
//! They are CRC-32s of eight hexadecimal digits each, with nothing between them. The first covers the rest of the metadata
//! and the tensors' names, dtypes and shapes. One for each tensor's bytes follows, in the order of their names. None depends
//! on the file's layout, so they hold for a faithful copy that another program writes.

use std::collections::BTreeMap;

use flate2::Crc;
use safetensors::tensor::TensorInfo;

const KEY: &str = "rushlight.checksums";
const DIGITS: usize = 8;
/// Hugging Face's loaders refuse a file that has metadata but not this. So one that would have had none gets it.
const FORMAT: (&str, &str) = ("format", "pt");

type Metadata = BTreeMap<String, String>;

/// `metadata` with the checksums of `tensors`, which are in the order of their names. Its length doesn't depend on them.
pub(super) fn added_to<'a>(
    metadata: &Metadata,
    tensors: impl Iterator<Item = (&'a str, &'a TensorInfo)>,
    of_bytes: impl Iterator<Item = u32>,
) -> Metadata {
    let mut metadata = metadata.clone();
    metadata.remove(KEY);
    let all =
        [of_contents(&metadata, tensors)].into_iter().chain(of_bytes).map(|sum| format!("{sum:0DIGITS$x}")).collect();
    if metadata.is_empty() {
        metadata.insert(FORMAT.0.into(), FORMAT.1.into());
    }
    metadata.insert(KEY.into(), all);
    metadata
}

/// Takes out of `metadata` what `added_to` put in, and returns the checksum of each tensor, if the file has them.
pub(super) fn taken_from<'a>(
    metadata: &mut Metadata,
    tensors: impl ExactSizeIterator<Item = (&'a str, &'a TensorInfo)> + Clone,
) -> Result<Option<Vec<u32>>, String> {
    let Some(text) = metadata.remove(KEY) else { return Ok(None) };
    let parse = |digits: &[u8]| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let sums: Option<Vec<u32>> = text.as_bytes().chunks(DIGITS).map(parse).collect();
    if let Some([contents, of_bytes @ ..]) = sums.as_deref().filter(|sums| sums.len() == tensors.len() + 1) {
        let has_only_format = metadata.iter().map(|(key, value)| (&**key, &**value)).eq([FORMAT]);
        if has_only_format && *contents == of_contents(&Metadata::new(), tensors.clone()) {
            metadata.clear();
        }
        if *contents == of_contents(metadata, tensors) {
            return Ok(Some(of_bytes.to_vec()));
        }
    }
    Err(format!(
        "the checksum of its header is wrong, so the file is damaged. If you have edited it, remove {KEY:?} from its metadata"
    ))
}

fn of_contents<'a>(metadata: &Metadata, tensors: impl Iterator<Item = (&'a str, &'a TensorInfo)>) -> u32 {
    let mut crc = Crc::new();
    let mut add = |text: &str| [text.as_bytes(), &[0]].into_iter().for_each(|bytes| crc.update(bytes));
    metadata.iter().flat_map(|(key, value)| [key, value]).for_each(|text| add(text));
    for (name, info) in tensors {
        add(name);
        add(&info.dtype.to_string());
        info.shape.iter().for_each(|size| add(&size.to_string()));
    }
    crc.sum()
}
