//! What one kernel computes: at most one heavy op, with elementwise expressions fused before and after it.
//!
//! A reduction can be more than that: several folds along one axis, with results that are as long as the axis. Its
//! operand's expression is then its *sweep*, which runs for every element, once for each fold that needs an earlier one.

use rustc_hash::FxHashMap;

use super::Access;
use crate::dtype::DType;
use crate::graph::{Axis, Cost, Exactness, Fold, Id, Op, Primitive, Size, Sizes, Slot, View};

/// A step's place in its expression.
pub(crate) type Term = usize;

/// One operation on a single element, as a function of that element's row-major index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Load(Id, Access),
    Take(Id, Term),
    Scalar(Slot),
    Position(Access),
    /// The element that the group's heavy op has just computed.
    Anchor,
    /// In the body of a reduction, the result of one of its folds.
    Total(usize),
    /// In a sweep, a term of the body, for the row that the element is in.
    Row(Term),
    Cast(Term),
    Apply(Primitive, Vec<Term>),
}

impl Step {
    /// The terms of its own expression that it uses.
    pub fn arguments(&self) -> &[Term] {
        match self {
            Step::Take(_, term) | Step::Cast(term) => std::slice::from_ref(term),
            Step::Apply(_, arguments) => arguments,
            Step::Load(..) | Step::Scalar(_) | Step::Position(_) | Step::Anchor | Step::Total(_) | Step::Row(_) => &[],
        }
    }
}

/// Steps, each of which uses only those before it, with their dtypes. No step appears twice.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expr {
    steps: Vec<(Step, DType)>,
    terms: FxHashMap<(Step, DType), Term>,
    pub result: Term,
}

impl Expr {
    pub fn steps(&self) -> &[(Step, DType)] {
        &self.steps
    }

    /// How much code it makes. A copy through a view adds no step, but lengthens the accesses.
    pub fn size(&self) -> usize {
        let size = |(step, _): &(Step, DType)| match step {
            Step::Load(_, access) | Step::Position(access) => 1 + access.growth(),
            _ => 1,
        };
        self.steps.iter().map(size).sum()
    }

    /// How many of its steps run a loop whose length depends on data.
    pub fn loops(&self) -> usize {
        let loops = |(step, _): &&(Step, DType)| match step {
            Step::Apply(primitive, arguments) => matches!(primitive.cost(self.steps[arguments[0]].1), Cost::Looping(_)),
            _ => false,
        };
        self.steps.iter().filter(loops).count()
    }

    /// Roughly, the arithmetic instructions that it takes for one element.
    pub fn cost(&self) -> usize {
        let cost = |(step, dtype): &(Step, DType)| match step {
            Step::Apply(primitive, arguments) => primitive.cost(self.steps[arguments[0]].1).instructions(),
            Step::Cast(_) if *dtype == DType::F16 => 11,
            Step::Cast(_) if *dtype == DType::BF16 => 6,
            Step::Load(_, access) | Step::Position(access) => 4 + access.cost(),
            Step::Take(..) => 16,
            Step::Cast(_) => 1,
            Step::Scalar(_) | Step::Anchor | Step::Total(_) | Step::Row(_) => 0,
        };
        self.steps.iter().map(cost).sum()
    }

    /// Whether a step's result may have more precision than its dtype, or be regrouped with the step that uses it.
    pub fn needs_rounding(&self, term: Term) -> bool {
        let (step, dtype) = &self.steps[term];
        let fits = |&argument: &Term| self.steps[argument].1 == *dtype || !self.steps[argument].1.is_float();
        dtype.is_float()
            && match step {
                Step::Apply(primitive, arguments) if primitive.exactness() == Exactness::Exact => {
                    *dtype != DType::F32 && !arguments.iter().all(fits)
                }
                Step::Apply(..) | Step::Anchor | Step::Total(_) => true,
                Step::Cast(_) => *dtype != DType::F32,
                Step::Load(..) | Step::Take(..) | Step::Scalar(_) | Step::Position(_) | Step::Row(_) => false,
            }
    }

    /// Whether every kernel that computes it gets the same bits, because it does no arithmetic on floats.
    pub fn is_exact(&self) -> bool {
        let rounds = |(step, dtype): &(Step, DType)| match step {
            Step::Apply(primitive, _) => dtype.is_float() && primitive.exactness() == Exactness::Rounds,
            _ => false,
        };
        !self.steps.iter().any(rounds)
    }

