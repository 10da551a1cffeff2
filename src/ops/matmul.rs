//! Matrix products.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Contract, Form, Op, Size};
use crate::layout::{broadcast_shapes, numel};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The matrix product over the last two dimensions, with the others broadcast. A vector is a row on the left and a
    /// column on the right, and that dimension is dropped from the result.
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        op("matmul", || self.lowered()?.multiply(&other.lowered()?))
    }

    /// `self @ weight.T + bias`, for a weight of shape `[outputs, inputs]`.
    #[track_caller]
    pub fn linear<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
        op("linear", || {
            let (x, weight, bias) = (self.lowered()?, weight.lowered()?, bias.into().map(Tensor::lowered).transpose()?);
            let shape = weight.shape();
            let fits = shape.len() == 2 && x.shape().last() == shape.last();
            ensure!(fits, "an input of shape {:?} doesn't fit a weight of shape {shape:?}", x.shape());
            let result = unrecorded(|| {
                let product = x.matmul(&weight.t()?)?;
                let Some(bias) = &bias else { return Ok(product) };
                x.check_same_dtype(bias)?;
                let fits = bias.layout().broadcast(product.shape()).is_some();
                ensure!(fits, "a bias of shape {:?} doesn't fit a weight of shape {shape:?}", bias.shape());
                product + bias
            })?;
            result.gradient_for(&x, [&weight], |grad, [weight]| grad.matmul(weight));
            result.gradient_for(&weight, [&x], |grad, [x]| grad.as_rows()?.t()?.matmul(&x.as_rows()?));
            if let Some(bias) = &bias {
                result.gradient_for(bias, [], |grad, []| Ok(grad.clone()));
            }
            Ok(result)
        })
    }

    fn multiply(&self, other: &Tensor) -> Result<Tensor> {
        self.check_same_dtype(other)?;
        self.check_number()?;
        let (left, right) = (self.shape(), other.shape());
        let (depth, rank) = (left.last(), right.len());
        ensure!(
            depth.is_some() && depth == right.get(rank.saturating_sub(2)),
            "shapes {left:?} and {right:?} can't be multiplied"
        );
        let batch = broadcast_shapes(&left[..left.len().saturating_sub(2)], &right[..rank.saturating_sub(2)])?;
        let rows = &left[left.len().saturating_sub(2)..left.len() - 1];
        let shape = [&batch, rows, &right[(rank - 1).max(1)..]].concat();

        // Against one matrix, a batch is just more rows.
        let a = if rank <= 2 || self.ndim() == 1 { self.as_rows()? } else { self.clone() };
        let b = if rank == 1 { other.unsqueeze(1)? } else { other.clone() };
        let result = a.product(&b)?;
        if result.shape() == shape { Ok(result) } else { result.into_shape(&shape) }
    }

    /// A matrix with this tensor's last dimension as its columns.
    fn as_rows(&self) -> Result<Tensor> {
        match self.shape() {
            [] | [_, _] => Ok(self.clone()),
            [rows @ .., columns] => self.reshape([numel(rows), *columns]),
        }
    }

    /// The product of two batches of matrices.
    fn product(&self, other: &Tensor) -> Result<Tensor> {
        let ((left, [m, k]), (right, [_, n])) = (matrices(self), matrices(other));
        let batch = broadcast_shapes(left, right)?;
        let shaped = |rows, columns| [&batch[..], &[rows, columns]].concat();
        let result = unrecorded(|| {
            if k == 0 {
                return Tensor::zeros(shaped(m, n), self);
            }
            // The kernels for products sum in one word.
            if self.dtype() == DType::I64 {
                return (self.unsqueeze(-1)? * other.unsqueeze(-3))?.sum(-2);
            }
            let matmul = Op::Contract(Contract { form: Form::Matmul, parts: Size::ONE });
            self.expand(shaped(m, k))?.apply(matmul, &[&other.expand(shaped(k, n))?], &shaped(m, n), self.dtype())
        })?;
        // An operand that is a transposed view gets its gradient transposed too, which spares its base a copy.
        let transposed = |x: &Tensor| !x.is_contiguous() && x.strides()[x.ndim() - 2] == 1;
        let (left, right) = (transposed(self), transposed(other));
        result.gradient_for(
            self,
            [other],
            move |grad, [b]| if left { b.matmul(&grad.t()?)?.t() } else { grad.matmul(&b.t()?) },
        );
        result.gradient_for(
            other,
            [self],
            move |grad, [a]| if right { grad.t()?.matmul(a)?.t() } else { a.t()?.matmul(grad) },
        );
        Ok(result)
    }
}

/// The batch and the matrix of a shape that has at least two dimensions.
fn matrices(tensor: &Tensor) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = tensor.shape().split_at(tensor.ndim() - 2);
    (batch, [matrix[0], matrix[1]])
}
