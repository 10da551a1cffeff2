//! Everything that a training run needs to go on, in one file. `docs/files.md` describes the format.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use rustc_hash::FxHashSet;

use crate::data::{DataLoader, Dataset};
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::io::{Load, Pass, State, StateDict};
use crate::nn::Module;
use crate::optim::{GradScaler, Optimizer, Scheduler};
use crate::tensor::{MadeIn, Tensor, op};

const FORMAT_KEY: &str = "rushlight.checkpoint";
const FORMAT: u64 = 1;
/// The part that holds the caller's own tensors and values.
const USER: &str = "user";

type Visit<'a> = Box<dyn FnMut(&mut State<'_>) -> Result<()> + 'a>;

/// The parts of a training run, to be saved together or loaded together.
///
/// It borrows them, so one function can list them for both. A run that is loaded goes on bit for bit as it would have on
/// the same adapter. Settings, such as an optimizer's betas or a schedule's shape, are not saved: build the parts as
/// before, and then load. Nor are gradients, so save between steps.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// # let path = std::env::temp_dir().join(format!("rushlight-run-{}.safetensors", std::process::id()));
/// fn parts<'a>(model: &'a Linear, optimizer: &'a mut AdamW, step: &'a mut u64) -> Checkpoint<'a> {
///     let random = model.weight.device().generator();
///     Checkpoint::new().model(model).optimizer(optimizer).generator(random).value("step", step)
/// }
///
/// let model = Linear::new(4, 2, &device)?;
/// let (mut optimizer, mut step) = (AdamW::new(model.parameters(), 1e-3)?, 0);
/// if path.exists() {
///     parts(&model, &mut optimizer, &mut step).load(&path)?;
/// }
/// while step < 3 {
///     optimizer.zero_grad();
///     model.forward(&Tensor::rand([8, 4], &device)?)?.square()?.mean(..)?.backward()?;
///     optimizer.step()?;
///     step += 1;
///     parts(&model, &mut optimizer, &mut step).save(&path)?;
/// }
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Error>(())
/// ```
///
/// A kind of part may be added several times, as a GAN's two models are. They are matched by their order.
#[derive(Default)]
#[must_use]
pub struct Checkpoint<'a> {
    parts: Vec<(String, Visit<'a>)>,
}

impl<'a> Checkpoint<'a> {
    /// No parts yet.
    pub fn new() -> Self {
        Checkpoint::default()
    }

    /// Adds a model's parameters and buffers.
    pub fn model(self, model: &'a (impl Module + ?Sized)) -> Self {
        self.add("model", move |state| {
            let tensors = model.named_parameters().into_iter().chain(model.named_buffers());
            tensors.for_each(|(name, tensor)| state.tensor(name, &tensor));
            Ok(())
        })
    }

    /// Adds an optimizer's state and learning rates.
    pub fn optimizer(self, optimizer: &'a mut (impl Optimizer + ?Sized)) -> Self {
        self.add("optimizer", move |state| {
            for (index, group) in optimizer.groups_mut().iter_mut().enumerate() {
                let mut lr = group.lr();
                state.value(format_args!("param_groups.{index}.lr"), &mut lr)?;
                group.set_lr(lr);
            }
            optimizer.visit_state(state)
        })
    }

    /// Adds how far a schedule has come.
    pub fn scheduler(self, scheduler: &'a mut Scheduler) -> Self {
        self.add("scheduler", move |state| scheduler.visit_state(state))
    }

    /// Adds a gradient scaler, or with `None`, nothing.
    pub fn scaler(self, scaler: impl Into<Option<&'a mut GradScaler>>) -> Self {
        let Some(scaler) = scaler.into() else { return self };
        self.add("scaler", move |state| scaler.visit_state(state))
    }

    /// Adds a generator's state. Dropout and other random ops use [`Device::generator`](crate::Device::generator).
    pub fn generator(self, generator: &'a Generator) -> Self {
        self.add("generator", move |state| {
            let mut saved = generator.state();
            state.value("seed", &mut saved.seed)?;
            state.value("draws", &mut saved.draws)?;
            if state.is_restoring() {
                generator.resume(saved);
            }
            Ok(())
        })
    }

    /// Adds a loader's place. After a load, it gives the batches that it would have given next.
    pub fn loader<D: Dataset>(self, loader: &'a mut DataLoader<D>) -> Self {
        self.add("loader", move |state| loader.visit_state(state))
    }

