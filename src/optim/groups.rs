//! Parameter groups, and the state that an optimizer keeps for each parameter.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::count::Step;
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::io::State;
use crate::tensor::args::Tensors;
use crate::tensor::{Shadowed, Tensor, Transaction, all_or_nothing};

/// Parameters that share a learning rate and a weight decay.
#[derive(Clone, Debug)]
pub struct ParamGroup {
    parameters: Vec<Tensor>,
    lr: Shadowed<f64>,
    weight_decay: Option<f64>,
}

impl ParamGroup {
    /// A group with the optimizer's own weight decay.
    pub fn new(parameters: impl Tensors, lr: f64) -> Result<ParamGroup> {
        Ok(ParamGroup { parameters: parameters.tensors()?, lr: Shadowed::new(lr), weight_decay: None })
    }

    /// Gives this group another weight decay than the optimizer's.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> ParamGroup {
        ParamGroup { weight_decay: Some(weight_decay), ..self }
    }

    /// Its parameters.
    pub fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    /// Its parameters, to put another in the place of one.
    pub fn parameters_mut(&mut self) -> &mut [Tensor] {
        &mut self.parameters
    }

    /// Its learning rate.
    pub fn lr(&self) -> f64 {
        *self.lr.get()
    }

    /// Changes its learning rate. Nothing is compiled again.
    pub fn set_lr(&mut self, lr: f64) {
        *self.lr.get_mut() = lr;
    }

    /// Its weight decay, if it has one of its own.
    pub fn own_weight_decay(&self) -> Option<f64> {
        self.weight_decay
    }
}

/// Groups, with a state `S` for each parameter.
#[derive(Debug)]
pub(super) struct Groups<S> {
    pub groups: Vec<ParamGroup>,
    weight_decay: f64,
    /// By the parameter's identity. The handle keeps that from being reused.
    states: Shadowed<FxHashMap<usize, (Tensor, S)>>,
}

/// One parameter's update.
pub(super) struct Update<'a, S> {
    pub parameter: &'a Tensor,
    /// The gradient, as `f32`.
    pub grad: Tensor,
    pub state: &'a mut S,
    pub lr: f64,
    pub weight_decay: f64,
    pub step: &'a Step<'a>,
}

impl<S: Clone> Groups<S> {
    /// States are made now where they will be needed, so that the first step runs the same kernels as the rest.
    pub fn new(groups: Vec<ParamGroup>, weight_decay: f64, start: impl Fn(&Tensor) -> Result<S>) -> Result<Groups<S>> {
        let (mut seen, mut states) = (FxHashSet::default(), FxHashMap::default());
        for group in &groups {
            check_range("the learning rate", group.lr(), 0.0..f64::INFINITY)?;
            check_range("weight_decay", group.weight_decay.unwrap_or(weight_decay), 0.0..f64::INFINITY)?;
            for parameter in &group.parameters {
                parameter.check_float()?;
                ensure!(parameter.is_leaf(), "{parameter:?} is the result of an op, and only leaves can be optimized");
                ensure!(seen.insert(parameter.identity()), "{parameter:?} is listed twice, and would be updated twice");
                if parameter.requires_grad() {
                    states.insert(parameter.identity(), (parameter.clone(), start(parameter)?));
                }
            }
        }
        ensure!(!seen.is_empty(), "there are no parameters to optimize");
        Ok(Groups { groups, weight_decay, states: Shadowed::new(states) })
    }

