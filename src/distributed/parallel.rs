//! Keeps the ranks' copies of one model equal.

use super::group::describe;
use super::{Collectives, ProcessGroup, ReduceOp};
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::nn::Module;
use crate::tensor::{Tensor, is_warming_up, op};

/// Averages a model's gradients over the ranks, so that each rank's optimizer takes the same step.
///
/// It holds the model's tensors, and the model is used as before. See [the module](super).
#[derive(Debug)]
pub struct DataParallel {
    group: ProcessGroup,
    parameters: Vec<Tensor>,
    /// Each with its version when the ranks last had the same.
    buffers: Vec<(Tensor, u64)>,
}

impl DataParallel {
    /// Gives every rank the parameters and buffers of rank 0. Models that differ are an error that names the tensor.
    #[track_caller]
    pub fn new(model: &(impl Module + ?Sized), group: &ProcessGroup) -> Result<DataParallel> {
        op("DataParallel", || {
            let (parameters, buffers) = (model.named_parameters(), model.named_buffers());
            let line = |(name, tensor): &(String, Tensor)| {
                format!(
                    "{name:?} as {}{}\n",
                    describe(tensor),
                    if tensor.requires_grad() { "" } else { " without a gradient" }
                )
            };
            let listing: String = parameters.iter().chain(&buffers).map(line).collect();
            group.together("DataParallel::new", listing.as_bytes(), |_, listings| compare(&listings))?;
            parameters.iter().for_each(|(_, parameter)| parameter.device().generator().set_rank(group.rank()));
            let parameters = parameters.into_iter().map(|(_, tensor)| tensor).collect();
            let buffers = buffers.into_iter().map(|(_, tensor)| (tensor, 0)).collect();
            let mut parallel = DataParallel { group: group.clone(), parameters, buffers };
            parallel.broadcast().map(|()| parallel)
        })
    }

    /// Gives every rank the parameters and buffers of rank 0 again.
    ///
    /// Ranks on the same kind of GPU stay equal bit for bit. Different GPUs may round the optimizer's step differently,
    /// so call this now and then on those.
    #[track_caller]
    pub fn broadcast(&mut self) -> Result<()> {
        op("DataParallel::broadcast", || {
            let all: Vec<Tensor> =
                self.parameters.iter().chain(self.buffers.iter().map(|(buffer, _)| buffer)).cloned().collect();
            self.group.together("DataParallel::broadcast", &[], |library, _| no_grad(|| library.broadcast(&all, 0)))?;
            if !is_warming_up() {
                self.note_versions();
            }
            Ok(())
        })
    }

    /// Replaces each gradient by its mean over the ranks. Call it just before the optimizer's step, and before clipping
    /// or unscaling: with accumulated gradients, that is after the last backward pass.
    ///
    /// A gradient that only some ranks have counts as zeros on the others, and one that none has stays absent. Buffers
    /// that have changed, such as a batch norm's statistics, are taken from rank 0.
    #[track_caller]
    pub fn average_gradients(&mut self) -> Result<()> {
        op("average_gradients", || self.average_gradients_with(1.0))
    }

    /// [`average_gradients`](DataParallel::average_gradients), in which this rank counts by `weight`.
    ///
    /// With the number of its samples, uneven batches give exactly the gradient of a mean loss over all of them.
    #[track_caller]
    pub fn average_gradients_with(&mut self, weight: f64) -> Result<()> {
        op("average_gradients", || {
            ensure!(
                weight.is_finite() && weight >= 0.0,
                "the weight must be finite and not negative, and it is {weight}"
            );
            let used = self.parameters.iter().map(|parameter| weight > 0.0 && parameter.grad().is_some());
            let changed = self.buffers.iter().map(|(buffer, version)| buffer.version() != *version);
            let note: Vec<u8> = weight.to_le_bytes().into_iter().chain(used.chain(changed).map(u8::from)).collect();
            let call = format!("average_gradients of {} tensors", self.parameters.len() + self.buffers.len());
            self.group.together(&call, &note, |library, notes| no_grad(|| self.average(library, &notes, weight)))?;
            self.note_versions();
            Ok(())
        })
    }

    fn average(&self, library: &mut dyn Collectives, notes: &[&[u8]], weight: f64) -> Result<()> {
        let notes: Vec<_> = notes.iter().filter_map(|note| note.split_first_chunk::<8>()).collect();
        let total: f64 = notes.iter().map(|(weight, _)| f64::from_le_bytes(**weight)).sum();
        let on_any = |place: usize| notes.iter().any(|(_, flags)| flags.get(place) == Some(&1));

        let (mut wide, mut narrow) = (Vec::new(), Vec::new());
        for (place, parameter) in self.parameters.iter().enumerate() {
            if weight == 0.0 || parameter.grad().is_none() {
                parameter.set_grad(on_any(place).then(|| parameter.zeros_like()).transpose()?.as_ref())?;
            }
            let Some(grad) = parameter.grad() else { continue };
            wide.push(grad.to_dtype(DType::F32)?);
            narrow.extend((grad.dtype() != DType::F32).then_some((grad, wide.len() - 1)));
        }
        library.all_reduce(&wide, ReduceOp::Sum, (weight / total) as f32)?;
        narrow.into_iter().try_for_each(|(grad, place)| grad.copy_(&wide[place]).map(drop))?;

        let changed = self.buffers.iter().zip(self.parameters.len()..).filter(|(_, place)| on_any(*place));
        library.broadcast(&Vec::from_iter(changed.map(|((buffer, _), _)| buffer.clone())), 0)
    }

    fn note_versions(&mut self) {
        self.buffers.iter_mut().for_each(|(buffer, version)| *version = buffer.version());
    }
}

fn compare(listings: &[&[u8]]) -> Result<()> {
    let Some(rank) = listings.iter().position(|listing| *listing != listings[0]) else { return Ok(()) };
    let [first, other] = [listings[0], listings[rank]].map(String::from_utf8_lossy);
    let place = first.lines().zip(other.lines()).take_while(|(a, b)| a == b).count();
    let [first, other] = [&first, &other].map(|listing| listing.lines().nth(place).unwrap_or("nothing more"));
    Err(invalid!("the ranks' models differ: where rank 0 has {first}, rank {rank} has {other}"))
}
