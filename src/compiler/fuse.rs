//! Gathers instructions into groups, each of which is one dispatch.
//!
//! Instructions are taken in program order. A map is *deferred* where it can be: it becomes an expression that its
//! readers compute for themselves, through whatever view they read it. Anything else is *placed*: it joins the last
//! group that it depends on, if it reads that group's results element for element, or else starts a new one. A value
//! only ever joins a group at or after those that it reads, so the groups' order is a valid schedule.
//!
//! Deferring moves work later and joining moves it earlier. Neither is done where it would need more memory.

use smallvec::SmallVec;

use super::memory;
use super::uses::Use;
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Function, Id, Inst, Op, Primitive, Program, Reduce, Size, Source, View};
use crate::kernels::{Access, Anchor, Expr, Group, Output, Prologue, Step, Term, heavy};

/// Bounds on a kernel's size, which keep its compilation quick. A contraction repeats its epilogue many times.
pub(super) const MAX_STEPS: usize = 160;
const MAX_CONTRACTION_STEPS: usize = 64;
pub(super) const MAX_BINDINGS: usize = 16;
/// An expression this short is computed again by each sink that needs it.
const CHEAP_STEPS: usize = 10;
/// A contraction computes a prologue again for each tile. That is worth it up to this many instructions for an element,
/// which is about what storing and loading it would cost.
const PROLOGUE_BUDGET: usize = 96;
/// A few functions loop, up to 32 times, and that counts towards an invocation's limit (see `kernels`). These bound how
/// often one invocation calls them for its operands, and how many an epilogue has, which may run 256 times.
const MAX_PROLOGUE_LOOPS: usize = 768;
const MAX_EPILOGUE_LOOPS: usize = 3;

/// Unless it `fuses`, each instruction gets a group of its own.
pub(super) fn fuse(program: &Program, uses: Vec<Use>, limits: &Limits, fuses: bool) -> Vec<Group> {
    let (count, results) = (program.insts.len(), program.results());
    let mut fuser = Fuser {
        insts: &program.insts,
        limits,
        fuses,
        uses,
        whereabouts: (0..count).map(|_| Whereabouts::Memory).collect(),
        last_reader: vec![None; count],
        groups: Vec::new(),
        now: 0,
    };
    for (id, inst) in program.insts.iter().enumerate() {
        fuser.now = id;
        match &inst.op {
            _ if !fuser.uses[id].needed => {}
            Op::Input | Op::Empty | Op::Result(_) => {}
            Op::Map(function) => fuser.map(inst, *function),
            Op::Write => fuser.write(inst),
            Op::Put(put) => fuser.put(inst, put.adds),
            op if op.is_call() => fuser.call(inst, &results[&id]),
            _ => fuser.anchor(inst),
        }
    }
    let Fuser { mut groups, last_reader, .. } = fuser;
    let is_stored = |output: &Output| {
        let inst = &program.insts[output.value];
        // A call stores each result that it is given.
        inst.live || last_reader[output.value].is_some() || inst.result_of().is_some()
    };
    groups.iter_mut().for_each(|group| group.outputs.retain(is_stored));
    groups
}

enum Whereabouts {
    /// An input, or memory with no contents.
    Memory,
    Deferred(Expr),
    Group(usize),
}

struct Fuser<'a> {
    insts: &'a [Inst],
    limits: &'a Limits,
    fuses: bool,
    uses: Vec<Use>,
    whereabouts: Vec<Whereabouts>,
    /// The last group that reads each value from memory.
    last_reader: Vec<Option<usize>>,
    /// Until the end, a group's outputs are all of its members.
    groups: Vec<Group>,
    now: Id,
}

/// A value that is looking for a group.
struct Member {
    value: Id,
    len: Size,
    expr: Expr,
    access: Access,
    base: Option<Id>,
}