    /// Runs `update`, unrecorded, for each parameter that has a gradient.
    pub fn step(
        &mut self,
        start: impl Fn(&Tensor) -> Result<S>,
        update: impl Fn(Update<'_, S>) -> Result<()>,
    ) -> Result<()> {
        self.groups.iter().try_for_each(|group| check_range("the learning rate", group.lr(), 0.0..f64::INFINITY))?;
        let states = self.states.get_mut();
        for parameter in self.groups.iter().flat_map(|group| &group.parameters) {
            if let (Some(_), Entry::Vacant(entry)) = (parameter.grad(), states.entry(parameter.identity())) {
                entry.insert((parameter.clone(), no_grad(|| start(parameter))?));
            }
        }
        for_each_device(&self.groups, |device, transaction| {
            let step = &Step::new(transaction);
            for group in &self.groups {
                let (lr, weight_decay) = (group.lr(), group.weight_decay.unwrap_or(self.weight_decay));
                for parameter in group.parameters.iter().filter(|parameter| parameter.device() == device) {
                    let Some((grad, (_, state))) = parameter.grad().zip(states.get_mut(&parameter.identity())) else {
                        continue;
                    };
                    update(Update { parameter, grad: grad.to_dtype(DType::F32)?, state, lr, weight_decay, step })?;
                }
            }
            Ok(())
        })
    }

    /// Puts `new` in the place of `old`, with what `carried` makes of its state.
    pub fn replace(&mut self, old: &Tensor, new: &Tensor, carried: impl FnOnce(&S) -> Result<S>) -> Result<()> {
        new.check_float()?;
        ensure!(new.is_leaf(), "{new:?} is the result of an op, and only leaves can be optimized");
        let mut places = self.groups.iter_mut().flat_map(|group| &mut group.parameters);
        let place = places.find(|own| own.identity() == old.identity());
        let place = place.ok_or_else(|| invalid!("{old:?} is not one of the optimizer's parameters"))?;
        let states = self.states.get_mut();
        let state = states.get(&old.identity()).map(|(_, state)| carried(state)).transpose()?;
        states.remove(&old.identity());
        states.extend(state.map(|state| (new.identity(), (new.clone(), state))));
        *place = new.clone();
        Ok(())
    }

    /// Visits the state of each parameter that has one, under its number among all of the groups' parameters.
    pub fn visit(
        &mut self,
        state: &mut State<'_>,
        start: impl Fn(&Tensor) -> Result<S>,
        visit: impl Fn(&mut S, &mut State<'_>) -> Result<()>,
    ) -> Result<()> {
        let states = self.states.get_mut();
        for (number, parameter) in self.groups.iter().flat_map(|group| &group.parameters).enumerate() {
            let (name, id) = (format!("state.{number}"), parameter.identity());
            // A frozen parameter has none, and the saved run may have frozen others.
            let mut started = states.contains_key(&id);
            started = state.saved(format_args!("{name}.started"), &started)?.unwrap_or(started);
            if started {
                let (_, own) = match states.entry(id) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert((parameter.clone(), start(parameter)?)),
                };
                state.within(name, |state| visit(own, state))?;
            } else if state.is_restoring() {
                states.remove(&id);
            }
        }
        Ok(())
    }
}

impl<S> Update<'_, S> {
    /// The gradient with that of the L2 penalty added.
    pub fn penalized(&self) -> Result<Tensor> {
        if self.weight_decay == 0.0 { Ok(self.grad.clone()) } else { &self.grad + self.parameter * self.weight_decay }
    }
}

/// Runs `body`, unrecorded, in a transaction for each device that the parameters are on.
fn for_each_device(
    groups: &[ParamGroup],
    mut body: impl FnMut(&Device, &Arc<Transaction>) -> Result<()>,
) -> Result<()> {
    let mut devices: Vec<&Device> = Vec::new();
    for device in groups.iter().flat_map(|group| &group.parameters).map(Tensor::device) {
        if !devices.contains(&device) {
            devices.push(device);
            no_grad(|| all_or_nothing(device, gradients(groups), |transaction| body(device, transaction)))?;
        }
    }
    Ok(())
}

pub(super) fn gradients(groups: &[ParamGroup]) -> impl Iterator<Item = Tensor> {
    groups.iter().flat_map(|group| &group.parameters).filter_map(Tensor::grad)
}

/// Runs the step of an [`Optimizer`](super::Optimizer) of your own, unrecorded, as the built-in ones run theirs.
///
/// If a gradient in `groups` comes from a bad index, memory runs out or the closure fails, none of its in-place writes
/// takes effect. Without this, each write stands alone: a parameter is spared a faulty value while others may be
/// updated, and state of your own becomes unreadable.
#[track_caller]
pub fn guarded_step(groups: &[ParamGroup], step: impl FnOnce() -> Result<()>) -> Result<()> {
    match gradients(groups).next() {
        Some(first) => no_grad(|| all_or_nothing(first.device(), gradients(groups), |_| step())),
        None => no_grad(step),
    }
}

/// Zeros in a parameter's shape. They are `f32` for any parameter, since small updates vanish in half precision.
pub(super) fn zero_state(parameter: &Tensor) -> Result<Tensor> {
    Tensor::zeros(parameter.shape(), parameter.device()).inspect(|zeros| zeros.storage().mark_as_state())
}

pub(super) fn check_range(what: &str, value: f64, range: std::ops::Range<f64>) -> Result<()> {
    ensure!(range.contains(&value), "{what} must be in {range:?}, not {value}");
    Ok(())
}
