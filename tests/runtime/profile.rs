//! The profiler: its rows, the lines that they name, its listings and its trace.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rushlight::prelude::*;
use rushlight::{KernelProfile, Profile};

use crate::common::*;

fn origins(kernel: &KernelProfile) -> Vec<(&str, u32, bool)> {
    assert!(kernel.origins.iter().all(|origin| origin.site.location().file() == file!()), "{:?}", kernel.origins);
    kernel.origins.iter().map(|origin| (origin.site.op(), origin.site.location().line(), origin.backward)).collect()
}

fn calls(profile: &Profile) -> u64 {
    profile.kernels().iter().map(|kernel| kernel.calls).sum()
}

#[test]
fn a_profile_agrees_with_the_counters_on_either_clock() -> Result<()> {
    for device in [device(), Device::builder().default_limits(true).build()?] {
        let model = mlp([12, 16, 4], &device)?;
        let mut optimizer = Sgd::new(model.parameters(), 0.1)?;
        let (x, labels) = (Tensor::rand([8, 12], &device)?, Tensor::new([0, 1, 2, 3, 0, 1, 2, 3], &device)?);
        for compiled in [false, true] {
            let mut step = || run(compiled, || train_step(&model, &mut optimizer, &x, &labels));
            step()?;
            let (_, plain) = counted(&device, &mut step);
            let start = Instant::now();
            let ((_, profile), stats) = counted(&device, || device.profile(&mut step));
            assert!(Duration::ZERO < profile.time() && profile.time() < start.elapsed());
            assert_eq!((stats.dispatches, stats.plans_built), (plain.dispatches, 0));
            let kernels = profile.kernels();
            let launches: u64 =
                kernels.iter().filter(|kernel| kernel.wgsl().is_some()).map(|kernel| kernel.calls).sum();
            assert_eq!(launches, stats.dispatches);
            assert_eq!(kernels.iter().map(|kernel| kernel.bytes_read).sum::<u64>(), stats.bytes_read);
            assert_eq!(kernels.iter().map(|kernel| kernel.bytes_written).sum::<u64>(), stats.bytes_written);
            assert!(kernels.is_sorted_by(|a, b| a.time >= b.time) && kernels.iter().all(|k| !k.origins.is_empty()));
            let table = format!("{profile:#}");
            assert!(table.contains("linear in layer 2") && table.contains("Sgd::step"), "{table}");
        }
    }
    Ok(())
}

#[test]
fn a_cached_plan_names_the_lines_of_each_of_its_runs() -> Result<()> {
    let device = device();
    let x = Tensor::rand([100], &device)?;
    compile(|| x.exp()?.tanh())?;
    let line = line!();
    let here = || compile(|| x.exp()?.tanh());
    let there = || compile(|| x.exp()?.tanh());
    let ((_, profile), stats) = counted(&device, || device.profile(|| Ok([here()?, there()?, there()?])));
    let mut rows: Vec<_> = profile.kernels().iter().map(|kernel| (kernel.calls, origins(kernel))).collect();
    rows.sort();
    let at = |line| vec![("exp", line, false), ("tanh", line, false)];
    assert_eq!((rows, stats.plans_built), (vec![(1, at(line + 1)), (2, at(line + 2))], 0));
    assert!(profile.to_string().contains(&format!("{}:{}: exp, tanh", file!(), line + 1)), "{profile}");
    assert!(profile.kernels()[0].wgsl().unwrap().contains("tanh_f32"));
    assert!(profile.plans().len() == 1 && profile.plans()[0].contains("run 3 times"));
    Ok(())
}

#[test]
fn backward_work_names_the_forward_line_even_from_before_the_profile() -> Result<()> {
    let device = device();
    for compiled in [false, true] {
        let x = leaf([50], &device);
        let (loss, line) = (x.sin()?.sum(..)?, line!());
        let ((), profile) = device.profile(|| run(compiled, || loss.backward()))?;
        assert!(profile.kernels().iter().flat_map(origins).any(|origin| origin == ("sin", line, true)), "{profile}");
        assert!(profile.to_string().contains(&format!(":{line}: gradient of sin")), "{profile}");
    }
    Ok(())
}

