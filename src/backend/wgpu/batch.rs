//! Commands that wait for a submit.
//!
//! They are encoded by the thread that submits, because wgpu's error scopes belong to a thread.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;

use super::clock::Query;

/// The bytes of the buffer through which a submit's kernel arguments and small uploads reach the device.
pub(super) const ARENA_BYTES: usize = 1 << 20;
/// The strictest alignment that a device may ask of a uniform binding.
pub(super) const ALIGNMENT: usize = 256;

const MAX_COMMANDS: usize = 256;
/// Keeps a submit to a fraction of a second on a slow GPU, well inside drivers' watchdogs.
const MAX_WORK: u64 = 1 << 32;

/// A buffer, and an offset in it.
pub(super) type Place = (wgpu::Buffer, u64);

pub(super) enum Command {
    /// Its arguments are its staged bytes.
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        group: wgpu::BindGroup,
        grid: [u32; 3],
    },
    /// Without a source, it copies its staged bytes.
    Copy {
        from: Option<Place>,
        to: Place,
        bytes: u64,
    },
    /// Copies between a texture and rows that lie `pitch` bytes apart.
    Texels {
        texture: wgpu::Texture,
        rows: wgpu::Buffer,
        pitch: u32,
        to_texture: bool,
    },
    Mark(Query),
    Resolve {
        set: wgpu::QuerySet,
        queries: std::ops::Range<u32>,
        to: Place,
    },
    After(After),
}

/// What is done to a staging buffer once its copies have been submitted.
pub(super) enum After {
    Shelve(wgpu::Buffer),
    Map {
        staging: wgpu::Buffer,
        mapped: oneshot::Sender<Result<(), wgpu::BufferAsyncError>>,
        submission: Arc<OnceLock<wgpu::SubmissionIndex>>,
    },
}

pub(super) struct Entry {
    pub command: Command,
    /// Its pipeline's number, or 0.
    pub kind: u64,
    pub work: u64,
    /// Whether it should share a submit with the next, because the two are timed together.
    pub tied: bool,
    /// The bytes that it takes in the arena.
    staged: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    entries: VecDeque<Entry>,
    staged: Vec<u8>,
    work: u64,
    /// How many commands have left it.
    taken: u64,
}

impl Batch {
    pub fn entries(&self) -> &VecDeque<Entry> {
        &self.entries
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_COMMANDS || self.work >= MAX_WORK || self.staged.len() >= ARENA_BYTES * 3 / 4
    }

    pub fn push(&mut self, command: Command, work: u64) {
        self.push_staged(command, 0, work, &[]);
    }

    pub fn push_staged(&mut self, command: Command, kind: u64, work: u64, bytes: &[u8]) {
        let least = usize::from(matches!(command, Command::Dispatch { .. }));
        let (start, staged) = (self.staged.len(), bytes.len().max(least).next_multiple_of(ALIGNMENT));
        self.staged.extend_from_slice(bytes);
        self.staged.resize(start + staged, 0);
        self.work += work;
        self.entries.push_back(Entry { command, kind, work, tied: false, staged });
    }

    /// Ties the last command to the one that will follow it.
    pub fn tie(&mut self) {
        self.entries.back_mut().into_iter().for_each(|last| last.tied = true);
    }

    /// How many of the first `most` commands one submit can take.
    pub fn cut(&self, most: usize) -> usize {
        let (mut staged, mut work, mut dispatches) = (0, 0, 0);
        let fits = |entry: &&Entry| {
            let is_long = entry.work > 0 && (work >= MAX_WORK || dispatches >= 2 * MAX_COMMANDS);
            (staged, work, dispatches) =
                (staged + entry.staged, work + entry.work, dispatches + usize::from(entry.kind != 0));
            !is_long && staged <= ARENA_BYTES
        };
        let count = self.entries.iter().take(most).take_while(fits).count();
        if count == self.entries.len() { count } else { self.untied(count).unwrap_or(count) }
    }

    /// The most of the first `count` commands that are not tied to the rest.
    pub fn untied(&self, count: usize) -> Option<usize> {
        (1..=count).rev().find(|&count| !self.entries[count - 1].tied)
    }

