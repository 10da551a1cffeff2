//! The autotuner, as a program sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rushlight::Stats;
use rushlight::prelude::*;

use crate::common::*;

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("tuning-{name}"));
    let _ = fs::remove_dir_all(&folder);
    folder
}

fn open(cache: Option<&Path>) -> Device {
    Device::builder().autotune(true).cache_dir(cache).build().unwrap()
}

/// A step with one kernel that is worth tuning, which works in place and reads at an offset.
fn step(device: &Device) -> Result<impl Fn() -> Result<Tensor>> {
    let x = (Tensor::arange(0..1 << 18, device)? * 1e-6)?;
    let table = Tensor::new([0.5, -1.5, 2.5], device)?;
    Ok(move || compile(|| x.mul_(0.75)?.add_(table.select(0, 1))?.tanh_()))
}

/// Runs the step twice, tunes it, and returns how many kernels were tuned and how many were recalled.
fn tuned_and_recalled(device: &Device) -> Result<(u64, u64)> {
    let step = step(device)?;
    let before = device.tuning_stats();
    step()?;
    step()?;
    device.tune()?;
    let stats = device.tuning_stats();
    assert_eq!((stats.pending, stats.rejected), (0, 0));
    Ok((stats.tuned, stats.recalled - before.recalled))
}

#[test]
fn tuning_changes_no_bit_of_training_and_no_counter() -> Result<()> {
    let train = |device: &Device, tune: bool| -> Result<(Vec<Vec<f32>>, Stats)> {
        let model = mlp([512, 512, 4], device)?;
        let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
        let (x, labels) = (Tensor::randn([8, 512], device)?, Tensor::new([0, 1, 2, 3, 3, 2, 1, 0], device)?);
        for round in 0..5 {
            train_step(&model, &mut optimizer, &x, &labels)?.item::<f32>()?;
            if round == 2 {
                if tune { device.tune() } else { device.synchronize() }?;
            }
        }
        Ok((model.parameters().iter().map(floats).collect(), device.stats()))
    };
    let (tuned, plain) = (open(None), Device::builder().autotune(false).build()?);
    assert!(train(&tuned, true)? == train(&plain, false)?, "{:?}\n{:?}", tuned.stats(), plain.stats());
    let stats = tuned.tuning_stats();
    assert!(stats.tuned > 0 && stats.rejected == 0 && stats.pipelines_compiled > 0 && stats.submits > 0, "{stats:?}");
    plain.tune()?;
    assert_eq!((plain.tuning_stats().tuned, plain.tuning_stats().pending), (0, 0));
    Ok(())
}

#[test]
fn verdicts_outlast_a_device_and_a_damaged_cache_is_harmless() -> Result<()> {
    let folder = folder("damaged");
    assert_eq!(tuned_and_recalled(&open(Some(&folder)))?, (1, 0));
    assert_eq!(tuned_and_recalled(&open(Some(&folder)))?, (0, 1));
    assert_eq!(tuned_and_recalled(&open(None))?, (1, 0));

    let file = fs::read_dir(folder.join("tuning")).unwrap().next().unwrap().unwrap().path();
    let good = fs::read(&file).unwrap();
    let foreign = [&good[..33], b"99999 ", &[b'0'; 32]].concat();
    for damaged in [&good[..40], &[0xff; 100_000], &foreign] {
        fs::write(&file, damaged).unwrap();
        assert_eq!(tuned_and_recalled(&open(Some(&folder)))?, (1, 0));
    }
    assert_eq!(tuned_and_recalled(&open(Some(&folder)))?, (0, 1));
    // Nothing can be made under a file.
    assert_eq!(tuned_and_recalled(&open(Some(&file)))?, (1, 0));
    Ok(())
}

#[test]
fn the_drivers_pipeline_cache_is_kept_and_a_damaged_one_is_replaced() -> Result<()> {
    let folder = folder("pipelines");
    let compute = || (Tensor::new([1.0, 2.0], &open(Some(&folder)))? * 3.0)?.to_vec::<f32>();
    assert_eq!(compute()?, [3.0, 6.0]);
    let files = fs::read_dir(folder.join("pipelines"));
    assert_eq!(files.is_ok(), open(None).info().backend == "vulkan");
    for file in files.into_iter().flatten() {
        let file = file.unwrap().path();
        let good = fs::read(&file).unwrap();
        for damaged in [&good[..7], &good[..good.len() - 1], &vec![0xff; good.len()]] {
            fs::write(&file, damaged).unwrap();
            assert_eq!(compute()?, [3.0, 6.0]);
            assert_ne!(fs::read(&file).unwrap(), damaged);
        }
    }
    Ok(())
}

#[test]
fn a_loop_that_reads_is_tuned_in_time_but_not_at_first_nor_while_it_is_timed() -> Result<()> {
    let device = open(None);
    let (step, start) = (step(&device)?, Instant::now());
    device.time(|| {
        while start.elapsed() < Duration::from_secs(3) {
            step()?.device().synchronize()?;
        }
        Ok(())
    })?;
    step()?.device().synchronize()?;
    assert_eq!(device.tuning_stats().pipelines_compiled, 0);
    while device.tuning_stats().submits == 0 {
        assert!(start.elapsed() < Duration::from_secs(600), "{:?}", device.tuning_stats());
        step()?.device().synchronize()?;
    }
    // Threads that want it finished take over the contest, and share it.
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| device.tune().unwrap()))));
    assert_eq!((device.tuning_stats().tuned, device.tuning_stats().pending), (1, 0));
    Ok(())
}

/// The environment belongs to a process, so this test runs itself again under each setting.
#[test]
fn the_environment_moves_the_cache_and_turns_tuning_off() -> Result<()> {
    const CHILD: &str = "RUSHLIGHT_TEST_CHILD";
    if std::env::var(CHILD).is_ok() {
        return tuned_and_recalled(&Device::new()?).map(|outcome| println!("outcome {outcome:?}"));
    }
    let folder = folder("environment");
    let cache = folder.to_str().unwrap();
    let settings = [(cache, "off", "(0, 0)"), (cache, "", "(1, 0)"), (cache, "on", "(0, 1)"), ("off", "on", "(1, 0)")];
    for (cache, autotune, expected) in settings.into_iter().chain([("off", "maybe", "RUSHLIGHT_AUTOTUNE=maybe")]) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["the_environment_moves", "--nocapture"]).env(CHILD, "1");
        let output = command.env("RUSHLIGHT_CACHE", cache).env("RUSHLIGHT_AUTOTUNE", autotune).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains(expected), "{text}");
    }
    Ok(())
}
