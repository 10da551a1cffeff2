//! A plan, which serves a range of sizes, and the executable that it gives for one set of them.
//!
//! The guards of a plan are what the compiler's passes assumed. Each launch has *choices* of kernels, with guards of their
//! own, so that a length that four doesn't divide costs one kernel and not a whole plan. A plan in which no size varies
//! is the simplest case: it has no guards, and one choice for each launch.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::launch::Instance;
use super::pipelines::Built;
use crate::backend::{Backend, Limits};
use crate::compiler::{self, Agenda, Lowered};
use crate::graph::{Formulas, Program, Slot, Traced, Values, trace};

/// The choices that a launch keeps.
const MAX_CHOICES: usize = 32;
/// A plan may assume that two scalars stay equal, to share work. After so many wrong guesses, its successor stops assuming.
const MAX_WRONG_GUESSES: usize = 3;

pub(super) struct Plan {
    pub program: Program,
    pub agenda: Agenda,
    formulas: Formulas,
    /// Kept if sizes vary, since other sizes may need other kernels.
    lowered: Option<Arc<Lowered>>,
    /// For each launch, the newest last.
    choices: Mutex<Vec<Vec<Arc<Choice>>>>,
    /// The run-time words that it takes to be equal, since it computes what depends on them once.
    assumed: Vec<(Slot, Slot)>,
    pub wrong_guesses: usize,
    /// Whether it is for `compile`. Only then may sizes be constants in its kernels.
    pub compiled: bool,
    /// How many of its latest runs were each followed at once by a read.
    pub reads: AtomicU32,
}

/// A kernel for a launch, for the sizes that pass its guards.
pub(super) struct Choice {
    pub rule: Arc<Built>,
    /// Whether the autotuner had no verdict on it, and if so, its runs and what has won since.
    pub is_untuned: bool,
    pub runs: AtomicU64,
    pub winner: OnceLock<Arc<Built>>,
}

/// A plan at one set of sizes.
pub(super) struct Executable {
    pub plan: Arc<Plan>,
    pub values: Arc<Values>,
    pub launches: Vec<Launch>,
    /// The launches whose choices are untuned.
    pub untuned: Vec<usize>,
    /// The work of all its kernels.
    pub work: u64,
}

pub(super) struct Launch {
    pub choice: Arc<Choice>,
    pub rule: Instance,
    /// The choice's winner, if it serves these sizes.
    tuned: OnceLock<Option<Instance>>,
}

/// An executable that may still lack some kernels.
pub(super) struct Unfinished {
    pub plan: Arc<Plan>,
    pub values: Arc<Values>,
    pub launches: Vec<Option<Launch>>,
    pub lowered: Arc<Lowered>,
}

/// What a plan is made from.
pub(super) struct PlanRequest {
    pub program: Program,
    pub variables: Arc<Values>,
    pub words: Vec<u32>,
    /// Those of the plans that it replaces.
    pub wrong_guesses: usize,
    pub compiled: bool,
}

impl PlanRequest {
    /// Runs the compiler's passes.
    ///
    /// A plan counts on those of its words that are equal now to stay so, and is replaced if they don't. So a loop settles
    /// on the same plan whichever step it starts at, as a resumed run needs.
    pub fn plan(self, limits: &Limits) -> Unfinished {
        let PlanRequest { program, variables, words, wrong_guesses, compiled } = self;
        let Traced { result: (program, assumed, lowered), formulas, values } = trace(&variables, || {
            let assumes = compiled && wrong_guesses < MAX_WRONG_GUESSES;
            let (program, assumed) = if assumes { compiler::assume_equal(program, &words) } else { (program, vec![]) };
            let lowered = Arc::new(compiler::lower(&program, limits));
            (program, assumed, lowered)
        });
        let plan = Plan {
            program,
            agenda: lowered.agenda.clone(),
            formulas,
            lowered: (!variables.is_empty()).then(|| lowered.clone()),
            choices: Mutex::new(vec![Vec::new(); lowered.launches()]),
            assumed,
            wrong_guesses,
            compiled,
            reads: AtomicU32::new(0),
        };
        let launches = (0..lowered.launches()).map(|_| None).collect();
        Unfinished { plan: Arc::new(plan), values: Arc::new(values), launches, lowered }
    }
}

impl Plan {
    pub fn suits(&self, words: &[u32]) -> bool {
        self.assumed.iter().all(|&(a, b)| words[a] == words[b])
    }

    /// The plan for other values of its variables, if they pass its guards.
    pub fn at(self: &Arc<Self>, variables: &Arc<Values>, backend: &dyn Backend) -> Option<Unfinished> {
        let values = Arc::new(self.formulas.evaluate(variables)?);
        let launch = |choices: &Vec<Arc<Choice>>| {
            choices.iter().rev().find_map(|choice| Some(Launch::new(choice, choice.rule.at(&values, backend)?)))
        };
        let launches = self.choices.lock().iter().map(launch).collect();
        Some(Unfinished { plan: self.clone(), values, launches, lowered: self.lowered.clone()? })
    }

    /// What the passes made. A plan in which no size varies runs them again, which spares it their memory.
    pub fn lowered(&self, limits: &Limits) -> Arc<Lowered> {
        self.lowered.clone().unwrap_or_else(|| Arc::new(compiler::lower(&self.program, limits)))
    }

    /// What it counts for in a cache. Even a short plan holds pipelines.
    pub fn weight(&self) -> usize {
        self.program.insts.len() * if self.lowered.is_some() { 3 } else { 1 } + 16
    }
}

impl Unfinished {
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        (0..self.launches.len()).filter(|&launch| self.launches[launch].is_none())
    }

    /// Gives a launch its kernel, which the plan keeps for other sizes.
    pub fn add(&mut self, launch: usize, rule: Instance, is_untuned: bool) {
        let choice = Choice { rule: rule.built.clone(), is_untuned, runs: AtomicU64::new(0), winner: OnceLock::new() };
        let (choice, choices) = (Arc::new(choice), &mut self.plan.choices.lock()[launch]);
        if choices.len() == MAX_CHOICES {
            choices.remove(0);
        }
        self.launches[launch] = Some(Launch::new(&choice, rule));
        choices.push(choice);
    }

    /// No launch may be missing.
    pub fn finish(self) -> Arc<Executable> {
        let launches: Vec<Launch> = self.launches.into_iter().flatten().collect();
        let untuned = (0..launches.len()).filter(|&launch| launches[launch].choice.is_untuned).collect();
        let work = launches.iter().map(|launch| launch.rule.work()).fold(0, u64::saturating_add);
        Arc::new(Executable { plan: self.plan, values: self.values, launches, untuned, work })
    }
}

impl Launch {
    fn new(choice: &Arc<Choice>, rule: Instance) -> Launch {
        Launch { choice: choice.clone(), rule, tuned: OnceLock::new() }
    }
}

impl Executable {
    /// The kernel that a launch runs now.
    pub fn current(&self, launch: usize, backend: &dyn Backend) -> &Instance {
        let Launch { choice, rule, tuned } = &self.launches[launch];
        let tuned = choice.winner.get().map(|winner| tuned.get_or_init(|| winner.at(&self.values, backend)));
        tuned.and_then(Option::as_ref).unwrap_or(rule)
    }
}
