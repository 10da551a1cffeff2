//! Proves that commands ran, on an adapter that [hides failures](crate::backend::quirks::Quirks::hides_failures).
//!
//! wgpu gives each compute pass a command buffer of its own, and each run of transfers between two passes another. Any
//! of them can fail alone, so each leaves a trace. A pass ends with the *seal*, a tiny kernel that adds the submit's
//! serial number to a total on the device. A run of transfers ends with a copy of that number, which the next seal adds
//! too. The host keeps the same total. A download brings the device's along as its *receipt*, and the two differ for good
//! once anything has been lost. A receipt is never stale by chance, since the total grows with every submit.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use wgpu::BufferUsages as Usages;

use super::batch::BufferOffset;
use super::health::Health;
use super::readback::ReadBuffer;
use crate::backend::Download;
use crate::error::Result;

/// The bytes at which the device keeps the total, and what a run of transfers has left for the next seal.
const TOTAL: u64 = 0;
const CREDIT: u64 = 4;
/// Not zero, which is what a new staging buffer holds.
const FIRST_TOTAL: u32 = 1;

/// The host's total at the place of a receipt, once that has been submitted.
pub(super) type Expected = Arc<OnceLock<u32>>;

pub(super) struct Ledger {
    seal: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    /// The total and the credit.
    account: wgpu::Buffer,
    /// It is written together with the submit's arguments, so it proves that they arrived.
    serial_buffer: wgpu::Buffer,
    serial: u32,
    total: u32,
    has_credit: bool,
}

impl Ledger {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Ledger {
        let label = Some("seal");
        let buffer = |usage| {
            let usage = usage | Usages::COPY_SRC | Usages::COPY_DST;
            device.create_buffer(&wgpu::BufferDescriptor { label, size: 16, usage, mapped_at_creation: false })
        };
        let (serial_buffer, account) = (buffer(Usages::UNIFORM), buffer(Usages::STORAGE));
        queue.write_buffer(&account, TOTAL, &FIRST_TOTAL.to_le_bytes());
        let source = wgpu::ShaderSource::Wgsl(include_str!("../../../shaders/seal.wgsl").into());
        let seal = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = &[(0, &serial_buffer), (1, &account)]
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let layout = &seal.get_bind_group_layout(0);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries });
        Ledger { seal, group, account, serial_buffer, serial: 0, total: FIRST_TOTAL, has_credit: false }
    }

    pub fn begin_submit(&mut self, queue: &wgpu::Queue) {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        queue.write_buffer(&self.serial_buffer, 0, &self.serial.to_le_bytes());
    }

    /// Ends a run of transfers. A pass must follow in the same submit.
    pub fn credit(&mut self, commands: &mut wgpu::CommandEncoder) {
        commands.copy_buffer_to_buffer(&self.serial_buffer, 0, &self.account, CREDIT, 4);
        self.has_credit = true;
    }

    /// Ends a pass.
    pub fn seal(&mut self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.seal);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        let credit = if std::mem::take(&mut self.has_credit) { self.serial } else { 0 };
        self.total = self.total.wrapping_add(self.serial).wrapping_add(credit);
    }

    /// Copies the device's total, and returns what it should be.
    pub fn receipt(&self, commands: &mut wgpu::CommandEncoder, (buffer, offset): &BufferOffset) -> u32 {
        commands.copy_buffer_to_buffer(&self.account, TOTAL, buffer, *offset, 4);
        self.total
    }
}

/// A download that gives its bytes only with a good receipt.
pub(super) struct Proven {
    pub data: ReadBuffer,
    /// Until it has been checked.
    pub receipt: Option<(ReadBuffer, Expected)>,
    pub health: Health,
}

impl Download for Proven {
    fn wait(&mut self) {
        self.data.wait();
        if let Some((receipt, _)) = &mut self.receipt {
            receipt.wait();
        }
    }

    fn look(&mut self) {
        self.data.look();
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        if let Some((receipt, expected)) = &mut self.receipt {
            let total = ready!(receipt.poll(context))?;
            if expected.get().is_none_or(|expected| total != expected.to_le_bytes()) {
                let reason = "it dropped some of its work, as it does after a timeout or when memory runs out";
                return Poll::Ready(Err(self.health.lose(reason)));
            }
            self.receipt = None;
        }
        self.data.poll(context)
    }
}