impl Fuser<'_> {
    fn map(&mut self, inst: &Inst, function: Function) {
        let [expr] = self.within_limits(inst, |fuser| [fuser.apply(inst, function)]);
        let id = self.now;
        let member = self.dense(id, expr);
        let own = &self.uses[id];
        let is_recomputable = || (!own.compared || member.expr.is_exact()) && self.is_cheap(&member);
        let is_dear = || own.tiles > 0 && own.tiles.max(2) * member.expr.cost() > PROLOGUE_BUDGET;
        let is_better_stored =
            || !self.fuses || (own.is_shared() && !is_recomputable()) || self.would_hold_memory(&member) || is_dear();
        if own.stored || (self.can_store(id) && is_better_stored()) {
            return self.place(member);
        }
        // A value that is about to be read many times over is better finished by the kernel that made its operands.
        if (own.expanded || own.tiles > 0)
            && self.can_store(id)
            && let Some(group) = self.latest_dependency(&member).filter(|&group| self.may_join(group, &member))
        {
            return self.join(group, member);
        }
        for (read, _) in member.expr.reads() {
            self.uses[read].needed_until = self.uses[read].needed_until.max(self.uses[id].needed_until);
        }
        self.whereabouts[id] = Whereabouts::Deferred(member.expr);
    }

    fn write(&mut self, inst: &Inst) {
        let [Source::Read(base, region), source] = &inst.sources[..] else { return };
        let (base, access) = (*base, Access::of(region));
        let [mut expr] = self.within_limits(inst, |fuser| [fuser.operand(source)]);
        // A source that reads other elements of the base is computed first, so that the write can stay in place.
        if let Source::Read(id, _) = source
            && expr.reads().any(|(read, at)| read == base && at != Some(&access))
        {
            self.materialize(*id);
            expr = self.operand(source);
        }
        self.place(Member { value: self.now, len: region.numel(), expr, access, base: Some(base) });
    }

    /// Its group's body runs for each element that is put, at that element's index in the target.
    fn put(&mut self, inst: &Inst, adds: bool) {
        let [target @ Source::Read(base, region), indices, values, conditions @ ..] = &inst.sources[..] else { return };
        for (_, id, _) in inst.reads().skip(1) {
            if matches!(&self.whereabouts[id], Whereabouts::Deferred(expr) if expr.reads().any(|(read, _)| read == *base))
            {
                self.materialize(id);
            }
        }
        let _: Vec<Expr> = self.within_limits(inst, |fuser| inst.sources.iter().map(|s| fuser.operand(s)).collect());
        let len = values.view().map_or(Size::ONE, View::numel);
        let group =
            self.start_anchored(&Inst { sources: [indices.clone(), values.clone()].into(), ..inst.clone() }, len);
        let mut expr = Expr::default();
        let mut new = expr.push(Step::Anchor, inst.dtype);
        if adds {
            let old = self.read(&mut expr, target);
            new = expr.push(Step::Apply(Primitive::Add, vec![old, new]), inst.dtype);
        }
        for condition in conditions {
            let (old, condition) = (self.read(&mut expr, target), self.read(&mut expr, condition));
            new = expr.push(Step::Apply(Primitive::Choose, vec![old, new, condition]), inst.dtype);
        }
        self.join(group, Member { value: self.now, len, expr, access: Access::of(region), base: Some(*base) });
    }

    fn anchor(&mut self, inst: &Inst) {
        let group = self.start_anchored(inst, inst.len());
        let mut expr = Expr::default();
        if let Op::Reduce(Reduce { fold, .. }) = inst.op {
            let group = &mut self.groups[group];
            group.folds = group.sweep().map(|(_, sweep)| (fold, sweep.result)).into_iter().collect();
            expr.push(Step::Total(0), inst.dtype);
        } else {
            expr.push(Step::Anchor, inst.dtype);
        }
        self.join(group, self.dense(self.now, expr));
    }

    /// A call's group stores its results. Its length is 0, so nothing else joins it.
    fn call(&mut self, call: &Inst, results: &[Id]) {
        let overwritten = |result: Id| heavy(&call.op)?.overwrites(self.insts[result].result_of()?.1);
        let overwritten: Vec<Option<usize>> = results.iter().map(|&result| overwritten(result)).collect();
        let read = call.sources.iter().enumerate().filter(|(place, _)| !overwritten.contains(&Some(*place)));
        let sources = read.map(|(_, source)| source.clone()).collect();
        let group = self.start_anchored(&Inst { sources, ..call.clone() }, Size::ZERO);
        for (&value, place) in results.iter().zip(overwritten) {
            let base = call.reads().find(|read| Some(read.0) == place).map(|(_, base, _)| base);
            if let Some(base) = base {
                self.last_reader[base] = Some(group);
            } else if !self.uses[value].needed {
                continue;
            }
            self.groups[group].outputs.push(Output { value, base, ..Output::default() });
            self.whereabouts[value] = Whereabouts::Group(group);
        }
    }

    fn start_anchored(&mut self, inst: &Inst, len: Size) -> usize {
        let view = |source: &Source| source.view().cloned().unwrap_or_else(|| View::dense(&[]));
        let operand = |fuser: &Self, source: &Source| match source {
            Source::Read(id, _) if is_product(&inst.op) => {
                fuser.operand(&Source::Read(*id, View::dense(&[fuser.insts[*id].len()])))
            }
            _ => fuser.operand(source),
        };
        let exprs: Vec<_> = self.within_limits(inst, |fuser| inst.sources.iter().map(|s| operand(fuser, s)).collect());
        let operands =
            inst.sources.iter().zip(exprs).map(|(source, expr)| Prologue { view: view(source), expr }).collect();
        self.start(len, Some(Anchor { id: self.now, op: inst.op.clone(), shape: inst.shape.clone(), operands }))
    }

    // Expressions.

    fn dense(&self, value: Id, expr: Expr) -> Member {
        Member { value, len: self.insts[value].len(), expr, access: Access::default(), base: None }
    }

    fn operand(&self, source: &Source) -> Expr {
        let mut expr = Expr::default();
        self.read(&mut expr, source);
        expr
    }

    fn read(&self, expr: &mut Expr, source: &Source) -> Term {
        match source {
            Source::Scalar(slot, dtype) => expr.push(Step::Scalar(*slot), *dtype),
            Source::Position(view) => expr.push(Step::Position(Access::of(view)), DType::I32),
            Source::Read(id, view) => match &self.whereabouts[*id] {
                Whereabouts::Deferred(inner) => expr.absorb(inner, &Access::of(view), |_| None),
                Whereabouts::Memory | Whereabouts::Group(_) => {
                    expr.push(Step::Load(*id, Access::of(view)), self.insts[*id].dtype)
                }
            },
        }
    }

    fn apply(&self, inst: &Inst, function: Function) -> Expr {
        let mut expr = Expr::default();
        let step = match (function, &inst.sources[..]) {
            (Function::Take, [Source::Read(table, _), positions]) => {
                Step::Take(*table, self.read(&mut expr, positions))
            }
            (Function::Apply(primitive), sources) => {
                Step::Apply(primitive, sources.iter().map(|s| self.read(&mut expr, s)).collect())
            }
            (Function::Cast | Function::Take | Function::SumParts, sources) => {
                let term = match (function, &sources[0]) {
                    (Function::SumParts, Source::Read(id, view)) => {
                        sum_parts(&mut expr, *id, view, self.insts[*id].dtype)
                    }
                    (_, source) => self.read(&mut expr, source),
                };
                if expr.steps()[term].1 == inst.dtype {
                    return expr;
                }
                Step::Cast(term)
            }
        };
        expr.push(step, inst.dtype);
        expr
    }

    /// Builds the expressions of `inst`, storing its largest deferred operands until they fit one kernel.
    fn within_limits<E: AsRef<[Expr]>>(&mut self, inst: &Inst, build: impl Fn(&Self) -> E) -> E {
        let max_loops = match heavy(&inst.op) {
            Some(op) => op.longest_run().map_or(Size::ZERO, |run| MAX_PROLOGUE_LOOPS / run.max(1)),
            None => MAX_STEPS.into(),
        };
        loop {
            let built = build(self);
            let steps: usize = built.as_ref().iter().map(Expr::size).sum();
            let loops: usize = built.as_ref().iter().map(Expr::loops).sum();
            let reads = distinct(built.as_ref().iter().flat_map(Expr::reads).map(|(id, _)| id));
            let deferred = inst.reads().filter_map(|(_, id, _)| match &self.whereabouts[id] {
                Whereabouts::Deferred(expr) if self.can_store(id) => Some((expr.size(), id)),
                Whereabouts::Deferred(_) | Whereabouts::Memory | Whereabouts::Group(_) => None,
            });
            let binds = self.can_bind(reads.into_iter().chain(self.can_store(self.now).then_some(self.now)));
            match deferred.max() {
                Some((_, largest)) if steps > MAX_STEPS || max_loops < loops || !binds => self.materialize(largest),
                _ => return built,
            }
        }
    }

    fn can_store(&self, id: Id) -> bool {
        self.insts[id].bytes() <= Size::of_bytes(self.limits.buffer_bytes)
    }

    fn is_cheap(&self, member: &Member) -> bool {
        // A scalar may read two words, which saves a dispatch that all of its readers would have to wait for.
        let words = (3 * member.len).div_ceil(2);
        member.expr.steps().len() <= CHEAP_STEPS && member.expr.bytes_read(member.len) <= words * size_of::<f32>()
    }

    /// Whether deferring `member` past another kernel would keep more alive than storing it would.
    fn would_hold_memory(&self, member: &Member) -> bool {
        let (id, until) = (member.value, self.uses[member.value].last_read);
        if self.uses[id + 1].sinks_from_here == self.uses[until].sinks_from_here {
            return false;
        }
        let held = distinct(member.expr.reads().map(|(read, _)| read)).into_iter();
        let held = held.filter(|&read| !self.insts[read].live && self.uses[read].last_read < until);
        !memory::may_defer(&self.insts[id], held.map(|read| self.insts[read].bytes()).sum())
    }

    // Groups.

    fn materialize(&mut self, id: Id) {
        if let Whereabouts::Deferred(expr) = &mut self.whereabouts[id] {
            let expr = std::mem::take(expr);
            self.place(self.dense(id, expr));
        }
    }

    fn place(&mut self, member: Member) {
        let shares_a_read = |&group: &usize| {
            self.groups[group].body.reads().any(|(theirs, _)| member.expr.reads().any(|(ours, _)| ours == theirs))
        };
        let sibling = self.groups.len().checked_sub(1).filter(shares_a_read);
        let home =
            self.latest_dependency(&member).into_iter().chain(sibling).find(|&group| self.may_join(group, &member));
        let group = home.unwrap_or_else(|| self.start(member.len, None));
        self.join(group, member);
    }

    fn start(&mut self, len: Size, anchor: Option<Anchor>) -> usize {
        let forced = self.insts[self.now].forced;
        self.groups.push(Group { len, anchor, body: Expr::default(), outputs: Vec::new(), folds: Vec::new(), forced });
        let index = self.groups.len() - 1;
        self.groups[index].reads().for_each(|(read, _)| self.last_reader[read] = Some(index));
        index
    }

    fn join(&mut self, index: usize, Member { value, expr, access, base, .. }: Member) {
        for read in expr.reads().map(|(read, _)| read).chain(base) {
            if self.group_of(read) != Some(index) {
                self.last_reader[read] = self.last_reader[read].max(Some(index));
            }
        }
        let Group { body, outputs, .. } = &mut self.groups[index];
        let known = |id| outputs.iter().find(|output| output.value == id).map(|output| output.term);
        let term = body.absorb(&expr, &Access::default(), known);
        outputs.push(Output { value, term, access, base, swept: false });
        self.whereabouts[value] = Whereabouts::Group(index);
    }

    fn group_of(&self, id: Id) -> Option<usize> {
        match self.whereabouts[id] {
            Whereabouts::Group(group) => Some(group),
            Whereabouts::Memory | Whereabouts::Deferred(_) => None,
        }
    }

    fn latest_dependency(&self, member: &Member) -> Option<usize> {
        member.expr.reads().map(|(read, _)| read).chain(member.base).filter_map(|read| self.group_of(read)).max()
    }

    fn may_join(&self, index: usize, member: &Member) -> bool {
        let group = &self.groups[index];
        let in_registers = |(read, access): (Id, Option<&Access>)| {
            self.group_of(read) != Some(index)
                || (access.is_some_and(Access::is_identity) && self.insts[read].op != Op::Write)
        };
        self.fuses
            && !matches!(group.anchor, Some(Anchor { op: Op::Put(_), .. }))
            && member.expr.reads().all(in_registers)
            && group.len == member.len
            && self.has_room(index, member)
            && match member.base {
                Some(base) => {
                    let ready = self.group_of(base) < Some(index) && self.last_reader[base] <= Some(index);
                    ready && group.may_overwrite(base, &member.access)
                }
                None => index + 1 == self.groups.len() || self.takes_over_a_buffer(index, member),
            }
    }

    /// Whether, computed in group `index`, `member` replaces a value that it is the last to read, and leaves no input
    /// behind that it could have replaced later.
    fn takes_over_a_buffer(&self, index: usize, member: &Member) -> bool {
        let dying = member.expr.reads().filter(|&(read, access)| {
            access.is_some_and(Access::is_identity)
                && !self.insts[read].live
                && self.uses[read].needed_until <= self.now
                && memory::makes_room_for(&self.insts[read], &self.insts[member.value])
        });
        let (free, busy): (Vec<_>, Vec<_>) = dying.partition(|&(read, _)| self.last_reader[read] <= Some(index));
        !free.is_empty() && busy.iter().all(|&(read, _)| self.insts[read].op != Op::Input)
    }

    fn has_room(&self, index: usize, member: &Member) -> bool {
        let group = &self.groups[index];
        let contraction = group.anchor.as_ref().is_some_and(|anchor| is_product(&anchor.op));
        let steps = group.body.size() + member.expr.size();
        let reads = group.reads().chain(member.expr.reads()).map(|(read, _)| read);
        let reads = distinct(reads.filter(|&read| self.group_of(read) != Some(index)));
        // A member that is still wanted by something other than this one may have to be stored.
        let horizon = self.now + usize::from(member.value == self.now);
        let stored = group.outputs.iter().map(|output| output.value).filter(|&value| {
            self.insts[value].live || self.last_reader[value].is_some() || self.uses[value].needed_until >= horizon
        });
        steps <= if contraction { MAX_CONTRACTION_STEPS } else { MAX_STEPS }
            && (group.anchor.is_none() || group.body.loops() + member.expr.loops() <= MAX_EPILOGUE_LOOPS)
            && self.can_bind(reads.into_iter().chain(stored).chain([member.value]))
    }

    fn can_bind(&self, values: impl Iterator<Item = Id>) -> bool {
        can_bind(values, MAX_BINDINGS, self.insts, self.limits)
    }
}

fn sum_parts(expr: &mut Expr, value: Id, view: &View, dtype: DType) -> Term {
    let mut sum = expr.push(Step::Load(value, Access::of_part(view, 0)), dtype);
    for part in 1..view.shape[0].fixed() {
        let next = expr.push(Step::Load(value, Access::of_part(view, part)), dtype);
        sum = expr.push(Step::Apply(Primitive::Add, vec![sum, next]), dtype);
    }
    sum
}

fn is_product(op: &Op) -> bool {
    heavy(op).is_some_and(|op| op.is_product())
}

/// Whether `values` are at most `most`, and one kernel can bind them all.
pub(super) fn can_bind(values: impl Iterator<Item = Id>, most: usize, insts: &[Inst], limits: &Limits) -> bool {
    let windows = values.map(|id| insts[id].windows(limits));
    let (count, bindings) = windows.fold((0, 0), |(count, bindings), windows| (count + 1, bindings + windows));
    count <= most && bindings <= limits.bindings
}

pub(super) fn distinct(ids: impl Iterator<Item = Id>) -> SmallVec<[Id; 16]> {
    let mut ids: SmallVec<[Id; 16]> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
