//! A training step that meets a fault leaves the model and its optimizer as they were.

use rushlight::optim::guarded_step;
use rushlight::prelude::*;

use crate::common::*;

type Make = fn(Vec<Tensor>) -> Result<Box<dyn Optimizer>>;

const OPTIMIZERS: [Make; 4] = [
    |parameters| Ok(Box::new(AdamW::new(parameters, 0.1)?)),
    |parameters| Ok(Box::new(Sgd::builder().momentum(0.9).dampening(0.5).weight_decay(0.1).build(parameters, 0.1)?)),
    |parameters| Ok(Box::new(RmsProp::builder().momentum(0.5).centered(true).build(parameters, 0.01)?)),
    |parameters| Ok(Box::new(Shampoo::builder().precondition_every(1).build(parameters, 0.1)?)),
];

struct Run {
    device: Device,
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    scaler: Option<GradScaler>,
    compiled: bool,
}

impl Run {
    fn new(device: &Device, make: Make, compiled: bool) -> Result<Run> {
        device.manual_seed(0);
        let model = Sequential::new().push(Embedding::new(5, 4, device)?).push(BatchNorm::new(4, device)?);
        let model = model.push(Tanh).push(Linear::new(4, 3, device)?);
        Ok(Run { device: device.clone(), optimizer: make(model.parameters())?, model, scaler: None, compiled })
    }

    /// A step on `rows` samples, the first of which has this id and this label.
    fn step(&mut self, rows: usize, id: i32, label: i32) -> Result<Tensor> {
        let column = |first, count| Vec::from_iter([first].into_iter().chain((1..rows as i32).map(|row| row % count)));
        let (ids, labels) = (Tensor::new(column(id, 5), &self.device)?, Tensor::new(column(label, 3), &self.device)?);
        run(self.compiled, || {
            self.optimizer.zero_grad();
            let loss = self.model.forward(&ids)?.cross_entropy(&labels)?;
            match &mut self.scaler {
                Some(scaler) => {
                    scaler.scale(&loss)?.backward()?;
                    scaler.step(&mut *self.optimizer)?;
                    scaler.update()?;
                }
                None => {
                    loss.backward()?;
                    self.optimizer.step()?;
                }
            }
            Ok(loss)
        })
    }

    fn checkpoint(&mut self) -> Result<StateDict> {
        Checkpoint::new().model(&self.model).optimizer(&mut *self.optimizer).scaler(&mut self.scaler).state_dict()
    }

    fn saved(&mut self) -> Vec<u8> {
        self.checkpoint().unwrap().to_bytes().unwrap()
    }

    /// All that is saved but the batch norm's statistics, which a fault after the forward pass doesn't reach.
    fn trained(&mut self) -> Vec<u8> {
        let is_statistic = |name: &str| name.contains("running") || name.contains("tracked");
        let dict = self.checkpoint().unwrap().rename(|name| (!is_statistic(name)).then(|| name.into()));
        dict.unwrap().to_bytes().unwrap()
    }
}

#[test]
fn a_bad_id_or_label_is_reported_and_its_step_changes_nothing() -> Result<()> {
    let device = device();
    for (number, make) in OPTIMIZERS.into_iter().enumerate() {
        for compiled in [false, true] {
            let [mut faulty, mut healthy] = [0, 1].map(|_| Run::new(&device, make, compiled).unwrap());
            for _ in 0..2 {
                let before = faulty.saved();
                assert!(matches!(faulty.step(6, 9, 9)?.item::<f32>(), Err(Error::IndexOutOfRange { bound: 5, .. })));
                assert!(faulty.saved() == before, "optimizer {number}, compiled: {compiled}");
                assert!(matches!(faulty.step(6, 0, -7)?.item::<f32>(), Err(Error::IndexOutOfRange { bound: 3, .. })));
                assert_eq!(faulty.step(6, 0, 0)?.item::<f32>()?, healthy.step(6, 0, 0)?.item::<f32>()?);
                assert!(faulty.trained() == healthy.trained(), "optimizer {number}, compiled: {compiled}");
            }
        }
    }
    Ok(())
}

