//! Commands that wait for a submit.
//!
//! They are encoded by the thread that submits, because wgpu's error scopes belong to a thread.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;

use super::clock::Query;
use super::encode::Encoder;
use super::ledger::{Expected, Ledger};

/// The bytes of the buffer through which a submit's kernel arguments and small uploads reach the device.
pub(super) const ARENA_BYTES: usize = 1 << 20;
/// The strictest alignment that a device may ask of a uniform binding.
pub(super) const ALIGNMENT: usize = 256;

const MAX_COMMANDS: usize = 256;

/// A buffer, and an offset in it.
pub(super) type BufferOffset = (wgpu::Buffer, u64);

pub(super) enum Command {
    /// Its arguments are its staged bytes.
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        group: wgpu::BindGroup,
        grid: [u32; 3],
    },
    /// Without a source, it copies its staged bytes.
    Copy {
        from: Option<BufferOffset>,
        to: BufferOffset,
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
        to: BufferOffset,
    },
    /// Copies the [ledger's](Ledger) total.
    Receipt {
        to: BufferOffset,
        expected: Expected,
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
    pub staged: usize,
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

    pub fn work(&self) -> u64 {
        self.work
    }

    /// `allowance` is the work that one submit may hold.
    pub fn is_full(&self, allowance: u64) -> bool {
        self.entries.len() >= MAX_COMMANDS || self.work >= allowance || self.staged.len() >= ARENA_BYTES * 3 / 4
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
    pub fn cut(&self, most: usize, allowance: u64) -> usize {
        let (mut staged, mut work, mut dispatches) = (0, 0, 0);
        let fits = |entry: &&Entry| {
            let is_long = entry.work > 0 && (work >= allowance || dispatches >= 2 * MAX_COMMANDS);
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
        mut ledger: Option<&mut Ledger>,
    ) -> (wgpu::SubmissionIndex, Vec<After>) {
        if let Some(ledger) = &mut ledger {
            ledger.begin_submit(queue);
        }
        let commands = device.create_command_encoder(&Default::default());
        let mut encoder = Encoder { commands, arena, ledger, offset: 0 };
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

    #[cfg(test)]
    pub fn drain(&mut self) -> Vec<Entry> {
        let entries = std::mem::take(&mut self.entries);
        self.abandon();
        entries.into()
    }

    /// Drops every command, which tells the reads among them that they have failed.
    pub fn abandon(&mut self) {
        *self = Batch { taken: self.taken + self.entries.len() as u64, ..Batch::default() };
    }
}
