//! Passes tensors through the host in flat buckets, for a library that works on the host's memory.
//!
//! No kernel flattens them: a bucket is one download of several ranges. The next buckets are on their way down, and the
//! last on its way up, while the host works on one.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::Result;
use crate::executor::{Device, Readback};
use crate::tensor::{Reports, Tensor};

/// Large enough for a network's full speed, and small enough to stay in the staging buffers that are kept.
const BUCKET_BYTES: usize = 4 << 20;
const AHEAD: usize = 2;

type Bucket = Vec<(Tensor, Range<usize>)>;

struct Stream<'a, F> {
    device: &'a Device,
    waiting: VecDeque<Bucket>,
    started: VecDeque<Readback<Vec<u8>>>,
    change: F,
    current: Vec<u8>,
    taken: usize,
}

/// Writes into each tensor what `change` makes of its bytes. Ranks with the same shapes get the same buckets.
pub(super) fn pass_through(tensors: &[Tensor], change: impl FnMut(&mut [u8])) -> Result<()> {
    let Some(device) = tensors.first().map(Tensor::device) else { return Ok(()) };
    tensors.iter().try_for_each(|tensor| tensors[0].check_same_device(tensor))?;
    let (waiting, started) = (cut(tensors)?, VecDeque::new());
    let mut stream = Stream { device, waiting, started, change, current: Vec::new(), taken: 0 };
    for tensor in tensors {
        let changed = Tensor::from_pieces(device, tensor.shape(), tensor.dtype(), |piece| stream.fill(piece))?;
        stream.taken = stream.taken.next_multiple_of(4);
        tensor.copy_(changed)?;
    }
    Ok(())
}

/// In a bucket, each range starts on a word.
fn cut(tensors: &[Tensor]) -> Result<VecDeque<Bucket>> {
    let (mut buckets, mut room) = (Vec::<Bucket>::new(), 0);
    for tensor in tensors {
        let (whole, size, mut start) = (tensor.cast(tensor.dtype())?, tensor.dtype().size(), 0);
        while start < tensor.numel() {
            if room < size {
                buckets.push(Bucket::new());
                room = BUCKET_BYTES;
            }
            let end = tensor.numel().min(start + room / size);
            buckets.last_mut().into_iter().for_each(|bucket| bucket.push((whole.clone(), start..end)));
            (room, start) = (room - ((end - start) * size).next_multiple_of(4), end);
        }
    }
    Ok(buckets.into())
}

impl<F: FnMut(&mut [u8])> Stream<'_, F> {
    fn fill(&mut self, mut piece: &mut [u8]) -> Result<()> {
        while !piece.is_empty() {
            if self.taken >= self.current.len() {
                self.advance()?;
            }
            let (now, rest) = piece.split_at_mut(piece.len().min(self.current.len() - self.taken));
            now.copy_from_slice(&self.current[self.taken..][..now.len()]);
            (self.taken, piece) = (self.taken + now.len(), rest);
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        for bucket in self.waiting.drain(..self.waiting.len().min(1 + AHEAD - self.started.len())) {
            self.started.push_back(Tensor::read_pieces(self.device, &bucket, Reports::AllFaults));
        }
        (self.current, self.taken) = (self.started.pop_front().map_or(Ok(Vec::new()), Readback::wait)?, 0);
        (self.change)(&mut self.current);
        Ok(())
    }
}
