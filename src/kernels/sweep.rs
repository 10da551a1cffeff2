//! Writes the hooks of a reduction, which passes along its axis once for each fold that needs an earlier one.
//!
//! Before pass `P`, `settleP(row)` works out what is the same along a row. Then `sweepP(i, k, round)` takes the element
//! with index `i`, at `k` along the axis, and gives each of that pass's folds its term. The last pass also stores.

use std::fmt::Write;

use super::hooks::{Hook, Width};
use super::shader::{Shader, wgsl_type};
use super::{Expr, Group, Step, Term};
use crate::graph::Fold;

/// One pass along the axis.
struct Pass {
    folds: Vec<usize>,
    /// The terms of the sweep that it folds or stores.
    roots: Vec<Term>,
}

pub(super) struct Sweep<'a> {
    group: &'a Group,
    expr: &'a Expr,
    passes: Vec<Pass>,
}

impl<'a> Sweep<'a> {
    pub fn new(group: &'a Group, expr: &'a Expr) -> Self {
        let levels = group.levels();
        let stored: Vec<Term> = group.outputs.iter().filter(|output| output.swept).map(|output| output.term).collect();
        let last = group.folds.iter().map(|fold| &fold.1).chain(&stored).map(|&term| levels[term]).max().unwrap_or(0);
        let pass = |level| {
            let folds: Vec<usize> = (0..group.folds.len()).filter(|&f| levels[group.folds[f].1] == level).collect();
            let stored = stored.iter().copied().filter(|_| level == last);
            Pass { roots: folds.iter().map(|&fold| group.folds[fold].1).chain(stored).collect(), folds }
        };
        Sweep { group, expr, passes: (0..=last).map(pass).collect() }
    }

    /// The folds of each pass.
    pub fn folds(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        self.passes.iter().map(|pass| &pass.folds[..])
    }

    /// The terms that a pass could take over from an earlier one, each with the pass that first computes it.
    pub fn carried(&self) -> Vec<(Term, usize)> {
        let mut loaded: Vec<bool> = Vec::new();
        for (step, _) in self.expr.steps() {
            loaded.push(matches!(step, Step::Load(..) | Step::Take(..)) || step.arguments().iter().any(|&a| loaded[a]));
        }
        let (mut first, mut carried) = (vec![None; loaded.len()], Vec::new());
        for (index, pass) in self.passes.iter().enumerate() {
            let needed = self.expr.needed(pass.roots.iter().copied(), |term| first[term].is_some());
            for term in (0..needed.len()).filter(|&term| needed[term] && loaded[term]) {
                match first[term] {
                    Some(earlier) if !carried.contains(&(term, earlier)) => carried.push((term, earlier)),
                    Some(_) => {}
                    None => first[term] = Some(index),
                }
            }
        }
        carried
    }

    /// Writes the hooks. Each of an invocation's `rounds` keeps the `held` terms in registers between passes.
    pub fn write(&self, shader: &mut Shader<'_>, width: Width, held: &[(Term, usize)], rounds: usize) {
        let steps = self.expr.steps();
        let lanes = if width == Width::One { 1 } else { 4 };
        for (term, _) in held {
            let ty = wgsl_type(steps[*term].1);
            let _ = writeln!(shader.code, "var<private> held_{term}: array<array<{ty}, {lanes}>, {rounds}>;");
        }
        for (step, dtype) in steps {
            if let Step::Row(term) = step {
                let _ = writeln!(shader.code, "var<private> row_{term}: {};", wgsl_type(*dtype));
            }
        }
        let mut settled = Vec::new();
        for (index, pass) in self.passes.iter().enumerate() {
            let is_held = |term| held.iter().any(|&(own, first)| own == term && first < index);
            let needed = self.expr.needed(pass.roots.iter().copied(), is_held);
            let rows = steps.iter().zip(&needed).filter_map(|((step, _), &needed)| match step {
                Step::Row(term) if needed && !settled.contains(term) => Some(*term),
                _ => None,
            });
            let rows: Vec<Term> = rows.collect();
            self.settle(shader, index, &rows);
            settled.extend(rows);

            let registers = |term| (0..lanes).map(move |lane| format!("held_{term}[round][{lane}]"));
            let mut hook = Hook::new(shader, width);
            let terms = hook.evaluate_rest(self.expr, &|term| match needed[term] {
                true => is_held(term).then(|| registers(term).collect()),
                false => Some(Vec::new()),
            });
            for &(term, _) in held.iter().filter(|(_, first)| *first == index) {
                for (register, lane) in registers(term).zip(&terms[term]) {
                    let _ = writeln!(hook.body, "    {register} = {lane};");
                }
            }
            for &fold in &pass.folds {
                let lanes = match self.group.folds[fold] {
                    (Fold::Sum, term) => hook.addends(self.expr, term, &terms[term]),
                    (_, term) => terms[term].clone(),
                };
                let _ = writeln!(hook.body, "    take_{fold}(k, {});", lanes.join(", "));
            }
            for output in self.group.outputs.iter().filter(|output| output.swept && index + 1 == self.passes.len()) {
                hook.store(output, &terms[output.term]);
            }
            let body = hook.body;
            let _ = writeln!(shader.code, "fn sweep{index}(i: u32, k: u32, round: u32) {{\n{body}}}");
        }
    }

    fn settle(&self, shader: &mut Shader<'_>, pass: usize, rows: &[Term]) {
        let needed = self.group.body.needed(rows.iter().copied(), |_| false);
        let mut hook = Hook::new(shader, Width::One);
        let terms = hook.evaluate_rest(&self.group.body, &|term| (!needed[term]).then(Vec::new));
        let mut body = hook.body;
        for &term in rows {
            let _ = writeln!(body, "    row_{term} = {};", terms[term][0]);
        }
        let _ = writeln!(shader.code, "fn settle{pass}(i: u32) {{\n{body}}}");
    }
}
