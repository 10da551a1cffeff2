//! A tensor of a file: its checked shape, and where its bytes are.

use std::mem::take;

use rushlight::Result;

use super::proto::{Span, TensorProto};
use super::{Externals, Source};
use crate::element::{Element, Number};
use crate::host::{check_shape, numel};

pub(crate) struct Stored {
    pub name: String,
    /// Its type, or the code of one that can't be read.
    pub element: Result<Element, i64>,
    pub shape: Vec<usize>,
    bytes: Bytes,
}

enum Bytes {
    InModel(Vec<Span>),
    External {
        location: String,
        offset: u64,
    },
    /// Those of a list of numbers, which the decoder has read.
    Decoded(Vec<u8>),
}

impl Stored {
    /// Takes the data out of `tensor`, and checks that there is as much as its shape says.
    pub fn new(tensor: &mut TensorProto, source: &Source<'_>, externals: &mut Externals<'_>) -> Result<Stored> {
        let fields = &mut tensor.fields;
        let (name, dims) = (fields.name.clone(), fields.dims.clone());
        let fault = |reason: String| source.fault(format_args!("the tensor {name:?}, of shape {dims:?}, {reason}"));
        let shape = dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
        let shape = shape.map_err(|_| fault("has a negative size".into()))?;
        let code = fields.data_type.into();
        let Some(element) = Element::of_code(code) else {
            return Ok(Stored { name, element: Err(code), shape, bytes: Bytes::Decoded(Vec::new()) });
        };
        let needed = (numel(&shape) as u64).saturating_mul(element.bits() as u64).div_ceil(8);

        let (bytes, found) = if take(&mut fields.data_location) == 1 {
            let entries = take(&mut fields.external_data);
            let entry = |key| {
                entries.iter().find(|entry| entry.key() == key).map(|entry| String::from_utf8_lossy(entry.value()))
            };
            let number = |key| entry(key).map(|text| text.parse::<u64>()).transpose();
            let number = |key| number(key).map_err(|_| fault(format!("has an external {key} that is not a number")));
            let location = entry("location").ok_or_else(|| fault("names no external file".into()))?.into_owned();
            let (offset, length) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(needed));
            let room = externals.source(&location)?.len;
            if offset.saturating_add(length) > room {
                return Err(fault(format!(
                    "takes {length} bytes from {offset} of {location:?}, which has only {room}"
                )));
            }
            (Bytes::External { location, offset }, length)
        } else if tensor.spans.iter().any(|span| span.len > 0) {
            let found = tensor.spans.iter().map(|span| span.len as u64).sum();
            (Bytes::InModel(take(&mut tensor.spans)), found)
        } else {
            let floats = take(&mut fields.float_data).into_iter().map(f64::from).chain(take(&mut fields.double_data));
            let ints = take(&mut fields.int32_data).into_iter().map(i64::from).chain(take(&mut fields.int64_data));
            // A list of integers has the bits of each half, and 4-bit elements in pairs.
            let listed = match element {
                Element::F16 | Element::BF16 => Element::U16,
                Element::U4 | Element::I4 => Element::U8,
                _ => element,
            };
            let bytes = listed.encode(floats.map(Number::Float).chain(ints.map(Number::Int)));
            let found = bytes.len() as u64;
            (Bytes::Decoded(bytes), found)
        };
        if found != needed {
            return Err(fault(format!("needs {needed} bytes of {} and has {found}", Element::name(code))));
        }
        check_shape(&shape).map_err(|_| fault("has more than 8 dimensions or 2³¹ − 1 elements".into()))?;
        Ok(Stored { name, element: Ok(element), shape, bytes })
    }

    /// Its elements' bytes. They may have been moved here, so this is called once.
    pub fn read(&mut self, source: &mut Source<'_>, externals: &mut Externals<'_>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match &mut self.bytes {
            Bytes::InModel(spans) => {
                for span in spans {
                    source.read(source.len - (span.before_end + span.len) as u64, span.len, &mut bytes)?;
                }
            }
            Bytes::External { location, offset } => {
                let bits = numel(&self.shape) as u64 * self.element.map_or(0, Element::bits) as u64;
                let len = usize::try_from(bits.div_ceil(8)).unwrap_or(usize::MAX);
                externals.source(location)?.read(*offset, len, &mut bytes)?;
            }
            Bytes::Decoded(decoded) => bytes = take(decoded),
        }
        Ok(bytes)
    }
}
