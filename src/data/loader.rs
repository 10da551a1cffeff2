//! Shuffles and batches a dataset, one batch ahead, on a thread. A browser has no threads, and makes each when it is wanted.

use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::shuffle::shuffle;
use super::{Dataset, Sample, Shard};
use crate::error::{Error, Result, ensure};
use crate::executor::Device;
use crate::generator::{EpochSeed, for_batch, mix};
use crate::io::State;
use crate::modes::Settings;
use crate::platform::CAN_BLOCK;
use crate::tensor::{MadeIn, op};

type Batch<D> = <<D as Dataset>::Item as Sample>::Batch;

/// Gives a dataset's batches. Each `for batch in &mut loader` is one epoch.
///
/// The random numbers that a dataset draws for a sample follow from the generator's seed, the loader's, the epoch and the
/// sample's index. They leave the generator as it was. Its ops run under the [`no_grad`](crate::no_grad),
/// [`autocast`](crate::autocast) and the like that enclose the start of the epoch.
#[derive(Debug)]
pub struct DataLoader<D> {
    dataset: Arc<D>,
    device: Device,
    batch_size: usize,
    seed: Option<u64>,
    drop_last: bool,
    shard: Shard,
    /// The next epoch, and how many of its samples it leaves out.
    epoch: u64,
    skip: usize,
    /// The count that `take` had limited that epoch to when it was saved.
    limit: Option<Limit>,
    /// The progress of the last epoch that was started, until its batches are dropped or have ended.
    running: Weak<Mutex<Progress>>,
    made_in: MadeIn,
}

#[derive(Debug)]
struct Progress {
    /// The samples of the batches that have been taken.
    taken: usize,
    limit: Option<Limit>,
}

/// How many batches [`Batches::take`] allows an epoch, and how many of them are left.
#[derive(Clone, Copy, Debug, Default)]
struct Limit {
    batches: usize,
    left: usize,
}

/// The batches of one epoch. After a sample's error it goes on with the next batch.
pub struct Batches<B> {
    /// Declared before the worker, so that the worker finds its channel closed and ends.
    source: Box<dyn Iterator<Item = Result<B>> + Send>,
    worker: Worker,
    left: usize,
    /// How many samples of its own each batch has, from the last batch on.
    samples: Vec<usize>,
    /// Until the epoch has ended.
    progress: Option<Arc<Mutex<Progress>>>,
    /// The samples of a batch of all ranks together, and of the epoch.
    batch_size: usize,
    end: usize,
    /// What a checkpoint has said of this epoch.
    saved_limit: Option<Limit>,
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
                shard: Shard::WHOLE,
                epoch: 0,
                skip: 0,
                limit: None,
                running: Weak::new(),
                made_in: MadeIn::now(),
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

    /// Gives only one part of each batch. The batch size is that of a part.
    pub(crate) fn with_shard(self, shard: Shard) -> Self {
        DataLoader { shard, ..self }
    }

    /// The size of all ranks' batches together.
    fn joined_size(&self) -> usize {
        self.batch_size.saturating_mul(self.shard.size)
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
        if !self.made_in.is_outside() {
            (self.epoch, self.skip, self.limit, self.running) = (epoch, 0, None, Weak::new());
        }
    }

    /// The number of the epoch that is under way, or else of the next. So `while loader.epochs_done() < 10` runs what is
    /// left of ten epochs, after a [`Checkpoint`](crate::io::Checkpoint) has been loaded too.
    ///
    /// An epoch is under way until the loop over its batches has ended, be that early or after the last one.
    pub fn epochs_done(&self) -> u64 {
        self.place().0
    }

    /// The epoch that is under way or comes next, the samples that have been taken in it, and its limit.
    fn place(&self) -> (u64, usize, Option<Limit>) {
        match self.running.upgrade() {
            Some(progress) => {
                let Progress { taken, limit } = *progress.lock();
                (self.epoch.wrapping_sub(1), taken, limit)
            }
            None => (self.epoch, self.skip, self.limit),
        }
    }

