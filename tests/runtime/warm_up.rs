//! A warm-up compiles what the real work needs, and changes nothing outside itself.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rushlight::prelude::*;

use crate::common::*;

type NewOptimizer = fn(Vec<Tensor>) -> Result<Box<dyn Optimizer>>;

const ADAM: NewOptimizer = |parameters| Ok(Box::new(AdamW::new(parameters, 0.1)?));
const OTHERS: [NewOptimizer; 3] = [
    |parameters| Ok(Box::new(Sgd::builder().momentum(0.9).dampening(0.1).build(parameters, 0.1)?)),
    |parameters| Ok(Box::new(RmsProp::new(parameters, 0.1)?)),
    |parameters| Ok(Box::new(Shampoo::new(parameters, 0.1)?)),
];

/// A run with every kind of state that a step changes.
struct Training {
    device: Device,
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    scheduler: Scheduler,
    scaler: Option<GradScaler>,
    compiled: bool,
}

impl Training {
    fn new(optimizer: NewOptimizer, scaled: bool, compiled: bool) -> Result<Training> {
        let device = device();
        device.manual_seed(1);
        let block = Sequential::new().push(BatchNorm::new(4, &device)?).push(Dropout::new(0.25));
        let model = Sequential::new().push(Linear::new(4, 4, &device)?).push(Checkpointed::new(block));
        let mut optimizer = optimizer(model.parameters())?;
        let scheduler = Scheduler::new(Schedule::step(1, 0.7), &mut *optimizer)?;
        let scaler = scaled.then(|| GradScaler::new(&device)).transpose()?;
        Ok(Training { device, model, optimizer, scheduler, scaler, compiled })
    }

    fn steps(&mut self, count: usize, batch: usize) -> Result<()> {
        (0..count).try_for_each(|_| run(self.compiled, || self.step(batch)))
    }

    fn step(&mut self, batch: usize) -> Result<()> {
        let labels = Tensor::new(Vec::from_iter((0..batch).map(|sample| sample % 4)), &self.device)?;
        self.optimizer.zero_grad();
        let loss = self.model.forward(&Tensor::randn([batch, 4], &self.device)?)?.cross_entropy(&labels)?;
        if let Some(scaler) = &mut self.scaler {
            scaler.scale(&loss)?.backward()?;
            scaler.step(&mut *self.optimizer)?;
            scaler.update()?;
        } else {
            loss.backward()?;
            self.optimizer.step()?;
        }
        self.scheduler.step(&mut *self.optimizer);
        Ok(())
    }

    /// All that a checkpoint holds, and the versions and gradients.
    fn state(&mut self) -> Result<impl PartialEq + use<>> {
        let parts = Checkpoint::new().model(&self.model).optimizer(&mut *self.optimizer).scheduler(&mut self.scheduler);
        let saved = parts.scaler(self.scaler.as_mut()).generator(self.device.generator()).state_dict()?.to_bytes()?;
        let tensors = self.model.named_parameters().into_iter().chain(self.model.named_buffers());
        Ok((saved, Vec::from_iter(tensors.map(|(_, tensor)| (tensor.version(), tensor.grad().as_ref().map(floats))))))
    }
}

/// Warms up before the first step, and later for another batch size, beside a run that does neither.
fn check_training(optimizer: NewOptimizer, scaled: bool, compiled: bool) -> Result<()> {
    let (mut warmed, mut plain) =
        (Training::new(optimizer, scaled, compiled)?, Training::new(optimizer, scaled, compiled)?);
    let device = warmed.device.clone();
    for batch in [8, 12] {
        let before = warmed.state()?;
        let ((), warm) = counted(&device, || device.warm_up(|| warmed.steps(2, batch)));
        assert!(warm.plans_built > 0 && warm.dispatches == 0, "{warm:?}");
        assert!(warmed.state()? == before);
        let ((), real) = counted(&device, || warmed.steps(3, batch));
        assert_eq!(real.pipelines_compiled, 0, "batch {batch}");
        plain.steps(3, batch)?;
        assert!(warmed.state()? == plain.state()? && warmed.state()? != before);
    }
    Ok(())
}

#[test]
fn it_covers_the_compiled_steps_of_an_existing_model() -> Result<()> {
    check_training(ADAM, false, true)
}