    /// Adds a tensor of your own, which is loaded in place.
    pub fn tensor(self, name: &'a str, tensor: &'a Tensor) -> Self {
        self.add(USER, move |state| {
            state.tensor(name, tensor);
            Ok(())
        })
    }

    /// Adds a value of your own, such as a count of steps or the best loss so far. It is stored as text.
    pub fn value<T: Display + FromStr>(self, name: &'a str, value: &'a mut T) -> Self {
        self.add(USER, move |state| state.value(name, value))
    }

    /// Writes the parts to a safetensors file. See [`StateDict::save`]: no failure can spoil the file that is there.
    #[track_caller]
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        self.state_dict()?.save(path)
    }

    /// Loads the parts from a file. If any name or shape within them differs, it lists all that do and changes nothing.
    /// The file's other parts are ignored.
    #[track_caller]
    pub fn load(self, path: impl AsRef<Path>) -> Result<()> {
        self.load_state_dict(&StateDict::open(path)?)
    }

    /// What [`save`](Checkpoint::save) would write. Training can go on while another thread saves it.
    #[track_caller]
    pub fn state_dict(mut self) -> Result<StateDict> {
        op("Checkpoint::save", || {
            let state = self.walk(Pass::Save)?;
            let mut dict = StateDict::new();
            *dict.metadata_mut() = state.values;
            dict.metadata_mut().insert(FORMAT_KEY.into(), FORMAT.to_string());
            state.tensors.into_iter().try_for_each(|(name, tensor)| dict.insert(name, &tensor))?;
            Ok(dict)
        })
    }

    /// Like [`load`](Checkpoint::load), from a dict, such as one from bytes.
    #[track_caller]
    pub fn load_state_dict(mut self, dict: &StateDict) -> Result<()> {
        op("Checkpoint::load", || {
            MadeIn::NO_WARM_UP.check_may("load a checkpoint")?;
            check_format(dict)?;
            let state = self.walk(Pass::Check(dict))?;
            let is_meant = |name: &str| {
                name.split_once('.')
                    .is_some_and(|(part, _)| part != USER && self.parts.iter().any(|(own, _)| own == part))
            };
            let mut load = Load::new(dict, &state.tensors, is_meant);
            let missing = state.values.keys().filter(|name| !dict.metadata().contains_key(*name));
            load.mismatch.missing.extend(missing.cloned());
            let extra = dict.metadata().keys().filter(|name| is_meant(name) && !state.values.contains_key(*name));
            load.mismatch.unexpected.extend(extra.cloned());
            load.strict()?.verify()?;

            drop(state);
            Load::new(dict, &self.walk(Pass::Restore(dict))?.tensors, |_| false).write().map(drop)
        })
    }

    /// The first model is `model`, the second `model2`, and so on.
    fn add(mut self, kind: &str, visit: impl FnMut(&mut State<'_>) -> Result<()> + 'a) -> Self {
        let earlier = self.parts.iter().filter(|(name, _)| name.starts_with(kind)).count();
        let name = if earlier == 0 || kind == USER { kind.to_owned() } else { format!("{kind}{}", earlier + 1) };
        self.parts.push((name, Box::new(visit)));
        self
    }

    fn walk<'d>(&mut self, pass: Pass<'d>) -> Result<State<'d>> {
        let mut state = State::new(pass);
        self.parts.iter_mut().try_for_each(|(name, visit)| state.within(name, |state| visit(state)))?;
        let mut seen = FxHashSet::default();
        let repeated = state.tensors.iter().map(|(name, _)| name).find(|name| !seen.insert(*name));
        let repeated = repeated.or(state.repeated.as_ref()).map_or("", String::as_str);
        ensure!(repeated.is_empty(), "two things are called {repeated:?}");
        Ok(state)
    }
}

fn check_format(dict: &StateDict) -> Result<()> {
    let Some(format) = dict.metadata().get(FORMAT_KEY) else {
        return Err(dict.fault("it is not a checkpoint: a model's weights alone are loaded with load_state_dict"));
    };
    match format.parse() {
        Ok(1..=FORMAT) => Ok(()),
        Ok(newer @ 1..) => Err(dict.fault(format_args!(
            "it is a checkpoint of format {newer}, from a newer Rushlight: version {} reads formats up to {FORMAT}",
            env!("CARGO_PKG_VERSION")
        ))),
        _ => Err(dict.fault(format_args!("it is a checkpoint of the unknown format {format:?}"))),
    }
}

impl fmt::Debug for Checkpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&Vec::from_iter(self.parts.iter().map(|(name, _)| name))).finish()
    }
}
