//! What flows between steps: arrays on the host or the device, and the ways to move their elements that serve both.

use std::sync::Arc;

use rushlight::{Device, Index, Result, Tensor};

use crate::element::{Element, Number};
use crate::host::{Host, MAX_HOST_ELEMENTS, broadcast_shapes, check_shape, dense_strides, numel};

#[derive(Clone, Default)]
pub(crate) enum Value {
    Array(Array),
    Sequence(Vec<Array>),
    /// An input that is left out, or an empty optional.
    #[default]
    Absent,
}

#[derive(Clone)]
pub(crate) enum Array {
    Host(Arc<Host>),
    Device(Tensor),
}

/// The device, or none while constants are folded.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a>(pub Option<&'a Device>);

impl<'a> Place<'a> {
    pub fn device(self) -> Result<&'a Device> {
        self.0.ok_or_else(|| invalid!("it needs a device"))
    }
}

impl From<Tensor> for Array {
    fn from(tensor: Tensor) -> Array {
        Array::Device(tensor)
    }
}

impl From<Arc<Host>> for Array {
    fn from(host: Arc<Host>) -> Array {
        Array::Host(host)
    }
}

impl<T: Into<Array>> From<T> for Value {
    fn from(array: T) -> Value {
        Value::Array(array.into())
    }
}

impl Value {
    pub fn array(&self) -> Result<&Array> {
        match self {
            Value::Array(array) => Ok(array),
            Value::Sequence(_) => Err(invalid!("a tensor is needed, and it has a sequence")),
            Value::Absent => Err(invalid!("a tensor that it needs is left out")),
        }
    }
}

impl Array {
    pub fn full(shape: &[usize], number: Number, element: Element, place: Place<'_>) -> Result<Array> {
        Array::from(Host::new(element, &[], [number])).expand(shape, place)
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Array::Host(host) => &host.shape,
            Array::Device(tensor) => tensor.shape(),
        }
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn element(&self) -> Element {
        match self {
            Array::Host(host) => host.element,
            Array::Device(tensor) => Element::of_dtype(tensor.dtype()),
        }
    }

    pub fn host(&self) -> Option<&Host> {
        if let Array::Host(host) = self { Some(host) } else { None }
    }

    /// It on the host, if it is there and a result of `shape` should be too.
    pub fn host_for(&self, shape: &[usize]) -> Option<&Host> {
        self.host().filter(|_| numel(shape) <= MAX_HOST_ELEMENTS)
    }

    /// Its only element, if it is on the host and has just one.
    pub fn single(&self) -> Option<Number> {
        self.host()?.single()
    }

    pub fn tensor(&self, place: Place<'_>) -> Result<Tensor> {
        match self {
            Array::Host(host) => host.tensor(place.device()?),
            Array::Device(tensor) => Ok(tensor.clone()),
        }
    }

    pub fn cast(&self, element: Element, place: Place<'_>) -> Result<Array> {
        Ok(match self.host_for(self.shape()) {
            Some(host) => Host::new(element, &host.shape, host.numbers.iter().copied()).into(),
            None => self.tensor(place)?.to_dtype(element.dtype())?.into(),
        })
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Array> {
        check_shape(shape)?;
        ensure!(numel(shape) == numel(self.shape()), "shape {:?} can't become {shape:?}", self.shape());
        Ok(match self {
            Array::Host(host) => Host::new(host.element, shape, host.numbers.iter().copied()).into(),
            Array::Device(tensor) => tensor.reshape(shape)?.into(),
        })
    }

    /// With `axis` replaced by dimensions of `sizes`. If it removes none, they are put before it.
    pub fn reshape_at(&self, axis: usize, removed: usize, sizes: &[usize]) -> Result<Array> {
        self.reshape(&[&self.shape()[..axis], sizes, &self.shape()[axis + removed..]].concat())
    }

    pub fn permute(&self, order: &[usize]) -> Result<Array> {
        let is_permutation = order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is not an order of the dimensions of shape {:?}", self.shape());
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape()[axis]).collect();
        let strides = dense_strides(self.shape());
        Ok(match self {
            Array::Host(host) => {
                host.strided(&shape, 0, &Vec::from_iter(order.iter().map(|&axis| strides[axis]))).into()
            }
            Array::Device(tensor) => tensor.permute(order)?.into(),
        })
    }

