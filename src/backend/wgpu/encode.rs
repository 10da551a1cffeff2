//! Turns queued commands into one of wgpu's command buffers: runs of transfers, and compute passes between them.

use super::batch::{Command, Entry};
use super::clock::Query;
use super::ledger::Ledger;

pub(super) struct Encoder<'a> {
    pub commands: wgpu::CommandEncoder,
    pub arena: &'a wgpu::Buffer,
    pub ledger: Option<&'a mut Ledger>,
    /// Where the next command's staged bytes lie.
    pub offset: usize,
}

impl Encoder<'_> {
    pub fn encode(&mut self, mut rest: &[Entry]) {
        while !rest.is_empty() {
            let is_in_pass = |entry: &Entry| matches!(entry.command, Command::Dispatch { .. } | Command::Mark(_));
            let transfers;
            (transfers, rest) = rest.split_at(rest.iter().position(is_in_pass).unwrap_or(rest.len()));
            transfers.iter().for_each(|entry| self.transfer(entry));
            if let Some(ledger) = self.ledger.as_mut().filter(|_| !transfers.is_empty()) {
                ledger.credit(&mut self.commands);
            }
            rest = match rest {
                [Entry { command: Command::Mark(query), .. }, others @ ..] => self.pass(Some(query), others),
                [] if self.ledger.is_none() => rest,
                _ => self.pass(None, rest),
            };
        }
    }

    fn transfer(&mut self, entry: &Entry) {
        match &entry.command {
            Command::Copy { from, to, bytes } => {
                let from = from.as_ref().map_or((self.arena, self.offset as u64), |(buffer, at)| (buffer, *at));
                self.commands.copy_buffer_to_buffer(from.0, from.1, &to.0, to.1, *bytes);
            }
            Command::Texels { texture, rows, pitch, to_texture } => {
                copy_texels(&mut self.commands, texture, rows, *pitch, *to_texture);
            }
            Command::Resolve { set, queries, to } => self.commands.resolve_query_set(set, queries.clone(), &to.0, to.1),
            Command::Receipt { to, expected } => {
                if let Some(ledger) = &self.ledger {
                    expected.get_or_init(|| ledger.receipt(&mut self.commands, to));
                }
            }
            Command::Dispatch { .. } | Command::Mark(_) | Command::After(_) => {}
        }
        self.offset += entry.staged;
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
        if let Some(ledger) = &mut self.ledger {
            ledger.seal(&mut pass);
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
