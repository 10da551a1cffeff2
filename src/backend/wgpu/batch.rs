//! Commands that wait for the next submit.
//!
//! They are encoded all at once, by the thread that submits, because wgpu's error scopes belong to a thread.

use super::clock::Query;

/// The bytes of the buffer through which a batch's kernel arguments and small uploads reach the device.
pub(super) const ARENA_BYTES: usize = 1 << 20;
/// The strictest alignment that a device may ask of a uniform binding.
pub(super) const ALIGNMENT: usize = 256;

const MAX_COMMANDS: usize = 256;
/// Keeps a submit to a fraction of a second on a slow GPU, well inside drivers' watchdogs.
const MAX_WORK: u64 = 1 << 32;

pub(super) enum Command {
    Dispatch { pipeline: wgpu::ComputePipeline, group: wgpu::BindGroup, arguments: u32, grid: [u32; 2] },
    Copy { from: wgpu::Buffer, from_offset: u64, to: wgpu::Buffer, to_offset: u64, bytes: u64 },
    Mark(Query),
    Resolve { set: wgpu::QuerySet, queries: std::ops::Range<u32>, to: wgpu::Buffer, to_offset: u64 },
}

#[derive(Default)]
pub(super) struct Batch {
    commands: Vec<Command>,
    arena: Vec<u8>,
    work: u64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.commands.len() >= MAX_COMMANDS || self.is_long()
    }

    pub fn is_long(&self) -> bool {
        self.work >= MAX_WORK
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.arena.len() + footprint(bytes) <= ARENA_BYTES
    }

    /// Appends `bytes` to the arena and returns their offset.
    pub fn stage(&mut self, bytes: &[u8]) -> u32 {
        let offset = self.arena.len();
        self.arena.extend_from_slice(bytes);
        self.arena.resize(offset + footprint(bytes.len()), 0);
        offset as u32
    }

    pub fn push(&mut self, command: Command, work: u64) {
        self.commands.push(command);
        self.work += work;
    }

    /// Submits the commands and leaves the batch empty.
    pub fn submit(
        &mut self,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        arena: &wgpu::Buffer,
    ) -> wgpu::SubmissionIndex {
        // This write lands after every earlier submit and before this one, so one arena serves them all.
        if !self.arena.is_empty() {
            queue.write_buffer(arena, 0, &self.arena);
        }
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut rest = &self.commands[..];
        while let [first, others @ ..] = rest {
            rest = match first {
                Command::Dispatch { .. } => encode_pass(&mut encoder, None, rest),
                Command::Mark(query) => encode_pass(&mut encoder, Some(query), others),
                Command::Copy { from, from_offset, to, to_offset, bytes } => {
                    encoder.copy_buffer_to_buffer(from, *from_offset, to, *to_offset, *bytes);
                    others
                }
                Command::Resolve { set, queries, to, to_offset } => {
                    encoder.resolve_query_set(set, queries.clone(), to, *to_offset);
                    others
                }
            };
        }
        self.commands.clear();
        self.arena.clear();
        self.work = 0;
        queue.submit([encoder.finish()])
    }
}

/// The room that `bytes` take in the arena.
pub(super) fn footprint(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

/// Encodes the dispatches with which `commands` start as one pass, and returns the commands after it.
///
/// Only the edges of a pass can be timed on every device, so a mark that follows the dispatches becomes its end.
fn encode_pass<'a>(
    encoder: &mut wgpu::CommandEncoder,
    start: Option<&Query>,
    commands: &'a [Command],
) -> &'a [Command] {
    let count = commands.iter().take_while(|command| matches!(command, Command::Dispatch { .. })).count();
    let end = match commands.get(count) {
        Some(Command::Mark(end)) if count > 0 && start.is_none_or(|start| start.set == end.set) => Some(end),
        _ => None,
    };
    let timestamp_writes = start.or(end).map(|query| wgpu::ComputePassTimestampWrites {
        query_set: &query.set,
        beginning_of_pass_write_index: start.map(|query| query.index),
        end_of_pass_write_index: end.map(|query| query.index),
    });
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
    for command in &commands[..count] {
        if let Command::Dispatch { pipeline, group, arguments, grid } = command {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[*arguments]);
            pass.dispatch_workgroups(grid[0], grid[1], 1);
        }
    }
    &commands[count + usize::from(end.is_some())..]
}
