//! The memory on which candidates are tried. It comes from the back end itself, so the pool's counters never see it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Backend, Download, Mark, Memory};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::executor::Device;
use crate::executor::launch::Instance;
use crate::graph::{Formulas, Id};
use crate::kernels::Kernel;
use crate::kernels::probe::{COUNTS, Filling, Spread};

/// A buffer of the kernel that is being tuned.
#[derive(Clone, Copy)]
pub(super) struct ScratchBuffer {
    pub id: Id,
    pub dtype: DType,
    pub bytes: usize,
    pub written: bool,
}

/// Two kernels run side by side. They share the buffers that they only read, and each has its own of the others.
pub(super) struct Scratch {
    backend: Arc<dyn Backend>,
    buffers: Vec<ScratchBuffer>,
    /// For each of them, its place in `memory` for each side.
    places: Vec<[usize; 2]>,
    /// The first holds the counts of a comparison.
    memory: Vec<Box<Memory>>,
}

impl Scratch {
    pub fn new(device: &Device, buffers: &[ScratchBuffer]) -> Result<Scratch> {
        let backend = device.0.backend.clone();
        let mut scratch = Scratch { backend, buffers: buffers.to_vec(), places: Vec::new(), memory: Vec::new() };
        scratch.allocate(4 * COUNTS * buffers.iter().filter(|buffer| buffer.written).count())?;
        for buffer in buffers {
            let first = scratch.allocate(buffer.bytes)?;
            let second = if buffer.written { scratch.allocate(buffer.bytes)? } else { first };
            scratch.places.push([first, second]);
        }
        Ok(scratch)
    }

    /// About the memory that it takes for these buffers.
    pub fn bytes(buffers: &[ScratchBuffer]) -> usize {
        buffers.iter().map(|buffer| buffer.bytes << usize::from(buffer.written)).sum()
    }

    /// The kernels that it needs itself, to compile them ahead.
    pub fn probes() -> Vec<(Kernel, Formulas)> {
        let filling = Filling { dtype: DType::F32, bytes: 4, seed: 0, spread: Spread::NearOne };
        [filling.fill(), filling.compare(0.0, 0)].map(|kernel| (kernel, Formulas::default())).into()
    }

    fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let requested = bytes.max(1).next_multiple_of(256) as u64;
        self.memory.push(self.backend.allocate(requested)?.ok_or(Error::OutOfMemory { requested, in_use: 0 })?);
        Ok(self.memory.len() - 1)
    }

    fn fillings(&self, spread: Spread) -> impl Iterator<Item = (Filling, [usize; 2])> {
        let filling = move |(seed, &ScratchBuffer { dtype, bytes, .. })| Filling { dtype, bytes, seed, spread };
        (1..).zip(&self.buffers).map(filling).zip(self.places.iter().copied())
    }

    /// Fills the buffers of one side. That gives a kernel that works in place its input, and shows up one that leaves out
    /// a store.
    pub fn fill(&self, device: &Device, side: usize, spread: Spread) -> Result<()> {
        self.fillings(spread).try_for_each(|(filling, places)| self.probe(device, filling.fill(), &[places[side]]))
    }

    pub fn run(&self, instance: &Instance, side: usize, words: &[u32]) -> Result<()> {
        self.launch(instance, &self.bind(instance, side)?, words)
    }

    /// Starts reading the counts of how the results of the two sides compare.
    pub fn compare(&self, device: &Device, spread: Spread, tolerance: f32) -> Result<Box<dyn Download>> {
        let mut first_count = 0;
        for (filling, [left, right]) in self.fillings(spread).filter(|(_, [left, right])| left != right) {
            self.probe(device, filling.compare(tolerance, first_count), &[left, right, 0])?;
            first_count += COUNTS;
        }
        self.backend.download(&[(&*self.memory[0], 0..4 * first_count as u64)])
    }

    /// Runs a kernel `repeats` times between two marks.
    pub fn time(
        &self,
        device: &Device,
        instance: &Instance,
        side: usize,
        words: &[u32],
        repeats: usize,
    ) -> Result<[Mark; 2]> {
        instance.dispatch(&*self.backend, &self.bind(instance, side)?, words, |passes| {
            let all: Vec<_> = passes.iter().cycle().take(repeats * passes.len()).copied().collect();
            device.launch_between_marks(&all)
        })
    }

    fn bind(&self, instance: &Instance, side: usize) -> Result<SmallVec<[&Memory; 8]>> {
        let memory = |(id, writes): (Id, bool)| {
            let fits = |buffer: &ScratchBuffer| buffer.id == id && (buffer.written || !writes);
            let stray = || Error::Backend { reason: "a candidate uses other buffers than its kernel".into() };
            Ok(&*self.memory[self.places[self.buffers.iter().position(fits).ok_or_else(stray)?][side]])
        };
        let kernel = instance.kernel();
        kernel.buffers.iter().copied().zip(kernel.writable.iter().copied()).map(memory).collect()
    }

    fn probe(&self, device: &Device, kernel: Kernel, places: &[usize]) -> Result<()> {
        let instance = device.build_aside(kernel)?;
        device.0.planner.pipelines.remember(&instance.built);
        let buffers: SmallVec<[&Memory; 8]> = places.iter().map(|&place| &*self.memory[place]).collect();
        self.launch(&instance, &buffers, &[])
    }

    fn launch(&self, instance: &Instance, buffers: &[&Memory], words: &[u32]) -> Result<()> {
        instance.dispatch(&*self.backend, buffers, words, |passes| {
            passes.iter().try_for_each(|pass| self.backend.launch(pass))
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.backend.free(std::mem::take(&mut self.memory));
    }
}
