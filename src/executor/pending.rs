//! Each thread's pending work, and the scopes that hold it back.
//!
//! This is the only difference between the two modes: eager work runs when the outermost op returns, and compiled work
//! when the outermost `compile` does.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::plan::Executable;
use super::{Device, submit};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{CheckSet, Op, Operand, Recipe, Value, WeakValue};
use crate::kernels::Variant;
use crate::layout::copied;
use crate::local::{Edit, Local};
use crate::modes;
use crate::site::{OnExit, Origin};

/// `compile` runs what it has gathered once it holds this many values, or this much uploaded data.
const MAX_PENDING: usize = 1 << 14;
const MAX_UPLOADED: usize = 256 << 20;

type Work = (Device, SmallVec<[WeakValue; 4]>);

/// What a thread has made and not yet run.
struct Pending {
    /// The values, in order, for each device.
    work: SmallVec<[Work; 1]>,
    /// The latest write to each home, which must land even if no tensor is left to want it.
    kept: Vec<Value>,
    uploaded: usize,
    /// Whether `compile` has gathered as much as it may.
    is_full: bool,
}

impl Pending {
    const NONE: Pending = Pending { work: SmallVec::new_const(), kept: Vec::new(), uploaded: 0, is_full: false };

    fn take() -> Pending {
        PENDING.edit(|pending| std::mem::replace(pending, Pending::NONE))
    }
}

thread_local! {
    static PENDING: Local<Pending> = const { Local::new(Pending::NONE) };
    /// A thread that panics inside `compile` can end with work pending, which would keep its device open for ever.
    static ON_THREAD_EXIT: OnExit<fn()> = const { OnExit(drop_pending) };
}

/// Runs `body` with its tensor work held back and fused, and returns what it returns.
///
/// The closure runs on every call, and means exactly what it means outside: the same values to rounding, the same
/// aliasing, versions and gradients, and the same errors from the same calls. The work runs when the closure returns or
/// reads a value, under a plan that is cached by the work's structure. Nothing is rolled back after an error.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::randn([1000], &device)?;
/// let before = device.stats();
/// let y = compile(|| (&x * 2.0 + &x)?.tanh())?;
/// assert_eq!(device.stats().since(&before).dispatches, 1);
/// # Ok::<(), Error>(())
/// ```
pub fn compile<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // Touching it makes its destructor run, unless that has happened already.
    let _ = ON_THREAD_EXIT.try_with(|_| ());
    let is_outermost = !is_compiled();
    let _outer = modes::set(|modes| &mut modes.compiled, true);
    let result = body();
    if is_outermost && holds() == 0 {
        run_pending(submit::after_compile);
    }
    result
}

/// Runs `body` with kernel variants forced on the ops that it calls, to test or compare them.
///
/// ```
/// # use rushlight::{prelude::*, Variant, with_variants};
/// # let device = Device::new()?;
/// let a = Tensor::ones([8, 8], &device)?;
/// for &variant in Variant::MATMUL {
///     assert_eq!(with_variants(&[variant], || a.matmul(&a))?.to_vec::<f32>()?, [8.0; 64]);
/// }
/// # Ok::<(), Error>(())
/// ```
pub fn with_variants<T>(variants: &[Variant], body: impl FnOnce() -> Result<T>) -> Result<T> {
    let forced = variants.iter().fold(forced(), |forced, variant| variant.force(forced));
    let _outer = modes::set(|modes| &mut modes.settings.forced_variants, forced);
    body()
}

fn holds() -> usize {
    modes::get(|modes| modes.holds)
}

fn is_compiled() -> bool {
    modes::get(|modes| modes.compiled)
}

/// The variants that this thread forces, one bit each.
pub(crate) fn forced() -> u32 {
    modes::get(|modes| modes.settings.forced_variants)
}

/// Whether the running op is a part of another.
pub(crate) fn is_nested() -> bool {
    holds() > 1
}

/// Runs `body` under a [`Hold`].
pub(crate) fn hold<T>(body: impl FnOnce() -> T) -> T {
    let hold = Hold::start();
    let result = body();
    hold.release();
    result
}

/// Holds back the work of one op, so that it runs together after the op has dropped its temporaries.
pub(crate) struct Hold {
    outer: usize,
}

