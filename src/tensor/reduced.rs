//! The dimensions of a reduction, resolved against a shape.

use smallvec::SmallVec;

use super::Tensor;
use super::args::{Dims, sealed};
use crate::error::Result;
use crate::layout::{Shape, resolve_dims};

/// The dimensions of one tensor that a reduction removes.
#[derive(Clone)]
pub(crate) struct Reduced {
    /// In ascending order.
    pub dims: Shape,
    pub keep: bool,
    pub input: Shape,
}

impl Reduced {
    pub fn new(dims: &impl Dims, shape: &[usize]) -> Result<Reduced> {
        let (list, keep) = dims.list();
        let mut dims = match list {
            // As in PyTorch, a scalar has one dimension to name, and an empty list stands for all.
            Some(list) if shape.is_empty() => resolve_dims(&list, &[1]).map(|_| Shape::new())?,
            Some(list) if !list.is_empty() => resolve_dims(&list, shape)?,
            _ => (0..shape.len()).collect(),
        };
        dims.sort_unstable();
        Ok(Reduced { dims, keep, input: Shape::from_slice(shape) })
    }

    /// The elements that make up one result.
    pub fn count(&self) -> usize {
        self.dims.iter().map(|&dim| self.input[dim]).product()
    }

    pub fn kept(&self) -> Reduced {
        Reduced { keep: true, ..self.clone() }
    }

    pub fn shape(&self) -> Shape {
        let size =
            |(dim, &size): (usize, &usize)| if self.dims.contains(&dim) { self.keep.then_some(1) } else { Some(size) };
        self.input.iter().enumerate().filter_map(size).collect()
    }

    /// A result, or its gradient, in a shape that broadcasts against the input.
    pub fn restore(&self, result: &Tensor) -> Result<Tensor> {
        result.reshape(&self.kept().shape()[..])
    }
}

impl sealed::Dims for &Reduced {
    fn list(&self) -> (Option<SmallVec<[isize; 4]>>, bool) {
        (Some(sealed::Ints::ints(&&self.dims[..])), self.keep)
    }
}
