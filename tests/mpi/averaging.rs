//! Times gradient averaging against a bare `MPI_Allreduce`, one download and one upload: `scripts/test-mpi --bench`.

use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::CommunicatorCollectives;
use rushlight::distributed::{self, DataParallel};
use rushlight::prelude::*;

const ROUNDS: usize = 9;
/// 24 layers of this width have 100.8 MB of parameters.
const WIDTH: usize = 1024;

fn main() -> Result<()> {
    distributed::run(|group| {
        if group.size() == 1 {
            return Err(Error::other("start it with mpirun, on two ranks or more"));
        }
        let device = group.device()?;
        let model = (0..24)
            .try_fold(Sequential::new(), |model, _| Linear::new(WIDTH, WIDTH, &device).map(|l| model.push(l)))?;
        let (mut parallel, parameters) = (DataParallel::new(&model, group)?, model.parameters());
        parameters.iter().try_for_each(|parameter| parameter.set_grad(&parameter.randn_like()?))?;
        let count: usize = parameters.iter().map(Tensor::numel).sum();
        let (flat, mut sums) = (Tensor::randn([count], &device)?, vec![0f32; count]);

        let time = |work: &mut dyn FnMut() -> Result<()>| {
            device.synchronize().and_then(|()| group.barrier())?;
            let start = Instant::now();
            work().and_then(|()| device.synchronize()).and_then(|()| group.barrier()).map(|()| start.elapsed())
        };
        let mut rounds = Vec::new();
        for _ in 0..=ROUNDS {
            let mut own = Vec::new();
            let download = time(&mut || flat.to_vec::<f32>().map(|elements| own = elements))?;
            let reduce = time(&mut || {
                SimpleCommunicator::world().all_reduce_into(&own[..], &mut sums[..], SystemOperation::sum());
                Ok(())
            })?;
            let upload = time(&mut || Tensor::from_slice(&sums, [count], &device).map(drop))?;
            rounds.push([download, reduce, upload, time(&mut || parallel.average_gradients())?]);
        }
        let [download, reduce, upload, ours]: [Duration; 4] = std::array::from_fn(|part| {
            let mut times: Vec<Duration> = rounds[1..].iter().map(|round| round[part]).collect();
            times.sort();
            times[ROUNDS / 2]
        });
        if group.is_main() {
            println!(
                "adapter: {}\n{} ranks, {:.1} MB, medians of {ROUNDS} rounds",
                device.info(),
                group.size(),
                4e-6 * count as f64
            );
            println!("download {download:.1?}, MPI_Allreduce {reduce:.1?}, upload {upload:.1?}");
            println!(
                "average_gradients {ours:.1?}: {:.2}x their sum",
                ours.div_duration_f64(download + reduce + upload)
            );
        }
        Ok(())
    })
}
