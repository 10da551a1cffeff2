use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rushlight::Pacer;

use super::*;
use crate::common::{floats, mlp, refusal, train_step};

const TINY: Duration = Duration::from_nanos(1);

/// Pumps and waits until the worker has ended. Returns its result and the number of frames that submitted something.
fn drive<T>(app: &App, pacer: &Pacer, budget: Duration, worker: JoinHandle<Result<T>>) -> (T, usize) {
    let mut frames = 0;
    while !worker.is_finished() {
        frames += usize::from(!pacer.pump(budget).unwrap().is_zero());
        app.wait();
        thread::sleep(Duration::from_micros(200));
    }
    (worker.join().unwrap().unwrap(), frames)
}

fn train(device: Device) -> Result<Vec<f32>> {
    device.manual_seed(1);
    let model = mlp([6, 8, 3], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 0.1)?;
    let (x, labels) = (Tensor::randn([5, 6], &device)?, Tensor::new([0, 1, 2, 1, 0], &device)?);
    (0..8).map(|_| compile(|| train_step(&model, &mut optimizer, &x, &labels))?.item()).collect()
}

#[test]
fn a_step_is_split_between_frames_and_gives_the_same_bits() -> Result<()> {
    let app = App::new();
    let want = train(app.device.clone())?;
    let pacer = app.device.pace()?;
    let mut counts = Vec::new();
    for budget in [TINY, Duration::from_secs(10)] {
        let (before, device) = (app.device.stats(), app.device.clone());
        let (got, frames) = drive(&app, &pacer, budget, thread::spawn(|| train(device)));
        assert_eq!(got, want);
        counts.push((frames as u64, app.device.stats().since(&before).dispatches));
    }
    assert!(counts[0].0 >= counts[0].1 && counts[1].0 < counts[1].1, "frames and dispatches: {counts:?}");
    Ok(())
}

#[test]
fn a_worker_never_submits_and_blocks_when_it_is_ahead_until_the_pacer_is_dropped() -> Result<()> {
    let app = App::new();
    let (x, done) = (Tensor::zeros([1000], &app.device)?, Arc::new(AtomicUsize::new(0)));
    x.add_(0)?.device().synchronize()?;
    let (pacer, before) = (app.device.pace()?, app.device.stats());
    assert!(refusal(app.device.pace()).contains("paced already"));
    pacer.pump(TINY)?;
    let (own, count) = (x.clone(), done.clone());
    let worker =
        thread::spawn(move || (0..5000).try_for_each(|_| own.add_(1).map(|_| _ = count.fetch_add(1, Relaxed))));
    while pacer.backlog().is_zero() {
        thread::yield_now();
    }
    thread::sleep(Duration::from_millis(100));
    assert_eq!(pacer.pump(Duration::ZERO)?, Duration::ZERO);
    assert_eq!((done.load(Relaxed), app.device.stats().since(&before).submits), (0, 0));
    drop(pacer);
    worker.join().unwrap()?;
    assert_eq!(floats(&x), [5000.0; 1000]);
    Ok(())
}

#[test]
fn the_pumping_thread_can_look_at_a_read_or_block_on_one() -> Result<()> {
    let app = App::new();
    let pacer = app.device.pace()?;
    let x = Tensor::ones([10], &app.device)?;
    let mut total = x.sum(..)?.item_async::<f32>();
    app.wait();
    assert!(!total.is_ready() && !pacer.backlog().is_zero());
    while !total.is_ready() {
        pacer.pump(TINY)?;
    }
    assert_eq!((total.wait()?, x.mean(..)?.item::<f32>()?), (10.0, 1.0));
    Ok(())
}

#[test]
fn a_workers_flush_returns_once_the_pump_has_submitted_its_work() -> Result<()> {
    let app = App::new();
    let buffer = app.filled(&[0.0; 4]);
    let (x, pacer) = (wgpu30::from_buffer(&buffer, 0, [4], &app.device)?, app.device.pace()?);
    let work = move || (0..20).try_for_each(|_| x.add_(1).map(drop)).and_then(|()| x.device().flush());
    drive(&app, &pacer, Duration::from_millis(1), thread::spawn(work));
    assert_eq!(app.floats(&buffer, 4), [20.0; 4]);
    Ok(())
}

#[test]
fn tuning_on_a_worker_is_spread_over_frames() -> Result<()> {
    let mut app = App::new();
    app.device = Device::builder().autotune(true).cache_dir(None).build()?;
    app.gpu = wgpu30::handles(&app.device)?.0;
    let x = Tensor::rand([512, 512], &app.device)?;
    (0..2).try_for_each(|_| x.neg().map(drop))?;
    app.device.synchronize()?;
    let pacer = app.device.pace()?;
    let ((), frames) = drive(&app, &pacer, TINY, thread::spawn(move || x.device().tune()));
    assert!(app.device.tuning_stats().tuned == 1 && frames > 10, "{frames} frames");
    Ok(())
}

#[test]
fn a_lost_device_releases_a_waiting_worker() -> Result<()> {
    let app = App::new();
    let (x, pacer) = (Tensor::zeros([1000], &app.device)?, app.device.pace()?);
    let worker = thread::spawn(move || std::iter::repeat_with(|| x.add_(1)?.to_vec::<f32>()).find_map(Result::err));
    while pacer.backlog().is_zero() {
        thread::yield_now();
    }
    app.gpu.destroy();
    while !worker.is_finished() {
        drop(pacer.pump(TINY));
    }
    assert!(matches!(worker.join().unwrap(), Some(Error::DeviceLost { .. })));
    assert!(matches!(pacer.pump(TINY), Err(Error::DeviceLost { .. })));
    Ok(())
}
