//! Data-parallel training: one program, started several times by `mpirun` or `srun`. It needs the feature `mpi`.
//!
//! Started by itself, with the feature or without, the same program runs as a group of one.
//!
//! ```
//! # use rushlight::prelude::*;
//! use rushlight::data::DataLoader;
//! use rushlight::distributed::{self, DataParallel};
//!
//! distributed::run(|group| {
//!     let device = group.device()?;
//!     let model = Linear::new(2, 1, &device)?;
//!     let mut parallel = DataParallel::new(&model, group)?;
//!     let mut optimizer = Sgd::new(model.parameters(), 0.1)?;
//!     let samples = vec![([1.0f32, 2.0], [3.0f32]); 10];
//!     for batch in &mut DataLoader::new(samples, 4, &device)?.shuffle(0).shard(group) {
//!         let (x, y) = batch?;
//!         compile(|| {
//!             optimizer.zero_grad();
//!             model.forward(&x)?.mse_loss(&y)?.backward()?;
//!             parallel.average_gradients()?;
//!             optimizer.step()
//!         })?;
//!     }
//!     Ok(())
//! })?;
//! # Ok::<(), Error>(())
//! ```

#[cfg(feature = "mpi")]
mod buckets;
mod group;
#[cfg(feature = "mpi")]
mod mpi;
mod parallel;

use std::panic::Location;
use std::sync::Arc;

pub use self::group::{ProcessGroup, ReduceOp};
pub use self::parallel::DataParallel;
use crate::error::{Result, invalid};
use crate::site::in_op;
use crate::tensor::Tensor;

/// What launchers tell each process of the job's size: Open MPI's, MPICH's and Slurm's.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// A process's place in its job.
#[derive(Clone, Copy, Debug)]
struct Membership {
    rank: usize,
    size: usize,
    local_rank: usize,
}

/// What a library of collectives provides. Every rank makes the same calls, one at a time, with the same shapes.
trait Collectives: Send {
    /// Each rank's message, in order.
    fn exchange(&mut self, message: &[u8]) -> Vec<Vec<u8>>;
    /// Replaces `f32` or `i32` tensors by their fold over the ranks. Each rank's floats are multiplied by its `scale`.
    fn all_reduce(&mut self, tensors: &[Tensor], op: ReduceOp, scale: f32) -> Result<()>;
    fn broadcast(&mut self, tensors: &[Tensor], root: usize) -> Result<()>;
    fn all_gather(&mut self, tensor: &Tensor) -> Result<Vec<Tensor>>;
    /// Ends the job for this process. If it exits without this, the whole job is aborted.
    fn finish(self: Box<Self>);
}

/// Joins the job that this process was started in, runs `body`, and leaves the job. Call it once, from `main`.
///
/// If `body` fails or panics, report that and exit: the job is then aborted, so that no other rank waits for ever.
#[track_caller]
pub fn run<T>(body: impl FnOnce(&ProcessGroup) -> Result<T>) -> Result<T> {
    let caller = Location::caller();
    let group = in_op("distributed::run", caller, join)?;
    let result = body(&group)?;
    in_op("distributed::run", caller, || group.leave()).map(|()| result)
}

fn join() -> Result<ProcessGroup> {
    let announced = SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse::<usize>().ok());
    let is_launched = announced.map_or(std::env::var_os("PMIX_RANK").is_some(), |size| size > 1);
    if !is_launched {
        return Ok(ProcessGroup {
            membership: Membership { rank: 0, size: 1, local_rank: 0 },
            library: Arc::default(),
        });
    }
    let (membership, library) = start()?;
    match announced {
        Some(size) if size != membership.size => Err(invalid!(
            "{size} processes were started, and MPI has joined {}: with srun, add --mpi=pmix, and use the MPI that the \
             program was built with",
            membership.size
        )),
        _ => Ok(ProcessGroup { membership, library: Arc::new(Some(library).into()) }),
    }
}

#[cfg(feature = "mpi")]
use self::mpi::start;

#[cfg(not(feature = "mpi"))]
fn start() -> Result<(Membership, Box<dyn Collectives>)> {
    Err(invalid!("this process is one of several, which needs a build with Rushlight's feature mpi"))
}
