//! The CUDA back end: our WGSL, translated to C++ and compiled by NVRTC, on one stream of a card's primary context.
//!
//! It calls cudarc's raw bindings, since the safe ones bind a context to the calling thread for good and track each
//! buffer with events. Every entry makes our context current and puts the caller's back.

mod biased;
mod blas;
mod card;
mod command;
mod context;
mod cubins;
mod event;
mod graph;
mod libraries;
mod memory;
mod nvrtc;
mod staging;
mod translate;

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::card::open;

use self::blas::{Blas, Gemm};
use self::command::{Command, Kernel, Launchable};
use self::context::{Context, Current};
use self::cubins::Cubins;
use self::event::{Awaited, Event, Waiter};
use self::graph::Graphs;
use self::memory::Allocation;
use self::staging::{Downloads, Uploads};
use super::{Backend, Clock, Dispatch, Download, Limits, Mark, Memory, Module, Moment, Pipeline, Product, Trust};
use crate::error::{Error, Result};

/// An event follows about this many commands, and the host may be `MAX_IN_FLIGHT` such events ahead. That is less than
/// fills the driver's queue, at which a launch would block with our lock held.
const COMMANDS_PER_EVENT: usize = 64;
const MAX_IN_FLIGHT: usize = 8;

pub(crate) struct Cuda {
    context: Arc<Context>,
    limits: Limits,
    cubins: Cubins,
    blas: Option<Arc<Blas>>,
    copy: Arc<Launchable>,
    downloads: Arc<Downloads>,
    waiter: Arc<Waiter>,
    queue: Mutex<Queue>,
    submits: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// Whether a plan is running. Its commands are held back until it ends, or until something must follow them.
    in_plan: bool,
    held: Vec<Command>,
    graphs: Graphs,
    uploads: Uploads,
    since_event: usize,
    in_flight: VecDeque<Event>,
}

impl Cuda {
    /// The queue, with all commands so far on the stream.
    fn drained(&self) -> Result<(MutexGuard<'_, Queue>, Current<'_>)> {
        let mut queue = self.queue.lock();
        self.release(&mut queue)?;
        Ok((queue, self.context.enter()?))
    }

    /// Runs the commands that were held back. Tensors already count on them, so a failure loses the device.
    fn release(&self, queue: &mut Queue) -> Result<()> {
        let count = queue.held.len();
        if count == 0 {
            return Ok(());
        }
        let outcome = self.context.enter().and_then(|_current| {
            self.submits.fetch_add(queue.graphs.run(&queue.held, &self.context)?, Relaxed);
            self.pace(queue, count)
        });
        queue.held.clear();
        outcome.map_err(|error| self.context.lose(error))
    }

    fn enqueue(&self, command: Command) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.in_plan {
            queue.held.push(command);
            return Ok(());
        }
        let _current = self.context.enter()?;
        self.issue(&command)?;
        self.pace(&mut queue, 1)
    }

    fn issue(&self, command: &Command) -> Result<()> {
        self.submits.fetch_add(1, Relaxed);
        command.issue(self.context.stream())
    }

    /// Leaves an event now and then, for `throttle` to wait on.
    fn pace(&self, queue: &mut Queue, commands: usize) -> Result<()> {
        queue.since_event += commands;
        if queue.since_event >= COMMANDS_PER_EVENT {
            queue.since_event = 0;
            queue.in_flight.push_back(Event::now(&self.context)?);
        }
        Ok(())
    }
}

impl Backend for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn health(&self) -> Result<()> {
        self.context.check()
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<Memory>>> {
        Ok(Allocation::new(&self.context, bytes)?.map(|allocation| Box::new(allocation) as Box<Memory>))
    }

    fn free(&self, memory: Vec<Box<Memory>>) {
        // Commands that are held back may use it. If they fail, the next download says so.
        drop(self.drained());
        drop(memory);
    }

