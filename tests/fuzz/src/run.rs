//! Runs a program once: as the reference, which grades what it makes, or again by those grades.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::args::{Args, Random};
use crate::compare::{Accuracy, Seen, Sight};
use crate::ops::{Class, all_ops};
use crate::program::{Program, Scope, Step};

/// Larger results are dropped at once.
const MAX_ELEMENTS: usize = 100_000;
/// The largest magnitudes that go into further arithmetic. `bf16` holds whole numbers up to 256.
const LARGEST_EXACT: f32 = 16.0;
const LARGEST_ROUGH: f32 = 4.0;

/// What is known of a storage's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Grade {
    accuracy: Accuracy,
    /// Whether they are small and accurate enough for further arithmetic.
    is_tame: bool,
}

struct Handle {
    tensor: Option<Tensor>,
    shape: Vec<usize>,
    dtype: DType,
    storage: usize,
    last_use: usize,
}

/// Every tensor that a run has made.
#[derive(Default)]
pub struct Handles {
    all: Vec<Handle>,
    grades: Vec<Grade>,
    leaves: Vec<Tensor>,
    now: usize,
    /// The worst accuracy among the operands of this step.
    operands: Accuracy,
    /// Whether a half dtype or `autocast` has had a part, so that any gradient may have been rounded to a half.
    has_halves: bool,
}

impl Handles {
    fn add(&mut self, tensor: &Tensor, grade: Grade) {
        let is_alias = |handle: &&Handle| handle.tensor.as_ref().is_some_and(|other| other.shares_storage(tensor));
        let storage = self.all.iter().find(is_alias).map_or(self.grades.len(), |handle| handle.storage);
        self.grades.push(grade);
        let known = &mut self.grades[storage];
        *known = Grade { accuracy: known.accuracy.max(grade.accuracy), is_tame: known.is_tame && grade.is_tame };
        self.has_halves |= tensor.dtype().size() == 2;
        let (shape, dtype) = (tensor.shape().to_vec(), tensor.dtype());
        self.all.push(Handle { tensor: Some(tensor.clone()), shape, dtype, storage, last_use: self.now });
    }

    pub(crate) fn add_input(&mut self, tensor: &Tensor) {
        self.add(tensor, Grade { accuracy: Accuracy::Exact, is_tame: true });
        self.leaves.extend(tensor.requires_grad().then(|| tensor.clone()));
    }

    pub(crate) fn add_leaf(&mut self, leaf: &Tensor) {
        self.leaves.push(leaf.clone());
    }

    pub(crate) fn leaves(&self) -> &[Tensor] {
        &self.leaves
    }

    pub(crate) fn note_rough(&mut self) {
        self.operands = self.operands.max(Accuracy::Single);
    }

    pub(crate) fn note_gradient(&mut self) {
        self.operands = self.operands.max(self.gradient_accuracy());
    }

    fn gradient_accuracy(&self) -> Accuracy {
        if self.has_halves { Accuracy::HalfGradient } else { Accuracy::Gradient }
    }

    /// The one that `choose` picks, counted from the latest, among those that `class` can take.
    pub(crate) fn take(
        &mut self,
        class: Class,
        suits: impl Fn(&[usize], DType) -> bool,
        choose: impl FnOnce(usize) -> usize,
    ) -> Option<Tensor> {
        let stands = |grade: Grade| match class {
            Class::Move => true,
            Class::Ring | Class::Smooth => grade.is_tame,
            Class::Sharp | Class::Singular | Class::Reading => grade.is_tame && grade.accuracy == Accuracy::Exact,
        };
        let is_fit = |handle: &&mut Handle| suits(&handle.shape, handle.dtype) && stands(self.grades[handle.storage]);
        let mut fit: Vec<_> = self.all.iter_mut().rev().filter(is_fit).collect();
        let handle = (!fit.is_empty()).then(|| fit.swap_remove(choose(fit.len())))?;
        (handle.last_use, self.operands) = (self.now, self.operands.max(self.grades[handle.storage].accuracy));
        handle.tensor.clone()
    }

