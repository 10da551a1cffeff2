//! Reading tensors back to the host, and moving them between devices.

use std::panic::Location;

use super::{Tensor, op};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result, ensure};
use crate::executor::{Device, Reading};
use crate::site::{Site, in_op};

impl Tensor {
    /// The elements in row-major order. It waits for the device, and reports faults that only the device could find.
    ///
    /// `T` is the tensor's own type, or one that holds all of its values.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        pollster::block_on(self.fetch("to_vec", true))
    }

    /// The async twin of [`to_vec`](Tensor::to_vec). It gives the value at the call, whenever it is awaited.
    #[track_caller]
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        self.fetch("to_vec_async", false)
    }

    /// The only element. See [`to_vec`](Tensor::to_vec).
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        pollster::block_on(self.fetch_one("item", true))
    }

    /// The async twin of [`item`](Tensor::item).
    #[track_caller]
    pub fn item_async<T: Element>(&self) -> impl Future<Output = Result<T>> + Send + use<T> {
        self.fetch_one("item_async", false)
    }

    /// This tensor on `device`: itself if it is there already, or else a copy made through the host.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Result<Tensor> {
        op("to", || {
            if device == self.device() {
                return Ok(self.clone());
            }
            let bytes = pollster::block_on(self.start_reading(self.dtype())?.wait().bytes())?;
            let result = Tensor::from_value(device, device.upload(self.shape(), self.dtype(), &bytes)?, self.shape());
            let home = self.device().clone();
            result.gradient_for(self, [], move |grad, []| grad.to(&home));
            Ok(result)
        })
    }

    #[track_caller]
    fn fetch<T: Element>(
        &self,
        name: &'static str,
        block: bool,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let started = op(name, || {
            let (from, to) = (self.dtype(), T::DTYPE);
            let exact = from.promote(to) == to && !(from == DType::I32 && to.is_float());
            ensure!(
                exact,
                "a tensor of {from} can't be read as {}: convert it with to_dtype first",
                std::any::type_name::<T>()
            );
            Ok((self.start_reading(to)?, Site::current()))
        });
        async move {
            let (reading, site) = started?;
            let bytes = if block { reading.wait() } else { reading }.bytes().await?;
            let reason = |value| format!("{value} doesn't fit in {}", std::any::type_name::<T>());
            T::decode(&bytes).map_err(|value| Error::InvalidArgument { site, reason: reason(value) })
        }
    }

    #[track_caller]
    fn fetch_one<T: Element>(
        &self,
        name: &'static str,
        block: bool,
    ) -> impl Future<Output = Result<T>> + Send + use<T> {
        let elements = in_op(name, Location::caller(), || {
            ensure!(self.numel() == 1, "a tensor of one element is needed, and this one has shape {:?}", self.shape());
            Ok(self.fetch::<T>(name, block))
        });
        async move { Ok(elements?.await?[0]) }
    }

    fn start_reading(&self, dtype: DType) -> Result<Reading> {
        let source = if self.is_contiguous() && dtype == self.dtype() { self.clone() } else { self.cast(dtype)? };
        let start = source.layout().offset;
        self.device().read(Some((&source.value(), start..start + source.numel())))
    }
}
