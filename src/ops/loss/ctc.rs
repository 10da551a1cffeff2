//! Connectionist temporal classification (Graves, Fernández, Gomez and Schmidhuber, 2006).
//!
//! A target's *states* are its labels, with a blank before, between and after them. The likelihood sums over the paths
//! through those, one state a step. Past the end of its input, a path can only rest in its last blank, at no cost. So a batch
//! is one lattice of one size, and turning that round gives the ways from each state to the end.

use smallvec::smallvec;

use super::{LossOptions, Reduction};
use crate::autograd::{is_grad_enabled, no_grad, unrecorded};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::graph::{CheckSet, Lattice, Op, ResultSpec};
use crate::layout::check_shape;
use crate::ops::PadMode;
use crate::tensor::{Tensor, op};

/// The logarithm of a probability of zero. Unlike minus infinity, it leaves gradients finite.
const NEVER: f64 = -1e30;

struct States {
    /// `[batch, states]`: the class of each.
    classes: Tensor,
    /// `[batch, 1]`: the last of each target, and the steps of each input.
    last: Tensor,
    steps: Tensor,
}

impl States {
    fn new(scores: &Tensor, [targets, input_lengths, target_lengths]: [&Tensor; 3], blank: usize) -> Result<States> {
        let ([time, batch, classes], device) = (scores.dims()?, scores.device());
        ensure!(time > 0 && batch > 0, "scores of shape {:?} have no steps", scores.shape());
        ensure!(blank < classes, "the blank {blank} is not one of the {classes} classes");
        for given in [targets, input_lengths, target_lengths] {
            scores.check_same_device(given)?;
            given.check_indices()?;
        }
        let lengths = |what: &str, lengths: &Tensor, most: usize| {
            let shape = lengths.shape();
            ensure!(shape.len() <= 1 && lengths.numel() == batch, "{what} must have shape [{batch}], not {shape:?}");
            let faults = lengths.lt(0)?.logical_or(&lengths.gt(most)?)?;
            lengths
                .to_dtype(DType::I32)?
                .unless_any(&faults, invalid!("{what} must be from 0 to {most}"))?
                .reshape([batch, 1])
        };
        let (longest, starts) = match *targets.shape() {
            [rows, longest] if rows == batch => (longest, (Tensor::iota(device, batch)? * longest)?.unsqueeze(1)?),
            [total] => {
                let counts = target_lengths.to_vec::<usize>()?;
                let sum = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
                ensure!(sum == total, "the target lengths add up to {sum}, and there are {total} targets");
                let counts_here = lengths("target_lengths", target_lengths, total)?;
                (counts.into_iter().max().unwrap_or(0), (counts_here.cumsum(0)? - counts_here)?.to_dtype(DType::I32)?)
            }
            _ => {
                return Err(invalid!(
                    "targets must be [{batch}, labels] or one vector, not shape {:?}",
                    targets.shape()
                ));
            }
        };
        check_shape(&[2 * batch, time, 2 * longest + 1])?;
        let (last, states) =
            ((lengths("target_lengths", target_lengths, longest)? * 2)?, Tensor::iota(device, 2 * longest + 1)?);
        let is_label = states.bitwise_and(1)?.eq(1)?.logical_and(&states.lt(&last)?)?;
        let places = is_label.choose(starts + states.bitwise_right_shift(1), 0)?;
        // One more target keeps a batch of empty ones from indexing nothing.
        let labels =
            targets.reshape([targets.numel()])?.pad([0, 1], PadMode::Constant(0.0))?.take_unchecked(&places)?;
        let classes = is_label.choose(labels, blank)?.checked_below(classes)?;
        Ok(States { classes, last, steps: lengths("input_lengths", input_lengths, time)? })
    }

    fn numbers(&self) -> Result<Tensor> {
        Tensor::iota(self.classes.device(), self.classes.size(1)?)
    }

    /// `[batch, time, 1]`: whether each step is a part of its input.
    fn is_heard(&self, time: usize) -> Result<Tensor> {
        Tensor::iota(self.steps.device(), time)?.lt(&self.steps)?.unsqueeze(2)
    }

    /// `[batch, time, states]`: the log-probability of each state at each step.
    fn emissions(&self, scores: &Tensor) -> Result<Tensor> {
        let (states, last) = (self.numbers()?, self.last.unsqueeze(2)?);
        let classes = self.classes.unsqueeze(1)?.expand((-1, scores.size(0)?, -1))?;
        let heard = scores.transpose(0, 1)?.pick(2, &classes)?.clamp_min(NEVER)?;
        self.is_heard(scores.size(0)?)?
            .choose(states.le(&last)?.choose(heard, NEVER), states.eq(last)?.choose(0.0, NEVER))
    }

    /// The ways to each state, its own emission included, from the first state or else from the last.
    fn ways(&self, emissions: &Tensor, backwards: bool) -> Result<Tensor> {
        let turned = |x: &Tensor| if backwards { x.flip(Vec::from_iter(1..x.ndim())) } else { Ok(x.clone()) };
        let start = self.numbers()?.eq(&self.last * i32::from(backwards))?.choose(0.0, NEVER)?;
        // A path may pass over the blank between two labels that differ.
        let classes = turned(&self.classes)?;
        let skips = classes.ne(classes.roll([2], [1]))?;
        turned(&turned(emissions)?.lattice(turned(&start)?, &skips)?)
    }

    /// `[batch, 1]`
    fn log_likelihood(&self, ways: &Tensor) -> Result<Tensor> {
        let ends = ways.select(1, -1)?;
        let in_label = self.last.gt(0)?.choose(ends.pick(1, &(&self.last - 1)?.clamp_min(0)?), NEVER)?;
        ends.pick(1, &self.last)?.logaddexp(&in_label)
    }

