//! Shuffles and batches a dataset, one batch ahead, on a thread. A browser has no threads, and makes each when it is wanted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::shuffle::shuffle;
use super::{Dataset, Sample};
use crate::distributed::ProcessGroup;
use crate::error::{Error, Result, ensure};
use crate::executor::Device;
use crate::io::State;
use crate::platform::CAN_BLOCK;
use crate::tensor::op;

type Batch<D> = <<D as Dataset>::Item as Sample>::Batch;

/// Gives a dataset's batches. Each `for batch in &mut loader` is one epoch.
#[derive(Debug)]
pub struct DataLoader<D> {
    dataset: Arc<D>,
    device: Device,
    batch_size: usize,
    seed: Option<u64>,
    drop_last: bool,
    group: Option<ProcessGroup>,
    /// The next epoch, and how many of its samples it leaves out.
    epoch: u64,
    skip: usize,
    /// The progress of the last epoch that was started.
    running: Option<Arc<Progress>>,
}

#[derive(Debug)]
struct Progress {
    /// The samples of the batches that have been taken, and of all of them.
    taken: AtomicUsize,
    end: usize,
    /// That of all ranks together.
    batch_size: usize,
}

/// The batches of one epoch. After a sample's error it goes on with the next batch.
pub struct Batches<B> {
    /// Declared before the worker, so that the worker finds its channel closed and ends.
    source: Box<dyn Iterator<Item = Result<B>> + Send>,
    worker: Worker,
    left: usize,
    /// How many samples of its own each batch has, from the last batch on.
    samples: Vec<usize>,
    progress: Arc<Progress>,
}

/// A thread that is waited for when this is dropped.
#[derive(Debug)]
struct Worker(Option<std::io::Result<JoinHandle<()>>>);

impl<D: Dataset> DataLoader<D> {
    /// A loader that gives the samples in order. The last batch may be smaller.
    #[track_caller]
    pub fn new(dataset: D, batch_size: usize, device: &Device) -> Result<DataLoader<D>> {
        op("DataLoader", || {
            ensure!(batch_size > 0, "the batch size must be at least 1");
            Ok(DataLoader {
                dataset: Arc::new(dataset),
                device: device.clone(),
                batch_size,
                seed: None,
                drop_last: false,
                group: None,
                epoch: 0,
                skip: 0,
                running: None,
            })
        })
    }

    /// Gives each epoch another order, which depends only on `seed` and the epoch's number.
    #[must_use]
    pub fn shuffle(self, seed: u64) -> Self {
        DataLoader { seed: Some(seed), ..self }
    }

    /// Leaves out a last batch that isn't full.
    #[must_use]
    pub fn drop_last(self, drop_last: bool) -> Self {
        DataLoader { drop_last, ..self }
    }

    /// Gives this rank its part of each batch. The batch size is one rank's, and all ranks need the same seed.
    ///
    /// Every rank gets the same number of batches. The last is shared out evenly, and a rank for which it has no
    /// sample repeats another rank's: see [`Batches::samples`].
    #[must_use]
    pub fn shard(self, group: &ProcessGroup) -> Self {
        DataLoader { group: Some(group.clone()), ..self }
    }

    /// The size of all ranks' batches together.
    fn joined_size(&self) -> usize {
        self.batch_size.saturating_mul(self.group.as_ref().map_or(1, ProcessGroup::size))
    }

    /// The dataset.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        let (samples, size) = (self.dataset.len(), self.joined_size());
        if self.drop_last { samples / size } else { samples.div_ceil(size) }
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Sets the number of the next epoch, which counts from 0.
    pub fn set_epoch(&mut self, epoch: u64) {
        (self.epoch, self.skip, self.running) = (epoch, 0, None);
    }

    /// The number of the epoch that is under way, or else of the next. So `while loader.epochs_done() < 10` runs what is
    /// left of ten epochs, after a [`Checkpoint`](crate::io::Checkpoint) has been loaded too.
    pub fn epochs_done(&self) -> u64 {
        self.place().0
    }

    /// The epoch of the next batch, and the samples before that batch.
    fn place(&self) -> (u64, usize) {
        match self.running.as_ref().map(|progress| (progress.taken.load(Relaxed), progress.end)) {
            Some((taken, end)) if taken < end => (self.epoch.wrapping_sub(1), taken),
            _ => (self.epoch, self.skip),
        }
    }

