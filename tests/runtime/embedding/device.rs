use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::common::child::{child, is_child};
use crate::common::{counted, mlp, refusal, train_step};

#[test]
fn the_applications_handlers_stay_its_own() -> Result<()> {
    let App { gpu, queue, .. } = App::new();
    let (errors, losses) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (on_error, on_loss) = (errors.clone(), losses.clone());
    gpu.on_uncaptured_error(Arc::new(move |_| _ = on_error.fetch_add(1, Relaxed)));
    gpu.set_device_lost_callback(move |_, _| _ = on_loss.fetch_add(1, Relaxed));
    let device = wgpu30::adopt(&gpu, &queue)?;

    let usage = Usages::empty();
    drop(gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false }));
    let x = Tensor::ones([3], &device)?;
    assert_eq!(x.sum(..)?.item::<f32>()?, 3.0);
    assert_eq!(errors.load(Relaxed), 1);

    gpu.destroy();
    assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
    gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert_eq!((errors.load(Relaxed), losses.load(Relaxed)), (1, 1));
    Ok(())
}

#[test]
fn an_adopted_device_ignores_the_environment_and_prints_nothing() -> Result<()> {
    if is_child() {
        assert!(Device::new().is_err());
        let device = App::new().device;
        println!("<<");
        let x = Tensor::rand([512, 512], &device)?;
        (0..2).try_for_each(|_| x.neg().map(drop))?;
        device.tune()?;
        assert_eq!(device.tuning_stats().tuned, 1);
        println!(">>");
        return Ok(());
    }
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("adopted-cache");
    drop(std::fs::remove_dir_all(&cache));
    let mut child = child("", "misled");
    child.envs([("RUSHLIGHT_AUTOTUNE", "perhaps"), ("RUSHLIGHT_DEVICE", "abacus")]).env("RUSHLIGHT_CACHE", &cache);
    let output = child.output()?;
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("<<\n>>") && output.stderr.is_empty(), "{output:?}");
    assert!(!cache.exists());
    Ok(())
}

#[test]
fn a_device_opens_with_what_is_wanted_and_one_below_the_defaults_is_refused() -> Result<()> {
    let adapter = App::new().adapter;
    let open = |required_features, required_limits| {
        let descriptor = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        wgpu30::builder(&adapter, &gpu, &queue).autotune(false).build()
    };
    let own = wgpu::Limits { max_bind_groups: 5, ..Default::default() };
    let device = open(wgpu30::wanted_features(&adapter), wgpu30::wanted_limits(&adapter, own))?;
    assert_eq!(device.max_tensor_bytes(), adapter.limits().max_buffer_size / 256 * 256);
    assert_eq!(wgpu30::handles(&device)?.0.limits().max_bind_groups, 5);
    assert_eq!(Tensor::ones([5000], &device)?.sum(..)?.item::<f32>()?, 5000.0);

    let error = open(wgpu::Features::empty(), wgpu::Limits::downlevel_defaults()).unwrap_err().to_string();
    assert!(error.contains("max_storage_buffers_per_shader_stage = 4"), "{error}");
    Ok(())
}

#[test]
fn a_warm_up_compiles_all_that_training_needs_and_runs_nothing() -> Result<()> {
    let device = App::new().device;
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
fn a_warm_up_changes_nothing_from_outside() -> Result<()> {
    let device = App::new().device;
    let x = Tensor::ones([2], &device)?.requires_grad_(true)?;
    assert!(refusal(device.warm_up(|| no_grad(|| x.add_(1)))).contains("can't change a tensor"));
    assert!(refusal(device.warm_up(|| x.sum(..)?.backward())).contains("or a gradient"));
    let mut made = None;
    compile(|| {
        let earlier = (&x * 3.0)?;
        device.warm_up(|| earlier.neg().map(|result| made = Some(result)))?;
        assert_eq!(earlier.to_vec::<f32>()?, [3.0; 2]);
        Ok(())
    })?;
    assert!(refusal(made.unwrap().to_vec::<f32>()).starts_with("warm_up: it computes nothing"));
    assert_eq!((x.to_vec::<f32>()?, x.version(), x.grad().is_none()), (vec![1.0; 2], 0, true));
    Ok(())
}

#[test]
fn a_warm_up_leaves_generators_gradients_counts_and_modes_alone() -> Result<()> {
    let device = Device::new()?;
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
        assert!(optimizer.step().is_err() && model.freeze().is_err());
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
    Ok(())
}