#[test]
fn it_covers_eager_steps() -> Result<()> {
    check_training(ADAM, false, false)
}

#[test]
fn it_covers_a_scaler() -> Result<()> {
    check_training(ADAM, true, true)
}

#[test]
fn it_covers_the_other_optimizers() -> Result<()> {
    OTHERS.into_iter().try_for_each(|optimizer| check_training(optimizer, false, true))
}

#[test]
fn it_covers_a_model_that_is_made_inside_it() -> Result<()> {
    let device = device();
    let train = |steps| {
        let model = mlp([6, 8, 3], &device)?;
        let mut optimizer = AdamW::new(model.parameters(), 0.1)?;
        let (x, labels) = (Tensor::randn([5, 6], &device)?, Tensor::new([0, 1, 2, 1, 0], &device)?);
        (0..steps).map(|_| compile(|| train_step(&model, &mut optimizer, &x, &labels))).collect::<Result<Vec<_>>>()
    };
    let ((), warm) = counted(&device, || device.warm_up(|| train(2)));
    assert!(warm.pipelines_compiled > 3 && warm.dispatches == 0, "{warm:?}");
    assert_eq!(device.generator().state().draws, 0);
    let (losses, real) = counted(&device, || train(5));
    assert_eq!(real.pipelines_compiled, 0);
    assert!(losses[4].item::<f32>()? < losses[0].item()?);
    Ok(())
}

#[test]
fn one_write_to_an_existing_cache_gets_the_plan_that_works_in_place() -> Result<()> {
    for (compiled, is_lent) in [(false, false), (true, false), (true, true)] {
        let device = device();
        let (cache, key) = (Tensor::zeros([64, 4], &device)?, Tensor::ones([4], &device)?);
        if is_lent {
            rushlight::wgpu30::lend(&cache)?;
        }
        let decode = |position: usize| run(compiled, || cache.select(0, position)?.copy_(&key * 2.0).map(drop));
        device.warm_up(|| decode(1))?;
        assert_eq!((floats(&cache), cache.version()), (vec![0.0; 256], 0));
        let ((), real) = counted(&device, || decode(2));
        assert_eq!((real.plans_built, real.pipelines_compiled), (0, 0));
        assert_eq!((cache.sum(1)?.to_vec::<f32>()?[..3].to_vec(), cache.version()), (vec![0.0, 0.0, 8.0], 1));
    }
    Ok(())
}

#[test]
fn an_error_or_a_panic_halfway_leaves_the_run_as_it_was() -> Result<()> {
    let (mut warmed, mut plain) = (Training::new(ADAM, true, true)?, Training::new(ADAM, true, true)?);
    let device = warmed.device.clone();
    warmed.steps(1, 8)?;
    let before = warmed.state()?;
    let mut half_a_step = || {
        warmed.steps(1, 8)?;
        warmed.scaler.as_mut().unwrap().step(&mut *warmed.optimizer)
    };
    let failed = device.warm_up(|| half_a_step().and(Err::<(), _>(Error::other("my own"))));
    assert_eq!(failed.unwrap_err().to_string(), "my own");
    let panics = || device.warm_up(|| compile(|| half_a_step().map(|()| resume_unwind(Box::new("on purpose")))));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert!(warmed.state()? == before);
    warmed.steps(1, 8)?;
    plain.steps(2, 8)?;
    assert!(warmed.state()? == plain.state()?);
    Ok(())
}

#[test]
fn only_its_own_thread_sees_its_changes() -> Result<()> {
    let device = device();
    let x = Tensor::ones([2], &device)?.requires_grad_(true)?;
    let mut optimizer = Sgd::new(&x, 0.5)?;
    device.warm_up(|| {
        x.square()?.sum(..)?.backward()?;
        optimizer.set_lr(9.0);
        optimizer.step()?;
        x.requires_grad_(false)?;
        let seen = || (x.version(), x.grad().is_some(), x.requires_grad(), optimizer.lr());
        assert_eq!(seen(), (1, true, false, 9.0));
        assert!(refusal(x.to_vec::<f32>()).starts_with("warm_up: it computes nothing"));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!((seen(), floats(&x)), ((0, false, true, 0.5), vec![1.0; 2]));
                no_grad(|| x.add_(2)).unwrap();
            });
        });
        Ok(())
    })?;
    assert_eq!((floats(&x), x.version(), x.grad().is_some(), x.requires_grad()), (vec![3.0; 2], 1, false, true));
    Ok(())
}

