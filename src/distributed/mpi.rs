//! The collectives, over the system's MPI and through the host's memory.

use std::ffi::c_int;

use bytemuck::Pod;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::{Universe, is_finalized};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::buckets::pass_through;
use super::{Collectives, Membership, ReduceOp};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::tensor::Tensor;

struct Mpi {
    /// Dropping it waits for the other ranks, so only `finish` does.
    universe: std::mem::ManuallyDrop<Universe>,
    /// Where a bucket's sums arrive.
    sums: Vec<u64>,
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// By now the program has reported its error. Not every launcher ends a job for one process that has exited.
extern "C" fn abort_unless_finished() {
    if !is_finalized() {
        world().abort(1);
    }
}

fn world() -> SimpleCommunicator {
    SimpleCommunicator::world()
}

pub(super) fn start() -> Result<(Membership, Box<dyn Collectives>)> {
    let started = mpi::initialize_with_threading(Threading::Serialized);
    let (universe, threading) =
        started.ok_or_else(|| invalid!("MPI starts only once in a process, and it has before"))?;
    let library = Mpi { universe: std::mem::ManuallyDrop::new(universe), sums: Vec::new() };
    atexit(abort_unless_finished);
    ensure!(threading >= Threading::Serialized, "this MPI allows no more than {threading:?} threads");
    let (rank, size) = (world().rank(), world().size());
    let membership =
        Membership { rank: rank as usize, size: size as usize, local_rank: world().split_shared(rank).rank() as usize };
    Ok((membership, Box::new(library)))
}

impl Mpi {
    fn reduce<T: Pod + Equivalence>(&mut self, bytes: &mut [u8], op: ReduceOp, prepare: impl Fn(&mut [T])) {
        let op = match op {
            ReduceOp::Sum | ReduceOp::Mean => SystemOperation::sum(),
            ReduceOp::Max => SystemOperation::max(),
            ReduceOp::Min => SystemOperation::min(),
        };
        self.sums.resize(bytes.len().div_ceil(8), 0);
        let mut unaligned;
        let own: &mut [T] = match bytemuck::try_cast_slice_mut(bytes) {
            Ok(own) => own,
            Err(_) => {
                unaligned = bytemuck::pod_collect_to_vec(bytes);
                &mut unaligned
            }
        };
        prepare(own);
        let sums = &mut bytemuck::cast_slice_mut::<_, T>(&mut self.sums)[..own.len()];
        world().all_reduce_into(own, sums, op);
        bytes.copy_from_slice(bytemuck::cast_slice(sums));
    }
}

impl Collectives for Mpi {
    fn exchange(&mut self, message: &[u8]) -> Vec<Vec<u8>> {
        let mut lengths = vec![0; world().size() as usize];
        world().all_gather_into(&(message.len() as i32), &mut lengths[..]);
        let starts: Vec<i32> =
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
        let mut all = vec![0u8; lengths.iter().sum::<i32>() as usize];
        world().all_gather_varcount_into(message, &mut PartitionMut::new(&mut all[..], &lengths[..], &starts[..]));
        starts.iter().zip(&lengths).map(|(&start, &length)| all[start as usize..][..length as usize].into()).collect()
    }

    fn all_reduce(&mut self, tensors: &[Tensor], op: ReduceOp, scale: f32) -> Result<()> {
        match tensors.first().map(Tensor::dtype) {
            Some(DType::F32) => pass_through(tensors, |bytes| {
                self.reduce(bytes, op, |own: &mut [f32]| own.iter_mut().for_each(|x| *x *= scale))
            }),
            Some(DType::I64) => pass_through(tensors, |bytes| self.reduce::<i64>(bytes, op, |_| ())),
            _ => pass_through(tensors, |bytes| self.reduce::<i32>(bytes, op, |_| ())),
        }
    }

    fn broadcast(&mut self, tensors: &[Tensor], root: usize) -> Result<()> {
        pass_through(tensors, |bytes| world().process_at_rank(root as i32).broadcast_into(bytes))
    }

    fn all_gather(&mut self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        let from = |rank| {
            let copy = [tensor.cast(tensor.dtype())?];
            self.broadcast(&copy, rank).map(|()| copy[0].clone())
        };
        (0..world().size() as usize).map(from).collect()
    }

    fn finish(self: Box<Self>) {
        drop(std::mem::ManuallyDrop::into_inner(self.universe));
    }
}