    pub(crate) fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        let ((epoch, taken, mut limit), samples) = (self.place(), self.dataset.len());
        if state.holds_value("limit", limit.is_some()) {
            let Limit { batches, left } = limit.unwrap_or_default();
            let batches = state.saved("limit", &batches)?.unwrap_or(batches);
            limit = Some(Limit { batches, left: state.saved("limit_left", &left)?.unwrap_or(left) });
        } else {
            limit = None;
        }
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
            (self.epoch, self.skip, self.limit, self.running, self.seed) = (epoch, taken, limit, Weak::new(), seed);
        }
        Ok(())
    }

    /// Starts the next epoch.
    pub fn epoch(&mut self) -> Batches<Batch<D>> {
        let mut order: Vec<usize> = (0..self.dataset.len()).collect();
        if let Some(seed) = self.seed {
            shuffle(&mut order, seed, self.epoch);
        }
        let (dataset, device, batch_size) = (self.dataset.clone(), self.device.clone(), self.joined_size());
        let (skip, saved_limit) = (self.skip.min(order.len()), self.limit);
        let key = mix(self.seed.unwrap_or(0)).wrapping_add(self.epoch);
        let random = EpochSeed { key, default: (device.generator().clone(), device.generator().state().seed) };
        let progress = Arc::new(Mutex::new(Progress { taken: skip, limit: None }));
        if !self.made_in.is_outside() {
            self.set_epoch(self.epoch.wrapping_add(1));
            self.running = Arc::downgrade(&progress);
        }

        order.truncate(order.len() - if self.drop_last { (order.len() - skip) % batch_size } else { 0 });
        let (left, end, progress) = ((order.len() - skip).div_ceil(batch_size), order.len(), Some(progress));
        let (shard, mut samples) = (self.shard, vec![0]);
        samples.splice(..0, order[skip..].chunks(batch_size).rev().map(|joined| shard.of(joined).len()));
        let settings = Settings::capture();
        let mut batches = (skip..order.len()).step_by(batch_size).map(move |start| {
            let indices = shard.of(&order[start..][..batch_size.min(order.len() - start)]);
            let indices = if indices.is_empty() { &order[start..=start] } else { indices };
            settings.restore(|| for_batch(&random, indices[0], || dataset.batch(indices, &device)))
        });
        let from = |source, worker| Batches { source, worker, left, samples, progress, batch_size, end, saved_limit };
        if !CAN_BLOCK {
            return from(Box::new(batches), Worker(None));
        }
        // With no room in the channel, the worker holds one finished batch until it is asked for.
        let (sender, receiver) = mpsc::sync_channel(0);
        let work = move || drop(batches.try_for_each(|batch| sender.send(batch)));
        let worker = Worker(Some(thread::Builder::new().name("rushlight-loader".into()).spawn(work)));
        from(Box::new(receiver.into_iter()), worker)
    }
}

impl<B> Batches<B> {
    /// The samples in the batch that was taken last, or 0 if that only repeats another rank's sample. It is the weight
    /// for [`average_gradients_with`](crate::distributed::DataParallel::average_gradients_with).
    pub fn samples(&self) -> usize {
        self.samples[self.left]
    }

    /// At most `batches` more, as [`Iterator::take`] gives. If a checkpoint was saved under the same limit, the batches
    /// before it count too, so that a shortened epoch ends where it would have.
    pub fn take(mut self, batches: usize) -> std::iter::Take<Self> {
        let limit = self.saved_limit.take().filter(|saved| saved.batches == batches);
        let limit = limit.unwrap_or(Limit { batches, left: batches });
        self.progress.iter().for_each(|progress| progress.lock().limit = Some(limit));
        Iterator::take(self, limit.left)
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
        if self.left == 0 {
            self.progress = None;
            return None;
        }
        self.left -= 1;
        if let Some(mut progress) = self.progress.as_deref().map(Mutex::lock) {
            progress.taken = progress.taken.saturating_add(self.batch_size).min(self.end);
            progress.limit.iter_mut().for_each(|limit| limit.left = limit.left.saturating_sub(1));
        }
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