    /// Adds a step, unless it is there already, and makes it the result.
    pub fn push(&mut self, step: Step, dtype: DType) -> Term {
        self.result = *self.terms.entry((step, dtype)).or_insert_with_key(|step| {
            self.steps.push(step.clone());
            self.steps.len() - 1
        });
        self.result
    }

    /// Adds `other`, evaluated at the indices that `through` gives. A load of a value for which `known` has a term
    /// uses that term.
    pub fn absorb(&mut self, other: &Expr, through: &Access, known: impl Fn(Id) -> Option<Term>) -> Term {
        let add = |expr: &mut Expr, step, dtype| {
            let known = if let Step::Load(id, _) = step { known(id) } else { None };
            Some(known.unwrap_or_else(|| expr.push(step, dtype)))
        };
        self.absorb_with(other, through, add);
        self.result
    }

    /// Like `absorb`, but `add` gives each step its term, or refuses it. Returns the new place of each term of `other`.
    pub fn absorb_with(
        &mut self,
        other: &Expr,
        through: &Access,
        mut add: impl FnMut(&mut Expr, Step, DType) -> Option<Term>,
    ) -> Option<Vec<Term>> {
        let mut terms: Vec<Term> = Vec::with_capacity(other.steps.len());
        for (step, dtype) in &other.steps {
            let step = match step {
                Step::Load(id, access) => Step::Load(*id, through.then(access)),
                Step::Position(access) => Step::Position(through.then(access)),
                Step::Take(id, position) => Step::Take(*id, terms[*position]),
                Step::Cast(term) => Step::Cast(terms[*term]),
                Step::Apply(primitive, arguments) => {
                    Step::Apply(*primitive, arguments.iter().map(|&term| terms[term]).collect())
                }
                Step::Scalar(_) | Step::Anchor | Step::Total(_) | Step::Row(_) => step.clone(),
            };
            terms.push(add(self, step, *dtype)?);
        }
        self.result = terms.get(other.result).copied().unwrap_or(self.result);
        Some(terms)
    }

    /// Which steps it takes to compute `roots`, given the terms that are `ready`. Those of them that it uses count.
    pub fn needed(&self, roots: impl IntoIterator<Item = Term>, ready: impl Fn(Term) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.steps.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for (term, (step, _)) in self.steps.iter().enumerate().rev() {
            if needed[term] && !ready(term) {
                step.arguments().iter().for_each(|&argument| needed[argument] = true);
            }
        }
        needed
    }

    /// The values that it reads from memory, each with its access, or `None` where data decides the position.
    pub fn reads(&self) -> impl Iterator<Item = (Id, Option<&Access>)> {
        self.steps.iter().filter_map(|(step, _)| match step {
            Step::Load(id, access) => Some((*id, Some(access))),
            Step::Take(id, _) => Some((*id, None)),
            _ => None,
        })
    }

    /// The bytes that it reads when it is evaluated for `count` elements.
    pub fn bytes_read(&self, count: Size) -> Size {
        // A gather at one position for all elements reads one.
        let gathers = self.steps.iter().any(|(step, _)| matches!(step, Step::Take(..)));
        let (mut bytes, mut varies) = (Size::ZERO, Vec::with_capacity(self.steps.len()));
        for (step, dtype) in &self.steps {
            bytes = bytes
                + match step {
                    Step::Load(_, access) => access.reach(count) * dtype.size(),
                    Step::Take(_, position) if varies[*position] => count * dtype.size(),
                    Step::Take(..) => dtype.size().into(),
                    _ => Size::ZERO,
                };
            varies.push(match step {
                Step::Load(_, access) => gathers && access.reach(count) > 1,
                Step::Scalar(_) | Step::Take(..) | Step::Cast(_) | Step::Apply(..) => {
                    step.arguments().iter().any(|&argument| varies[argument])
                }
                Step::Position(_) | Step::Anchor | Step::Total(_) | Step::Row(_) => true,
            });
        }
        bytes
    }
}