#[test]
fn steps_that_nobody_waits_for_go_on_as_if_the_bad_ones_had_not_been() -> Result<()> {
    let device = device();
    for (make, compiled) in [(OPTIMIZERS[0], true), (OPTIMIZERS[1], false)] {
        let [mut faulty, mut healthy] = [0, 1].map(|_| Run::new(&device, make, compiled).unwrap());
        let ((), stats) =
            counted(&device, || [9, 0, 1, 9, 9, 2].iter().try_for_each(|&id| faulty.step(6, id, 0).map(drop)));
        assert_eq!(stats.readbacks, 0);
        let saved = faulty.saved();
        assert!(device.synchronize().is_err() && device.synchronize().is_ok());
        [0, 1, 2].iter().try_for_each(|&id| healthy.step(6, id, 0)?.item::<f32>().map(drop))?;
        assert!(saved == healthy.saved());

        // Here the host learns of the faults in the background, at a time of its own.
        (0..60).try_for_each(|step| faulty.step(6, if step % 20 == 3 { 9 } else { 0 }, 0).map(drop))?;
        assert!(device.synchronize().is_err());
        (0..57).try_for_each(|_| healthy.step(6, 0, 0).map(drop))?;
        assert!(faulty.saved() == healthy.saved());
    }
    Ok(())
}

#[test]
fn a_scaler_is_left_as_it_was_too() -> Result<()> {
    let device = device();
    for compiled in [false, true] {
        let mut run = Run { scaler: Some(GradScaler::new(&device)?), ..Run::new(&device, OPTIMIZERS[0], compiled)? };
        run.step(6, 0, 0)?;
        let before = run.saved();
        assert!(run.step(6, 9, 0)?.item::<f32>().is_err() && run.saved() == before);
        assert!(run.step(6, 0, 0)?.item::<f32>().is_ok() && run.saved() != before);
    }
    Ok(())
}

#[test]
fn wherever_memory_runs_out_a_step_is_whole_or_nothing() -> Result<()> {
    for compiled in [false, true] {
        let device = device();
        let [mut faulty, mut healthy] = [0, 1].map(|_| Run::new(&device, OPTIMIZERS[0], compiled).unwrap());
        let mut failures = 0;
        for room in (1..).map(|step| step * 24_000) {
            let before = faulty.trained();
            // A snapshot keeps the step from working in place, so the optimizer needs memory too.
            let _snapshot = faulty.checkpoint()?;
            faulty.optimizer.zero_grad();
            device.set_memory_limit(device.stats().live_bytes + 20_000 + room);
            let outcome = faulty.step(2000, 0, 0).and_then(|_| device.synchronize());
            device.set_memory_limit(None);
            if outcome.is_ok() {
                break;
            }
            assert!(
                matches!(outcome, Err(Error::OutOfMemory { .. })) && faulty.trained() == before,
                "with {room} bytes"
            );
            failures += 1;
        }
        healthy.step(2000, 0, 0)?;
        assert!(failures >= 3 && faulty.trained() == healthy.trained(), "after {failures} failures");
    }
    Ok(())
}

/// The steps are small, so that the limit also meets what the optimizer and the scaler allocate for themselves.
#[test]
fn the_smallest_lack_of_memory_spoils_neither_a_step_nor_the_next() -> Result<()> {
    let device = device();
    for (scales, compiled) in [(false, false), (false, true), (true, false), (true, true)] {
        let start = || {
            let scaler = scales.then(|| GradScaler::new(&device)).transpose()?;
            Ok::<_, Error>(Run { scaler, ..Run::new(&device, OPTIMIZERS[0], compiled)? })
        };
        let mut healthy = start()?;
        let after_steps = [0, 1].map(|_| healthy.step(6, 0, 0).map(|_| healthy.trained()).unwrap());
        for room in (512..12_000).step_by(1280) {
            let mut faulty = start()?;
            device.set_memory_limit(device.stats().live_bytes + room);
            drop((faulty.step(6, 0, 0), device.synchronize()));
            device.set_memory_limit(None);
            faulty.step(6, 0, 0)?.item::<f32>()?;
            assert!(after_steps.contains(&faulty.trained()), "{room} bytes, scales: {scales}, compiled: {compiled}");
        }
    }
    Ok(())
}

