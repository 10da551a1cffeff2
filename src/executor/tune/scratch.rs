//! The memory on which candidates are tried. It comes from the back end itself, so the pool's counters never see it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Backend, Download, Mark, Memory};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::executor::Device;
use crate::executor::plans::Built;
use crate::graph::Id;
use crate::kernels::Kernel;
use crate::kernels::probe::{COUNTS, Pattern};

/// A buffer of the kernel that is being tuned.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub buffer: Id,
    pub dtype: DType,
    pub bytes: usize,
    pub written: bool,
}

impl Operand {
    /// Those that the stages of a kernel hand to each other. They are no buffers of the plan, and aren't compared.
    pub fn temporaries(kernel: &Kernel) -> impl Iterator<Item = Operand> {
        let operand = |(index, &bytes): (usize, &u64)| Operand {
            buffer: Id::MAX - index,
            dtype: DType::F32,
            bytes: bytes as usize,
            written: false,
        };
        kernel.sequence.temporaries.iter().enumerate().map(operand)
    }
}

/// Two kernels run side by side. They share the buffers that they only read, and each has its own of the others.
pub(super) struct Scratch {
    backend: Arc<dyn Backend>,
    operands: Vec<Operand>,
    /// For each operand, its place in `memory` for each side.
    places: Vec<[usize; 2]>,
    /// The first holds the counts of comparisons.
    memory: Vec<Box<Memory>>,
}

impl Scratch {
    pub fn new(device: &Device, operands: &[Operand]) -> Result<Scratch> {
        let backend = device.0.backend.clone();
        let mut scratch = Scratch { backend, operands: operands.to_vec(), places: Vec::new(), memory: Vec::new() };
        scratch.allocate(4 * 2 * scratch.counts())?;
        for operand in operands {
            let first = scratch.allocate(operand.bytes)?;
            let second = if operand.written { scratch.allocate(operand.bytes)? } else { first };
            scratch.places.push([first, second]);
        }
        Ok(scratch)
    }

    fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let requested = bytes.max(1).next_multiple_of(256) as u64;
        self.memory.push(self.backend.allocate(requested)?.ok_or(Error::OutOfMemory { requested, in_use: 0 })?);
        Ok(self.memory.len() - 1)
    }

    /// The counts that the comparisons on one set of data give.
    fn counts(&self) -> usize {
        COUNTS * self.operands.iter().filter(|operand| operand.written).count()
    }

    fn patterns(&self, gentle: bool) -> impl Iterator<Item = (Pattern, [usize; 2])> {
        let pattern = move |(seed, &Operand { dtype, bytes, .. })| Pattern { dtype, bytes, seed, gentle };
        (1..).zip(&self.operands).map(pattern).zip(self.places.iter().copied())
    }

    /// Fills every buffer. That gives a kernel that works in place its input, and shows up one that leaves out a store.
    pub fn fill(&self, device: &Device, gentle: bool) -> Result<()> {
        for (pattern, places) in self.patterns(gentle) {
            let distinct = if places[0] == places[1] { &places[..1] } else { &places[..] };
            distinct.iter().try_for_each(|&place| self.probe(device, pattern.fill(), &[place]))?;
        }
        Ok(())
    }

    /// Runs two kernels on two sets of data, and starts reading the counts of how they compare on each.
    pub fn compare(
        &self,
        device: &Device,
        kernels: [&Built; 2],
        words: &[u32],
        tolerance: f32,
    ) -> Result<Box<dyn Download>> {
        let mut first_count = 0;
        for gentle in [false, true] {
            self.fill(device, gentle)?;
            for (side, built) in kernels.into_iter().enumerate() {
                self.launch(built, &self.bind(&built.kernel, side)?, words)?;
            }
            for (pattern, [left, right]) in self.patterns(gentle).filter(|(_, [left, right])| left != right) {
                self.probe(device, pattern.compare(tolerance, first_count), &[left, right, 0])?;
                first_count += COUNTS;
            }
        }
        self.backend.download(&[(&*self.memory[0], 0..4 * first_count as u64)])
    }

    /// Runs a kernel `repeats` times between two marks.
    pub fn time(
        &self,
        device: &Device,
        built: &Built,
        side: usize,
        words: &[u32],
        repeats: usize,
    ) -> Result<[Mark; 2]> {
        built.dispatch(&*self.backend, &self.bind(&built.kernel, side)?, words, |passes| {
            let all: Vec<_> = passes.iter().cycle().take(repeats * passes.len()).copied().collect();
            device.launch_between_marks(&all)
        })
    }

    fn bind(&self, kernel: &Kernel, side: usize) -> Result<SmallVec<[&Memory; 8]>> {
        let memory = |(buffer, writes): (Id, bool)| {
            let fits = |operand: &Operand| operand.buffer == buffer && (operand.written || !writes);
            let stray = || Error::Backend { reason: "a candidate uses other buffers than its kernel".into() };
            Ok(&*self.memory[self.places[self.operands.iter().position(fits).ok_or_else(stray)?][side]])
        };
        let temporaries = Operand::temporaries(kernel).map(|operand| (operand.buffer, false));
        kernel.buffers.iter().copied().zip(kernel.writable.iter().copied()).chain(temporaries).map(memory).collect()
    }

    fn probe(&self, device: &Device, kernel: Kernel, places: &[usize]) -> Result<()> {
        let built = device.build_aside(kernel)?;
        device.0.plans.remember(&built);
        let buffers: SmallVec<[&Memory; 8]> = places.iter().map(|&place| &*self.memory[place]).collect();
        self.launch(&built, &buffers, &[])
    }

    fn launch(&self, built: &Built, buffers: &[&Memory], words: &[u32]) -> Result<()> {
        built.dispatch(&*self.backend, buffers, words, |passes| {
            passes.iter().try_for_each(|pass| self.backend.launch(pass))
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.backend.free(std::mem::take(&mut self.memory));
    }
}
