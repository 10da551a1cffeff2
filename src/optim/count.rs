//! A count of steps on the host, some of which the device may yet cancel.
//!
//! A step counts at once, and is taken off again when it is known to have been cancelled. In a loop that doesn't read, that
//! can be several steps later. So a step with open checks has the device count the cancelled steps, and pick from a table
//! of the host's numbers. Its kernels and its results are then the same whenever the host finds out.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::executor::Device;
use crate::io::State;
use crate::platform::CAN_BLOCK;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Arg, Fate, Primitive, Tensor, Transaction, is_warming_up, map};

/// A table is for so many counts, and serves until the count has left it.
const TABLE_COUNTS: u64 = 512;

#[derive(Clone, Default)]
pub(super) struct Count {
    steps: u64,
    doubts: Option<Arc<Doubts>>,
    table: Option<Table>,
}

/// Parameters that have taken the same steps share these.
struct Doubts {
    /// The counted steps that were open at the latest of them, which is the last.
    steps: Vec<Arc<Transaction>>,
    /// How many of them the device has cancelled.
    cancelled: OnceLock<Tensor>,
}

#[derive(Clone)]
struct Table {
    /// The count that the first column is for.
    first: u64,
    /// A row for each of the two numbers.
    rows: Tensor,
}

/// One step of an optimizer, with what it has worked out for one parameter and can use for the next.
pub(super) struct Step<'a> {
    transaction: &'a Arc<Transaction>,
    advances: RefCell<Vec<Advance>>,
}

struct Advance {
    before: Option<Arc<Doubts>>,
    after: Arc<Doubts>,
    /// The steps that have turned out to be cancelled.
    refund: u64,
    /// Whether a check can still cancel one of the steps.
    has_checks: bool,
    /// How many steps before this one the device has cancelled, once that has been asked for.
    cancelled: Option<Tensor>,
    /// For each count, its table and the numbers that were picked from it.
    lookups: Vec<(u64, Table, [Tensor; 2])>,
}

impl<'a> Step<'a> {
    pub fn new(transaction: &'a Arc<Transaction>) -> Self {
        Step { transaction, advances: RefCell::default() }
    }
}

impl Advance {
    fn new(before: Option<Arc<Doubts>>, transaction: &Arc<Transaction>) -> Advance {
        let (mut steps, mut refund) = (Vec::new(), 0);
        for step in before.iter().flat_map(|doubts| &doubts.steps) {
            match step.fate() {
                Fate::Open => steps.push(step.clone()),
                Fate::Cancelled => refund += 1,
                Fate::Done => {}
            }
        }
        steps.push(transaction.clone());
        let has_checks = steps.iter().any(|step| step.has_checks());
        let after = Arc::new(Doubts { steps, cancelled: OnceLock::new() });
        Advance { before, after, refund, has_checks, cancelled: None, lookups: Vec::new() }
    }

    /// How many steps before this one the device has cancelled. It also counts this one, for the next.
    fn cancelled(&mut self, device: &Device) -> Result<Tensor> {
        if let Some(known) = &self.cancelled {
            return Ok(known.clone());
        }
        let add = |sum: Tensor, step: &Arc<Transaction>| step.cancellation()?.map_or(Ok(sum.clone()), |one| sum + one);
        let (earlier, this) = self.after.steps.split_at(self.after.steps.len() - 1);
        // The last step's count is of no use if it includes a step that has now been taken off.
        let carried = self.before.as_ref().and_then(|doubts| doubts.cancelled.get());
        // In a warm-up every value fails, and the kernels of a healthy step are wanted.
        let is_sound = |carried: &&Tensor| !carried.value().has_failed() || is_warming_up();
        let cancelled = match carried.filter(|_| self.refund == 0).filter(is_sound) {
            Some(carried) => carried.clone(),
            None => earlier.iter().try_fold(Tensor::new(0, device)?, add)?,
        };
        let with_this = this.iter().try_fold(cancelled.clone(), add)?;
        self.after.cancelled.get_or_init(|| with_this);
        Ok(self.cancelled.insert(cancelled).clone())
    }
}

impl Count {
    pub fn advance(&mut self, step: &Step<'_>) {
        let mut advances = step.advances.borrow_mut();
        let address = |doubts: &Option<Arc<Doubts>>| doubts.as_ref().map(Arc::as_ptr);
        let advance = match advances.iter().find(|advance| address(&advance.before) == address(&self.doubts)) {
            Some(known) => known,
            None => advances.push_mut(Advance::new(self.doubts.clone(), step.transaction)),
        };
        self.steps = (self.steps - advance.refund).saturating_add(1);
        self.doubts = Some(advance.after.clone());
    }

    /// The steps that are not known to have been cancelled.
    pub fn presumed(&self) -> u64 {
        self.steps
    }

    /// The same, after waiting for the device where that can be done.
    pub fn concluded(&self) -> Result<u64> {
        let mut steps = self.steps;
        for step in self.doubts.iter().flat_map(|doubts| &doubts.steps) {
            if CAN_BLOCK {
                step.conclude()?;
            }
            steps -= u64::from(step.fate() == Fate::Cancelled);
        }
        Ok(steps)
    }

    /// Two numbers that follow from the count, once it has advanced. An optimizer must always give the same function.
    pub fn look_up(&mut self, step: &Step<'_>, numbers: impl Fn(u64) -> [f64; 2]) -> Result<[Input; 2]> {
        let mut advances = step.advances.borrow_mut();
        let is_own = |advance: &&mut Advance| self.doubts.as_ref().is_some_and(|own| Arc::ptr_eq(own, &advance.after));
        let Some(advance) = advances.iter_mut().find(is_own).filter(|advance| advance.has_checks) else {
            return Ok(numbers(self.steps).map(|number| Input::Scalar(Scalar::Float(number))));
        };
        if let Some((_, table, picked)) = advance.lookups.iter().find(|(steps, ..)| *steps == self.steps) {
            self.table = Some(table.clone());
            return Ok(picked.clone().map(Input::Tensor));
        }
        let (device, least) = (step.transaction.device(), self.steps - (advance.after.steps.len() as u64 - 1));
        let covers = |table: &Table| table.first <= least && self.steps - table.first < table.rows.shape()[1] as u64;
        let table = match self.table.take().filter(covers) {
            Some(table) => table,
            None => {
                let counts = (0..TABLE_COUNTS.max(self.steps - least + 1)).map(|column| least.saturating_add(column));
                let rows: [Vec<f64>; 2] = counts.map(|count| numbers(count).into()).unzip::<f64, f64, _, _>().into();
                Table { first: least, rows: Tensor::new(rows, device)? }
            }
        };
        let (column, cancelled) = ((self.steps - table.first) as usize, advance.cancelled(device)?);
        let pick = |row: usize| {
            let presumed = Arg::Scalar(Scalar::Int((row * table.rows.shape()[1] + column) as i64));
            table.rows.take_unchecked(&map(Primitive::Sub, &[presumed, (&cancelled).into()], DType::I32, DType::I32)?)
        };
        let picked = [pick(0)?, pick(1)?];
        advance.lookups.push((self.steps, table.clone(), picked.clone()));
        self.table = Some(table);
        Ok(picked.map(Input::Tensor))
    }

    pub fn visit(&mut self, name: &str, state: &mut State<'_>) -> Result<()> {
        let mut steps = if state.is_saving() { self.concluded()? } else { self.steps };
        state.value(name, &mut steps)?;
        if state.is_restoring() {
            *self = Count { steps, ..Count::default() };
        }
        Ok(())
    }
}

impl std::fmt::Debug for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.steps.fmt(f)
    }
}
