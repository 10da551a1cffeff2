//! A tensor in a file, and its elements as a stream of row-major bytes.
//!
//! Strides, byte orders and dtypes are all converted on the host, so loading runs no kernel and needs no more device
//! memory than the tensor's own.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use half::{bf16, f16};

use super::kind::Kind;
use super::source::Region;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::executor::Device;
use crate::layout::{check_shape, numel};
use crate::tensor::Tensor;

/// The elements that are converted at a time.
const BATCH: usize = 1 << 16;

pub(super) struct Stored {
    pub region: Arc<Region>,
    pub kind: Kind,
    pub big_endian: bool,
    pub shape: Vec<usize>,
    /// Where it starts in the region, in bytes.
    pub offset: u64,
    /// In elements. Without them it is row-major.
    pub strides: Option<Vec<u64>>,
}

impl Stored {
    /// A range of its first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Stored {
        let row = self.shape[1..].iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
        let stride = self.strides.as_ref().map_or(row, |strides| strides[0]).saturating_mul(self.kind.size() as u64);
        Stored {
            region: self.region.clone(),
            kind: self.kind.clone(),
            shape: [&[rows.len()], &self.shape[1..]].concat(),
            offset: self.offset + if rows.is_empty() || row == 0 { 0 } else { rows.start as u64 * stride },
            strides: self.strides.clone(),
            ..*self
        }
    }

    /// The bytes of its elements, if they can be counted.
    pub fn bytes(&self) -> Option<u64> {
        self.shape.iter().try_fold(self.kind.size() as u64, |bytes, &size| bytes.checked_mul(size as u64))
    }

    /// Whether every element lies within the region. A format's reader checks this, and the rest relies on it.
    pub fn is_in_bounds(&self) -> bool {
        self.span().and_then(|span| span.checked_add(self.offset)).is_some_and(|end| end <= self.region.len)
    }

    /// The bytes from its first element to the end of its last.
    fn span(&self) -> Option<u64> {
        let bytes = self.bytes()?;
        let Some(strides) = self.strides.as_ref().filter(|_| bytes > 0) else { return Some(bytes) };
        let mut reaches = self.shape.iter().zip(strides).map(|(&size, stride)| stride.checked_mul(size as u64 - 1));
        reaches.try_fold(1u64, |span, reach| span.checked_add(reach?))?.checked_mul(self.kind.size() as u64)
    }

    /// The dtype that it is loaded as, unless another is asked for.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        match &self.kind {
            Kind::Ours(dtype) => Ok(*dtype),
            Kind::Foreign(foreign) => Ok(foreign.dtype()),
            Kind::Lacking(kind) => Err(self.region.source.fault(format_args!(
                "the tensor {name:?} has the dtype {kind:?}, which Rushlight lacks: convert it to plain floats or integers"
            ))),
        }
    }

    /// Finds whatever in the file would stop it from loading as `dtype`.
    pub fn verify(&self, name: &str, dtype: DType, device: &Device) -> Result<()> {
        self.dtype(name)?;
        if let Err(Error::InvalidArgument { reason, .. }) =
            check_shape(&self.shape).and_then(|()| device.check_size(&self.shape, dtype))
        {
            return Err(self.region.source.fault(format_args!("the tensor {name:?} can't be loaded: {reason}")));
        }
        let verified = self.region.verify().and_then(|()| {
            if dtype.is_float() || self.kind == Kind::Ours(dtype) {
                return Ok(());
            }
            let (count, mut elements) = (numel(&self.shape), self.elements()?);
            let mut scratch = vec![0; count.min(BATCH) * dtype.size()];
            let mut sizes = (0..count).step_by(BATCH).map(|start| BATCH.min(count - start) * dtype.size());
            sizes.try_for_each(|bytes| elements.convert(dtype, &mut scratch[..bytes]))
        });
        verified.map_err(|error| self.failure(name, &error))
    }

    /// Uploads one that has been verified.
    pub fn load(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let failed = |error| self.failure(name, &error);
        let mut elements = self.elements().map_err(failed)?;
        Tensor::from_pieces(device, &self.shape, dtype, |piece| elements.convert(dtype, piece).map_err(failed))
    }

    /// Gives `take` its elements as they are, but row-major and little-endian.
    pub fn copy_to(&self, name: &str, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let failed = |error| self.failure(name, &error);
        let mut elements = self.region.verify().and_then(|()| self.elements()).map_err(failed)?;
        let (bytes, mut piece) = (self.bytes().unwrap_or(0), vec![0; BATCH * self.kind.size()]);
        (0..bytes).step_by(piece.len().max(1)).try_for_each(|start| {
            piece.truncate((bytes - start).try_into().unwrap_or(usize::MAX));
            elements.read(&mut piece).map_err(failed).and_then(|()| take(&piece))
        })
    }

    fn failure(&self, name: &str, error: &io::Error) -> Error {
        self.region.source.failure(format_args!("the tensor {name:?} can't be loaded"), error)
    }

    fn elements(&self) -> io::Result<Elements<'_>> {
        let mut reader = self.region.reader(self.offset)?;
        let dims = self.shape.iter().zip(self.strides.as_deref().unwrap_or_default()).filter(|(size, _)| **size > 1);
        let dense = dims
            .clone()
            .rev()
            .try_fold(1u64, |step, (&size, &stride)| (stride == step).then(|| step.saturating_mul(size as u64)));
        if dense.is_some() || self.shape.contains(&0) {
            return Ok(Elements { stored: self, from: ElementSource::Stream(reader) });
        }
        let span = self.span().and_then(|span| usize::try_from(span).ok()).ok_or(ErrorKind::OutOfMemory)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(span)?;
        bytes.resize(span, 0);
        reader.read_exact(&mut bytes)?;
        let dims = dims.map(|(&size, &stride)| Dim { size, step: stride as usize * self.kind.size(), index: 0 });
        Ok(Elements { stored: self, from: ElementSource::Strided { bytes, dims: dims.collect(), at: 0 } })
    }
}