    fn upload(&self, to: &Memory, offset: u64, mut bytes: &[u8]) -> Result<()> {
        let mut address = downcast::<Allocation>(to)?.range(offset..offset + bytes.len() as u64)?;
        while !bytes.is_empty() {
            let (mut queue, _current) = self.drained()?;
            match queue.uploads.send(&self.context, address, bytes)? {
                Ok(sent) => (address, bytes) = (address + sent as u64, &bytes[sent..]),
                Err(busy) => {
                    drop(queue);
                    busy.wait()?;
                }
            }
        }
        Ok(())
    }

    fn copy(&self, from: &Memory, to: &Memory, bytes: u64) -> Result<()> {
        self.enqueue(Command::copy(&self.copy, downcast(from)?, downcast(to)?, bytes)?)
    }

    fn compile(&self, module: &Module<'_>) -> Result<Pipeline> {
        let trusted = module.trust != Trust::Foreign;
        let translation = translate::translate(module.name, module.source, trusted).map_err(backend_error)?;
        let kernel = self.cubins.with(&translation.code, |cubin| Kernel::load(&self.context, cubin, &translation))?;
        Ok(Arc::new(Launchable::Kernel(kernel)))
    }

    fn library_product(&self, product: &Product) -> Option<Pipeline> {
        Some(Arc::new(Launchable::Product(Gemm::new(self.blas.as_ref()?, product)?)))
    }

    fn launch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.enqueue(Command::dispatch(dispatch)?)
    }

    fn begin_plan(&self) {
        self.queue.lock().in_plan = true;
    }

    fn end_plan(&self) {
        let mut queue = self.queue.lock();
        queue.in_plan = false;
        // A failure is kept in the context, for the next download to report.
        drop(self.release(&mut queue));
    }

    fn download(&self, ranges: &[(&Memory, Range<u64>)]) -> Result<Box<dyn Download>> {
        let source = |(memory, range): &(&Memory, Range<u64>)| {
            Ok((downcast::<Allocation>(*memory)?.range(range.clone())?, (range.end - range.start) as usize))
        };
        let sources = ranges.iter().map(source).collect::<Result<Vec<_>>>()?;
        drop(self.drained()?);
        let (event, read) = self.downloads.start(&self.context, &sources)?;
        Ok(Box::new(Awaited::new(&self.waiter, vec![event], read)))
    }

    /// Nothing is held back outside a plan.
    fn submit(&self) {}

    fn throttle(&self) {
        let mut queue = self.queue.lock();
        let excess = queue.in_flight.len().saturating_sub(MAX_IN_FLIGHT);
        let oldest = queue.in_flight.drain(..excess).next_back();
        drop(queue);
        if let Some(event) = oldest {
            drop(event.wait());
        }
    }

    fn submits(&self) -> u64 {
        self.submits.load(Relaxed)
    }

    fn clock(&self) -> Option<&dyn Clock> {
        Some(self)
    }
}

impl Clock for Cuda {
    fn mark(&self) -> Result<Mark> {
        let _queue = self.drained()?;
        Ok(Arc::new(Event::timed(&self.context)?))
    }

    fn launch_between_marks(&self, dispatches: &[Dispatch<'_>]) -> Result<[Mark; 2]> {
        let commands = dispatches.iter().map(Command::dispatch).collect::<Result<Vec<_>>>()?;
        let _queue = self.drained()?;
        let start = Event::timed(&self.context)?;
        commands.iter().try_for_each(|command| self.issue(command))?;
        Ok([Arc::new(start), Arc::new(Event::timed(&self.context)?)])
    }

    fn read(&self, marks: &[Mark]) -> Result<Box<dyn Download<Moment>>> {
        let events: Vec<Event> = marks.iter().map(|mark| downcast(&**mark).cloned()).collect::<Result<_>>()?;
        let awaited = events.clone();
        let times = move || events.iter().map(|event| Ok(Moment(Some(event.since(&events[0])?)))).collect();
        Ok(Box::new(Awaited::new(&self.waiter, awaited, times)))
    }
}

fn downcast<T: Any>(handle: &(dyn Any + Send + Sync)) -> Result<&T> {
    handle.downcast_ref().ok_or_else(|| backend_error("a handle belongs to another back end"))
}

fn backend_error(error: impl ToString) -> Error {
    Error::Backend { reason: error.to_string() }
}