    /// `count` elements along `axis`, `step` apart from `start`. All of them must be there.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Result<Array> {
        let (start, step) = (if count == 0 { 0 } else { start }, if count <= 1 { 1 } else { step });
        match self {
            Array::Host(host) => {
                let (mut shape, mut strides) = (host.shape.clone(), dense_strides(&host.shape));
                let first = start * strides[axis] as usize;
                (shape[axis], strides[axis]) = (count, strides[axis] * step);
                Ok(host.strided(&shape, first, &strides).into())
            }
            Array::Device(tensor) => {
                let reach = count.saturating_sub(1) * step.unsigned_abs();
                let least = if step < 0 { start - reach } else { start };
                let mut parts = vec![Index::from(..); axis];
                parts.push(Index::from(least..least + reach + count.min(1)).step(step.abs()));
                let part = tensor.slice(parts)?;
                Ok(if step < 0 { part.flip(axis)? } else { part }.into())
            }
        }
    }

    /// The element at `index` along `axis`, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Result<Array> {
        self.slice(axis, index, 1, 1)?.reshape_at(axis, 1, &[])
    }

    /// It broadcast against `shape`, which may in turn be broadcast against it.
    pub fn expand(&self, shape: &[usize], place: Place<'_>) -> Result<Array> {
        let shape = broadcast_shapes(self.shape(), shape)?;
        check_shape(&shape)?;
        Ok(match self.host_for(&shape) {
            Some(host) => Host::new(host.element, &shape, host.broadcast(&shape)).into(),
            None => self.tensor(place)?.expand(shape)?.into(),
        })
    }

    pub fn concat(parts: &[Array], axis: usize, place: Place<'_>) -> Result<Array> {
        // Exporters join an empty vector to anything, as PyTorch does.
        let first = parts.iter().max_by_key(|part| part.rank()).ok_or_else(|| invalid!("there is nothing to join"))?;
        let parts: Vec<&Array> =
            parts.iter().filter(|part| part.rank() == first.rank() || part.shape() != [0]).collect();
        let mut shape = first.shape().to_vec();
        ensure!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
        shape[axis] = 0;
        for part in &parts {
            let fits = part.rank() == shape.len() && (0..shape.len()).all(|d| d == axis || part.shape()[d] == shape[d]);
            ensure!(fits, "shapes {:?} and {:?} can't be joined along axis {axis}", first.shape(), part.shape());
            shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
        }
        check_shape(&shape)?;
        let Some(hosts) = parts.iter().map(|part| part.host_for(&shape)).collect::<Option<Vec<&Host>>>() else {
            return Ok(Tensor::cat(parts.iter().map(|part| part.tensor(place)), axis as isize)?.into());
        };
        let mut numbers = Vec::new();
        for outer in 0..numel(&shape[..axis]).min(numel(&shape)) {
            for host in &hosts {
                let run = numel(&host.shape[axis..]);
                numbers.extend(&host.numbers[outer * run..][..run]);
            }
        }
        Ok(Host::new(first.element(), &shape, numbers).into())
    }

    pub fn stack(parts: &[Array], axis: usize, place: Place<'_>) -> Result<Array> {
        let layer = |part: &Array| {
            ensure!(axis <= part.rank(), "shape {:?} can't get an axis {axis}", part.shape());
            part.reshape_at(axis, 0, &[1])
        };
        Array::concat(&parts.iter().map(layer).collect::<Result<Vec<_>>>()?, axis, place)
    }

    /// The elements along `axis` that `indices` names, which may count from the end.
    pub fn gather(&self, axis: usize, indices: &Array, place: Place<'_>) -> Result<Array> {
        ensure!(!indices.element().is_float(), "indices must be integers");
        let (before, size, after) = (&self.shape()[..axis], self.shape()[axis], &self.shape()[axis + 1..]);
        let shape = [before, indices.shape(), after].concat();
        if let Some(indices) = indices.host() {
            let picks = indices.numbers.iter().map(|index| position(index.int(), size)).collect::<Result<Vec<_>>>()?;
            if picks.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
                return self.slice(axis, picks.first().copied().unwrap_or(0), picks.len(), 1)?.reshape(&shape);
            }
            if let Some(host) = self.host_for(&shape) {
                check_shape(&shape)?;
                let (inner, mut numbers) = (numel(after), Vec::new());
                for outer in 0..numel(before).min(numel(&shape)) {
                    picks
                        .iter()
                        .for_each(|pick| numbers.extend(&host.numbers[(outer * size + pick) * inner..][..inner]));
                }
                return Ok(Host::new(host.element, &shape, numbers).into());
            }
        }
        let indices = indices.tensor(place)?;
        ensure!(indices.dtype() != rushlight::DType::Bool, "indices must be integers");
        Ok(self.tensor(place)?.index(std::iter::repeat_n(None, axis).chain([Some(&indices)]))?.into())
    }
}

/// An index or an axis among `size`, which may count from the end.
pub(crate) fn position(index: i64, size: usize) -> Result<usize> {
    let place = if index < 0 { index.saturating_add(size as i64) } else { index };
    usize::try_from(place)
        .ok()
        .filter(|&place| place < size)
        .ok_or_else(|| invalid!("{index} is outside -{size}..{size}"))
}
