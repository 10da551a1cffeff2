//! Where in the user's program something happened.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::modes::{self, enter_op};

/// An op and the line of the program that called it.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) op: &'static str,
    location: &'static Location<'static>,
    module: Option<Name>,
}

impl Site {
    /// The op `op` of the layer at `path`, called at `location`. An interpreter makes one for each step of a model.
    pub fn new(op: &'static str, path: Option<&str>, location: &'static Location<'static>) -> Site {
        Site { op, location, module: path.map(|path| Name(Arc::new(Mutex::new(Some(path.to_owned()))))) }
    }

    /// Runs `body` as this op, which errors and profiles then name in place of the ops inside it.
    ///
    /// ```
    /// # use rushlight::{Site, prelude::*};
    /// # let x = Tensor::ones([2, 3], &Device::new()?)?;
    /// let site = Site::new("Gemm", Some("head"), std::panic::Location::caller());
    /// assert!(site.within(|| x.matmul(&x)).unwrap_err().to_string().contains("called by Gemm in head"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn within<T>(&self, body: impl FnOnce() -> T) -> T {
        let _layer = self.module.as_ref().map(in_module);
        self.as_op(body)
    }

    /// The name of the op, such as `linear` or `AdamW::step`.
    pub fn op(&self) -> &str {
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
        modes::get(|modes| {
            let (op, location) = modes.op.unwrap_or(("rushlight", location));
            Site { op, location, module: modes.settings.layer.clone() }
        })
    }

    /// Runs `body` as if it were a part of this call.
    pub(crate) fn as_op<T>(&self, body: impl FnOnce() -> T) -> T {
        in_op(self.op, self.location, body)
    }

    /// The op, and the layer that called it.
    pub(crate) fn called(&self) -> String {
        match self.module() {
            Some(path) if path.starts_with(|c: char| c.is_ascii_digit()) => format!("{} in layer {path}", self.op),
            Some(path) => format!("{} in {path}", self.op),
            None => self.op.to_owned(),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.called(), self.location)
    }
}

/// The op that some work on a device is done for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Origin {
    /// The call. For a gradient, it is the call in the forward pass.
    pub site: Site,
    /// Whether the work computes the op's gradient.
    pub backward: bool,
}

impl Origin {
    /// The origin of work that is asked for now, if this thread traces them.
    #[inline]
    pub(crate) fn current() -> Option<Box<Origin>> {
        traces_origins().then(|| {
            let forward = modes::get(|modes| modes.gradient_of.clone());
            Box::new(Origin { backward: forward.is_some(), site: forward.unwrap_or_else(Site::current) })
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.backward { "gradient of " } else { "" }, self.site)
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

/// Runs a closure when dropped, so that a scope restores its state on an early return or a panic.
pub(crate) struct OnExit<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `body` as the op `name`, unless an outer op is running.
pub(crate) fn in_op<T>(name: &'static str, location: &'static Location<'static>, body: impl FnOnce() -> T) -> T {
    let _inside = enter_op(name, location);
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
    modes::set(|modes| &mut modes.settings.layer, Some(path.clone()))
}

#[inline]
pub(crate) fn traces_origins() -> bool {
    modes::get(|modes| modes.traces_origins)
}

/// Runs `body` with each value that it makes noting its origin.
pub(crate) fn tracing_origins<T>(body: impl FnOnce() -> T) -> T {
    let _outer = modes::set(|modes| &mut modes.traces_origins, true);
    body()
}

/// Counts this thread's work as the gradient of the op at `site` until the guard is dropped.
pub(crate) fn in_gradient_of(site: &Site) -> Option<impl Drop + use<>> {
    traces_origins().then(|| modes::set(|modes| &mut modes.gradient_of, Some(site.clone())))
}
