//! Buffers and textures that an application uses too.

use std::num::NonZeroU64;
use std::sync::Arc;

use wgpu::BufferUsages as Usages;

use super::batch::Command;
use super::encode::copy_texels;
use super::pipeline::layout_entry;
use super::{Tagged, Wgpu, tagged};
use crate::backend::Memory;
use crate::error::{Error, Result, ensure, invalid};

/// Kernels load and store this many bytes at a time.
const QUAD: u64 = 16;

impl Wgpu {
    pub fn handles(&self) -> (&wgpu::Device, &wgpu::Queue) {
        (&self.stream.device, &self.stream.queue)
    }

    /// The `bytes` from `offset` on in an application's buffer, as memory of ours.
    pub fn wrap(&self, buffer: &wgpu::Buffer, offset: u64, bytes: u64) -> Result<Box<Memory>> {
        let missing = (Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST) - buffer.usage();
        ensure!(missing.is_empty(), "the buffer lacks the usage {}", names(missing.iter_names()));
        let alignment = u64::from(self.stream.device.limits().min_storage_buffer_offset_alignment);
        ensure!(offset.is_multiple_of(alignment), "the offset {offset} is not a multiple of {alignment}");
        let (padded, room) = (bytes.max(1).next_multiple_of(QUAD), buffer.size().saturating_sub(offset));
        ensure!(
            padded <= room,
            "the tensor takes {padded} bytes, which is {bytes} rounded up to a multiple of {QUAD}, and the buffer has \
             {room} from offset {offset}"
        );
        ensure!(buffer.get_mapped_range(offset..offset + 4).is_err(), "the buffer is mapped: unmap it first");
        self.rehearse(|_| self.bind_alone(wgpu::BufferBinding { buffer, offset, size: NonZeroU64::new(QUAD) }))?;
        let memory = self.tag(buffer.clone(), offset, padded);
        self.claim(&memory)?;
        Ok(Box::new(memory))
    }

    /// The buffer behind `memory`, and where in it the memory starts.
    pub fn expose(&self, memory: &Memory) -> Result<(wgpu::Buffer, u64)> {
        let memory = tagged(memory)?;
        // It may have been exposed before.
        drop(self.claim(memory));
        Ok(memory.place(0))
    }

    /// Two storages in one buffer could meet in a dispatch, where wgpu refuses to read and write it.
    fn claim(&self, memory: &Tagged) -> Result<()> {
        let mut shared = self.shared.lock();
        shared.retain(|buffer| buffer.strong_count() > 0);
        let is_taken = shared.iter().any(|buffer| buffer.upgrade().is_some_and(|buffer| **buffer == **memory.resource));
        ensure!(!is_taken, "a tensor already lives in this buffer: wrap it once, and take views of that tensor");
        shared.push(Arc::downgrade(&memory.resource));
        Ok(())
    }

    /// Queues a copy between a texture and rows that lie `pitch` bytes apart in memory of our own.
    pub fn copy_texels(&self, texture: &wgpu::Texture, rows: &Memory, pitch: u32, to_texture: bool) -> Result<()> {
        let needed = if to_texture { wgpu::TextureUsages::COPY_DST } else { wgpu::TextureUsages::COPY_SRC };
        ensure!(texture.usage().contains(needed), "the texture lacks the usage {}", names(needed.iter_names()));
        let (rows, _) = tagged(rows)?.place(0);
        self.rehearse(|encoder| {
            // Only a view tells before a submit that a texture has been destroyed.
            let can_be_viewed =
                !(wgpu::TextureUsages::COPY_SRC | wgpu::TextureUsages::COPY_DST).contains(texture.usage());
            drop(can_be_viewed.then(|| texture.create_view(&Default::default())));
            copy_texels(encoder, texture, &rows, pitch, to_texture);
        })?;
        let work = u64::from(pitch) * u64::from(texture.height());
        self.stream
            .enqueue(|batch| batch.push(Command::Texels { texture: texture.clone(), rows, pitch, to_texture }, work))
    }

    fn bind_alone(&self, buffer: wgpu::BufferBinding<'_>) {
        let (device, label) = (&self.stream.device, None);
        let entries = &[layout_entry(1, wgpu::BufferBindingType::Storage { read_only: false })];
        let layout = &device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let entries = &[wgpu::BindGroupEntry { binding: 1, resource: wgpu::BindingResource::Buffer(buffer) }];
        drop(device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries }));
    }

    /// Encodes a command and drops it, so that what would fail a whole submit is an error now.
    fn rehearse(&self, record: impl FnOnce(&mut wgpu::CommandEncoder) + Send) -> Result<()> {
        let health = &self.stream.health;
        let encode = || {
            let mut encoder = self.stream.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            drop(encoder.finish());
        };
        health.scoped(encode).map_err(|error| match health.explain(error) {
            Error::Backend { reason } => invalid!("wgpu refuses it: {}", reason.trim_end()),
            lost => lost,
        })
    }
}

fn names<F>(flags: impl Iterator<Item = (&'static str, F)>) -> String {
    Vec::from_iter(flags.map(|(name, _)| name)).join(" | ")
}