    /// The version of each.
    pub fn versions(&self) -> Vec<u64> {
        self.all.iter().filter_map(|handle| handle.tensor.as_ref()).map(Tensor::version).collect()
    }
}

/// What a reference run tells the others.
#[derive(Default)]
pub(crate) struct Reference {
    grades: Vec<Grade>,
    last_uses: Vec<usize>,
    has_faults: bool,
    pub seen: Seen,
}

/// What changes between a program's rounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub salt: u64,
    pub is_resized: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode<'a> {
    pub is_compiled: bool,
    pub variants: &'a [Variant],
    /// Chooses the handles that are kept to the end. The others are dropped after their last use.
    pub keeps: u64,
}

struct Run<'a> {
    program: &'a Program,
    device: &'a Device,
    round: Round,
    sizes: Vec<usize>,
    /// Nothing, while this is the reference.
    replay: Option<(&'a Reference, Mode<'a>)>,
    handles: Handles,
    made: Reference,
    is_autocast: bool,
}

pub(crate) fn reference(program: &Program, device: &Device, round: Round) -> Reference {
    Run::new(program, device, round, None).finish()
}

pub(crate) fn replay(program: &Program, device: &Device, round: Round, reference: &Reference, mode: Mode<'_>) -> Seen {
    Run::new(program, device, round, Some((reference, mode))).finish().seen
}

impl<'a> Run<'a> {
    fn new(program: &'a Program, device: &'a Device, round: Round, replay: Option<(&'a Reference, Mode<'a>)>) -> Self {
        let resize = |&size: &usize| size + usize::from(round.is_resized && size > 1);
        let (sizes, handles, made) =
            (program.sizes().iter().map(resize).collect(), Handles::default(), Reference::default());
        Run { program, device, round, sizes, replay, handles, made, is_autocast: false }
    }

    fn finish(mut self) -> Reference {
        self.device.manual_seed(self.round.salt);
        let (steps, variants) = (&self.program.steps, self.replay.map_or(&[][..], |(_, mode)| mode.variants));
        with_variants(variants, || self.within(Scope::Compile, steps)).expect("a step's error is only noted");
        drop(self.device.synchronize());
        let Handles { all, grades, leaves, .. } = &self.handles;
        for (number, handle) in all.iter().enumerate() {
            let sight = handle.tensor.as_ref().map(|tensor| Sight::of(tensor, grades[handle.storage].accuracy));
            self.made.seen.tensors.extend(sight.map(|sight| (format!("tensor {number}"), sight)));
        }
        for (number, leaf) in leaves.iter().enumerate() {
            self.made.seen.log.push(format!("leaf {number} has a gradient: {}", leaf.grad().is_some()));
            let sight = leaf.grad().map(|grad| Sight::of(&grad, self.handles.gradient_accuracy()));
            self.made.seen.tensors.extend(sight.map(|sight| (format!("the gradient of leaf {number}"), sight)));
        }
        Reference { last_uses: all.iter().map(|handle| handle.last_use).collect(), ..self.made }
    }

    fn within(&mut self, scope: Scope, steps: &[Step]) -> Result<()> {
        let (is_compiled, outer) = (self.replay.is_some_and(|(_, mode)| mode.is_compiled), self.is_autocast);
        self.is_autocast |= scope == Scope::Autocast;
        self.handles.has_halves |= self.is_autocast;
        let mut body = || self.steps(steps);
        let outcome = match scope {
            Scope::Compile if is_compiled => compile(body),
            Scope::Compile => body(),
            Scope::NoGrad => no_grad(body),
            Scope::PreserveSaved => preserve_saved(body),
            Scope::Autocast => autocast(DType::F16, body),
        };
        self.is_autocast = outer;
        outcome
    }

