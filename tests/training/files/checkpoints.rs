//! Stopping a training run, and going on.

use std::path::Path;
use std::{env, fs};

use rushlight::io::State;
use rushlight::prelude::*;

use super::{CHILD, assert_passes, child, complaint, fixture, folder};
use crate::common::*;

/// A run with every kind of part. An epoch is four batches.
struct Run {
    device: Device,
    model: Sequential,
    optimizer: AdamW,
    scheduler: Scheduler,
    scaler: GradScaler,
    loader: DataLoader<Vec<([f32; 3], i32)>>,
    loss: f32,
}

impl Run {
    fn new(seed: u64) -> Result<Run> {
        let device = device();
        device.manual_seed(seed);
        let model = Sequential::new().push(Linear::new(3, 8, &device)?).push(BatchNorm::new(8, &device)?).push(Tanh);
        let model = model.push(Dropout::new(0.25)).push(Linear::new(8, 2, &device)?);
        let mut optimizer = AdamW::new(model.parameters(), 0.05)?;
        let scheduler = Scheduler::new(Schedule::cosine(20, 0.0).warmup(3), &mut optimizer)?;
        let scaler = GradScaler::builder().growth_factor(2.0).growth_interval(7).build(&device)?;
        let samples = (0..20).map(|n| ([n % 2, n % 3, n % 7].map(|x| x as f32), n % 2)).collect();
        let loader = DataLoader::new(samples, 5, &device)?.shuffle(seed);
        Ok(Run { device, model, optimizer, scheduler, scaler, loader, loss: f32::NAN })
    }

    fn parts(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().model(&self.model).optimizer(&mut self.optimizer).scheduler(&mut self.scheduler);
        parts
            .scaler(&mut self.scaler)
            .generator(self.device.generator())
            .loader(&mut self.loader)
            .value("loss", &mut self.loss)
    }

    /// Returns a checkpoint from just after the last step, while its epoch is still under way.
    fn train_until(&mut self, steps: u64) -> Result<Vec<u8>> {
        loop {
            for batch in &mut self.loader {
                let (x, labels) = batch?;
                let loss = compile(|| {
                    self.optimizer.zero_grad();
                    let loss = self.model.forward(&x)?.cross_entropy(&labels)?;
                    self.scaler.scale(&loss)?.backward()?;
                    self.scaler.step(&mut self.optimizer)?;
                    self.scaler.update().map(|()| loss)
                })?;
                self.loss = loss.item()?;
                self.scheduler.step(&mut self.optimizer);
                if self.scheduler.steps() == steps {
                    return Ok(self.bytes());
                }
            }
        }
    }

    fn bytes(&mut self) -> Vec<u8> {
        self.parts().state_dict().unwrap().to_bytes().unwrap()
    }
}

#[test]
fn ten_steps_a_new_process_and_ten_more_give_the_bits_of_twenty() -> Result<()> {
    if let Some(path) = env::var_os(CHILD) {
        let mut resumed = Run::new(99)?;
        resumed.parts().load(&path)?;
        return Ok(fs::write(path, resumed.train_until(20)?)?);
    }
    let (whole, half) = (Run::new(1)?.train_until(20)?, Run::new(1)?.train_until(10)?);
    let path = folder("resume").join("run");
    fs::write(&path, &half)?;
    assert_passes(child("", &path));
    assert!(fs::read(path)? == whole && half != whole);
    Ok(())
}

/// The fixture is that test's run after ten steps. It must never be written again.
#[test]
fn a_checkpoint_of_format_1_loads_whole_and_goes_on() -> Result<()> {
    let mut run = Run::new(99)?;
    run.parts().load(fixture("checkpoint-1.safetensors"))?;
    assert_eq!((run.scheduler.steps(), run.loader.epochs_done(), run.loss), (10, 2, 0.3812788));
    assert_eq!((run.scaler.factor().item::<f32>()?, run.device.generator().state().seed), (131_072.0, 1));
    run.train_until(20)?;
    assert!((run.loss / 0.14321 - 1.0).abs() < 1e-3, "{}", run.loss);
    Ok(())
}