    pub(crate) fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        let ((epoch, taken), samples) = (self.place(), self.dataset.len());
        let epoch = state.saved("epoch", &epoch)?.unwrap_or(epoch);
        let taken = state.saved("taken", &taken)?.unwrap_or(taken);
        let saved_samples = state.saved("samples", &samples)?.unwrap_or(samples);
        let shuffles = state.saved("shuffle", &self.seed.is_some())?.unwrap_or_default();
        let seed = state.saved("seed", &self.seed.unwrap_or(0))?.filter(|_| shuffles);
        if taken > 0 && (saved_samples != samples || taken > samples) {
            return Err(state.fault(format_args!(
                "its loader stopped after {taken} of {saved_samples} samples, and this dataset has {samples}"
            )));
        }
        if state.is_restoring() {
            (self.epoch, self.skip, self.running, self.seed) = (epoch, taken, None, seed);
        }
        Ok(())
    }

    /// Starts the next epoch.
    pub fn epoch(&mut self) -> Batches<Batch<D>> {
        let mut order: Vec<usize> = (0..self.dataset.len()).collect();
        if let Some(seed) = self.seed {
            shuffle(&mut order, seed, self.epoch);
        }
        self.epoch = self.epoch.wrapping_add(1);

        let (dataset, device, batch_size) = (self.dataset.clone(), self.device.clone(), self.joined_size());
        let skip = std::mem::take(&mut self.skip).min(order.len());
        order.truncate(order.len() - if self.drop_last { (order.len() - skip) % batch_size } else { 0 });
        let left = (order.len() - skip).div_ceil(batch_size);
        let progress =
            self.running.insert(Arc::new(Progress { taken: skip.into(), end: order.len(), batch_size })).clone();
        let (group, mut samples) = (self.group.clone(), vec![0]);
        let own = move |joined: &[usize]| group.as_ref().map_or(joined, |group| group.share(joined)).to_vec();
        samples.splice(..0, order[skip..].chunks(batch_size).rev().map(|joined| own(joined).len()));
        let mut batches = (skip..order.len()).step_by(batch_size).map(move |start| {
            let indices = own(&order[start..][..batch_size.min(order.len() - start)]);
            dataset.batch(if indices.is_empty() { &order[start..=start] } else { &indices }, &device)
        });
        if !CAN_BLOCK {
            return Batches { source: Box::new(batches), worker: Worker(None), left, samples, progress };
        }
        // With no room in the channel, the worker holds one finished batch until it is asked for.
        let (sender, receiver) = mpsc::sync_channel(0);
        let work = move || drop(batches.try_for_each(|batch| sender.send(batch)));
        let worker = Worker(Some(thread::Builder::new().name("rushlight-loader".into()).spawn(work)));
        Batches { source: Box::new(receiver.into_iter()), worker, left, samples, progress }
    }
}

impl<B> Batches<B> {
    /// The samples in the batch that was taken last, or 0 if that only repeats another rank's sample. It is the weight
    /// for [`average_gradients_with`](crate::distributed::DataParallel::average_gradients_with).
    pub fn samples(&self) -> usize {
        self.samples[self.left]
    }
}

impl<B> std::fmt::Debug for Batches<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batches({} left)", self.left)
    }
}

impl<D: Dataset> IntoIterator for &mut DataLoader<D> {
    type Item = Result<Batch<D>>;
    type IntoIter = Batches<Batch<D>>;

    fn into_iter(self) -> Self::IntoIter {
        self.epoch()
    }
}

impl<B> Iterator for Batches<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        self.left = self.left.checked_sub(1)?;
        let Progress { taken, batch_size, .. } = &*self.progress;
        taken.store(taken.load(Relaxed).saturating_add(*batch_size), Relaxed);
        Some(self.source.next().unwrap_or_else(|| {
            self.left = 0;
            Err(Error::other(format!("the data loader's thread stopped: {}", self.worker.finish().unwrap_or_default())))
        }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left.min(1), Some(self.left))
    }
}

impl Worker {
    /// Waits for the thread, and tells what went wrong with it.
    fn finish(&mut self) -> Option<String> {
        let panic = match self.0.take()? {
            Ok(handle) => handle.join().err()?,
            Err(error) => return Some(error.to_string()),
        };
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Some(format!("the dataset panicked: {}", message.unwrap_or("without a message")))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.finish();
    }
}
