//! Notes what code does with [sizes](Size) that vary, so that the outcome can be used for other values of them.
//!
//! Variables and formulas are numbered in one sequence. A trace goes on from the [`Values`] that it is given, and adds
//! [`Formulas`]. So a plan's trace builds on its program's variables, and each kernel's trace on its plan's formulas.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Size, Sizes};
use crate::local::{Edit, Local};
use crate::site::OnExit;

pub(super) type Binary = fn(i64, i64) -> i64;
pub(super) type SizeRule = Box<dyn Fn(&[Size]) -> Size + Send + Sync>;

/// The value of each variable and formula, for one run.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Values {
    earlier: Option<Arc<Values>>,
    /// The number of the first of its own.
    first: usize,
    own: Vec<i64>,
}

/// What a trace has computed and assumed, in order.
#[derive(Default)]
pub(crate) struct Formulas(Vec<Formula>);

struct Formula {
    operation: Operation,
    /// The value that it must have.
    guard: Option<i64>,
}

enum Operation {
    Binary(Binary, [Size; 2]),
    SizeRule(SizeRule, Box<[Size]>),
}

/// What was made under a trace.
pub(crate) struct Traced<T> {
    pub result: T,
    pub formulas: Formulas,
    /// With the sizes for which it was made.
    pub values: Values,
}

#[derive(Default)]
struct Tracer {
    formulas: Formulas,
    values: Values,
    /// By the address of their function, and their operands. A model's layers then share their formulas and guards.
    known: FxHashMap<(usize, [i64; 2]), Size>,
}

thread_local! {
    static TRACER: Local<Option<Tracer>> = const { Local::new(None) };
}

/// Runs `body`, in which each size that varies has its value in `values`.
pub(crate) fn trace<T>(values: &Arc<Values>, body: impl FnOnce() -> T) -> Traced<T> {
    let mut outer = TRACER.edit(|tracer| tracer.replace(Tracer { values: Values::after(values), ..Tracer::default() }));
    let _restore = OnExit(|| TRACER.edit(|tracer| *tracer = outer.take()));
    let result = body();
    let Tracer { formulas, values, .. } = TRACER.edit(Option::take).unwrap_or_default();
    Traced { result, formulas, values }
}

/// A size varies only under a trace: everything else reads it from [`Values`].
fn with_tracer<T>(body: impl FnOnce(&mut Tracer) -> T) -> T {
    TRACER.edit(|tracer| body(tracer.get_or_insert_default()))
}

pub(super) fn value_of(size: Size) -> i64 {
    with_tracer(|tracer| tracer.values.get(size))
}

pub(super) fn binary(function: Binary, operands: [Size; 2]) -> Size {
    with_tracer(|tracer| {
        let next = Size::numbered(tracer.values.len());
        match tracer.known.entry((function as usize, operands.map(Size::identity))) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place.insert(next),
        };
        tracer.add(Operation::Binary(function, operands))
    })
}

pub(super) fn rule(operands: &[Size], rule: SizeRule) -> Size {
    with_tracer(|tracer| tracer.add(Operation::SizeRule(rule, operands.into())))
}

/// The value of a formula of this trace, which it must keep.
pub(super) fn guard(formula: Size) -> i64 {
    with_tracer(|Tracer { formulas, values, .. }| {
        let value = values.get(formula);
        if let Err(number) = formula.parts() {
            formulas.0[number - values.first].guard = Some(value);
        }
        value
    })
}

impl Tracer {
    fn add(&mut self, operation: Operation) -> Size {
        self.values.own.push(operation.evaluate(&self.values));
        self.formulas.0.push(Formula { operation, guard: None });
        Size::numbered(self.values.len() - 1)
    }
}

impl Operation {
    fn evaluate(&self, values: &Values) -> i64 {
        match self {
            Operation::Binary(function, [a, b]) => Size::signed(function(values.get(*a), values.get(*b))).identity(),
            Operation::SizeRule(rule, operands) => {
                let constants: Sizes = operands.iter().map(|&size| Size::signed(values.get(size))).collect();
                rule(&constants).identity()
            }
        }
    }
}

impl Formulas {
    /// Their values after `earlier`, unless a guard fails. It stops there, so no formula meets sizes that the code which
    /// made it would not have let through.
    pub fn evaluate(&self, earlier: &Arc<Values>) -> Option<Values> {
        let mut values = Values::after(earlier);
        values.own.reserve_exact(self.0.len());
        for Formula { operation, guard } in &self.0 {
            let value = operation.evaluate(&values);
            if guard.is_some_and(|guard| guard != value) {
                return None;
            }
            values.own.push(value);
        }
        Some(values)
    }
}

impl Values {
    pub(super) fn of_variables(own: Vec<i64>) -> Values {
        Values { earlier: None, first: 0, own }
    }

    fn after(earlier: &Arc<Values>) -> Values {
        Values { first: earlier.len(), earlier: Some(earlier.clone()), own: Vec::new() }
    }

    fn len(&self) -> usize {
        self.first + self.own.len()
    }

    /// Whether no size varies.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, size: Size) -> i64 {
        size.parts().unwrap_or_else(|number| self.numbered(number))
    }

    /// A size that is not negative.
    #[inline]
    pub fn amount(&self, size: Size) -> u64 {
        self.get(size) as u64
    }

    fn numbered(&self, number: usize) -> i64 {
        match &self.earlier {
            Some(earlier) if number < self.first => earlier.numbered(number),
            _ => self.own[number - self.first],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(values: [i64; 2]) -> Arc<Values> {
        Arc::new(Values::of_variables(values.into()))
    }

    /// A rule with the kinds of cases that kernels have.
    fn tiles(rows: Size, columns: Size) -> (&'static str, Size) {
        let padded = Size::by_rule(&[rows], |rows| if rows[0] < 9 { rows[0] } else { rows[0].next_multiple_of(8) });
        match (rows == columns, columns.is_multiple_of(4)) {
            _ if rows <= 2 => ("few", Size::from(rows.fixed() * 100) + columns),
            (true, _) => ("square", padded * 2),
            (false, true) => ("quads", padded * (columns / 4)),
            (false, false) => ("plain", padded * columns),
        }
    }

    #[test]
    fn sizes_pass_the_guards_just_if_they_take_the_same_path_and_then_get_their_own_result() {
        let all = || (1..14).flat_map(|rows| (1..14).map(move |columns| [rows, columns]));
        let direct = |[rows, columns]: [i64; 2]| tiles(Size::signed(rows), Size::signed(columns));
        let mut served = 0;
        for first in all() {
            let traced = trace(&variables(first), || tiles(Size::numbered(0), Size::numbered(1)));
            assert!(traced.formulas.evaluate(&variables(first)).is_some());
            for other in all() {
                let Some(values) = traced.formulas.evaluate(&variables(other)) else { continue };
                assert_eq!((traced.result.0, Size::signed(values.get(traced.result.1))), direct(other));
                served += 1;
            }
        }
        assert!(served > 50 * all().count(), "{served}");
    }

    #[test]
    fn a_saving_that_was_not_made_needs_no_guard() {
        let [a, b] = [0, 1].map(Size::numbered);
        let serves = |first, other| trace(&variables(first), || a.is_surely(b)).formulas.evaluate(&variables(other));
        assert!(serves([3, 4], [5, 5]).is_some() && serves([3, 3], [5, 5]).is_some());
        assert!(serves([3, 3], [5, 6]).is_none());
    }
}
