//! Tensors whose memory an application uses too.

use std::num::NonZeroU64;

use super::backend;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::{check_shape, numel};
use crate::tensor::{Tensor, TensorOptions, op};

/// Where the elements of a tensor lie. See [`lend`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedBuffer {
    /// The buffer of the tensor's storage. It may be longer than that.
    pub buffer: wgpu::Buffer,
    /// The first byte of the tensor.
    pub offset: u64,
    /// The bytes of the tensor, in row-major order.
    pub size: u64,
}

impl SharedBuffer {
    /// The tensor's bytes, rounded up to a word, for a bind group. A view's offset may not be aligned for one.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = NonZeroU64::new(self.size.next_multiple_of(4));
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.buffer, offset: self.offset, size })
    }
}

/// A row-major tensor that lives in an application's buffer, from `offset` on. Nothing is copied.
///
/// Every write to the tensor lands in the buffer. Call [`Device::flush`](crate::Device::flush) before you use the buffer
/// yourself, and [`Tensor::mark_changed`] after you have submitted a write to it.
///
/// The buffer needs the usages `STORAGE`, `COPY_SRC` and `COPY_DST`, and the offset must suit a storage binding. The
/// tensor takes its size rounded up to 16 bytes. A buffer holds one such tensor at a time, of which you can take views.
#[track_caller]
pub fn from_buffer<'a>(
    buffer: &wgpu::Buffer,
    offset: u64,
    shape: impl AsRef<[usize]>,
    options: impl Into<TensorOptions<'a>>,
) -> Result<Tensor> {
    op("from_buffer", || {
        let (shape, TensorOptions { device, dtype, .. }) = (shape.as_ref(), options.into());
        let dtype = dtype.unwrap_or(DType::F32);
        check_shape(shape)?;
        device.check_size(shape, dtype)?;
        let len = numel(shape);
        let memory = backend(device)?.wrap(buffer, offset, len as u64 * dtype.size() as u64)?;
        Ok(Tensor::at_home(device, device.at_home_in(memory, dtype, len), shape))
    })
}

/// The buffer of a contiguous tensor, to bind, to draw from as vertices, or to copy to or from.
///
/// From now on the tensor's storage stays in this buffer, under the rules of [`from_buffer`]. Nothing is copied, unless
/// a `copy()` of the tensor still shares its memory. It [flushes](crate::Device::flush), so the buffer is ready.
#[track_caller]
pub fn lend(tensor: &Tensor) -> Result<SharedBuffer> {
    op("lend", || {
        let (device, size) = (tensor.device(), tensor.dtype().size() as u64);
        let backend = backend(device)?;
        ensure!(
            tensor.is_contiguous(),
            "a tensor of shape {:?} with strides {:?} is not contiguous: lend its base",
            tensor.shape(),
            tensor.strides()
        );
        let (buffer, start) = backend.expose(tensor.storage().pin()?.buffer()?.memory())?;
        device.flush()?;
        Ok(SharedBuffer {
            buffer,
            offset: start + tensor.layout().offset as u64 * size,
            size: tensor.numel() as u64 * size,
        })
    })
}
