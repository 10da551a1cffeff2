//! Commands that wait for the next submit.
//!
//! They are encoded all at once, by the thread that submits, because wgpu's error scopes belong to a thread.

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
        self.commands.len() >= MAX_COMMANDS || self.work >= MAX_WORK
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.arena.len() + bytes.max(1).next_multiple_of(ALIGNMENT) <= ARENA_BYTES
    }

    /// Appends `bytes` to the arena and returns their offset.
    pub fn stage(&mut self, bytes: &[u8]) -> u32 {
        let offset = self.arena.len();
        self.arena.extend_from_slice(bytes);
        self.arena.resize(offset + bytes.len().max(1).next_multiple_of(ALIGNMENT), 0);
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
        let mut pass = None;
        for command in self.commands.drain(..) {
            match command {
                Command::Dispatch { pipeline, group, arguments, grid } => {
                    let pass =
                        pass.get_or_insert_with(|| encoder.begin_compute_pass(&Default::default()).forget_lifetime());
                    pass.set_pipeline(&pipeline);
                    pass.set_bind_group(0, &group, &[arguments]);
                    pass.dispatch_workgroups(grid[0], grid[1], 1);
                }
                Command::Copy { from, from_offset, to, to_offset, bytes } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(&from, from_offset, &to, to_offset, bytes);
                }
            }
        }
        drop(pass);
        self.arena.clear();
        self.work = 0;
        queue.submit([encoder.finish()])
    }
}
