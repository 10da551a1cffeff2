//! Activation checkpointing.
//!
//! The function is recorded as usual, so gradients reach whatever it uses. But each tensor that its ops save is replaced
//! by a ticket, and the first ticket that backward redeems runs the function again to get them all.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::mode::{is_grad_enabled, is_preserving};
use super::saved::Saved;
use crate::dtype::DType;
use crate::error::{Result, invalid};
use crate::generator::{Draw, record_draws, replay_draws};
use crate::modes::{self, Scope, ScopeKind, Settings};
use crate::site::{Site, in_op};
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, Written, record_writes, replay_writes};

type Body = dyn Fn(&[Tensor]) -> Result<()> + Send + Sync;

struct Segment {
    body: Box<Body>,
    site: Site,
    /// Each input without its history, what watches it, and whether it needed a gradient.
    inputs: Vec<(Tensor, Saved, bool)>,
    /// Those of the first run, which decide what its ops save.
    settings: Settings,
    draws: Mutex<Vec<Draw>>,
    writes: Mutex<Vec<Written>>,
    issued: AtomicUsize,
    /// What the last run saved, until each is redeemed.
    recomputed: Mutex<Vec<Option<Tensor>>>,
}

/// A claim on one tensor that a segment saves.
#[derive(Clone)]
pub(super) struct Ticket {
    segment: Arc<Segment>,
    index: usize,
}

enum Run {
    First(Arc<Segment>),
    /// With what it has saved so far.
    Again(Arc<Mutex<Vec<Option<Tensor>>>>),
}

impl Scope for Run {
    const KIND: ScopeKind = ScopeKind::CheckpointRun;
}

/// Runs `function` on `inputs` without keeping what its ops save, and runs it again when backward needs that.
///
/// The second run gets the same random numbers and the same `autocast` setting, and must do the same ops. It sees
/// the tensors that the first run changed, such as running statistics, as that run did, and changes none again. Gradients
/// reach the parameters that `function` captures too. For a layer, [`Checkpointed`](crate::nn::Checkpointed) is simpler.
/// Under [`preserve_saved`](crate::preserve_saved) everything is kept, since a second run could see changed parameters.
///
/// ```
/// # use rushlight::{prelude::*, checkpoint};
/// # let device = Device::new()?;
/// let x = Tensor::rand([1000], &device)?.requires_grad_(true)?;
/// let y = checkpoint(|inputs| inputs[0].exp()?.dropout(0.5)?.sin(), &x)?;
/// y.sum(..)?.backward()?;
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn checkpoint<T>(
    function: impl Fn(&[Tensor]) -> Result<T> + Send + Sync + 'static,
    inputs: impl Tensors,
) -> Result<T> {
    let inputs = inputs.tensors()?;
    if !is_grad_enabled() || is_preserving() {
        return function(&inputs);
    }
    let function = Arc::new(function);
    let again = function.clone();
    let segment = Arc::new(Segment {
        body: Box::new(move |inputs| again(inputs).map(drop)),
        site: in_op("checkpoint", Location::caller(), Site::current),
        inputs: inputs.iter().map(|input| (input.detach(), Saved::constant(input), input.requires_grad())).collect(),
        settings: Settings::capture(),
        draws: Mutex::default(),
        writes: Mutex::default(),
        issued: AtomicUsize::new(0),
        recomputed: Mutex::default(),
    });
    let first_run = || modes::within(&Arc::new(Run::First(segment.clone())), || function(&inputs));
    let ((result, draws), writes) = record_writes(|| record_draws(first_run));
    (*segment.draws.lock(), *segment.writes.lock()) = (draws, writes);
    result
}

/// Sees each tensor that is saved, and returns a ticket if that should be kept instead.
pub(super) fn intercept(tensor: &Tensor) -> Option<Ticket> {
    match &*modes::innermost::<Run>()? {
        Run::First(segment) => Some(Ticket { index: segment.issued.fetch_add(1, Relaxed), segment: segment.clone() }),
        Run::Again(saved) => {
            saved.lock().push(Some(tensor.snapshot()));
            None
        }
    }
}

impl Ticket {
    pub fn check_inputs(&self) -> Result<()> {
        self.segment.inputs.iter().try_for_each(|(_, saved, _)| saved.check(&self.segment.site))
    }

    pub fn redeem(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let segment = &self.segment;
        let take = || segment.recomputed.lock().get_mut(self.index)?.take();
        if let Some(tensor) = take() {
            return Ok(tensor);
        }
        let saved = segment.run_again()?;
        let same_count = saved.len() == segment.issued.load(Relaxed);
        *segment.recomputed.lock() = saved;
        take()
            .filter(|tensor| same_count && tensor.dtype() == dtype && tensor.shape() == shape)
            .ok_or_else(|| invalid!("the function given to {} did other ops when it was run again", segment.site))
    }
}

impl Segment {
    fn run_again(&self) -> Result<Vec<Option<Tensor>>> {
        let input = |(tensor, _, tracked): &(Tensor, Saved, bool)| tensor.detach().requires_grad_(*tracked);
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let (draws, writes, saved) = (self.draws.lock().clone(), self.writes.lock().clone(), Arc::default());
        let run = Arc::new(Run::Again(Arc::clone(&saved)));
        let second_run = || self.settings.restore(|| modes::within(&run, || (self.body)(&inputs)));
        replay_writes(writes, || replay_draws(draws, second_run))?;
        Ok(std::mem::take(&mut saved.lock()))
    }
}
