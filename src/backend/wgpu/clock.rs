//! The device's clock, through timestamp queries.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use wgpu::BufferUsages as Usages;

use super::batch::{Batch, Command};
use super::stream::Stream;
use super::{Wgpu, downcast};
use crate::backend::{Clock, Dispatch, Download, Mark, Moment};
use crate::error::Result;

/// Metal allows only a few sets at once, so each is as large as it can be.
const QUERIES: u32 = wgpu::QUERY_SET_MAX_QUERIES;
const QUERY_BYTES: u64 = wgpu::QUERY_SIZE as u64;

/// A place for one timestamp. None is used twice, and a set is freed with the last mark in it.
#[derive(Clone)]
pub(super) struct Query {
    pub set: wgpu::QuerySet,
    pub index: u32,
}

/// Timestamps on their way to the host. They are resolved only when the device has written them: on Metal a resolve that
/// is merely queued after them can overtake them.
struct Times {
    stream: Arc<Stream>,
    /// First an empty download that follows the marks, and then the timestamps.
    download: Box<dyn Download>,
    /// Until they are resolved: ranges of queries, each with its offset among `bytes`.
    unresolved: Option<Vec<(wgpu::QuerySet, Range<u32>, u64)>>,
    bytes: u64,
    /// Where each mark's timestamp is among those that are read.
    places: Vec<usize>,
}

impl Wgpu {
    /// `N` places in one set, since a pass can write only to one.
    fn queries<const N: usize>(&self) -> Result<[Query; N]> {
        let (Stream { device, health, .. }, mut next_query) = (&*self.stream, self.next_query.lock());
        let Query { set, index } = match next_query.take().filter(|next| next.index + N as u32 <= QUERIES) {
            Some(next) => next,
            None => {
                let descriptor =
                    wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: QUERIES };
                let set = health.scoped(|| device.create_query_set(&descriptor)).map_err(|e| health.explain(e))?;
                Query { set, index: 0 }
            }
        };
        *next_query = Some(Query { set: set.clone(), index: index + N as u32 });
        Ok(std::array::from_fn(|offset| Query { set: set.clone(), index: index + offset as u32 }))
    }
}

fn push_mark(batch: &mut Batch, query: Query) -> Mark {
    batch.push(Command::Mark(query.clone()), 0);
    Arc::new(query)
}

impl Clock for Wgpu {
    fn mark(&self) -> Result<Mark> {
        let [query] = self.queries()?;
        self.stream.enqueue(|batch| push_mark(batch, query))
    }

    fn launch_between_marks(&self, dispatches: &[Dispatch<'_>]) -> Result<[Mark; 2]> {
        let bound = dispatches.iter().map(|dispatch| self.bind(dispatch)).collect::<Result<Vec<_>>>()?;
        let [start, end] = self.queries()?;
        self.stream.enqueue(|batch| {
            let start = push_mark(batch, start);
            for dispatch in bound {
                batch.tie();
                dispatch.push(batch);
            }
            batch.tie();
            [start, push_mark(batch, end)]
        })
    }

    fn read(&self, marks: &[Mark]) -> Result<Box<dyn Download<Moment>>> {
        // Marks that follow one another in a set are resolved as one range, with whatever lies between them.
        let mut runs: Vec<(wgpu::QuerySet, Range<u32>, u64)> = Vec::new();
        let (mut places, mut bytes) = (Vec::with_capacity(marks.len()), 0u64);
        for mark in marks {
            let Query { set, index } = downcast::<Query>(&**mark)?;
            match runs.last_mut() {
                Some((last, queries, _)) if last == set && queries.end <= *index => {
                    bytes += u64::from(index + 1 - queries.end) * QUERY_BYTES;
                    queries.end = index + 1;
                }
                _ => {
                    let offset = bytes.next_multiple_of(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
                    runs.push((set.clone(), *index..index + 1, offset));
                    bytes = offset + QUERY_BYTES;
                }
            }
            places.push((bytes / QUERY_BYTES) as usize - 1);
        }
        let (stream, download) = (self.stream.clone(), self.stream.read_back(Vec::new())?);
        Ok(Box::new(Times { stream, download, unresolved: Some(runs), bytes, places }))
    }
}

impl Download<Moment> for Times {
    fn wait(&mut self) {
        self.download.wait();
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<Moment>>> {
        let bytes = ready!(self.download.poll(context))?;
        let Some(runs) = self.unresolved.take() else {
            let all: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
            let ticks: Vec<u64> = self.places.iter().map(|&place| all[place]).collect();
            return Poll::Ready(Ok(moments(&ticks, self.stream.queue.get_timestamp_period().into())));
        };
        let resolved = self.stream.create(self.bytes.max(QUERY_BYTES), Usages::QUERY_RESOLVE | Usages::COPY_SRC)?;
        self.stream.enqueue(|batch| {
            for (set, queries, offset) in runs {
                batch.push(Command::Resolve { set, queries, to: (resolved.clone(), offset) }, 0);
            }
        })?;
        self.download = self.stream.read_back(vec![((resolved, 0), self.bytes)])?;
        self.poll(context)
    }
}

/// A timestamp that was never written is zero, and one that Metal failed to take is all ones.
fn moments(ticks: &[u64], nanoseconds_per_tick: f64) -> Vec<Moment> {
    let written = |&tick: &u64| Some(tick).filter(|&tick| tick != 0 && tick != u64::MAX);
    let earliest = ticks.iter().filter_map(written).min().unwrap_or(0);
    let since = |tick: u64| Duration::from_nanos(((tick - earliest) as f64 * nanoseconds_per_tick) as u64);
    ticks.iter().map(|tick| Moment(written(tick).map(since))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_backward_tick_gives_no_time() {
        let marks = moments(&[0, 1000, 1500, u64::MAX, 1200], 2.0);
        let spans: Vec<_> = marks.windows(2).map(|pair| pair[0].until(pair[1])).collect();
        assert_eq!(spans, [None, Some(Duration::from_micros(1)), None, None]);
        assert_eq!(marks[2].until(marks[4]), None);
    }
}
