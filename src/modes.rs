//! A thread's modes: all that an enclosing call, such as `no_grad`, `compile` or `warm_up`, sets for the code inside it.
//!
//! They are one value. A mode is only ever set for the length of a scope, and comes back on an error or a panic too.
//! The [`Settings`] among them belong to the code: a closure that runs later or on another thread captures and restores
//! them. The rest belong to whoever runs it: a checkpointed function that runs again in a warm-up is part of that warm-up.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use crate::dtype::DType;
use crate::local::{Edit, Local};
use crate::site::{Name, OnExit, Site};

pub(crate) struct Modes {
    pub settings: Settings,
    /// The name and the caller of the outermost running op.
    pub op: Option<(&'static str, &'static Location<'static>)>,
    /// How many ops, one inside another, hold work back.
    pub holds: usize,
    /// Whether `compile` holds work back.
    pub compiled: bool,
    /// Whether `Device::time` is running, which submits its work when it ends.
    pub timed: bool,
    /// Whether each new value notes the op that it is made for, as a profile needs.
    pub traces_origins: bool,
    /// The op whose gradient is being computed, while origins are traced.
    pub gradient_of: Option<Site>,
    /// The innermost scope of each kind. Their types belong to higher layers.
    scopes: [Option<Arc<dyn Any + Send + Sync>>; ScopeKind::COUNT],
}

/// The modes that decide what ops compute, record and report.
#[derive(Clone)]
pub(crate) struct Settings {
    pub records_gradients: bool,
    pub preserves_saved: bool,
    pub autocast: Option<DType>,
    pub detects_anomalies: bool,
    /// One bit for each kernel variant.
    pub forced_variants: u32,
    /// The path of the layer that a container is running.
    pub layer: Option<Name>,
}

/// A mode that has state of its own, such as the log of a function's random draws.
pub(crate) trait Scope: Any + Send + Sync {
    /// No other type has the same.
    const KIND: ScopeKind;
}

pub(crate) enum ScopeKind {
    PrivateGenerators,
    DrawLog,
    WriteLog,
    CheckpointRun,
    Transaction,
    ConditionalWrites,
    Profile,
    WarmUp,
}

impl ScopeKind {
    const COUNT: usize = ScopeKind::WarmUp as usize + 1;
}

thread_local! {
    static MODES: Local<Modes> = const { Local::new(Modes::INITIAL) };
}

impl Modes {
    const INITIAL: Modes = Modes {
        settings: Settings {
            records_gradients: true,
            preserves_saved: false,
            autocast: None,
            detects_anomalies: false,
            forced_variants: 0,
            layer: None,
        },
        op: None,
        holds: 0,
        compiled: false,
        timed: false,
        traces_origins: false,
        gradient_of: None,
        scopes: [const { None }; ScopeKind::COUNT],
    };
}

impl Settings {
    /// This thread's.
    pub fn capture() -> Settings {
        get(|modes| modes.settings.clone())
    }

    /// Runs `body` with these, on whichever thread calls it.
    pub fn restore<T>(&self, body: impl FnOnce() -> T) -> T {
        let _outer = set(|modes| &mut modes.settings, self.clone());
        body()
    }
}

/// What `pick` copies out of this thread's modes.
#[inline]
pub(crate) fn get<V>(pick: impl FnOnce(&Modes) -> V) -> V {
    MODES.edit(|modes| pick(modes))
}

/// Changes modes for a guard of the caller's own, which must change them back.
#[inline]
pub(crate) fn edit<R>(change: impl FnOnce(&mut Modes) -> R) -> R {
    MODES.edit(change)
}

/// Gives a mode `value` until the guard is dropped.
#[inline]
#[must_use]
pub(crate) fn set<V>(mode: impl Fn(&mut Modes) -> &mut V, mut value: V) -> impl Drop {
    MODES.edit(|modes| std::mem::swap(mode(modes), &mut value));
    // The guard ends up with the inner value, and drops it when the modes are no longer borrowed.
    OnExit(move || MODES.edit(|modes| std::mem::swap(mode(modes), &mut value)))
}

/// Counts this thread as inside the op `name` until the guard is dropped, unless an outer op is running.
pub(crate) fn enter_op(name: &'static str, location: &'static Location<'static>) -> InOp {
    MODES.edit(|modes| {
        let is_outermost = modes.op.is_none();
        modes.op.get_or_insert((name, location));
        InOp { is_outermost }
    })
}

pub(crate) struct InOp {
    is_outermost: bool,
}

impl Drop for InOp {
    fn drop(&mut self) {
        if self.is_outermost {
            MODES.edit(|modes| modes.op = None);
        }
    }
}

/// The innermost scope of a kind that this thread is in.
#[inline]
pub(crate) fn innermost<S: Scope>() -> Option<Arc<S>> {
    get(|modes| modes.scopes[S::KIND as usize].clone())?.downcast().ok()
}

/// Runs `body` with `scope` as the innermost of its kind.
pub(crate) fn within<S: Scope, T>(scope: &Arc<S>, body: impl FnOnce() -> T) -> T {
    let scope: Arc<dyn Any + Send + Sync> = scope.clone();
    let _outer = set(|modes| &mut modes.scopes[S::KIND as usize], Some(scope));
    body()
}

/// Runs `body` outside all scopes of a kind.
pub(crate) fn outside<T>(kind: ScopeKind, body: impl FnOnce() -> T) -> T {
    let index = kind as usize;
    let _outer = set(|modes| &mut modes.scopes[index], None);
    body()
}
