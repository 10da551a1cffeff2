//! Records a factorisation: a value for each of its results, which the compiler makes one kernel.

use smallvec::{SmallVec, smallvec};

use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::graph::{Check, CheckSet, Method, Op};
use crate::kernels::linalg::{MAX_ELEMENTS, scratch};
use crate::site::Site;
use crate::tensor::Tensor;

impl Tensor {
    /// The first `N` results of `method` on these `f32` matrices, unrecorded. With a `failure`, which says what is
    /// wrong with a matrix that the method rejects, they can be read only if it rejects none.
    pub(super) fn factor<const N: usize>(&self, method: Method, failure: Option<&'static str>) -> Result<[Tensor; N]> {
        self.factors(method, N, failure).map(|results| std::array::from_fn(|index| results[index].clone()))
    }

    fn factors(&self, method: Method, wanted: usize, failure: Option<&'static str>) -> Result<Vec<Tensor>> {
        let (device, (batch, [m, n])) = (self.device(), self.matrix_shape()?);
        let parts = method.parts(m, n);
        let shape = |part: usize| [batch, &parts[part].shape].concat();
        let mut results = Vec::with_capacity(wanted);
        if self.numel() == 0 {
            for (index, part) in parts.iter().enumerate().take(wanted) {
                results.push(match part.shape[..] {
                    [rows, columns] => self.diagonal_mask(rows, columns)?.expand(shape(index))?.cast(part.dtype)?,
                    // The determinant of an empty matrix is an empty product.
                    _ => Tensor::full(shape(index), i32::from(part.name != "logarithm"), (device, part.dtype))?,
                });
            }
            return Ok(results);
        }

        ensure!(
            m * n <= MAX_ELEMENTS,
            "a matrix can have at most {MAX_ELEMENTS} elements (1024 x 1024), and these are {m} x {n}"
        );
        let largest = parts.iter().map(|part| part.shape.iter().map(|&size| size as u64).product()).fold(0, u64::max);
        ensure!(
            largest <= MAX_ELEMENTS as u64,
            "a factor can have at most {MAX_ELEMENTS} elements (1024 x 1024), and the full basis of a {m} x {n} matrix \
             has {largest}: ask for Basis::Reduced"
        );
        (0..wanted).try_for_each(|part| device.check_size(&shape(part), parts[part].dtype))?;

        let mut operands: SmallVec<[_; 2]> = smallvec![self.operand()];
        if let cells @ 1.. = scratch(method, m, n) {
            let (count, fitting) = (self.numel() / (m * n), device.limits().binding_bytes / (4 * cells as u64));
            ensure!(
                count as u64 <= fitting,
                "this device can bind the workspace of at most {fitting} matrices of {m} x {n}, and there are {count}: \
                 split the batch"
            );
            operands.push(Tensor::uninitialized(device, &[count, cells], DType::F32)?.operand());
        }
        let record = |part: usize, checks| {
            device.record_checked(
                Op::Factor { method, part },
                &shape(part),
                parts[part].dtype,
                operands.clone(),
                checks,
            )
        };
        let mut checks = CheckSet::default();
        if let Some(reason) = failure {
            let error = Error::Factorization { site: Site::current(), reason: reason.into(), matrix: 0 };
            let check = Check::new(record(parts.len() - 1, CheckSet::default())?, error);
            device.watch(check.clone());
            checks = CheckSet::of(check);
        }
        for part in 0..wanted {
            results.push(Tensor::from_value(device, record(part, checks.clone())?, &shape(part)));
        }
        Ok(results)
    }
}
