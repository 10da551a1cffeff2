//! New values from the host's bytes, or from a copy on the device.

use super::Device;
use crate::backend::{Buffer, Memory};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Value;
use crate::layout::numel;

/// A streamed upload holds a piece of this size for each submit in flight.
const PIECE: usize = 4 << 20;

impl Device {
    /// A new value with the given contents.
    pub(crate) fn upload(&self, shape: &[usize], dtype: DType, bytes: &[u8]) -> Result<Value> {
        self.new_value(shape, dtype, |buffer, _| self.send(buffer, 0, bytes))
    }

    /// A new value whose contents `fill` gives a piece at a time, in order, so that the host never holds them all.
    pub(crate) fn upload_in_pieces(
        &self,
        shape: &[usize],
        dtype: DType,
        mut fill: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Value> {
        self.new_value(shape, dtype, |buffer, bytes| {
            let mut piece = vec![0; bytes.min(PIECE)];
            (0..bytes).step_by(PIECE).try_for_each(|start| {
                piece.truncate(bytes - start);
                fill(&mut piece)?;
                self.send(buffer, start, &piece)?;
                if 4 * piece.len() >= PIECE {
                    self.0.backend.submit();
                }
                Ok(())
            })
        })
    }

    /// A new value that is filled by the command that `transfer` queues, which is submitted.
    pub(crate) fn transfer_to(
        &self,
        shape: &[usize],
        dtype: DType,
        transfer: impl FnOnce(&Memory) -> Result<()>,
    ) -> Result<Value> {
        self.new_value(shape, dtype, |buffer, _| transfer(buffer.memory()).map(|()| self.0.backend.submit()))
    }

    fn new_value(
        &self,
        shape: &[usize],
        dtype: DType,
        fill: impl FnOnce(&Buffer, usize) -> Result<()>,
    ) -> Result<Value> {
        self.check_size(shape, dtype)?;
        let len = numel(shape);
        Device::note_upload(len * dtype.size());
        let buffer = self.0.pool.take((len * dtype.size()) as u64)?;
        fill(&buffer, len * dtype.size())?;
        Ok(Value::computed(dtype, len, buffer))
    }

    fn send(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.backend.upload(buffer.memory(), offset as u64, bytes).map_err(|error| self.0.pool.explain(error))?;
        self.0.backend.throttle();
        Ok(())
    }
}
