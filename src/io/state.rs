//! The walk over what an optimizer, a loader or the like remembers. One description serves for saving and for loading.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::dict::StateDict;
use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// What [`Optimizer::visit_state`](crate::optim::Optimizer::visit_state) shows its tensors and values to.
///
/// A load walks twice: once to check that everything is there, and once to restore it.
#[derive(Debug)]
pub struct State<'a> {
    pass: Pass<'a>,
    prefix: String,
    pub(crate) tensors: Vec<(String, Tensor)>,
    pub(crate) values: BTreeMap<String, String>,
    /// A name that was shown twice.
    pub(crate) repeated: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pass<'a> {
    Save,
    Check(&'a StateDict),
    Restore(&'a StateDict),
}

impl<'a> State<'a> {
    /// Saves a tensor, or loads into it in place.
    pub fn tensor(&mut self, name: impl Display, tensor: &Tensor) {
        self.tensors.push((self.full(name), tensor.clone()));
    }

    /// Saves a number or another value as text, or sets it from that.
    pub fn value<T: Display + FromStr>(&mut self, name: impl Display, value: &mut T) -> Result<()> {
        if let Some(saved) = self.saved(name, &*value)?.filter(|_| self.is_restoring()) {
            *value = saved;
        }
        Ok(())
    }

    pub(crate) fn new(pass: Pass<'a>) -> State<'a> {
        State { pass, prefix: String::new(), tensors: Vec::new(), values: BTreeMap::new(), repeated: None }
    }

    /// Runs `visit` with `name` and a dot before the names that it shows.
    pub(crate) fn within(&mut self, name: impl Display, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let inner = format!("{}.", self.full(name));
        let outer = std::mem::replace(&mut self.prefix, inner);
        let visited = visit(self);
        self.prefix = outer;
        visited
    }

    /// Saves `now`, or in both passes of a load, gives what was saved.
    pub(crate) fn saved<T: Display + FromStr>(&mut self, name: impl Display, now: &T) -> Result<Option<T>> {
        let name = self.full(name);
        if self.values.insert(name.clone(), now.to_string()).is_some() {
            self.repeated = Some(name.clone());
        }
        let Some(text) = self.dict().and_then(|dict| dict.metadata.get(&name)) else { return Ok(None) };
        let kind = crate::site::short_name::<T>();
        text.parse()
            .map(Some)
            .map_err(|_| self.fault(format_args!("its value {name:?} is {text:?}, which is no {kind}")))
    }

    /// Whether the walk should show a tensor called `name`: `now` for a save, and for a load, whether one was saved.
    pub(crate) fn holds(&self, name: impl Display, now: bool) -> bool {
        self.dict().map_or(now, |dict| dict.entries.contains_key(&self.full(name)))
    }

    /// Like `holds`, for a value.
    pub(crate) fn holds_value(&self, name: impl Display, now: bool) -> bool {
        self.dict().map_or(now, |dict| dict.metadata.contains_key(&self.full(name)))
    }

    pub(crate) fn is_saving(&self) -> bool {
        matches!(self.pass, Pass::Save)
    }

    /// Whether this is the pass that may change things.
    pub(crate) fn is_restoring(&self) -> bool {
        matches!(self.pass, Pass::Restore(_))
    }

    /// The error for what was saved.
    pub(crate) fn fault(&self, reason: impl Display) -> Error {
        super::source::fault(self.dict().and_then(|dict| dict.path.as_deref()), reason)
    }

    fn dict(&self) -> Option<&'a StateDict> {
        match self.pass {
            Pass::Save => None,
            Pass::Check(dict) | Pass::Restore(dict) => Some(dict),
        }
    }

    fn full(&self, name: impl Display) -> String {
        format!("{}{name}", self.prefix)
    }
}
