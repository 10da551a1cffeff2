//! Where in the user's program something happened, and which op the current thread is in.

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;

/// An op and the line of the program that called it.
#[derive(Clone, Debug)]
pub struct Site {
    op: &'static str,
    location: &'static Location<'static>,
    module: Option<Name>,
}

impl Site {
    /// The name of the op, such as `linear` or `AdamW::step`.
    pub fn op(&self) -> &'static str {
        self.op
    }

    /// The file, line and column of the call.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// The path of the layer that made the call, such as `block.4`, if a container ran it.
    pub fn module(&self) -> Option<String> {
        self.module.as_ref().and_then(Name::get)
    }

    /// The site of the outermost running op, or else the caller's.
    #[track_caller]
    pub(crate) fn current() -> Site {
        let location = Location::caller();
        CONTEXT.with_borrow(|context| {
            let (op, location) = context.op.unwrap_or(("rushlight", location));
            Site { op, location, module: context.module.clone() }
        })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.module() {
            Some(path) if path.starts_with(|c: char| c.is_ascii_digit()) => write!(f, "{} in layer {path}", self.op)?,
            Some(path) => write!(f, "{} in {path}", self.op)?,
            None => f.write_str(self.op)?,
        }
        write!(f, ", {}", self.location)
    }
}

/// A dotted path within a model. It is shared, so that a site sees a path that is learnt after the call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Name(Arc<Mutex<Option<String>>>);

impl Name {
    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }

    /// Takes `path`, unless it is the tail of the path already known: a walk over a part of a model knows less.
    pub fn offer(&self, path: &str) {
        let mut known = self.0.lock();
        let head = known.as_deref().and_then(|known| known.strip_suffix(path));
        if !head.is_some_and(|head| head.is_empty() || head.ends_with('.')) {
            *known = Some(path.to_owned());
        }
    }
}

struct Context {
    op: Option<(&'static str, &'static Location<'static>)>,
    module: Option<Name>,
}

thread_local! {
    static CONTEXT: RefCell<Context> = const { RefCell::new(Context { op: None, module: None }) };
}

/// Runs a closure when dropped, so that a scope restores its state on an early return or a panic.
pub(crate) struct OnExit<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `body` as the op `name`, unless an outer op is running.
pub(crate) fn in_op<T>(name: &'static str, location: &'static Location<'static>, body: impl FnOnce() -> T) -> T {
    let outer = CONTEXT.with_borrow_mut(|context| {
        let outer = context.op;
        context.op.get_or_insert((name, location));
        outer
    });
    let _restore = OnExit(|| CONTEXT.with_borrow_mut(|context| context.op = outer));
    body()
}

/// A type's name without its path and parameters.
pub(crate) fn short_name<T: ?Sized>() -> &'static str {
    let full = std::any::type_name::<T>();
    let path = full.split('<').next().unwrap_or(full);
    path.rsplit("::").next().unwrap_or(path)
}

/// Counts this thread as inside the layer at `path` until the guard is dropped.
pub(crate) fn in_module(path: &Name) -> impl Drop {
    let mut outer = CONTEXT.with_borrow_mut(|context| context.module.replace(path.clone()));
    OnExit(move || CONTEXT.with_borrow_mut(|context| context.module = outer.take()))
}
