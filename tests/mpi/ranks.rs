//! One rank of a test. Its arguments are the test's name and a folder, and `scripts/test-mpi` judges how the job ends.

use std::path::Path;

use rushlight::data::Batches;
use rushlight::distributed::{self, DataParallel, ProcessGroup, ReduceOp};
use rushlight::prelude::*;

/// A batch of 12 leaves 1 over, which is fewer than there are ranks, and one of 18 leaves 7, which they can't share evenly.
const SAMPLES: usize = 61;

struct Net {
    body: Sequential,
    /// Only samples whose first input is large pass through this, and none through `unused`.
    rare: Linear,
    unused: Linear,
}

module!(Net { body, rare, unused });

impl Net {
    fn new(width: usize, device: &Device) -> Result<Net> {
        let body =
            Sequential::new().push(Linear::new(3, width, device)?).push(Tanh).push(Linear::new(width, 1, device)?);
        Ok(Net { body, rare: Linear::new(3, 1, device)?, unused: Linear::new(1, 1, device)? })
    }

    fn loss(&self, (x, y): &(Tensor, Tensor)) -> Result<Tensor> {
        let (mut output, is_rare) = (self.body.forward(x)?, x.narrow(1, 0, 1)?.gt(0.9)?);
        if is_rare.any(..)?.item()? {
            output = (output + (self.rare.forward(x)? * is_rare)?)?;
        }
        output.mse_loss(y)
    }

