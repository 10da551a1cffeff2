//! Each thread's pending work, and the scopes that hold it back.
//!
//! This is the only difference between the two modes: eager work runs when the outermost op returns, and compiled work
//! when the outermost `compile` does.

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::Device;
use super::time::is_timing;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Guards, Op, Operand, Recipe, Value, WeakValue};
use crate::kernels::Variant;
use crate::layout::{Shape, check_count};
use crate::site::{OnExit, Origin};

/// `compile` runs what it has gathered once it holds this many values, or this much uploaded data.
const MAX_PENDING: usize = 1 << 14;
const MAX_UPLOADED: usize = 256 << 20;

type Work = (Device, Vec<WeakValue>);

thread_local! {
    static OPS: Cell<usize> = const { Cell::new(0) };
    static COMPILES: Cell<usize> = const { Cell::new(0) };
    static FORCED: Cell<u32> = const { Cell::new(0) };
    static UPLOADED: Cell<usize> = const { Cell::new(0) };
    /// The values that this thread has made and not yet run, in order, for each device.
    static PENDING: RefCell<SmallVec<[Work; 1]>> = const { RefCell::new(SmallVec::new_const()) };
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
    let outer = COMPILES.replace(COMPILES.get() + 1);
    let _restore = OnExit(|| COMPILES.set(outer));
    let result = body();
    if outer == 0 && OPS.get() == 0 {
        flush().iter().filter(|_| !is_timing()).for_each(|device| device.0.backend.submit());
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
    let outer = FORCED.replace(variants.iter().fold(FORCED.get(), |forced, variant| variant.force(forced)));
    let _restore = OnExit(|| FORCED.set(outer));
    body()
}

/// Runs `body` as one op: what it makes runs together, after it has dropped its temporaries.
pub(crate) fn hold<T>(body: impl FnOnce() -> T) -> T {
    let outer = OPS.replace(OPS.get() + 1);
    let _restore = OnExit(|| OPS.set(outer));
    let result = body();
    let is_full = || {
        UPLOADED.get() >= MAX_UPLOADED
            || PENDING.with_borrow(|all| all.iter().any(|(_, values)| values.len() >= MAX_PENDING))
    };
    if outer == 0 && (COMPILES.get() == 0 || is_full()) {
        flush();
    }
    result
}

/// Whether this thread is inside an op.
pub(crate) fn is_held() -> bool {
    OPS.get() > 0
}

/// Runs this thread's pending work, and returns those of its values that something still holds.
pub(crate) fn settle() -> Vec<(Device, Value)> {
    let mut held = Vec::new();
    for (device, values) in PENDING.take() {
        device.run(&values, false);
        // Without the lock, another thread's plan could be taking over a value that it found to have no holder.
        let _lock = device.0.graph.lock();
        held.extend(values.iter().filter_map(WeakValue::upgrade).map(|value| (device.clone(), value)));
    }
    held
}

/// Runs this thread's pending work, and returns the devices that had some.
pub(super) fn flush() -> SmallVec<[Device; 1]> {
    UPLOADED.set(0);
    let run = |(device, values): Work| {
        device.run(&values, COMPILES.get() > 0);
        device
    };
    PENDING.take().into_iter().map(run).collect()
}

impl Device {
    /// A new pending value.
    pub(crate) fn record(
        &self,
        op: Op,
        shape: &[usize],
        dtype: DType,
        operands: SmallVec<[Operand; 2]>,
    ) -> Result<Value> {
        self.record_guarded(op, shape, dtype, operands, Guards::default())
    }

    pub(crate) fn record_guarded(
        &self,
        op: Op,
        shape: &[usize],
        dtype: DType,
        operands: SmallVec<[Operand; 2]>,
        guards: Guards,
    ) -> Result<Value> {
        self.check_size(shape, dtype)?;
        let (op, operands) = if shape.contains(&0) { (Op::Empty, SmallVec::new()) } else { (op, operands) };
        let recipe =
            Recipe { op, shape: Shape::from_slice(shape), operands, forced: FORCED.get(), origin: Origin::current() };
        let value = Value::pending(dtype, recipe, guards);
        PENDING.with_borrow_mut(|all| match all.iter_mut().find(|(device, _)| device == self) {
            Some((_, values)) => values.push(value.downgrade()),
            None => all.push((self.clone(), vec![value.downgrade()])),
        });
        Ok(value)
    }

    /// A new value with the given contents.
    pub(crate) fn upload(&self, shape: &[usize], dtype: DType, bytes: &[u8]) -> Result<Value> {
        self.check_size(shape, dtype)?;
        UPLOADED.set(UPLOADED.get() + bytes.len());
        let buffer = self.0.pool.take(bytes.len() as u64)?;
        self.0.backend.upload(buffer.memory(), bytes).map_err(|error| self.0.pool.explain(error))?;
        self.0.backend.throttle();
        Ok(Value::computed(dtype, bytes.len() / dtype.size(), buffer))
    }

    pub(crate) fn check_size(&self, shape: &[usize], dtype: DType) -> Result<()> {
        check_count(shape)?;
        let (bytes, limit) = (shape.iter().product::<usize>() as u64 * dtype.size() as u64, self.max_tensor_bytes());
        ensure!(
            bytes <= limit,
            "a {dtype} tensor of shape {shape:?} takes {bytes} bytes, and this device binds at most {limit}"
        );
        Ok(())
    }
}
