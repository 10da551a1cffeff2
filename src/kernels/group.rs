//! What one dispatch computes: at most one heavy op, with elementwise expressions fused before and after it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::shader::wgsl_type;
use super::{Access, template};
use crate::dtype::DType;
use crate::graph::{Id, Op, Slot, View};
use crate::layout::Shape;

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
    Cast(Term),
    Apply(&'static str, SmallVec<[Term; 3]>),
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
            Step::Apply(name, arguments) => template::loops(name, wgsl_type(self.steps[arguments[0]].1)),
            _ => false,
        };
        self.steps.iter().filter(loops).count()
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
        let mut terms: Vec<Term> = Vec::with_capacity(other.steps.len());
        for (step, dtype) in &other.steps {
            let step = match step {
                Step::Load(id, access) => match known(*id) {
                    Some(term) => {
                        terms.push(term);
                        continue;
                    }
                    None => Step::Load(*id, through.then(access)),
                },
                Step::Position(access) => Step::Position(through.then(access)),
                Step::Take(id, position) => Step::Take(*id, terms[*position]),
                Step::Cast(term) => Step::Cast(terms[*term]),
                Step::Apply(name, arguments) => Step::Apply(name, arguments.iter().map(|&term| terms[term]).collect()),
                Step::Scalar(_) | Step::Anchor => step.clone(),
            };
            terms.push(self.push(step, *dtype));
        }
        self.result = terms[other.result];
        self.result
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
    pub fn bytes_read(&self, count: usize) -> usize {
        let bytes = |(step, dtype): &(Step, DType)| match step {
            Step::Load(_, access) => access.reach(count) * dtype.size(),
            Step::Take(..) => count * dtype.size(),
            _ => 0,
        };
        self.steps.iter().map(bytes).sum()
    }
}

#[derive(Debug)]
pub(crate) struct Group {
    /// The elements for which `body` runs. A factorisation has none: it stores each of its outputs itself.
    pub len: usize,
    pub anchor: Option<Anchor>,
    /// Every invocation does all of its loads before any of its stores.
    pub body: Expr,
    pub outputs: Vec<Output>,
    pub forced: u32,
}

/// The heavy op of a group.
#[derive(Debug)]
pub(crate) struct Anchor {
    pub op: Op,
    pub shape: Shape,
    pub operands: Vec<Prologue>,
}

/// An operand of a heavy op. A contraction indexes `expr` by position, walking the view's strides itself; other ops
/// index it by the view's row-major index.
#[derive(Debug)]
pub(crate) struct Prologue {
    pub view: View,
    pub expr: Expr,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub value: Id,
    pub term: Term,
    /// Where each element goes.
    pub access: Access,
    /// For a write, the value whose other elements stay.
    pub base: Option<Id>,
}

impl Group {
    /// The values that it reads from memory, each with the access of the element being stored, or `None` if the
    /// position is another.
    pub fn reads(&self) -> impl Iterator<Item = (Id, Option<&Access>)> {
        let operands = self.anchor.iter().flat_map(|anchor| &anchor.operands);
        operands.flat_map(|operand| operand.expr.reads()).map(|(id, _)| (id, None)).chain(self.body.reads())
    }

    /// Whether storing into `value` through `access` would change nothing that another invocation reads.
    pub fn may_overwrite(&self, value: Id, access: &Access) -> bool {
        self.reads().all(|(id, read)| id != value || read == Some(access))
    }
}
