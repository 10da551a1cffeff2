//! Replays a plan's commands as one graph launch.
//!
//! A graph is found by its sequence of routines, and built when that sequence comes for the second time. It freezes
//! its arguments, so before each launch the nodes whose words or addresses differ from the last are set again. The
//! nodes form a chain: a buffer that one frees may be the next one's result.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;
use parking_lot::Mutex;

use super::command::{Command, Launchable};
use super::context::{Context, Handle, call};
use crate::cache::Cache;
use crate::error::Result;

/// Fewer commands are launched as quickly one by one.
const FEWEST_NODES: usize = 3;
const MAX_CACHED_NODES: usize = 1 << 15;

pub(super) struct Graphs(Cache<Vec<usize>, Mutex<Entry>>);

enum Entry {
    SeenOnce,
    Built(GraphExec),
    /// The driver would not build it.
    Refused,
}

struct Graph(Handle<sys::CUgraph_st>, Arc<Context>);

struct GraphExec {
    handle: Handle<sys::CUgraphExec_st>,
    /// Each with the command that it runs now.
    nodes: Vec<(Handle<sys::CUgraphNode_st>, Command)>,
    /// Nodes are named by their handles in the graph that they came from.
    source: Graph,
}

impl Default for Graphs {
    fn default() -> Graphs {
        Graphs(Cache::new(MAX_CACHED_NODES))
    }
}

impl Graphs {
    /// Puts `commands` on the stream, and returns how many launches that took. The context must be current.
    pub fn run(&mut self, commands: &[Command], context: &Arc<Context>) -> Result<u64> {
        if (FEWEST_NODES..=MAX_CACHED_NODES).contains(&commands.len()) {
            // A built graph holds its routines, so no others can come to have their addresses.
            let key: Vec<usize> = commands.iter().map(|command| Arc::as_ptr(&command.routine).addr()).collect();
            match self.0.get(&key).map(|entry| entry.lock().launch(commands, context)) {
                Some(Some(launched)) => return launched.map(|()| 1),
                Some(None) => {}
                None => self.0.insert(key, Mutex::new(Entry::SeenOnce), commands.len()),
            }
        }
        commands.iter().try_for_each(|command| command.issue(context.stream()))?;
        Ok(commands.len() as u64)
    }
}

impl Entry {
    /// `None` if there is no graph to launch.
    fn launch(&mut self, commands: &[Command], context: &Arc<Context>) -> Option<Result<()>> {
        let is_ready = match self {
            Entry::SeenOnce => false,
            // For other addresses cuBLAS may choose other kernels, which an update can't always take.
            Entry::Built(executable) => executable.update(commands).is_ok(),
            Entry::Refused => return None,
        };
        if !is_ready {
            *self = GraphExec::new(commands, context).map_or(Entry::Refused, Entry::Built);
        }
        let Entry::Built(executable) = self else { return None };
        // SAFETY: each node now does what its command would.
        Some(unsafe { call!(cuGraphLaunch(executable.handle.0, context.stream())) })
    }
}

impl Graph {
    fn empty(context: &Arc<Context>) -> Result<Graph> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuGraphCreate(&mut handle, 0)) }.map(|()| Graph(Handle(handle), context.clone()))
    }

    /// What a command puts on a stream. That is the only way to learn a library's kernels.
    fn capture(command: &Command, context: &Arc<Context>) -> Result<Graph> {
        let (stream, mut handle) = (context.capture_stream(), null_mut());
        // Other threads, ours and the application's, stay free to call what they like.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: only the holder of the queue's lock uses this stream, and the capture ends whatever the command does.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream, mode))?;
            let issued = command.issue(stream);
            call!(cuStreamEndCapture(stream, &mut handle))?;
            let graph = Graph(Handle(handle), context.clone());
            issued.map(|()| graph)
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the graph.
        self.1.clean_up(|| unsafe { sys::cuGraphDestroy(self.0.0) });
    }
}

impl GraphExec {
    fn new(commands: &[Command], context: &Arc<Context>) -> Result<GraphExec> {
        let (source, mut nodes) = (Graph::empty(context)?, Vec::with_capacity(commands.len()));
        let mut previous = None;
        for command in commands {
            let (graph, mut node) = (source.0.0, null_mut());
            let (after, count) = previous.as_ref().map_or((std::ptr::null(), 0), |node| (std::ptr::from_ref(node), 1));
            // SAFETY: `after` is a node of this graph, and the driver copies what it is given.
            unsafe {
                match &*command.routine {
                    Launchable::Kernel(kernel) => kernel.describe(&command.inputs, |launch| {
                        call!(cuGraphAddKernelNode_v2(&mut node, graph, after, count, launch))
                    })?,
                    Launchable::Product(_) | Launchable::Copy => {
                        let child = Graph::capture(command, context)?;
                        call!(cuGraphAddChildGraphNode(&mut node, graph, after, count, child.0.0))?;
                    }
                }
            }
            nodes.push((Handle(node), command.clone()));
            previous = Some(node);
        }
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut handle, source.0.0, 0)) }?;
        Ok(GraphExec { handle: Handle(handle), nodes, source })
    }

    /// Launches that are already on the stream keep the arguments that they had.
    fn update(&mut self, commands: &[Command]) -> Result<()> {
        let changed = self.nodes.iter_mut().zip(commands).filter(|((_, old), new)| old.inputs != new.inputs);
        for ((node, old), new) in changed {
            // SAFETY: the node is one of `source`, made from the same routine, and the driver copies what it is given.
            unsafe {
                match &*new.routine {
                    Launchable::Kernel(kernel) => kernel.describe(&new.inputs, |launch| {
                        call!(cuGraphExecKernelNodeSetParams_v2(self.handle.0, node.0, launch))
                    })?,
                    Launchable::Product(_) | Launchable::Copy => {
                        let child = Graph::capture(new, &self.source.1)?;
                        call!(cuGraphExecChildGraphNodeSetParams(self.handle.0, node.0, child.0.0))?;
                    }
                }
            }
            old.inputs.clone_from(&new.inputs);
        }
        Ok(())
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        // SAFETY: nothing else holds it, and the driver lets its launches finish.
        self.source.1.clean_up(|| unsafe { sys::cuGraphExecDestroy(self.handle.0) });
    }
}
