//! Keeps faults out of a model's state.
//!
//! An ordinary tensor that is written with a faulty value becomes unreadable. A parameter or a buffer keeps its old value
//! instead, and so does all that a *transaction* writes, such as an optimizer's step. A fault that only the device can find
//! cancels the write there, so nothing waits. A lack of memory is found when the work runs, and the journal undoes the write.

use std::sync::Arc;

use smallvec::smallvec;

use super::Tensor;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::executor::{Device, WriteSet, hold};
use crate::graph::{CheckSet, Function, Op, Operand, Primitive, Value};
use crate::layout::Layout;
use crate::modes::{self, Scope, ScopeKind};

/// Writes that take effect together, and only if what they are computed from is sound.
pub(crate) struct Transaction {
    device: Device,
    checks: CheckSet,
    set: Arc<WriteSet>,
}

/// What is known of a transaction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Done,
    Cancelled,
    Open,
}

/// Whether some checks fail.
#[derive(Clone)]
enum Failure {
    No,
    Yes(Error),
    /// If this `i32` scalar is not zero.
    If(Tensor),
}

/// The transaction that a thread is in, and whether its checks fail.
struct OpenTransaction {
    transaction: Arc<Transaction>,
    failure: Failure,
}

impl Scope for OpenTransaction {
    const KIND: ScopeKind = ScopeKind::Transaction;
}

/// Runs `body` as a transaction that stands or falls with `inputs`, or as a part of the one that is running. If
/// `body` fails, its writes are undone.
pub(crate) fn all_or_nothing<T>(
    device: &Device,
    inputs: impl IntoIterator<Item = Tensor>,
    body: impl FnOnce(&Arc<Transaction>) -> Result<T>,
) -> Result<T> {
    if let Some(outer) = modes::innermost::<OpenTransaction>() {
        return body(&outer.transaction);
    }
    let own = inputs.into_iter().filter(|input| input.device() == device);
    let checks = own.fold(CheckSet::default(), |checks, input| checks.union(input.value().checks()));
    hold(|| {
        let failure = Failure::of(&checks, device)?;
        let transaction = Arc::new(Transaction { device: device.clone(), checks, set: Arc::default() });
        let open = Arc::new(OpenTransaction { transaction: transaction.clone(), failure });
        modes::within(&open, || body(&transaction).inspect_err(|error| device.abort(&transaction.set, error)))
    })
}

impl Transaction {
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether it began with checks that had not passed.
    pub fn has_checks(&self) -> bool {
        self.checks.iter().next().is_some()
    }

    pub fn fate(&self) -> Fate {
        let mut is_open = Arc::strong_count(&self.set) > 1;
        for check in self.checks.iter() {
            match check.finding() {
                Ok(finding) => is_open |= finding.is_some(),
                Err(_) => return Fate::Cancelled,
            }
        }
        match is_open {
            _ if self.set.is_undone() => Fate::Cancelled,
            true => Fate::Open,
            false => Fate::Done,
        }
    }

    /// Waits until its fate is known.
    pub fn conclude(&self) -> Result<()> {
        self.device.await_findings(&self.checks)
    }

    /// An `i32` scalar that is 1 if a check cancels it, and otherwise 0. There is none if all have passed.
    pub fn cancellation(&self) -> Result<Option<Tensor>> {
        match Failure::of(&self.checks, &self.device)? {
            Failure::No => Ok(None),
            Failure::Yes(_) => Tensor::ones([], (&self.device, DType::I32)).map(Some),
            Failure::If(faults) => faults.ne(0)?.to_dtype(DType::I32).map(Some),
        }
    }
}

impl Failure {
    fn of(checks: &CheckSet, device: &Device) -> Result<Failure> {
        let mut failure = Failure::No;
        for check in checks.iter() {
            let finding = match check.finding() {
                Ok(None) => continue,
                Ok(Some(finding)) => finding,
                Err(error) => return Ok(Failure::Yes(error)),
            };
            // It may be another thread's, and this one must hear why its write did nothing.
            device.watch(check.clone());
            let faults = count_faults(finding, device)?;
            failure = Failure::If(if let Failure::If(earlier) = failure { earlier.maximum(faults)? } else { faults });
        }
        Ok(failure)
    }
}

/// A scalar that is positive unless all of `finding` is zero. It can be read even if the finding's own inputs are faulty.
fn count_faults(finding: Value, device: &Device) -> Result<Tensor> {
    let len = finding.len();
    let operands = smallvec![Operand::Read(finding, Layout::dense(&[len]))];
    let copy = device.record_vouched(Op::Map(Function::Cast), &[len], DType::I32, operands, CheckSet::default())?;
    match len {
        1 => Ok(Tensor::from_value(device, copy, &[])),
        _ => Tensor::from_value(device, copy, &[len]).ne(0)?.count(..),
    }
}

/// What stands between a faulty value and one write.
pub(super) struct Protection {
    failure: Failure,
    set: Option<Arc<WriteSet>>,
}

/// `None` if writing `source` to `target` is an ordinary write.
pub(super) fn protection(target: &Tensor, source: &Tensor) -> Result<Option<Protection>> {
    let (device, is_state) = (target.device(), target.storage().is_state());
    let open = modes::innermost::<OpenTransaction>().filter(|open| open.transaction.device == *device);
    let Some(OpenTransaction { transaction, failure }) = open.as_deref() else {
        if !is_state {
            return Ok(None);
        }
        let failure = Failure::of(source.value().checks(), device)?;
        // The fault may lie in state of the caller's own, and would then stop every later write without a word.
        if let Failure::Yes(error) = &failure {
            device.report(error.clone());
        }
        return Ok(Some(Protection { failure, set: None }));
    };
    let (checks, set) = (source.value().checks().clone(), Some(transaction.set.clone()));
    if transaction.checks.covers(&checks) {
        return Ok(Some(Protection { failure: failure.clone(), set }));
    }
    // A fault from within the transaction must stay with a temporary, which may yet be written to the state.
    let failure = is_state.then(|| Failure::of(&checks.union(&transaction.checks), device)).transpose()?;
    Ok(failure.map(|failure| Protection { failure, set }))
}

impl Protection {
    /// What to write to `target`, whose storage holds `old`, in place of `new`. `None` is for no write at all.
    pub fn filter(&self, target: &Tensor, old: &Value, new: Value) -> Result<Option<Value>> {
        let faults = match &self.failure {
            _ if self.set.as_ref().is_some_and(|set| set.is_undone()) => return Ok(None),
            Failure::Yes(_) => return Ok(None),
            Failure::No => return Ok(Some(new)),
            Failure::If(faults) => faults,
        };
        let (shape, choose) = (target.shape(), Op::Map(Function::Apply(Primitive::Choose)));
        let operands = smallvec![
            Operand::Read(old.clone(), target.layout().clone()),
            Operand::Read(new, Layout::dense(shape)),
            faults.broadcast_operand(shape)?,
        ];
        target.device().record_vouched(choose, shape, target.dtype(), operands, old.checks().clone()).map(Some)
    }

    pub fn journal(&self, target: &Tensor, old: &Value, new: &Value) {
        let holder = Arc::downgrade(target.storage());
        target.device().journal(holder, old, new, self.set.as_ref());
    }
}
