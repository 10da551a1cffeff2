//! The walk over a model's fields.

use std::any::Any;
use std::fmt;

use rustc_hash::FxHashSet;

use super::summary::Row;
use super::{Field, Module};
use crate::site::Name;
use crate::tensor::Tensor;

type Meet<'a> = dyn FnMut(&str, &dyn Any) + 'a;

/// Collects what a [`Module`] shows it.
pub struct Visitor<'a> {
    path: String,
    seen: FxHashSet<usize>,
    pub(super) training: Option<bool>,
    pub(super) parameters: Vec<(String, Tensor)>,
    pub(super) buffers: Vec<(String, Tensor)>,
    /// The modules that have been met, if a summary is being made.
    pub(super) rows: Option<Vec<Row>>,
    /// Every tensor under each of its names, if those are wanted.
    all: Option<Vec<(String, Tensor)>>,
    meet: Option<&'a mut Meet<'a>>,
}

impl<'a> Visitor<'a> {
    /// Visits a field under `name`.
    pub fn field(&mut self, name: impl fmt::Display, field: &(impl Field + ?Sized)) {
        let outer = self.path.len();
        let name = name.to_string();
        self.path.extend([if outer == 0 { "" } else { "." }, name.trim_start_matches("r#")]);
        field.accept(self);
        self.path.truncate(outer);
    }

    pub(super) fn new() -> Self {
        let (path, seen, parameters, buffers) = Default::default();
        Visitor { path, seen, training: None, parameters, buffers, rows: None, all: None, meet: None }
    }

    pub(super) fn setting_mode(training: bool) -> Self {
        Visitor { training: Some(training), ..Visitor::new() }
    }

    pub(super) fn summarizing() -> Self {
        Visitor { rows: Some(Vec::new()), ..Visitor::new() }
    }

    /// One that calls `meet` with each module that it enters, after its path.
    pub(super) fn meeting(meet: &'a mut dyn FnMut(&str, &dyn Any)) -> Self {
        Visitor { meet: Some(meet), ..Visitor::new() }
    }

    pub(super) fn walk(mut self, module: &(impl Module + ?Sized)) -> Self {
        module.visit(&mut self);
        self
    }

    pub(super) fn every_name(module: &(impl Module + ?Sized)) -> Vec<(String, Tensor)> {
        Visitor { all: Some(Vec::new()), ..Visitor::new() }.walk(module).all.unwrap_or_default()
    }

    pub(super) fn module(&mut self, module: &(impl Module + ?Sized)) {
        if let Some(rows) = &mut self.rows {
            rows.push(Row { path: self.path.clone(), description: module.describe() });
        }
        self.enter(module);
    }

    /// Visits a module under the present name, as a wrapper does what it holds.
    pub(super) fn enter(&mut self, module: &(impl Module + ?Sized)) {
        module.visit(self);
        if let Some(meet) = &mut self.meet {
            meet(&self.path, module.as_any_module());
        }
    }

    /// The tensor with its path, if this is the first time that it is seen.
    pub(super) fn entry(&mut self, tensor: &Tensor) -> Option<(String, Tensor)> {
        if let Some(all) = &mut self.all {
            all.push((self.path.clone(), tensor.clone()));
        }
        self.seen.insert(tensor.identity()).then(|| {
            tensor.storage().offer_name(&self.path);
            tensor.storage().mark_as_state();
            (self.path.clone(), tensor.clone())
        })
    }

    pub(super) fn offer_path(&self, name: &Name) {
        name.offer(&self.path);
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}