#[test]
fn each_optimizer_goes_on_bit_for_bit_whatever_was_frozen() -> Result<()> {
    type Make = fn(Vec<Tensor>) -> Result<Box<dyn Optimizer>>;
    let makers: [Make; 4] = [
        |parameters| Ok(Box::new(Adam::new(parameters, 0.1)?)),
        |parameters| Ok(Box::new(Sgd::builder().momentum(0.9).dampening(0.5).build(parameters, 0.1)?)),
        |parameters| Ok(Box::new(RmsProp::builder().momentum(0.5).centered(true).build(parameters, 0.1)?)),
        |parameters| Ok(Box::new(Shampoo::builder().precondition_every(3).build(parameters, 0.1)?)),
    ];
    let device = device();
    let x = Tensor::randn([4, 3], &device)?;
    let train = |model: &Linear, optimizer: &mut dyn Optimizer| {
        (0..2).try_for_each(|_| {
            optimizer.zero_grad();
            model.forward(&x)?.square()?.sum(..)?.backward().and_then(|()| optimizer.step())
        })
    };
    for make in makers {
        let (first, second) = (Linear::new(3, 2, &device)?, Linear::new(3, 2, &device)?);
        // Each optimizer starts with state only for the parameter that the other lacks it for.
        first.bias.as_ref().unwrap().requires_grad_(false)?;
        second.weight.requires_grad_(false)?;
        let (mut ours, mut theirs) = (make(first.parameters())?, make(second.parameters())?);
        train(&first, &mut *ours)?;
        ours.set_lr(0.03);
        let saved = Checkpoint::new().model(&first).optimizer(&mut *ours).state_dict()?.to_bytes()?;
        Checkpoint::new().model(&second).optimizer(&mut *theirs).load_state_dict(&StateDict::from_bytes(saved)?)?;
        let [ours, theirs] = [(first, ours), (second, theirs)].map(|(model, mut optimizer)| {
            model.unfreeze()?;
            train(&model, &mut *optimizer)?;
            Checkpoint::new().model(&model).optimizer(&mut *optimizer).state_dict()?.to_bytes()
        });
        assert!(ours? == theirs?);
    }
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused_with_the_cause_and_changes_nothing() -> Result<()> {
    let (mut run, good) = (Run::new(99)?, StateDict::open(fixture("checkpoint-1.safetensors"))?);
    let before = run.bytes();
    let with = |name: &str, value: Option<&str>| {
        let mut dict = good.clone();
        dict.metadata_mut().remove(name);
        dict.metadata_mut().extend(value.map(|value| (name.into(), value.into())));
        dict
    };
    let cases = [
        (with("rushlight.checkpoint", Some("2")), "format 2, from a newer Rushlight"),
        (with("rushlight.checkpoint", None), "not a checkpoint"),
        (with("user.loss", Some("low")), r#""user.loss" is "low", which is no f32"#),
        (with("user.loss", None), r#"missing:    "user.loss""#),
        (with("loader.samples", Some("21")), "after 10 of 21 samples, and this dataset has 20"),
        (with("optimizer.param_groups.1.lr", Some("1")), r#"unexpected: "optimizer.param_groups.1.lr""#),
        (
            good.rename(|name| Some(name.replace("0.exp_avg_sq", "0.square_avg")))?,
            r#"missing:    "optimizer.state.0.exp_avg_sq""#,
        ),
    ];
    for (dict, cause) in cases {
        let message = run.parts().load_state_dict(&dict).unwrap_err().to_string();
        assert!(message.contains("checkpoint-1.safetensors: ") && message.contains(cause), "{message}");
        assert!(run.bytes() == before, "{cause}");
    }
    let absent = run.parts().load(Path::new("no/such/file"));
    assert!(matches!(absent, Err(Error::File { kind: std::io::ErrorKind::NotFound, .. })));

    // Parts that aren't asked for are left alone.
    Checkpoint::new().model(&run.model).load_state_dict(&good)?;
    run.model.load_state_dict(&good.part("model"))?;
    assert!(run.bytes() != before && run.scheduler.steps() == 0);
    assert!(complaint(Checkpoint::new().load(fixture("model.pt"))).contains("not a checkpoint"));
    Ok(())
}

#[test]
fn several_models_and_an_optimizer_of_ones_own_are_saved() -> Result<()> {
    struct Counting(u32);
    struct Silent;
    macro_rules! optimizer {
        ($type:ty { $($more:tt)* }) => {
            impl Optimizer for $type {
                fn step(&mut self) -> Result<()> { Ok(()) }
                fn groups(&self) -> &[ParamGroup] { &[] }
                fn groups_mut(&mut self) -> &mut [ParamGroup] { &mut [] }
                $($more)*
            }
        };
    }
    optimizer!(Silent {});
    optimizer!(Counting {
        fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
            state.value("count", &mut self.0)
        }
    });

    let device = device();
    let [a, b, c, d] = [1, 2, 1, 2].map(|width| Linear::new(width, 1, &device).unwrap());
    let (dict, mut counting) =
        (Checkpoint::new().model(&a).model(&b).optimizer(&mut Counting(7)).state_dict()?, Counting(0));
    Checkpoint::new().model(&c).model(&d).optimizer(&mut counting).load_state_dict(&dict)?;
    assert_eq!((floats(&c.weight), floats(&d.weight), counting.0), (floats(&a.weight), floats(&b.weight), 7));
    assert!(refusal(Checkpoint::new().optimizer(&mut Silent).state_dict()).contains("Silent can't be in a checkpoint"));
    assert!(
        refusal(Checkpoint::new().tensor("x", &a.weight).tensor("x", &b.weight).state_dict()).contains("\"user.x\"")
    );
    Ok(())
}

#[test]
fn a_loader_goes_on_from_any_batch_even_with_another_batch_size() -> Result<()> {
    let device = device();
    let loader = |size, seed| Ok::<_, Error>(DataLoader::new(Vec::from_iter(0..10), size, &device)?.shuffle(seed));
    let rest = |loader: &mut DataLoader<Vec<i32>>| {
        let mut samples = Vec::new();
        while loader.epochs_done() < 2 {
            loader.epoch().for_each(|batch| samples.extend(batch.unwrap().to_vec::<i32>().unwrap()));
        }
        samples
    };
    let all = rest(&mut loader(4, 5)?);
    for batches in 0..=3 {
        let (mut first, mut second) = (loader(4, 5)?, loader(3, 6)?);
        let mut under_way = first.epoch();
        under_way.by_ref().take(batches).for_each(drop);
        Checkpoint::new().loader(&mut second).load_state_dict(&Checkpoint::new().loader(&mut first).state_dict()?)?;
        assert_eq!(rest(&mut second), all[(4 * batches).min(10)..]);
    }
    Ok(())
}

#[test]
fn the_documented_loop_goes_on_exactly_from_wherever_it_was_saved() -> Result<()> {
    let device = device();
    // Returns the loop's events from `start` on, and the checkpoint after each.
    let events = |limit: usize, stop_at: usize, start: Option<&StateDict>| {
        let mut loader = DataLoader::new(Vec::from_iter(0..7), 2, &device)?.shuffle(1);
        start.map_or(Ok(()), |start| Checkpoint::new().loader(&mut loader).load_state_dict(start))?;
        let mut events = Vec::new();
        while loader.epochs_done() < 3 {
            for batch in loader.epoch().take(limit) {
                let samples = batch?.to_vec::<i32>()?;
                if samples.contains(&(stop_at as i32)) {
                    break;
                }
                events.push((samples, Checkpoint::new().loader(&mut loader).state_dict()?));
            }
            events.push((Vec::new(), Checkpoint::new().loader(&mut loader).state_dict()?));
        }
        Ok::<_, Error>(events.into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
    };
    for (limit, stop_at) in [(99, 99), (4, 99), (2, 99), (99, 5)] {
        let (whole, saves) = events(limit, stop_at, None)?;
        assert_eq!(whole.iter().filter(|event| event.is_empty()).count(), 3);
        for (done, save) in saves.iter().enumerate() {
            assert_eq!(events(limit, stop_at, Some(save))?.0, whole[done + 1..], "at most {limit}, after event {done}");
        }
    }
    Ok(())
}
