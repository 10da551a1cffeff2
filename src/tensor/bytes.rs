//! A tensor's raw bytes, a piece at a time, for what streams them to and from the host.

use std::ops::Range;

use super::Tensor;
use crate::dtype::DType;
use crate::error::Result;
use crate::executor::{Device, Readback, Reports};

impl Tensor {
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