#[test]
fn a_plan_is_listed_with_its_buffers_and_a_copy_names_its_write() -> Result<()> {
    let device = device();
    let x = Tensor::rand([4, 6], &device)?;
    let _old = x.copy()?;
    let ((_, profile), line) = (device.profile(|| x.slice(s![1])?.zero_())?, line!());
    let copy = profile.kernels().iter().find(|kernel| kernel.name == "copy").unwrap();
    assert_eq!((origins(copy), copy.bytes_written, copy.wgsl()), (vec![("zero_", line, false)], 96, None));

    let (_, profile) = device.profile(|| compile(|| x.matmul(&x.t()?)?.matmul(&x)))?;
    let verbs: Vec<&str> = profile.plans()[0].lines().skip(1).filter_map(|line| line[2..].split(' ').next()).collect();
    let verbs: Vec<&str> = verbs.into_iter().filter(|verb| !verb.is_empty()).collect();
    assert_eq!(verbs, ["input", "allocate", "launch", "allocate", "launch", "free", "output"]);
    assert!(profile.plans()[0].contains("[4, 6], [6, 4] -> f32 [4, 4]"), "{}", profile.plans()[0]);
    Ok(())
}

#[test]
fn a_profile_holds_only_its_own_thread_device_and_scope() -> Result<()> {
    let (device, other, done) = (device(), device(), AtomicBool::new(false));
    let (x, elsewhere) = (Tensor::ones([64], &device)?, Tensor::ones([64], &other)?);
    let profiled = || {
        compile(|| {
            let _earlier = x.cos()?;
            let work = || Ok((x.exp()?, elsewhere.sin()?, pollster::block_on(device.profile_async(|| x.tanh()))?.1));
            device.profile(work)
        })
    };
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                x.sqrt().unwrap().to_vec::<f32>().unwrap();
            }
        });
        let outcomes: Vec<_> = (0..20).map(|_| profiled()).collect();
        done.store(true, Relaxed);
        outcomes
    });
    for outcome in outcomes {
        let ((.., inner), outer) = outcome?;
        let mut ops: Vec<&str> = outer.kernels().iter().flat_map(origins).map(|origin| origin.0).collect();
        ops.sort_unstable();
        assert_eq!((ops, calls(&inner), origins(&inner.kernels()[0])[0].0), (vec!["exp", "tanh"], 1, "tanh"));
    }
    assert!(refusal(device.profile(|| x.view([3]))).contains("view"));
    let ((), empty) = device.profile(|| Ok(()))?;
    assert!(empty.kernels().is_empty() && empty.to_string().starts_with("0.000 ms in 0 calls"));
    Ok(())
}

#[test]
fn a_long_trace_is_json_with_one_event_for_each_call_in_order() -> Result<()> {
    let device = device();
    let x = Tensor::zeros([8], &device)?;
    // More marks than one query set holds.
    let (_, profile) = device.profile(|| (0..2100).try_fold(x.clone(), |x, _| x.tanh()))?;
    let trace: serde_json::Value = serde_json::from_str(&profile.chrome_trace()).unwrap();
    let events: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!((events.len(), calls(&profile)), (2100, 2100));
    assert!(events[0]["args"]["sources"][0].as_str().unwrap().ends_with(": tanh"));
    let number = |event: &serde_json::Value, key: &str| event[key].as_f64().unwrap();
    assert!(events.is_sorted_by(|a, b| number(a, "ts") + number(a, "dur") <= number(b, "ts") + 0.002));
    let total: f64 = events.iter().map(|event| number(event, "dur")).sum();
    assert!((total - 1e6 * profile.time().as_secs_f64()).abs() < 1.0);
    Ok(())
}
