//! A tensor's raw bytes, for what reads and writes files: whole, or a piece at a time.

use std::ops::Range;
use std::panic::Location;

use super::{Tensor, TensorOptions, op};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::executor::{Device, Readback, Reports};
use crate::layout::{check_shape, numel};
use crate::site::in_op;

impl Tensor {
    /// A tensor whose elements are `bytes`, little-endian and in row-major order. Its dtype is the options', or `f32`.
    #[track_caller]
    pub fn from_bytes<'a>(
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("from_bytes", || {
            let (shape, options, mut rest) = (shape.as_ref(), options.into(), bytes);
            let dtype = options.dtype.unwrap_or(DType::F32);
            check_shape(shape)?;
            let fits = numel(shape).checked_mul(dtype.size()) == Some(bytes.len());
            ensure!(fits, "{} bytes are not the size of a tensor of {dtype} and shape {shape:?}", bytes.len());
            Tensor::from_pieces(options.device, shape, dtype, |piece| {
                piece.copy_from_slice(&rest[..piece.len()]);
                rest = &rest[piece.len()..];
                // Any byte but zero is true, and a kernel's true is one.
                piece.iter_mut().take_while(|_| dtype == DType::Bool).for_each(|byte| *byte = u8::from(*byte != 0));
                Ok(())
            })
        })
    }

    /// Starts to read the bytes that [`from_bytes`](Tensor::from_bytes) takes. Await it, or `wait`. As a save does, it
    /// fails only for a fault that this tensor depends on.
    #[track_caller]
    pub fn read_bytes(&self) -> Readback<Vec<u8>> {
        let reading = op("read_bytes", || self.start_reading(self.dtype(), Reports::OwnFaults));
        in_op("read_bytes", Location::caller(), || Readback::new(reading, Ok))
    }

    /// A tensor whose row-major bytes `fill` gives a piece at a time, in order, so that the host never holds them all.
    pub(crate) fn from_pieces(
        device: &Device,
        shape: &[usize],
        dtype: DType,
        fill: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Tensor> {
        Ok(Tensor::from_value(device, device.upload_in_pieces(shape, dtype, fill)?, shape))
    }

    /// Starts to read ranges of the storages of tensors on `device`, joined. Each is padded to a word before the next.
    pub(crate) fn read_pieces(
        device: &Device,
        pieces: &[(Tensor, Range<usize>)],
        reports: Reports,
    ) -> Readback<Vec<u8>> {
        let values = Vec::from_iter(pieces.iter().map(|(tensor, _)| tensor.value()));
        let ranges = Vec::from_iter(values.iter().zip(pieces).map(|(value, (_, range))| (value, range.clone())));
        Readback::new(Ok(device.read(&ranges, reports)), Ok)
    }
}
