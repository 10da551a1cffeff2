//! Records a factorisation as one call.

use std::array;

use smallvec::smallvec;

use crate::error::{Error, Result};
use crate::graph::{Check, CheckSet, Method, Op, ResultSpec};
use crate::site::Site;
use crate::tensor::Tensor;

impl Tensor {
    /// The first `N` results of `method` on these `f32` matrices, unrecorded. With a `failure`, which says what is
    /// wrong with a matrix that the method rejects, they can be read only if it rejects none.
    pub(super) fn factor<const N: usize>(&self, method: Method, failure: Option<&'static str>) -> Result<[Tensor; N]> {
        let (device, (batch, [m, n])) = (self.device(), self.matrix_shape()?);
        let parts = method.results(m, n);
        let shape = |part: usize| [batch, &parts[part].shape].concat();
        if self.numel() == 0 {
            let mut results = Vec::with_capacity(N);
            for (index, part) in parts.iter().enumerate().take(N) {
                results.push(match part.shape[..] {
                    [rows, columns] => self.diagonal_mask(rows, columns)?.expand(shape(index))?.cast(part.dtype)?,
                    // The determinant of an empty matrix is an empty product.
                    _ => Tensor::full(shape(index), i32::from(part.name != "logarithm"), (device, part.dtype))?,
                });
            }
            return Ok(array::from_fn(|index| results[index].clone()));
        }

        let part = |number: usize| ResultSpec { number, shape: shape(number).into(), dtype: parts[number].dtype };
        let (finding, wanted) = (part(parts.len() - 1), array::from_fn(part));
        let call = device.record_call(Op::Factor(method), smallvec![self.operand()], &wanted)?;
        let check = failure.map(|reason| {
            let error = Error::Factorization { site: Site::current(), reason: reason.into(), matrix: 0 };
            Check::new(call.result(&finding, CheckSet::default()), error)
        });
        let checks = check.clone().map(CheckSet::of).unwrap_or_default();
        let result = |part: &ResultSpec| Tensor::from_value(device, call.result(part, checks.clone()), &part.shape);
        let results = wanted.each_ref().map(result);
        check.into_iter().for_each(|check| device.watch(check));
        Ok(results)
    }
}