#[test]
fn a_later_step_of_one_compile_that_runs_out_of_memory_leaves_the_earlier() -> Result<()> {
    let device = device();
    let [mut faulty, mut healthy] = [0, 1].map(|_| Run::new(&device, OPTIMIZERS[0], true).unwrap());
    device.set_memory_limit(1 << 20);
    compile(|| [6, 50_000, 6].into_iter().try_for_each(|rows| faulty.step(rows, 0, 0).map(drop)))?;
    assert!(matches!(device.synchronize(), Err(Error::OutOfMemory { .. })));
    healthy.step(6, 0, 0)?;
    assert_eq!(faulty.checkpoint()?.metadata(), healthy.checkpoint()?.metadata());
    for (got, want) in faulty.model.parameters().iter().zip(healthy.model.parameters()) {
        assert_close(got, &want, 1e-5);
    }
    Ok(())
}

#[test]
fn an_update_by_hand_keeps_the_parameters_and_a_guarded_one_its_own_state() -> Result<()> {
    for compiled in [false, true] {
        let device = device();
        let (table, velocity) = (leaf([3, 2], &device), Tensor::ones([3, 2], &device)?);
        let (groups, before) = ([ParamGroup::new(&table, 0.1)?], floats(&table));
        run(compiled, || {
            Tensor::new([3], &device)?.embedding(&table)?.sum(..)?.backward()?;
            let grad = table.grad().unwrap();
            no_grad(|| table.slice(s![1..])?.sub_(grad.slice(s![1..])))?;
            guarded_step(&groups, || table.sub_(velocity.mul_(0.9)?.add_(&grad)).map(drop))
        })?;
        assert!(device.synchronize().is_err());
        assert_eq!((floats(&table), floats(&velocity)), (before, vec![1.0; 6]));
    }
    Ok(())
}

#[test]
fn a_lack_of_memory_spares_what_shares_a_kernel_with_it() -> Result<()> {
    let device = device();
    let (small, other) = (Tensor::ones([1000], &device)?, Tensor::ones([1000], &device)?);
    device.set_memory_limit(8 << 20);
    let large = compile(|| Tensor::rand([4_000_000], &device).and_then(|large| small.add_(1.0).and(Ok(large))))?;
    let derived = compile(|| (large.narrow(0, 0, 1000)? + &other).and_then(|sum| other.add_(2.0).and(Ok(sum))))?;
    assert!(matches!(device.synchronize(), Err(Error::OutOfMemory { .. })) && derived.to_vec::<f32>().is_err());
    assert_eq!((floats(&small), floats(&other)), (vec![2.0; 1000], vec![3.0; 1000]));
    Ok(())
}

#[test]
fn a_fault_is_reported_until_a_caller_has_been_given_it() -> Result<()> {
    let device = device();
    let (x, mut healthy) = (Tensor::ones([2], &device)?, StateDict::new());
    healthy.insert("x", &x)?;
    device.set_memory_limit(1 << 20);
    for is_bad_index in [true, false] {
        let faulty = if is_bad_index { x.index_select(0, &Tensor::new([2], &device)?) } else { x.repeat([1 << 20]) }?;
        drop(x.to_vec_async::<f32>());
        let mut ready = faulty.to_vec_async::<f32>();
        while !ready.is_ready() {}
        drop(ready);
        assert!(x.to_string() == "tensor([1., 1.])" && faulty.to_string().contains("unreadable"));
        healthy.to_bytes()?;
        let [first, second] = [0, 1].map(|_| x.to_vec_async::<f32>());
        assert!(second.wait().is_err() && first.wait().is_ok() && faulty.to_vec::<f32>().is_err());
    }
    Ok(())
}