#[test]
fn a_graph_from_before_it_survives_its_writes() -> Result<()> {
    let device = device();
    let (x, cache) = (Tensor::ones([2], &device)?.requires_grad_(true)?, Tensor::zeros([2, 2], &device)?);
    let (loss, row) = (x.square()?.sum(..)?, cache.select(0, 1)?);
    device.warm_up(|| {
        assert!(refusal(loss.backward()).contains("backward through ops from outside"));
        assert!(refusal(x.register_hook(|_| Ok(None))).contains("a hook on a tensor from outside"));
        row.copy_(&x)?.sum(..)?.backward()?;
        assert!(cache.requires_grad());
        let stale = x.square()?.sum(..)?;
        no_grad(|| x.add_(1))?;
        assert!(matches!(stale.backward(), Err(Error::SavedTensorModified(_))));
        Ok(())
    })?;
    assert!(!cache.requires_grad() && !row.requires_grad());
    loss.backward()?;
    assert_eq!(floats(&x.grad().unwrap()), [2.0; 2]);
    Ok(())
}

#[test]
fn it_keeps_no_memory() -> Result<()> {
    let device = device();
    let x = leaf([1024], &device);
    let before = device.stats().live_bytes;
    device.warm_up(|| {
        no_grad(|| x.copy_(Tensor::new(vec![1.0f32; 1024], &device)))?;
        x.set_grad(&Tensor::new(vec![2.0f32; 1024], &device)?)
    })?;
    assert_eq!(device.stats().live_bytes, before);
    Ok(())
}

#[test]
fn earlier_work_is_computed_and_its_own_is_not() -> Result<()> {
    let device = device();
    let (x, mut made) = (Tensor::ones([2], &device)?, None);
    compile(|| {
        let earlier = (&x * 3.0)?;
        device.warm_up(|| earlier.neg().map(|result| made = Some(result)))?;
        assert_eq!(earlier.to_vec::<f32>()?, [3.0; 2]);
        Ok(())
    })?;
    assert!(refusal(made.unwrap().to_vec::<f32>()).starts_with("warm_up: it computes nothing"));
    Ok(())
}

#[test]
fn it_leaves_generators_gradients_counts_and_modes_alone() -> Result<()> {
    let device = device();
    let model = Sequential::new().push(Linear::new(2, 2, &device)?).push(Dropout::new(0.5));
    let (mut optimizer, x) = (AdamW::new(model.parameters(), 0.1)?, Tensor::ones([64, 2], &device)?);
    let mut scheduler = Scheduler::new(Schedule::step(1, 0.5), &mut optimizer)?;
    let (mut loader, own) = (DataLoader::new(vec![1, 2], 1, &device)?, Generator::new(3));
    model.forward(&x)?.sum(..)?.backward()?;
    let saved = |optimizer: &mut AdamW, scheduler: &mut Scheduler, loader: &mut DataLoader<_>| {
        let parts = Checkpoint::new().model(&model).optimizer(optimizer).scheduler(scheduler).loader(loader);
        parts.generator(&own).state_dict()?.to_bytes()
    };
    let before = saved(&mut optimizer, &mut scheduler, &mut loader)?;
    device.warm_up(|| {
        optimizer.step()?;
        model.freeze()?;
        assert!(
            Checkpoint::new().loader(&mut loader).load_state_dict(&StateDict::from_bytes(before.clone())?).is_err()
        );
        optimizer.zero_grad();
        optimizer.set_lr(9.0);
        scheduler.step(&mut optimizer);
        model.eval();
        device.manual_seed(1);
        // The program goes on meanwhile.
        std::thread::scope(|scope| drop(scope.spawn(|| device.manual_seed(42))));
        loader.epoch().for_each(drop);
        Tensor::rand([2], (&device, &own))? + Tensor::rand([2], &device)
    })?;
    assert!(saved(&mut optimizer, &mut scheduler, &mut loader)? == before);
    assert_eq!(device.generator().state(), Generator::new(42).state());
    assert!(model.parameters()[0].grad().is_some() && model.forward(&x)?.to_vec::<f32>()?.contains(&0.0));
    assert!(model.parameters().iter().all(Tensor::requires_grad));
    Ok(())
}