struct Elements<'a> {
    stored: &'a Stored,
    from: ElementSource<'a>,
}

enum ElementSource<'a> {
    Stream(Box<dyn Read + Send + 'a>),
    Strided { bytes: Vec<u8>, dims: Vec<Dim>, at: usize },
}

struct Dim {
    size: usize,
    step: usize,
    index: usize,
}

impl Elements<'_> {
    /// Fills `into` with the next elements, little-endian.
    fn read(&mut self, into: &mut [u8]) -> io::Result<()> {
        let size = self.stored.kind.size();
        match &mut self.from {
            ElementSource::Stream(reader) => reader.read_exact(into)?,
            ElementSource::Strided { bytes, dims, at } => {
                for element in into.chunks_exact_mut(size) {
                    element.copy_from_slice(&bytes[*at..*at + size]);
                    for dim in dims.iter_mut().rev() {
                        dim.index += 1;
                        if dim.index < dim.size {
                            *at += dim.step;
                            break;
                        }
                        (*at, dim.index) = (*at - (dim.size - 1) * dim.step, 0);
                    }
                }
            }
        }
        if self.stored.big_endian {
            into.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    /// Fills `into` with the next elements as `dtype`.
    fn convert(&mut self, dtype: DType, into: &mut [u8]) -> io::Result<()> {
        let kind = &self.stored.kind;
        // A file's `true` is any byte but zero, and a kernel's is one.
        if *kind == Kind::Ours(dtype) && dtype != DType::Bool {
            return self.read(into);
        }
        let mut raw = Vec::new();
        for batch in into.chunks_mut(BATCH * dtype.size()) {
            raw.resize(batch.len() / dtype.size() * kind.size(), 0);
            self.read(&mut raw)?;
            for (from, to) in raw.chunks_exact(kind.size()).zip(batch.chunks_exact_mut(dtype.size())) {
                let value = kind.decode(from);
                let too_large = || io::Error::new(ErrorKind::InvalidData, format!("{value} doesn't fit in {dtype}"));
                let bits = value.bits(dtype).ok_or_else(too_large)?;
                let bits = match dtype {
                    DType::F16 => f16::from_f32(f32::from_bits(bits as u32)).to_bits().into(),
                    DType::BF16 => bf16::from_f32(f32::from_bits(bits as u32)).to_bits().into(),
                    _ => bits,
                };
                to.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
            }
        }
        Ok(())
    }
}