impl Hold {
    pub fn start() -> Hold {
        let outer = holds();
        modes::edit(|modes| modes.holds = outer + 1);
        Hold { outer }
    }

    pub fn is_outermost(&self) -> bool {
        self.outer == 0
    }

    /// Runs the work, unless an outer op or `compile` holds it too.
    pub fn release(&self) {
        if self.is_outermost() && (!is_compiled() || PENDING.edit(|pending| pending.is_full)) {
            flush();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        modes::edit(|modes| modes.holds = self.outer);
    }
}

/// Runs this thread's pending work, and returns those of its values that something still holds.
pub(crate) fn settle() -> Vec<(Device, Value)> {
    let mut held = Vec::new();
    for (device, values) in PENDING.edit(|pending| std::mem::take(&mut pending.work)) {
        device.run(&values, false);
        // Without the lock, another thread's plan could be taking over a value that it found to have no holder.
        let _lock = device.0.graph.lock();
        held.extend(values.iter().filter_map(WeakValue::upgrade).map(|value| (device.clone(), value)));
    }
    held
}

/// Runs this thread's pending work.
pub(super) fn flush() {
    run_pending(|_, _| ());
}

/// Runs this thread's pending work, and gives `then` each device that had some, with the plan that ran there.
fn run_pending(then: impl Fn(&Device, Option<Arc<Executable>>)) {
    let Pending { work, kept, .. } = Pending::take();
    for (device, values) in work.into_iter().rev() {
        then(&device, device.run(&values, is_compiled()));
    }
    drop(kept);
}

fn drop_pending() {
    Pending::take().work.iter().for_each(|(device, _)| device.close_journal());
}

pub(super) fn keep_until_run(write: &Value) {
    PENDING.edit(|Pending { kept, .. }| {
        kept.retain(|older| older.home().map(Arc::as_ptr) != write.home().map(Arc::as_ptr));
        kept.push(write.clone());
    });
}

#[inline(always)]
pub(super) fn recipe(op: Op, shape: &[usize], operands: SmallVec<[Operand; 2]>) -> Recipe {
    Recipe { op, shape: copied(shape), operands, forced: forced(), origin: Origin::current(), results: Vec::new() }
}

impl Device {
    /// A new pending value.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        op: Op,
        shape: &[usize],
        dtype: DType,
        operands: SmallVec<[Operand; 2]>,
    ) -> Result<Value> {
        self.record_checked(op, shape, dtype, operands, CheckSet::default())
    }

    pub(crate) fn record_checked(
        &self,
        op: Op,
        shape: &[usize],
        dtype: DType,
        operands: SmallVec<[Operand; 2]>,
        checks: CheckSet,
    ) -> Result<Value> {
        self.check_op(&op, shape, dtype, &operands)?;
        self.0.backend.health()?;
        let value = if shape.contains(&0) {
            Value::pending(dtype, recipe(Op::Empty, shape, SmallVec::new()), checks)
        } else {
            Value::pending(dtype, recipe(op, shape, operands), checks)
        };
        self.enlist(&value);
        Ok(value)
    }

    /// A new pending value that depends on `checks` alone, and not on those of its operands.
    pub(crate) fn record_vouched(
        &self,
        op: Op,
        shape: &[usize],
        dtype: DType,
        operands: SmallVec<[Operand; 2]>,
        checks: CheckSet,
    ) -> Result<Value> {
        self.check_op(&op, shape, dtype, &operands)?;
        let value = Value::pending_at(None, dtype, recipe(op, shape, operands), checks);
        self.enlist(&value);
        Ok(value)
    }

    pub(super) fn enlist(&self, value: &Value) {
        let value = value.downgrade();
        PENDING.edit(|Pending { work, is_full, .. }| match work.iter_mut().find(|(device, _)| device == self) {
            Some((_, values)) => {
                values.push(value);
                *is_full |= values.len() >= MAX_PENDING;
            }
            None => work.push((self.clone(), smallvec![value])),
        });
    }

    /// Counts data that this thread's pending work may hold.
    pub(super) fn note_upload(bytes: usize) {
        PENDING.edit(|pending| {
            pending.uploaded += bytes;
            pending.is_full |= pending.uploaded >= MAX_UPLOADED;
        });
    }
}