#[derive(Debug)]
pub(crate) struct Group {
    /// The elements for which `body` runs. A call has none: it stores each of its results itself.
    pub len: Size,
    pub anchor: Option<Anchor>,
    /// Every invocation does all of its loads before any of its stores.
    pub body: Expr,
    pub outputs: Vec<Output>,
    /// A reduction's folds, each of a term of its sweep.
    pub folds: Vec<(Fold, Term)>,
    pub forced: u32,
}

/// The heavy op of a group.
#[derive(Debug)]
pub(crate) struct Anchor {
    pub id: Id,
    pub op: Op,
    pub shape: Sizes,
    pub operands: Vec<Prologue>,
}

/// An operand of a heavy op. A contraction indexes `expr` by position, walking the view's strides itself; other ops
/// index it by the view's row-major index.
#[derive(Debug)]
pub(crate) struct Prologue {
    pub view: View,
    pub expr: Expr,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Output {
    pub value: Id,
    pub term: Term,
    /// Where each element goes.
    pub access: Access,
    /// For a write, the value whose other elements stay.
    pub base: Option<Id>,
    /// Whether its term is one of the sweep, and not of the body.
    pub swept: bool,
}

impl Prologue {
    pub fn dtype(&self) -> DType {
        self.expr.steps()[self.expr.result].1
    }

    /// The value that it is, if nothing was fused into it.
    pub fn stored(&self) -> Option<Id> {
        match self.expr.steps() {
            [(Step::Load(value, access), _)] if access.is_identity() => Some(*value),
            _ => None,
        }
    }
}

impl Group {
    /// The values that it reads from memory, each with the access of the element being stored, or `None` if the
    /// position is another.
    pub fn reads(&self) -> impl Iterator<Item = (Id, Option<&Access>)> {
        let operands = self.anchor.iter().flat_map(|anchor| &anchor.operands);
        operands.flat_map(|operand| operand.expr.reads()).map(|(id, _)| (id, None)).chain(self.body.reads())
    }

    /// A reduction's axis and its sweep.
    pub fn sweep(&self) -> Option<(Axis, &Expr)> {
        match &self.anchor {
            Some(Anchor { op: Op::Reduce(reduce), operands, .. }) => Some((reduce.axis, &operands[0].expr)),
            _ => None,
        }
    }

    /// For each term of a reduction's sweep, the first pass along the axis that can compute it.
    pub fn levels(&self) -> Vec<usize> {
        let mut levels: Vec<usize> = Vec::new();
        for (step, _) in self.sweep().map_or(&[][..], |(_, sweep)| sweep.steps()) {
            let level = if let Step::Row(term) = step {
                let steps = self.body.steps().iter().zip(self.body.needed([*term], |_| false));
                let after = |((step, _), needed): (&(Step, DType), bool)| match step {
                    Step::Total(fold) if needed => levels[self.folds[*fold].1] + 1,
                    _ => 0,
                };
                steps.map(after).max()
            } else {
                step.arguments().iter().map(|&argument| levels[argument]).max()
            };
            levels.push(level.unwrap_or(0));
        }
        levels
    }

    /// Whether the body computes `output` from `value`.
    pub fn derives(&self, output: &Output, value: Id) -> bool {
        let loads = |(step, _): &(Step, DType)| matches!(step, Step::Load(id, _) if *id == value);
        let needed = || self.body.needed([output.term], |_| false);
        !output.swept
            && self.body.steps().iter().any(loads)
            && self.body.steps().iter().zip(needed()).any(|(step, needed)| needed && loads(step))
    }

    /// Whether `output` may take the place of `value`: no invocation would change what another reads.
    pub fn may_replace(&self, value: Id, output: &Output) -> bool {
        match self.sweep() {
            // An element belongs to one invocation in every pass, and the last pass stores it.
            Some((_, sweep)) if output.swept => {
                sweep.reads().all(|(id, read)| id != value || read == Some(&output.access))
                    && self.body.reads().all(|(id, _)| id != value)
            }
            // All the invocations of a row run the body, and only one stores.
            Some((_, sweep)) if sweep.steps().iter().any(|(step, _)| matches!(step, Step::Row(_))) => {
                self.reads().all(|(id, _)| id != value)
            }
            _ => self.may_overwrite(value, &output.access),
        }
    }

    /// Whether storing into `value` through `access` would change nothing that another invocation reads.
    pub fn may_overwrite(&self, value: Id, access: &Access) -> bool {
        self.reads().all(|(id, read)| id != value || read == Some(access))
    }
}
