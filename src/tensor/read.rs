//! Reading tensors back to the host, and moving them between devices.

use std::any::type_name;
use std::panic::Location;

use super::{Tensor, op};
use crate::dtype::{DType, Element};
use crate::error::{Result, ensure, invalid};
use crate::executor::{Device, Readback, Reading, Reports};
use crate::site::in_op;

impl Tensor {
    /// The elements in row-major order. It waits for the device, and reports faults that only the device could find.
    ///
    /// `T` is the tensor's own type, or one that holds all of its values. An `i64` tensor can also be read as `i32` or
    /// `usize`, which fails if an element doesn't fit.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.fetch("to_vec", false, |elements| elements).wait()
    }

    /// The async twin of [`to_vec`](Tensor::to_vec). It gives the value at the call, whenever it is awaited.
    #[track_caller]
    pub fn to_vec_async<T: Element>(&self) -> Readback<Vec<T>> {
        self.fetch("to_vec_async", false, |elements| elements)
    }

    /// The only element. See [`to_vec`](Tensor::to_vec).
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        self.fetch("item", true, |elements| elements[0]).wait()
    }

    /// The async twin of [`item`](Tensor::item).
    #[track_caller]
    pub fn item_async<T: Element>(&self) -> Readback<T> {
        self.fetch("item_async", true, |elements| elements[0])
    }

    /// This tensor on `device`: itself if it is there already, or else a copy made through the host.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Result<Tensor> {
        op("to", || {
            if device == self.device() {
                return Ok(self.clone());
            }
            let bytes = Readback::new(self.start_reading(self.dtype(), Reports::AllFaults), Ok).wait()?;
            let result = Tensor::from_value(device, device.upload(self.shape(), self.dtype(), &bytes)?, self.shape());
            let home = self.device().clone();
            result.gradient_for(self, [], move |grad, []| grad.to(&home));
            Ok(result)
        })
    }

    #[track_caller]
    fn fetch<T: Element, R: 'static>(&self, name: &'static str, only: bool, pick: fn(Vec<T>) -> R) -> Readback<R> {
        let (from, shape) = (self.dtype(), self.shape());
        let to = if from == DType::I64 && T::DTYPE == DType::I32 { from } else { T::DTYPE };
        let reading = op(name, || {
            ensure!(!only || self.numel() == 1, "a tensor of one element is needed, and this one has shape {shape:?}");
            let exact = from.promote(to) == to && !(matches!(from, DType::I32 | DType::I64) && to.is_float());
            ensure!(exact, "a tensor of {from} can't be read as {}: convert it with to_dtype first", type_name::<T>());
            self.start_reading(to, Reports::AllFaults)
        });
        in_op(name, Location::caller(), || Readback::new(reading, move |bytes| decode(&bytes, to).map(pick)))
    }

    /// The elements, for what shows them and has no caller to give an error to.
    pub(super) fn peek<T: Element>(&self) -> Result<Vec<T>> {
        Readback::new(self.start_reading(T::DTYPE, Reports::Nothing), |bytes| decode(&bytes, T::DTYPE)).wait()
    }

    pub(super) fn start_reading(&self, dtype: DType, reports: Reports) -> Result<Reading> {
        let source = if self.is_contiguous() && dtype == self.dtype() { self.clone() } else { self.cast(dtype)? };
        let start = source.layout().offset;
        Ok(self.device().read(&[(&source.value(), start..start + source.numel())], reports))
    }
}

fn decode<T: Element>(bytes: &[u8], dtype: DType) -> Result<Vec<T>> {
    let elements = if dtype == T::DTYPE {
        T::decode(bytes)
    } else {
        let integers = bytes.chunks_exact(size_of::<i64>()).map(bytemuck::pod_read_unaligned::<i64>);
        integers.map(|value| T::of_i64(value).ok_or_else(|| value.to_string())).collect()
    };
    elements.map_err(|value| invalid!("{value} doesn't fit in {}", type_name::<T>()))
}