    /// Submits the first `count` commands, which must be a [`cut`](Batch::cut), and returns what is left to do for them.
    pub fn submit(
        &mut self,
        count: usize,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        arena: &wgpu::Buffer,
    ) -> (wgpu::SubmissionIndex, Vec<After>) {
        let mut encoder = Encoder { commands: device.create_command_encoder(&Default::default()), arena, offset: 0 };
        encoder.encode(&self.entries.make_contiguous()[..count]);
        // This write lands after every earlier submit and before this one, so one arena serves them all.
        if encoder.offset > 0 {
            queue.write_buffer(arena, 0, &self.staged[..encoder.offset]);
        }
        self.staged.drain(..encoder.offset);
        self.taken += count as u64;
        let after = self.entries.drain(..count).filter_map(|entry| {
            self.work -= entry.work;
            if let Command::After(after) = entry.command { Some(after) } else { None }
        });
        let after = after.collect();
        (queue.submit([encoder.commands.finish()]), after)
    }

    /// Drops every command, which tells the reads among them that they have failed.
    pub fn abandon(&mut self) {
        *self = Batch { taken: self.taken + self.entries.len() as u64, ..Batch::default() };
    }
}

struct Encoder<'a> {
    commands: wgpu::CommandEncoder,
    arena: &'a wgpu::Buffer,
    /// Where the next command's staged bytes lie.
    offset: usize,
}

impl Encoder<'_> {
    fn encode(&mut self, mut rest: &[Entry]) {
        while let [first, others @ ..] = rest {
            match &first.command {
                Command::Dispatch { .. } => rest = self.pass(None, rest),
                Command::Mark(query) => rest = self.pass(Some(query), others),
                command => {
                    self.transfer(command);
                    (rest, self.offset) = (others, self.offset + first.staged);
                }
            }
        }
    }

    fn transfer(&mut self, command: &Command) {
        match command {
            Command::Copy { from, to, bytes } => {
                let from = from.as_ref().map_or((self.arena, self.offset as u64), |(buffer, at)| (buffer, *at));
                self.commands.copy_buffer_to_buffer(from.0, from.1, &to.0, to.1, *bytes);
            }
            Command::Texels { texture, rows, pitch, to_texture } => {
                copy_texels(&mut self.commands, texture, rows, *pitch, *to_texture);
            }
            Command::Resolve { set, queries, to } => self.commands.resolve_query_set(set, queries.clone(), &to.0, to.1),
            Command::Dispatch { .. } | Command::Mark(_) | Command::After(_) => {}
        }
    }

    /// Encodes the dispatches with which `entries` start as one pass, and returns the entries after it.
    ///
    /// Only the edges of a pass can be timed on every device, so a mark that follows the dispatches becomes its end.
    fn pass<'a>(&mut self, start: Option<&Query>, entries: &'a [Entry]) -> &'a [Entry] {
        let count = entries.iter().take_while(|entry| matches!(entry.command, Command::Dispatch { .. })).count();
        let end = match entries.get(count).map(|entry| &entry.command) {
            Some(Command::Mark(end)) if count > 0 && start.is_none_or(|start| start.set == end.set) => Some(end),
            _ => None,
        };
        let timestamp_writes = start.or(end).map(|query| wgpu::ComputePassTimestampWrites {
            query_set: &query.set,
            beginning_of_pass_write_index: start.map(|query| query.index),
            end_of_pass_write_index: end.map(|query| query.index),
        });
        let mut pass = self.commands.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for entry in &entries[..count] {
            if let Command::Dispatch { pipeline, group, grid: [x, y, z] } = &entry.command {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[self.offset as u32]);
                pass.dispatch_workgroups(*x, *y, *z);
                self.offset += entry.staged;
            }
        }
        &entries[count + usize::from(end.is_some())..]
    }
}

/// Copies the first layer of a texture's first level.
pub(super) fn copy_texels(
    encoder: &mut wgpu::CommandEncoder,
    texture: &wgpu::Texture,
    rows: &wgpu::Buffer,
    pitch: u32,
    to_texture: bool,
) {
    let layout = wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row: Some(pitch), rows_per_image: None };
    let (rows, size) = (
        wgpu::TexelCopyBufferInfo { buffer: rows, layout },
        wgpu::Extent3d { depth_or_array_layers: 1, ..texture.size() },
    );
    if to_texture {
        encoder.copy_buffer_to_texture(rows, texture.as_image_copy(), size);
    } else {
        encoder.copy_texture_to_buffer(texture.as_image_copy(), rows, size);
    }
}
