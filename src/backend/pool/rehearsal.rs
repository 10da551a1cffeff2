//! Tries a plan's allocations ahead of time. What it allocates stays in the pool, where the plan then finds it.
//!
//! The plan's inputs can't be freed yet. Those that it will free count as spare bytes, which later allocations may borrow.

use super::Pool;
use crate::backend::Memory;
use crate::error::{Error, Result};

pub(crate) struct Rehearsal<'a> {
    pool: &'a Pool,
    /// For each of the plan's buffers that is in use, its capacity and its backing.
    slots: Vec<Option<(u64, Backing)>>,
    /// The capacities of the inputs that the plan would have freed by now.
    spare: Vec<u64>,
    borrowed: u64,
}

enum Backing {
    /// With its serial number. The pool counts it as promised.
    Memory(u64, Box<Memory>),
    Input,
    Borrowed,
}

impl Pool {
    pub fn rehearsal(&self, buffers: usize) -> Rehearsal<'_> {
        let slots = std::iter::repeat_with(|| None).take(buffers).collect();
        Rehearsal { pool: self, slots, spare: Vec::new(), borrowed: 0 }
    }
}

impl Rehearsal<'_> {
    /// Notes an input that is in `slot` from the start.
    pub fn holds(&mut self, slot: usize, bytes: u64) {
        self.slots[slot] = self.pool.capacity(bytes).ok().map(|capacity| (capacity, Backing::Input));
    }

    pub fn take(&mut self, slot: usize, bytes: u64) -> Result<()> {
        let capacity = self.pool.capacity(bytes)?;
        self.slots[slot] = Some((capacity, self.back(capacity)?));
        Ok(())
    }

    /// Takes buffers of all these sizes together, and frees them.
    pub fn take_briefly(&mut self, sizes: &[u64]) -> Result<()> {
        let first = self.slots.len();
        self.slots.resize_with(first + sizes.len(), || None);
        let outcome = (first..).zip(sizes).try_for_each(|(slot, &bytes)| self.take(slot, bytes));
        (first..self.slots.len()).for_each(|slot| self.free(slot));
        self.slots.truncate(first);
        outcome
    }

    pub fn free(&mut self, slot: usize) {
        match self.slots[slot].take() {
            Some((capacity, Backing::Memory(serial, memory))) => {
                let mut state = self.pool.state.lock();
                state.promised -= capacity;
                state.shelve(capacity, serial, memory);
            }
            Some((capacity, Backing::Input)) => self.spare.push(capacity),
            Some((capacity, Backing::Borrowed)) => self.borrowed -= capacity,
            None => {}
        }
    }

    fn back(&mut self, capacity: u64) -> Result<Backing> {
        let (spare, wanted) = (self.spare.iter().sum::<u64>(), self.borrowed + capacity);
        let mut state = self.pool.state.lock();
        if wanted > spare && !state.allows(wanted - spare) {
            let in_use = (state.usage.live + state.promised + self.borrowed).saturating_sub(spare);
            return Err(Error::OutOfMemory { requested: capacity, in_use });
        }
        if let Some(place) = self.spare.iter().position(|&freed| freed == capacity) {
            self.spare.swap_remove(place);
            return Ok(Backing::Input);
        }
        if state.allows(capacity) {
            match self.pool.obtain(&mut state, capacity) {
                Ok((serial, memory)) => {
                    state.promised += capacity;
                    state.highest = state.highest.max((state.usage.live + state.promised).saturating_sub(spare));
                    return Ok(Backing::Memory(serial, memory));
                }
                Err(error) if wanted > spare => return Err(error),
                Err(_) => {}
            }
        }
        self.borrowed = wanted;
        Ok(Backing::Borrowed)
    }
}

impl Drop for Rehearsal<'_> {
    fn drop(&mut self) {
        (0..self.slots.len()).for_each(|slot| self.free(slot));
    }
}
