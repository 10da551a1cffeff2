//! Small arrays that stay on the host: shapes, constants, and what is computed from them.

use std::sync::{Arc, OnceLock};

use rushlight::{Device, Result, Tensor};

use crate::element::{Element, Number};

/// A result with more elements than this is computed on the device.
pub(crate) const MAX_HOST_ELEMENTS: usize = 4096;

pub(crate) struct Host {
    pub element: Element,
    pub shape: Vec<usize>,
    /// In row-major order, each a value of `element`.
    pub numbers: Vec<Number>,
    on_device: OnceLock<Tensor>,
}

impl Host {
    pub fn new(element: Element, shape: &[usize], numbers: impl IntoIterator<Item = Number>) -> Arc<Host> {
        let numbers = numbers.into_iter().map(|number| element.convert(number)).collect();
        Arc::new(Host { element, shape: shape.to_vec(), numbers, on_device: OnceLock::new() })
    }

    pub fn ints(shape: &[usize], ints: impl IntoIterator<Item = i64>) -> Arc<Host> {
        Host::new(Element::I64, shape, ints.into_iter().map(Number::Int))
    }

    /// The contents of `tensor`, whose `bytes` have been read.
    pub fn read(tensor: &Tensor, bytes: &[u8]) -> Arc<Host> {
        let element = Element::of_dtype(tensor.dtype());
        let host = Host::new(element, tensor.shape(), element.decode(bytes));
        host.on_device.get_or_init(|| tensor.clone());
        host
    }

    /// Its only element, if it has just one.
    pub fn single(&self) -> Option<Number> {
        if let [number] = self.numbers[..] { Some(number) } else { None }
    }

    /// A constant is uploaded once. One value repeated is never uploaded, and becomes an argument of its reader's kernel.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        let dtype = self.element.dtype();
        if let Some(tensor) = self.on_device.get().filter(|tensor| tensor.device() == device) {
            return Ok(tensor.clone());
        }
        if let Some(first) = self.numbers.first()
            && self.numbers.iter().all(|number| (number, number.float().to_bits()) == (first, first.float().to_bits()))
        {
            return Tensor::full([], *first, (device, dtype))?.expand(&self.shape);
        }
        let bytes = Element::of_dtype(dtype).encode(self.numbers.iter().copied());
        let tensor = Tensor::from_bytes(&bytes, &self.shape, (device, dtype))?;
        self.on_device.get_or_init(|| tensor.clone());
        Ok(tensor)
    }

    /// The elements at `start + index · strides`, for each index of `shape`.
    pub fn strided(&self, shape: &[usize], start: usize, strides: &[isize]) -> Arc<Host> {
        Host::new(self.element, shape, places(shape, start, strides).map(|place| self.numbers[place]))
    }

    /// Its elements, repeated to fill a shape that it broadcasts to.
    pub fn broadcast(&self, shape: &[usize]) -> Vec<Number> {
        let mut strides = vec![0; shape.len() - self.shape.len()];
        strides.extend(
            self.shape.iter().zip(dense_strides(&self.shape)).map(|(&size, step)| if size == 1 { 0 } else { step }),
        );
        places(shape, 0, &strides).map(|place| self.numbers[place]).collect()
    }
}

fn places(shape: &[usize], start: usize, strides: &[isize]) -> impl Iterator<Item = usize> {
    (0..numel(shape)).map(move |mut rest| {
        let mut place = start;
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            place = place.wrapping_add_signed(stride.wrapping_mul((rest % size) as isize));
            rest /= size;
        }
        place
    })
}

/// It saturates, so that a size from a file can be compared with a limit.
pub(crate) fn numel(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

pub(crate) fn dense_strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|dim| numel(&shape[dim + 1..]) as isize).collect()
}

/// Refuses a shape that no tensor can have, even an empty one.
pub(crate) fn check_shape(shape: &[usize]) -> Result<()> {
    let span = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    ensure!(shape.len() <= 8, "a tensor has at most 8 dimensions, not {}", shape.len());
    ensure!(span <= i32::MAX as usize, "a tensor has at most 2³¹ − 1 elements, and shape {shape:?} has more");
    Ok(())
}

pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "shapes {a:?} and {b:?} don't broadcast");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(shape)
}