    /// As in PyTorch, this is the gradient for the logits that the scores are the log-softmax of. That leaves it unchanged.
    fn gradient(&self, grad: &Tensor, scores: &Tensor, ways: &Tensor, zero_infinity: bool) -> Result<Tensor> {
        let ([time, batch, classes], emissions) = (scores.dims()?, self.emissions(scores)?);
        // The saved ways have no history, which a second derivative needs.
        let ways = if is_grad_enabled() { self.ways(&emissions, false)? } else { ways.clone() };
        let total = self.log_likelihood(&ways)?.unsqueeze(2)?;
        let shares = ((ways + self.ways(&emissions, true))? - &emissions - &total)?.clamp_max(0.0)?.exp()?;
        let shares = emissions.gt(NEVER)?.choose(shares, 0.0)?.t()?.reshape((-1, time))?;
        let rows = (&self.classes + Tensor::iota(scores.device(), batch)?.unsqueeze(1)? * classes)?.reshape((-1, 1))?;
        let by_class = shares.deposit(0, &rows, batch * classes)?.view([batch, classes, time])?;
        let slopes = ((scores.transpose(0, 1)?.exp()? - by_class.t())? * grad.reshape([batch, 1, 1]))?;
        let slopes = total.lt(NEVER / 2.0)?.choose(if zero_infinity { 0.0 } else { f64::NAN }, slopes)?;
        self.is_heard(time)?.choose(slopes, 0.0)?.transpose(0, 1)
    }
}

impl Tensor {
    /// The CTC loss of the log-probabilities `[time, batch, classes]`: the mean over the batch of each negative
    /// log-likelihood, divided by the length of its target. Class 0 is the blank.
    ///
    /// The targets are `[batch, labels]`, with anything past each length. They may also be joined in one vector, which waits for
    /// the device. A label or a length out of range is reported by the next read.
    #[track_caller]
    pub fn ctc_loss(&self, targets: &Tensor, input_lengths: &Tensor, target_lengths: &Tensor) -> Result<Tensor> {
        op("ctc_loss", || self.ctc_loss_with(targets, input_lengths, target_lengths, Reduction::Mean))
    }

    /// [`ctc_loss`](Tensor::ctc_loss), with options.
    #[track_caller]
    pub fn ctc_loss_with(
        &self,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
        options: impl Into<LossOptions>,
    ) -> Result<Tensor> {
        op("ctc_loss", || {
            let options = options.into().only(&["blank", "zero_infinity"])?;
            self.check_float()?;
            ensure!(
                matches!(self.ndim(), 2 | 3),
                "scores must be [time, batch, classes] or [time, classes], not {:?}",
                self.shape()
            );
            let is_alone = self.ndim() == 2;
            let scores = if is_alone { self.unsqueeze(1)? } else { self.clone() }.to_dtype(DType::F32)?;
            let targets = if is_alone && targets.ndim() == 1 { targets.unsqueeze(0)? } else { targets.clone() };
            let states = States::new(&scores, [&targets, input_lengths, target_lengths], options.blank.unwrap_or(0))?;
            let (ways, zero_infinity) =
                (no_grad(|| states.ways(&states.emissions(&scores)?, false))?, options.zero_infinity == Some(true));
            let mut losses = unrecorded(|| {
                let losses = states.log_likelihood(&ways)?.neg()?.squeeze(1)?;
                losses.gt(-NEVER / 2.0)?.choose(if zero_infinity { 0.0 } else { f64::INFINITY }, &losses)
            })?;
            let saves = [&scores, &ways, &states.classes, &states.last, &states.steps];
            losses.gradient_for(&scores, saves, move |grad, [scores, ways, classes, last, steps]| {
                let states = States { classes: classes.clone(), last: last.clone(), steps: steps.clone() };
                states.gradient(grad, scores, ways, zero_infinity)
            });
            if options.reduction == Reduction::Mean {
                losses = (losses / (states.last.squeeze(1)? / 2)?.clamp_min(1))?;
            }
            let losses = if is_alone { losses.into_shape(&[])? } else { losses };
            options.reduction.apply(losses)?.to_dtype(self.widened_dtype())
        })
    }

    /// See [`Lattice`]. For a gradient it is composed of elementwise ops, a step at a time.
    fn lattice(&self, mut start: Tensor, skips: &Tensor) -> Result<Tensor> {
        let mut pieces = Vec::new();
        for emissions in self.split(if self.is_tracked() { 1 } else { Lattice::longest(self.size(2)?) }, 1)? {
            let ways = if self.is_tracked() {
                let behind =
                    |count: isize| start.pad([count, 0], PadMode::Constant(NEVER))?.narrow(1, 0, start.size(1)?);
                (start.logaddexp(&behind(1)?)?.logaddexp(&skips.choose(behind(2), NEVER)?)?.unsqueeze(1)? + emissions)?
            } else {
                let (device, result) =
                    (self.device(), [ResultSpec { number: 0, shape: emissions.shape().into(), dtype: DType::F32 }]);
                let operands = smallvec![emissions.operand(), start.operand(), skips.operand()];
                let call = device.record_call(Op::Lattice(Lattice), operands, &result)?;
                Tensor::from_value(device, call.result(&result[0], CheckSet::default()), emissions.shape())
            };
            start = ways.select(1, -1)?;
            pieces.push(ways);
        }
        if let [whole] = &pieces[..] { Ok(whole.clone()) } else { Tensor::cat(pieces, 1) }
    }
}
