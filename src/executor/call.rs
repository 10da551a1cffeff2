//! Records an op that has several results.

use smallvec::{SmallVec, smallvec};

use super::{Device, forced, pending};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{CheckSet, Op, Operand, ResultSpec, Value};
use crate::kernels::{Proposal, heavy};
use crate::layout::Layout;

/// A call whose results are being recorded. None may be shown to another thread until all are.
pub(crate) struct Call<'a> {
    device: &'a Device,
    value: Value,
}

impl Device {
    /// Whether this device has a kernel for a call with these results.
    pub(crate) fn offers(&self, op: &Op, operands: &[Operand], results: &[ResultSpec]) -> bool {
        heavy(op).is_some_and(|op| op.is_offered(&self.proposal(operands, results)))
    }

    /// Starts a call, of which the `results` are wanted.
    pub(crate) fn record_call(
        &self,
        op: Op,
        operands: SmallVec<[Operand; 2]>,
        results: &[ResultSpec],
    ) -> Result<Call<'_>> {
        heavy(&op).map_or(Ok(()), |op| op.check(&self.proposal(&operands, results)))?;
        results.iter().try_for_each(|result| self.check_op(&op, &result.shape, result.dtype, &operands))?;
        self.0.backend.health()?;
        let value = Value::pending(DType::I32, pending::recipe(op, &[], operands), CheckSet::default());
        Ok(Call { device: self, value })
    }

    fn proposal<'a>(&'a self, operands: &'a [Operand], results: &'a [ResultSpec]) -> Proposal<'a> {
        Proposal { operands, results, limits: &self.0.limits, forced: forced() }
    }
}

impl Call<'_> {
    /// A result that depends on whatever the call does, and on `checks`.
    pub fn result(&self, part: &ResultSpec, checks: CheckSet) -> Value {
        let operands = smallvec![Operand::Read(self.value.clone(), Layout::dense(&[]))];
        let result =
            Value::pending(part.dtype, pending::recipe(Op::Result(part.number), &part.shape, operands), checks);
        self.value.add_result(&result);
        self.device.enlist(&result);
        result
    }
}