    fn steps(&mut self, mut steps: &[Step]) -> Result<()> {
        while let [step, rest @ ..] = steps {
            self.step(step);
            let (inside, after) = rest.split_at(step.opens.map_or(0, |(_, length)| length.min(rest.len())));
            step.opens.map_or(Ok(()), |(scope, _)| self.within(scope, inside))?;
            steps = after;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) {
        let op = &all_ops()[step.op];
        (self.handles.now, self.handles.operands) = (self.handles.now + 1, Accuracy::Exact);
        // The reference has heard of earlier faults already, from its own reads.
        if op.class == Class::Reading && self.replay.is_some_and(|(reference, _)| reference.has_faults) {
            drop(self.device.synchronize());
        }
        let mut args = Args {
            device: self.device,
            handles: &mut self.handles,
            poison: None,
            class: op.class,
            structure: Random(step.seed.into()),
            numbers: Random(u64::from(step.seed) ^ self.round.salt << 32),
            sizes: &self.sizes,
            dtypes: self.program.dtypes(),
        };
        let outcome = (op.call)(&mut args);
        let describe = |tensor: &Tensor| format!("{} {:?} v{}", tensor.dtype(), tensor.shape(), tensor.version());
        let text = outcome.as_ref().map(|results| Vec::from_iter(results.iter().map(describe)));
        self.made.seen.log.push(format!("{}: {text:?}", op.name));
        for result in outcome.unwrap_or_default().iter().filter(|result| result.numel() <= MAX_ELEMENTS).take(3) {
            let grade = match self.replay {
                Some((reference, _)) => reference.grades.get(self.made.grades.len()).copied(),
                None => Some(self.grade(result, op.class)),
            };
            // A run that has strayed from the reference shows that in its log.
            let Some(grade) = grade else { continue };
            self.made.grades.push(grade);
            self.handles.add(result, grade);
            if step.reads {
                drop(self.replay.filter(|(reference, _)| reference.has_faults).map(|_| self.device.synchronize()));
                self.made
                    .seen
                    .tensors
                    .push((format!("read {}", self.made.grades.len()), Sight::of(result, grade.accuracy)));
            }
        }
        self.made.has_faults |= self.replay.is_none() && self.device.synchronize().is_err();
        self.drop_unused();
    }

    fn grade(&mut self, result: &Tensor, class: Class) -> Grade {
        self.made.has_faults |= self.device.synchronize().is_err();
        let values = Sight::of(result, Accuracy::Exact).values.unwrap_or(vec![f64::NAN]);
        let largest =
            values.iter().map(|x| if x.is_nan() { f32::INFINITY } else { x.abs() as f32 }).fold(0.0, f32::max);
        let (dtype, operands) = (result.dtype(), self.handles.operands);
        let is_half = dtype.size() == 2 || self.is_autocast;
        let is_whole = values.iter().all(|x| x.fract() == 0.0) && largest <= if is_half { 256.0 } else { 1e6 };
        let accuracy = match class {
            _ if !dtype.is_float() => Accuracy::Exact,
            Class::Move => operands,
            Class::Ring | Class::Sharp | Class::Reading if is_whole && operands == Accuracy::Exact => Accuracy::Exact,
            _ => operands.max(if is_half { Accuracy::Half } else { Accuracy::Single }),
        };
        let is_tame = match accuracy {
            Accuracy::Exact => is_whole && largest <= LARGEST_EXACT,
            Accuracy::Single => largest <= LARGEST_ROUGH && dtype.size() == 4,
            _ => false,
        };
        Grade { accuracy, is_tame }
    }

    fn drop_unused(&mut self) {
        let Some((reference, mode)) = self.replay else { return };
        let (mut keeps, count) = (Random(mode.keeps), reference.last_uses.len());
        for (number, (handle, &last_use)) in self.handles.all.iter_mut().zip(&reference.last_uses).enumerate() {
            if keeps.below(3) > 0 && number + 1 < count && last_use <= self.handles.now {
                handle.tensor = None;
            }
        }
    }
}
