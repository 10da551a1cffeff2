//! The cross, tensor and Kronecker products.

use crate::autograd::unrecorded;
use crate::error::{Error, Result, ensure, invalid};
use crate::layout::{Shape, broadcast_shapes, check_shape, numel, resolve_dims};
use crate::tensor::args::Ints;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The cross products of the vectors of three elements along `dim` of two broadcast tensors.
    #[track_caller]
    pub fn cross(&self, other: &Tensor, dim: isize) -> Result<Tensor> {
        op("cross", || {
            let [a, b] = self.matched(other)?;
            a.check_number()?;
            let shape = broadcast_shapes(a.shape(), b.shape())?;
            let (a, b) = (a.expand(&shape[..])?, b.expand(&shape[..])?);
            let axis = a.resolve(dim)?;
            let has_three = |x: &Tensor| x.size(axis as isize - shape.len() as isize).is_ok_and(|size| size == 3);
            ensure!(
                has_three(self) && has_three(other),
                "dimension {dim} of shapes {:?} and {:?} must have 3 elements",
                self.shape(),
                other.shape()
            );
            a.crossed(&b, axis)
        })
    }

    fn crossed(&self, other: &Tensor, axis: usize) -> Result<Tensor> {
        let next = (Tensor::iota(self.device(), 3)? + 1)?.along(axis, self.ndim())?;
        let turned = |x: &Tensor, by: i32| x.pick(axis, &(&next + by)?.remainder(3)?);
        let result = unrecorded(|| turned(self, 0)? * turned(other, 1) - (turned(self, 1)? * turned(other, 0))?)?;
        result.gradient_for(self, [other], move |grad, [other]| other.crossed(grad, axis));
        result.gradient_for(other, [self], move |grad, [x]| grad.crossed(x, axis));
        Ok(result)
    }

    /// The sums of products over this tensor's `dims` and as many of `other`'s, paired in order. The result has the rest of
    /// this tensor's dimensions, and then the rest of the other's.
    #[track_caller]
    pub fn tensordot(&self, other: &Tensor, dims: impl Ints, other_dims: impl Ints) -> Result<Tensor> {
        op("tensordot", || {
            let (own, theirs) =
                (resolve_dims(&dims.ints(), self.shape())?, resolve_dims(&other_dims.ints(), other.shape())?);
            let sizes = |x: &Tensor, dims: &[usize]| dims.iter().map(|&dim| x.shape()[dim]).collect::<Shape>();
            let refusal = || {
                invalid!("dimensions {own:?} of shape {:?} don't match {theirs:?} of {:?}", self.shape(), other.shape())
            };
            let summed =
                broadcast_shapes(&sizes(self, &own), &sizes(other, &theirs)).ok().filter(|_| own.len() == theirs.len());
            let summed = summed.ok_or_else(refusal)?;
            let as_matrix = |x: &Tensor, dims: &[usize]| {
                let kept: Shape = (0..x.ndim()).filter(|dim| !dims.contains(dim)).collect();
                let rest = sizes(x, &kept);
                let arranged = x.permute([&kept, dims].concat())?.expand([&rest[..], &summed].concat())?;
                Ok::<_, Error>((arranged.reshape([numel(&rest), numel(&summed)])?, rest))
            };
            let ((a, rows), (b, columns)) = (as_matrix(self, &own)?, as_matrix(other, &theirs)?);
            let shape = [rows, columns].concat();
            check_shape(&shape)?;
            a.matmul(&b.t()?)?.into_shape(&shape)
        })
    }

    /// The Kronecker product: a copy of `other` for each element of this tensor, scaled by it.
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Result<Tensor> {
        op("kron", || {
            let rank = self.ndim().max(other.ndim());
            let [own, theirs] = [self, other].map(|x| [&vec![1; rank - x.ndim()], x.shape()].concat());
            let shape: Shape = own.iter().zip(&theirs).map(|(own, theirs)| own.saturating_mul(*theirs)).collect();
            check_shape(&shape)?;
            let (mut a, mut b) = (self.reshape(&own)?, other.reshape(&theirs)?);
            for dim in 0..rank {
                (a, b) = (a.repeated(dim, dim + 1, theirs[dim])?, b.repeated(dim, dim, own[dim])?);
            }
            a * b
        })
    }
}
