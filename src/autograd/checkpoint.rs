//! Activation checkpointing.
//!
//! The function is recorded as usual, so gradients reach whatever it uses. But each tensor that its ops save is replaced
//! by a ticket, and the first ticket that backward redeems runs the function again to get them all.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::mode::{autocast_dtype, casting, enable_grad, is_grad_enabled, is_preserving};
use super::saved::Saved;
use crate::dtype::DType;
use crate::error::{Result, invalid};
use crate::executor::{forced, forcing};
use crate::generator::{Draw, record_draws, replay_draws};
use crate::local::{Edit, List};
use crate::site::{OnExit, Site, in_op};
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, Written, record_writes, replay_writes};

type Body = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;

struct Segment {
    body: Box<Body>,
    site: Site,
    /// Each input without its history, what watches it, and whether it needed a gradient.
    inputs: Vec<(Tensor, Saved, bool)>,
    autocast: Option<DType>,
    /// The variants that were forced, which can decide what an op saves.
    forced: u32,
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
    Again(Vec<Option<Tensor>>),
}

thread_local! {
    static RUNS: List<Run> = const { List::new() };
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
pub fn checkpoint(
    function: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    inputs: impl Tensors,
) -> Result<Tensor> {
    let inputs = inputs.tensors()?;
    if !is_grad_enabled() || is_preserving() {
        return function(&inputs);
    }
    let segment = Arc::new(Segment {
        body: Box::new(function),
        site: in_op("checkpoint", Location::caller(), Site::current),
        inputs: inputs.iter().map(|input| (input.detach(), Saved::constant(input), input.requires_grad())).collect(),
        autocast: autocast_dtype(),
        forced: forced(),
        draws: Mutex::default(),
        writes: Mutex::default(),
        issued: AtomicUsize::new(0),
        recomputed: Mutex::default(),
    });
    let first_run = || during(Run::First(segment.clone()), || (segment.body)(&inputs)).0;
    let ((result, draws), writes) = record_writes(|| record_draws(first_run));
    (*segment.draws.lock(), *segment.writes.lock()) = (draws, writes);
    result
}

/// Runs `body`, and returns what it saved if this is a second run.
fn during<T>(run: Run, body: impl FnOnce() -> T) -> (T, Vec<Option<Tensor>>) {
    RUNS.edit(|runs| runs.push(run));
    let _restore = OnExit(|| drop(RUNS.edit(Vec::pop)));
    let result = body();
    (
        result,
        RUNS.edit(
            |runs| {
                if let Some(Run::Again(saved)) = runs.last_mut() { std::mem::take(saved) } else { Vec::new() }
            },
        ),
    )
}

/// Sees each tensor that is saved, and returns a ticket if that should be kept instead.
pub(super) fn intercept(tensor: &Tensor) -> Option<Ticket> {
    RUNS.edit(|runs| match runs.last_mut()? {
        Run::First(segment) => Some(Ticket { index: segment.issued.fetch_add(1, Relaxed), segment: segment.clone() }),
        Run::Again(saved) => {
            saved.push(Some(tensor.snapshot()));
            None
        }
    })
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
        let (inputs, draws) = (self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?, self.draws.lock().clone());
        let body = || casting(self.autocast, || enable_grad(|| (self.body)(&inputs).map(drop)));
        let second_run = || forcing(self.forced, || during(Run::Again(Vec::new()), body));
        let writes = self.writes.lock().clone();
        let (outcome, saved) = replay_writes(writes, || replay_draws(&draws, second_run));
        outcome.map(|()| saved)
    }
}
