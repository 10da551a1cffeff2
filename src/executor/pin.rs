//! Values whose buffer an application uses too.
//!
//! Such a value has a *home*, and so has each write to it. Between plans, the home holds the latest of them that has
//! been computed, and nothing else. A plan nearly always writes in place; when it can't, `bring_home` puts that right.

use std::sync::Arc;

use smallvec::smallvec;

use super::run::Stored;
use super::{Device, pending};
use crate::backend::{Buffer, Memory};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Capture, CheckSet, Function, Id, Op, Operand, Value};
use crate::layout::Layout;

impl Device {
    /// A value that lives in an application's memory.
    pub(crate) fn at_home_in(&self, memory: Box<Memory>, dtype: DType, len: usize) -> Value {
        Value::at_home(dtype, len, Arc::new(self.0.pool.foreign(memory)), CheckSet::default())
    }

    /// A value with the contents of a computed one, and a home. It takes over the buffer of one that has no other holder.
    pub(crate) fn give_home(&self, value: &Value) -> Result<Value> {
        let _lock = self.0.graph.lock();
        let mut home = value.buffer()?;
        if value.is_shared() {
            home = self.duplicate(&home, bytes(value))?;
        }
        home.pin();
        Ok(Value::at_home(value.dtype(), value.len(), home, value.checks().clone()))
    }

    /// What follows the computed value `old` when the application has written to its home.
    pub(crate) fn renew(&self, old: &Value, home: &Arc<Buffer>) -> Value {
        let _lock = self.0.graph.lock();
        if old.is_shared() {
            self.move_out(old, home);
        }
        Value::at_home(old.dtype(), old.len(), home.clone(), CheckSet::default())
    }

    /// `old`, with `region` replaced by `source`, in the same home.
    pub(crate) fn write_at_home(&self, old: &Value, region: &Layout, source: Value) -> Result<Value> {
        let is_whole = region.is_whole(old.len());
        // What replaces all of a value doesn't inherit its faults.
        let base = match (old.home(), old.outcome()) {
            (Some(home), Some(Err(_))) if is_whole => {
                Value::at_home(old.dtype(), old.len(), home.clone(), CheckSet::default())
            }
            _ => old.clone(),
        };
        let checks = if is_whole { source.checks().clone() } else { source.checks().clone().union(old.checks()) };
        let operands =
            smallvec![Operand::Read(base, region.clone()), Operand::Read(source, Layout::dense(&region.shape))];
        self.check_bindings(&Op::Write, &[old.len()], old.dtype(), &operands)?;
        let recipe = pending::recipe(Op::Write, &[old.len()], operands);
        let value = Value::pending_at(old.home().cloned(), old.dtype(), recipe, checks);
        self.enlist(&value);
        pending::keep_until_run(&value);
        Ok(value)
    }

    /// `value`, or a copy if it has a home, since the application may change that.
    #[inline]
    pub(crate) fn away_from_home(&self, value: Value) -> Value {
        if value.home().is_none() {
            return value;
        }
        let (dtype, shape) = (value.dtype(), [value.len()]);
        let (op, operands) = match shape {
            [0] => (Op::Empty, smallvec![]),
            _ => (Op::Map(Function::Cast), smallvec![Operand::Read(value, Layout::dense(&shape))]),
        };
        let copy = Value::pending(dtype, pending::recipe(op, &shape, operands), CheckSet::default());
        self.enlist(&copy);
        copy
    }

    /// After a plan's last kernel, moves the latest result for each home into it, and whatever else is there out.
    pub(super) fn bring_home(&self, capture: &Capture, outputs: &[(Id, Id)], slots: &mut [Stored]) {
        for &(id, place) in outputs.iter().filter(|(id, _)| !capture.is_superseded(*id)) {
            let value = &capture.values[id];
            let Some(home) = value.home() else { continue };
            let is_home = |slot: &Stored| slot.buffer().is_ok_and(|buffer| Arc::ptr_eq(buffer, home));
            if is_home(&slots[place]) {
                continue;
            }
            capture.values.iter().for_each(|older| self.move_out(older, home));
            if let Some(&(_, other)) = outputs.iter().find(|(_, other)| is_home(&slots[*other])) {
                slots[other] = Stored::of(self.duplicate(home, bytes(value)));
            }
            let moved = slots[place].buffer().and_then(|result| self.copy_counted(result, home, bytes(value)));
            slots[place] = Stored::of(moved.map(|()| home.clone()));
        }
    }

    fn move_out(&self, value: &Value, home: &Arc<Buffer>) {
        if value.outcome().is_some_and(|buffer| buffer.is_ok_and(|buffer| Arc::ptr_eq(&buffer, home))) {
            value.finish(self.duplicate(home, bytes(value)));
        }
    }

    fn duplicate(&self, buffer: &Buffer, bytes: u64) -> Result<Arc<Buffer>> {
        let copy = self.0.pool.take(bytes)?;
        self.copy_counted(buffer, &copy, bytes).map(|()| Arc::new(copy))
    }

    fn copy_counted(&self, from: &Buffer, to: &Buffer, bytes: u64) -> Result<()> {
        self.0.backend.copy(from.memory(), to.memory(), bytes)?;
        let mut counters = self.0.counters.lock();
        counters.bytes_read += bytes;
        counters.bytes_written += bytes;
        Ok(())
    }
}

fn bytes(value: &Value) -> u64 {
    value.len() as u64 * value.dtype().size() as u64
}