    fn weights(&self) -> Result<Vec<f32>> {
        Ok(self.parameters().iter().map(Tensor::to_vec).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// A run on the whole group, or with no group, one process on the joined batches.
struct Training {
    net: Net,
    optimizer: Sgd,
    loader: DataLoader<Vec<([f32; 3], [f32; 1])>>,
    /// The epoch that is under way.
    batches: Option<Batches<(Tensor, Tensor)>>,
    parallel: Option<DataParallel>,
}

impl Training {
    fn new(batch: usize, group: Option<&ProcessGroup>, device: &Device) -> Result<Training> {
        // Each rank starts from other weights.
        device.manual_seed(group.map_or(0, |group| group.rank() as u64));
        let sample = |index: usize| {
            let x = [0.7, 1.9, 3.1].map(|frequency| (frequency * index as f32).sin());
            (x, [x[0] * x[1] - x[2]])
        };
        let loader = DataLoader::new(
            Vec::from_iter((0..SAMPLES).map(sample)),
            batch / group.map_or(1, ProcessGroup::size),
            device,
        )?;
        let (net, loader) = (Net::new(8, device)?, group.into_iter().fold(loader.shuffle(3), DataLoader::shard));
        let optimizer = Sgd::builder().momentum(0.9).build(net.parameters(), 0.05)?;
        Ok(Training {
            parallel: group.map(|group| DataParallel::new(&net, group)).transpose()?,
            net,
            optimizer,
            loader,
            batches: None,
        })
    }

    /// Takes steps of so many batches each, whose gradients are accumulated.
    fn run(&mut self, steps: usize, accumulated: usize) -> Result<()> {
        let batches = self.batches.insert(self.loader.epoch());
        for _ in 0..steps {
            compile(|| {
                self.optimizer.zero_grad();
                let mut samples = 0;
                for _ in 0..accumulated {
                    let batch = batches.next().or_else(|| {
                        *batches = self.loader.epoch();
                        batches.next()
                    });
                    samples += batches.samples();
                    (self.net.loss(&batch.expect("an epoch has batches")?)? * batches.samples() as f64)?.backward()?;
                }
                let grads = self.net.parameters().into_iter().filter_map(|parameter| parameter.grad());
                grads.into_iter().try_for_each(|grad| grad.div_(samples).map(drop))?;
                self.parallel.iter_mut().try_for_each(|parallel| parallel.average_gradients_with(samples as f64))?;
                self.optimizer.step()
            })?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new().model(&self.net).optimizer(&mut self.optimizer).loader(&mut self.loader)
    }

    /// All ranks hold the same bits, and those are close to the weights of one process.
    fn check(&self, group: &ProcessGroup, batch: usize, steps: usize, accumulated: usize) -> Result<()> {
        // The rank's own device would draw other weights than rank 0's.
        let device = Device::new()?;
        let mut alone = Training::new(batch, None, &device)?;
        let start = alone.net.weights()?;
        alone.run(steps, accumulated)?;
        let distance = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let (got, want) = (self.net.weights()?, alone.net.weights()?);
        assert!(got.iter().all(|x| x.is_finite()) && distance(&got, &want) <= 1e-5, "{} apart", distance(&got, &want));
        assert!(distance(&start, &want) > 0.1 && self.net.unused.parameters()[0].grad().is_none());
        assert_same_bits(group, &Tensor::new(got, &device)?)
    }
}

fn assert_same_bits(group: &ProcessGroup, tensor: &Tensor) -> Result<()> {
    let bits = |tensor: &Tensor| Ok(tensor.to_vec::<f32>()?.into_iter().map(f32::to_bits).collect::<Vec<_>>());
    let all = group.all_gather(tensor)?.iter().map(bits).collect::<Result<Vec<_>>>()?;
    assert!(all.len() == group.size() && all.iter().all(|other| *other == all[0]));
    Ok(())
}

fn collectives(group: &ProcessGroup, device: &Device) -> Result<()> {
    let (rank, size) = (group.rank() as f32, group.size() as f32);
    assert_eq!(group.local_rank(), group.rank());
    let floats = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.to_vec::<f32>();
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::I32, DType::U8] {
        let own = || Tensor::new([[rank, 1.0], [9.0 - rank, 2.0], [4.0, 3.0]], device)?.to_dtype(dtype);
        let sum = size * (size - 1.0) / 2.0;
        for (op, want) in [
            (ReduceOp::Sum, [sum, 9.0 * size - sum, 4.0 * size]),
            (ReduceOp::Max, [size - 1.0, 9.0, 4.0]),
            (ReduceOp::Min, [0.0, 10.0 - size, 4.0]),
        ] {
            let base = own()?;
            compile(|| group.all_reduce(&base.select(1, 0)?, op))?;
            assert_eq!(floats(&base)?, [want[0], 1.0, want[1], 2.0, want[2], 3.0], "{op:?} of {dtype}");
        }
        assert_eq!(floats(&group.broadcast(&own()?, 1)?)?, [1.0, 1.0, 8.0, 2.0, 4.0, 3.0]);
        assert_eq!(
            floats(&Tensor::stack(&group.all_gather(&own()?.slice(s![0, 0])?)?, 0)?)?,
            [0.0, 1.0, 2.0][..group.size()]
        );
    }
    // Several buckets, and nothing.
    let ramp = Tensor::arange(0.0..2_500_000.0, device)?;
    let mean = group.all_reduce(&(&ramp + rank * 6.0)?, ReduceOp::Mean)?;
    assert!(((mean - ramp)? - 3.0 * (size as f64 - 1.0))?.abs()?.amax(..)?.item::<f32>()? <= 0.5);
    assert_eq!(group.all_reduce(&Tensor::zeros([0], device)?, ReduceOp::Sum)?.shape(), [0]);
    group.barrier()
}

/// Half-precision parameters of odd sizes, and a batch norm's statistics.
fn buffers(group: &ProcessGroup, device: &Device) -> Result<()> {
    device.manual_seed(group.rank() as u64);
    let model =
        Sequential::new().push(Linear::new(3, 5, device)?).push(BatchNorm::new(5, device)?).to_dtype(DType::F16)?;
    let (mut parallel, mut optimizer) = (DataParallel::new(&model, group)?, Sgd::new(model.parameters(), 0.1)?);
    for _ in 0..3 {
        optimizer.zero_grad();
        model.forward(&Tensor::randn([4, 3], (device, DType::F16))?)?.relu()?.mean(..)?.backward()?;
        let own = model.parameters()[0].grad().expect("it was used").to_dtype(DType::F32)?;
        parallel.average_gradients()?;
        let mean = Tensor::stack(&group.all_gather(&own)?, 0)?.mean(0)?;
        assert!(
            model.parameters()[0]
                .grad()
                .expect("it was used")
                .to_dtype(DType::F32)?
                .allclose_with(&mean, CloseOptions::new().rtol(1e-3).atol(1e-4))?
        );
        optimizer.step()?;
    }
    let mut tensors = model.named_parameters().into_iter().chain(model.named_buffers());
    tensors.try_for_each(|(_, tensor)| assert_same_bits(group, &tensor.to_dtype(DType::F32)?))
}

/// The ranks draw other numbers, whether or not they are seeded apart, and each goes on with its own after a resume.
fn random_numbers(group: &ProcessGroup, device: &Device, path: &Path) -> Result<()> {
    let parts = || Checkpoint::new().generator(device.generator());
    let mask = || Tensor::ones([64], device)?.dropout(0.5);
    for seed in [7, 7 + group.rank() as u64] {
        device.manual_seed(seed);
        mask()?;
        if group.is_main() {
            parts().save(path)?;
        }
        group.barrier()?;
        let next = mask()?;
        parts().load(path)?;
        assert_eq!(mask()?.to_vec::<f32>()?, next.to_vec::<f32>()?);
        let all = group.all_gather(&next)?.iter().map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()?;
        assert_eq!(all.iter().filter(|other| **other == all[group.rank()]).count(), 1);
    }
    Ok(())
}

fn test(name: &str, path: &Path, group: &ProcessGroup) -> Result<()> {
    let (device, is_last) = (&group.device()?, group.rank() + 1 == group.size());
    match name {
        "trains" => {
            collectives(group, device)?;
            buffers(group, device)?;
            random_numbers(group, device, &path.with_file_name("generator"))?;
            [(12, 1), (18, 1), (12, 2)].into_iter().try_for_each(|(batch, accumulated)| {
                let mut training = Training::new(batch, Some(group), device)?;
                training.run(20, accumulated)?;
                training.check(group, batch, 20, accumulated)
            })
        }
        "resumes" => {
            let mut training = Training::new(12, Some(group), device)?;
            training.checkpoint().load(path)?;
            training.run(12, 1)?;
            training.check(group, 12, 20, 1)
        }
        "differs" => DataParallel::new(&Net::new(if is_last { 9 } else { 8 }, device)?, group).map(drop),
        failure => {
            let mut training = Training::new(12, Some(group), device)?;
            training.run(8, 1)?;
            if group.is_main() {
                training.checkpoint().save(path)?;
            }
            group.barrier()?;
            // Rank 0 is then saving the same again and again, and any other rank is waiting.
            while group.is_main() && failure != "returns" {
                training.checkpoint().save(path)?;
            }
            match failure {
                _ if !is_last => training.run(1, 1),
                "fails" => Err(Error::other("this rank gives up")),
                "panics" => panic!("this rank panics"),
                "exits" | "dies" => {
                    eprintln!("this rank {failure}");
                    if failure == "exits" { std::process::exit(0) } else { std::process::abort() }
                }
                _ => Ok(()),
            }
        }
    }
}

fn main() -> Result<()> {
    let [_, name, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err(Error::other("usage: ranks TEST FOLDER"));
    };
    distributed::run(|group| test(name, &Path::new(folder).join("checkpoint.safetensors"), group))
}
