//! The processes of a job, and the calls that they make together.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Collectives, Membership};
use crate::autograd::no_grad;
use crate::data::{DataLoader, Dataset, Shard};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::tensor::{Tensor, op};

/// The processes of a job, which [`run`](super::run) gives. `Clone` copies the handle.
///
/// Every rank must make the same collective calls in the same order, and gets an error if another doesn't. They wait
/// for the device, so inside `compile` they run what has gathered. They record no gradient.
#[derive(Clone)]
pub struct ProcessGroup {
    pub(super) membership: Membership,
    /// Nothing in a group of one, or once the job has been left.
    pub(super) library: Arc<Mutex<Option<Box<dyn Collectives>>>>,
}

/// How [`ProcessGroup::all_reduce`] joins the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// Their mean, of floats.
    Mean,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

impl ProcessGroup {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.membership.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.membership.size
    }

    /// This process's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.membership.local_rank
    }

    /// Whether this is rank 0, which should be the one to print and to save.
    pub fn is_main(&self) -> bool {
        self.rank() == 0
    }

    /// Opens this rank's GPU, whose generator gives each rank other numbers. See [`DeviceBuilder::local_rank`](crate::DeviceBuilder::local_rank).
    #[track_caller]
    pub fn device(&self) -> Result<Device> {
        Device::builder()
            .local_rank(self.local_rank())
            .build()
            .inspect(|device| device.generator().set_rank(self.rank()))
    }

    /// This rank's part of `items`. The parts follow one another, and their lengths differ by at most one.
    pub fn share<'a, T>(&self, items: &'a [T]) -> &'a [T] {
        self.shard().of(items)
    }

    fn shard(&self) -> Shard {
        Shard { rank: self.rank(), size: self.size() }
    }

    /// Returns when every rank has called it.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        op("barrier", || self.together("barrier", &[], |_, _| Ok(())).map(drop))
    }

    /// Joins the ranks' tensors element by element, writes the result into each, and returns the tensor.
    #[track_caller]
    pub fn all_reduce(&self, tensor: &Tensor, reduce: ReduceOp) -> Result<Tensor> {
        op("all_reduce", || {
            let call = format!("all_reduce({}, {reduce:?})", describe(tensor));
            let scale =
                if reduce == ReduceOp::Mean { tensor.check_float().map(|()| 1.0 / self.size() as f32)? } else { 1.0 };
            self.overwrite(&call, tensor, tensor.dtype().wide(), |library, own| library.all_reduce(own, reduce, scale))
        })
    }

    /// Writes the tensor of the rank `root` into that of each, and returns the tensor.
    #[track_caller]
    pub fn broadcast(&self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        op("broadcast", || {
            ensure!(root < self.size(), "there is no rank {root} among {}", self.size());
            let call = format!("broadcast({}, {root})", describe(tensor));
            self.overwrite(&call, tensor, tensor.dtype(), |library, own| library.broadcast(own, root))
        })
    }

    /// A copy of each rank's tensor, in order. They must have one shape.
    #[track_caller]
    pub fn all_gather(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        op("all_gather", || {
            let (call, own) = (format!("all_gather({})", describe(tensor)), tensor.cast(tensor.dtype())?);
            Ok(self.together(&call, &[], |library, _| library.all_gather(&own))?.unwrap_or(vec![own]))
        })
    }

    /// Lets `change` work on a copy of `tensor` as `dtype`, and writes that back.
    fn overwrite(
        &self,
        call: &str,
        tensor: &Tensor,
        dtype: DType,
        change: impl FnOnce(&mut dyn Collectives, &[Tensor]) -> Result<()>,
    ) -> Result<Tensor> {
        tensor.check_writable()?;
        let own = [tensor.cast(dtype)?];
        self.together(call, &[], |library, _| change(library, &own))?;
        no_grad(|| tensor.copy_(&own[0]))
    }

    /// Checks that every rank is making `call`, and gives `body` each one's `note`. A group of one does neither.
    pub(super) fn together<T>(
        &self,
        call: &str,
        note: &[u8],
        body: impl FnOnce(&mut dyn Collectives, Vec<&[u8]>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.size() == 1 {
            return Ok(None);
        }
        let mut library = self.library.lock();
        let library = library.as_deref_mut().ok_or_else(|| invalid!("this process has left its job"))?;
        let messages = library.exchange(&[call.as_bytes(), &[0], note].concat());
        let parts =
            messages.iter().map(|message| message.split_at(message.iter().take_while(|&&byte| byte != 0).count()));
        let (calls, notes): (Vec<_>, Vec<_>) =
            parts.map(|(call, rest)| (call, rest.get(1..).unwrap_or_default())).unzip();
        if let Some(rank) = calls.iter().position(|other| *other != calls[0]) {
            let [first, other] = [calls[0], calls[rank]].map(String::from_utf8_lossy);
            return Err(invalid!("the ranks are out of step: rank 0 is at {first}, and rank {rank} at {other}"));
        }
        body(library, notes).map(Some)
    }

    pub(super) fn leave(&self) -> Result<()> {
        self.together("its end", &[], |_, _| Ok(()))?;
        self.library.lock().take().into_iter().for_each(Collectives::finish);
        Ok(())
    }
}

impl<D: Dataset> DataLoader<D> {
    /// Gives this rank its part of each batch. The batch size is one rank's, and all ranks need the same seed.
    ///
    /// Every rank gets the same number of batches. The last is shared out evenly, and a rank for which it has no
    /// sample repeats another rank's: see [`Batches::samples`](crate::data::Batches::samples).
    #[must_use]
    pub fn shard(self, group: &ProcessGroup) -> Self {
        self.with_shard(group.shard())
    }
}

pub(super) fn describe(tensor: &Tensor) -> String {
    format!("{} {:?}", tensor.dtype(), tensor.shape())
}

impl fmt::Debug for ProcessGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProcessGroup(rank {} of {})", self.rank(), self.size())
    }
}
