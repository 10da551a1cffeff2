//! Copies that rearrange elements: joining and flipping.

use smallvec::smallvec;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Function, Operand};
use crate::layout::{Shape, resolve_dims};
use crate::tensor::args::{Ints, Tensors};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// Joins tensors along `dim`. Their other dimensions must match.
    #[track_caller]
    pub fn cat(tensors: impl Tensors, dim: isize) -> Result<Tensor> {
        let tensors = tensors.tensors()?;
        op("cat", || {
            let dtype = tensors.iter().map(Tensor::dtype).reduce(DType::promote);
            let dtype = dtype.ok_or_else(|| invalid!("there are no tensors to join"))?;
            // As in PyTorch, an empty vector joins anything, so that a loop can start from one.
            let has_higher = tensors.iter().any(|tensor| tensor.ndim() > 1);
            let tensors: Vec<&Tensor> = tensors.iter().filter(|tensor| !has_higher || tensor.shape() != [0]).collect();
            let first = tensors[0];
            let (axis, mut shape) = (first.resolve(dim)?, Shape::from_slice(first.shape()));
            let mut pieces = Vec::with_capacity(tensors.len());
            shape[axis] = 0;
            for tensor in &tensors {
                first.check_same_device(tensor)?;
                let fits = tensor.ndim() == shape.len()
                    && (0..shape.len()).all(|d| d == axis || tensor.shape()[d] == shape[d]);
                ensure!(
                    fits,
                    "shapes {:?} and {:?} can't be joined along dimension {dim}",
                    first.shape(),
                    tensor.shape()
                );
                pieces.push((shape[axis], tensor.shape()[axis]));
                shape[axis] += tensor.shape()[axis];
            }
            let result = unrecorded(|| {
                let joined = Tensor::uninitialized(first.device(), &shape, dtype)?;
                for (&tensor, &(start, length)) in tensors.iter().zip(&pieces) {
                    joined.narrow(dim, start, length)?.copy_(tensor)?;
                }
                Ok(joined)
            })?;
            Tensor::joint_gradient(&[&result], &tensors, &[], move |call| {
                let piece = |&(start, length): &(usize, usize)| {
                    call.grads[0].as_ref().map(|grad| grad.narrow(dim, start, length))
                };
                pieces.iter().map(|range| piece(range).transpose()).collect()
            });
            Ok(result)
        })
    }

    /// Joins tensors of one shape along a new dimension `dim`.
    #[track_caller]
    pub fn stack(tensors: impl Tensors, dim: isize) -> Result<Tensor> {
        let tensors = tensors.tensors()?;
        op("stack", || {
            let layer = |tensor: &Tensor| {
                let first = tensors[0].shape();
                ensure!(tensor.shape() == first, "shapes {first:?} and {:?} differ", tensor.shape());
                tensor.unsqueeze(dim)
            };
            Tensor::cat(tensors.iter().map(layer), dim)
        })
    }

    /// A copy with the order of `dims` reversed.
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Result<Tensor> {
        op("flip", || {
            let mut dims = resolve_dims(&dims.ints(), self.dims_to_name())?;
            dims.truncate(self.ndim());
            let layout = dims.iter().fold(self.layout().clone(), |layout, &dim| layout.flip(dim));
            let operands = smallvec![Operand::Read(self.value(), layout)];
            let result = Tensor::generate(self.device(), Function::Cast, operands, self.shape(), self.dtype())?;
            result.gradient_for(self, [], move |grad, []| grad.flip(&dims[..]));
            Ok(result)
        })
    }
}
