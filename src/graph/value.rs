//! A lazy value and the recipe that computes it.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{CheckSet, Op};
use crate::backend::Buffer;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::layout::{Layout, Shape, numel};
use crate::site::Origin;

/// A flat run of elements that never changes. Once computed, it lets go of its operands.
#[derive(Clone)]
pub(crate) struct Value(pub(super) Arc<Node>);

pub(crate) struct WeakValue(Weak<Node>);

pub(super) struct Node {
    dtype: DType,
    len: usize,
    checks: CheckSet,
    /// The buffer in which an application looks for it.
    home: Option<Arc<Buffer>>,
    /// Its place in the last capture that it was in. Only the holder of the graph lock uses it.
    pub place: AtomicUsize,
    pub state: Mutex<Progress>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every value starts pending, and a box would be allocated for each"
)]
pub(super) enum Progress {
    Pending(Recipe),
    Done(Result<Arc<Buffer>>),
    /// Its buffer has gone to a plan that holds the last use of it.
    Spent,
}

pub(crate) struct Recipe {
    pub op: Op,
    pub shape: Shape,
    pub operands: SmallVec<[Operand; 2]>,
    /// The kernel variants that were forced when it was made, one bit each.
    pub forced: u32,
    /// Noted only while its thread is profiled.
    pub origin: Option<Box<Origin>>,
    /// For a call, its results. It runs once, so whoever captures it takes them all.
    pub results: Vec<WeakValue>,
}

#[derive(Clone)]
pub(crate) enum Operand {
    Read(Value, Layout),
    /// The bits of one `f32` or `i32`, given to kernels at run time.
    Scalar(u32, DType),
    /// The position that a layout gives each element, as an `i32`.
    Position(Layout),
}

impl Value {
    /// A value that depends on whatever its operands depend on, and on `checks`.
    #[inline(always)]
    pub fn pending(dtype: DType, recipe: Recipe, checks: CheckSet) -> Value {
        let checks = recipe.reads().fold(checks, |checks, value| checks.union(&value.0.checks));
        Value::pending_at(None, dtype, recipe, checks)
    }

    /// A value that depends on `checks` alone.
    #[inline(always)]
    pub fn pending_at(home: Option<Arc<Buffer>>, dtype: DType, recipe: Recipe, checks: CheckSet) -> Value {
        let len = numel(&recipe.shape);
        let state = Mutex::new(Progress::Pending(recipe));
        Value(Arc::new(Node { dtype, len, checks, home, place: AtomicUsize::new(0), state }))
    }

    pub fn computed(dtype: DType, len: usize, buffer: Buffer) -> Value {
        let state = Mutex::new(Progress::Done(Ok(Arc::new(buffer))));
        Value(Arc::new(Node { dtype, len, checks: CheckSet::default(), home: None, place: AtomicUsize::new(0), state }))
    }

    pub fn at_home(dtype: DType, len: usize, home: Arc<Buffer>, checks: CheckSet) -> Value {
        let state = Mutex::new(Progress::Done(Ok(home.clone())));
        Value(Arc::new(Node { dtype, len, checks, home: Some(home), place: AtomicUsize::new(0), state }))
    }

    #[inline]
    pub fn home(&self) -> Option<&Arc<Buffer>> {
        self.0.home.as_ref()
    }

    /// Whether it has another holder. Only the holder of the graph lock can count on that.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn checks(&self) -> &CheckSet {
        &self.0.checks
    }

    /// Its buffer or its failure, or `None` while it is pending.
    pub fn outcome(&self) -> Option<Result<Arc<Buffer>>> {
        match &*self.0.state.lock() {
            Progress::Done(outcome) => Some(outcome.clone()),
            Progress::Pending(_) | Progress::Spent => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(&*self.0.state.lock(), Progress::Done(Err(_)))
    }

    /// Whether the two are the same value.
    pub fn is(&self, other: &Value) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Makes a pending value fail, and returns its recipe. The graph lock must be held.
    pub fn abandon(&self, error: &Error) -> Option<Recipe> {
        let mut state = self.0.state.lock();
        match std::mem::replace(&mut *state, Progress::Done(Err(error.clone()))) {
            Progress::Pending(recipe) => Some(recipe),
            other => {
                *state = other;
                None
            }
        }
    }

    /// The buffer of a value that has been run.
    pub fn buffer(&self) -> Result<Arc<Buffer>> {
        self.outcome().unwrap_or_else(|| Err(Error::Backend { reason: "a value was left pending by its plan".into() }))
    }

    /// What a pending value was made for, if that was noted.
    pub fn origin(&self) -> Option<Origin> {
        match &*self.0.state.lock() {
            Progress::Pending(recipe) => recipe.origin.as_deref().cloned(),
            Progress::Done(_) | Progress::Spent => None,
        }
    }

    /// Takes the buffer away from a value that nothing will read again.
    pub fn spend(&self) -> Option<Result<Arc<Buffer>>> {
        let mut state = self.0.state.lock();
        let outcome = if let Progress::Done(outcome) = &*state { Some(outcome.clone()) } else { None };
        *state = Progress::Spent;
        outcome
    }

    /// Its operands must have another holder, as they do while they are captured, since they are dropped under its lock.
    pub fn finish(&self, outcome: Result<Arc<Buffer>>) {
        *self.0.state.lock() = Progress::Done(outcome);
    }

    /// Tells a pending call of one of its results.
    pub fn add_result(&self, result: &Value) {
        if let Progress::Pending(recipe) = &mut *self.0.state.lock() {
            recipe.results.push(result.downgrade());
        }
    }

    pub fn downgrade(&self) -> WeakValue {
        WeakValue(Arc::downgrade(&self.0))
    }
}

impl WeakValue {
    pub fn upgrade(&self) -> Option<Value> {
        self.0.upgrade().map(Value)
    }

    pub fn holders(&self) -> usize {
        self.0.strong_count()
    }
}

impl Recipe {
    pub(super) fn reads(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Read(value, _) => Some(value),
            Operand::Scalar(..) | Operand::Position(_) => None,
        })
    }
}

impl Drop for Node {
    /// Frees a chain of pending values in a loop, since recursion would overflow the stack.
    fn drop(&mut self) {
        let Progress::Pending(recipe) = self.state.get_mut() else { return };
        let mut orphans = std::mem::take(&mut recipe.operands);
        while let Some(operand) = orphans.pop() {
            if let Operand::Read(value, _) = operand
                && let Some(mut node) = Arc::into_inner(value.0)
                && let Progress::Pending(recipe) = node.state.get_mut()
            {
                orphans.append(&mut recipe.operands);
            }
        }
    }
}
