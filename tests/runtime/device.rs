//! Opening devices, reading from them, and using them from several threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use rushlight::is_grad_enabled;
use rushlight::prelude::*;

use crate::common::*;

#[test]
fn an_adapter_is_chosen_by_place_or_name() -> Result<()> {
    let adapters = Device::adapters();
    assert_eq!(Device::builder().index(0).build()?.info(), &adapters[0]);
    assert_eq!(Device::builder().name(adapters[0].name.to_uppercase()).build()?.info().name, adapters[0].name);
    for builder in [Device::builder().name("no such card"), Device::builder().index(99)] {
        let error = builder.build().unwrap_err();
        assert!(matches!(error, Error::NoAdapter { .. }) && error.to_string().contains(&adapters[0].name), "{error}");
    }
    Ok(())
}

/// The environment belongs to a process, so this test runs itself again under each setting.
#[test]
fn the_environment_is_honoured_and_its_mistakes_are_named() {
    const EXPECTED: &str = "RUSHLIGHT_TEST_EXPECTED";
    if let Ok(expected) = std::env::var(EXPECTED) {
        let message = Device::new().unwrap_err().to_string();
        return assert!(message.contains(&expected), "{message}");
    }
    let advice = if cfg!(target_os = "linux") { "apt install mesa-vulkan-drivers" } else { "no GPU adapter was found" };
    let settings = [
        ("WGPU_BACKEND", "webgpu", advice),
        ("WGPU_ADAPTER_NAME", "no such card", "no adapter's name contains \"no such card\""),
        ("RUSHLIGHT_DEVICE", "wgpu:99", "there is no adapter 99"),
        ("RUSHLIGHT_DEVICE", "tpu", "RUSHLIGHT_DEVICE=tpu"),
    ];
    for (variable, value, expected) in settings {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("the_environment_is_honoured")
            .env_remove("RUSHLIGHT_DEVICE")
            .env(variable, value)
            .env(EXPECTED, expected);
        let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(output.contains("1 passed"), "{output}");
    }
}

#[test]
fn an_async_read_gives_the_value_at_its_call() -> Result<()> {
    pollster::block_on(async {
        let device = Device::new_async().await?;
        let x = Tensor::ones([300, 300], &device)?;
        let (before, product) = (x.to_vec_async::<f32>(), x.matmul(&x)?.amax(..)?.item_async::<f32>());
        x.add_(1.0)?;
        assert_eq!((product.await?, before.await?), (300.0, vec![1.0; 90_000]));
        device.synchronize_async().await
    })
}

#[test]
fn eager_ops_share_submits_and_buffers() -> Result<()> {
    let device = device();
    let mut x = Tensor::zeros([1000], &device)?;
    let (_, stats) = counted(&device, || {
        for _ in 0..100 {
            x = (&x + 1.0)?;
        }
        device.synchronize()
    });
    assert_eq!((stats.dispatches, stats.submits, stats.live_bytes, stats.peak_bytes), (100, 1, 4096, 8192));
    assert_eq!((stats.cached_bytes, floats(&x)[999]), (4096, 100.0));
    drop(x);
    device.empty_cache();
    assert_eq!((device.stats().live_bytes, device.stats().cached_bytes), (0, 0));
    Ok(())
}

#[test]
fn an_index_out_of_range_surfaces_at_the_next_read_and_spoils_what_depends_on_it() {
    let device = device();
    in_both_modes(|| {
        let (table, other) = (leaf([4, 2], &device), Tensor::ones([1], &device)?);
        let (rows, line) = (table.index_select(0, &Tensor::new([1, 4], &device)?)?, line!());
        rows.sum(..)?.backward()?;
        let Err(Error::IndexOutOfRange { site, bound, .. }) = other.item::<f32>() else {
            panic!("it was not reported")
        };
        assert_eq!((site.op(), site.location().line(), bound), ("index_select", line, 4));
        assert_eq!(other.item::<f32>()?, 1.0);
        for spoiled in [rows.select(0, 0)?, (&rows * 0.0)?, table.grad().unwrap()] {
            assert!(matches!(spoiled.to_vec::<f32>(), Err(Error::IndexOutOfRange { .. })));
        }
        assert_eq!(floats(&rows.zero_()?), [0.0; 4]);
        Ok(())
    });
}

#[test]
fn index_checks_do_not_pile_up_in_a_loop_that_never_reads() -> Result<()> {
    let device = device();
    let (x, index) = (Tensor::zeros([4], &device)?, Tensor::new([3, 2, 1, 0], &device)?);
    for _ in 0..3000 {
        x.add_(x.gather(0, &index))?;
    }
    assert!(device.stats().peak_bytes < 1000 * 256, "{:?}", device.stats());
    Ok(())
}

#[test]
fn scopes_are_restored_after_an_error_or_a_panic() -> Result<()> {
    let device = device();
    let x = Tensor::zeros([2], &device)?;
    let failed: Result<()> = compile(|| no_grad(|| x.add_(1.0).and(Err(Error::other("my own")))));
    assert_eq!(failed.unwrap_err().to_string(), "my own");
    let panicked =
        catch_unwind(AssertUnwindSafe(|| compile(|| no_grad(|| x.add_(1.0).map(|_| -> () { panic!("on purpose") })))));
    assert!(panicked.is_err() && is_grad_enabled());
    assert_eq!(floats(&x), [2.0, 2.0]);
    assert_eq!(counted(&device, || x.exp()).1.dispatches, 1);
    Ok(())
}

#[test]
fn another_thread_forces_only_what_it_reads() -> Result<()> {
    let device = device();
    let x = Tensor::ones([8], &device)?;
    compile(|| {
        let (wanted, unwanted) = ((&x * 2.0)?, x.sum(..)?);
        let (seen, stats) =
            counted(&device, || thread::scope(|scope| scope.spawn(|| wanted.to_vec::<f32>()).join().unwrap()));
        assert_eq!((seen, stats.dispatches), (vec![2.0; 8], 1));
        assert_eq!((unwanted + wanted.sum(..))?.item::<f32>()?, 24.0);
        Ok(())
    })
}

#[test]
fn threads_share_a_device_and_each_others_pending_tensors() {
    let device = device();
    let (sender, receiver) = mpsc::sync_channel::<(Tensor, f32)>(2);
    thread::scope(|scope| {
        for worker in 0..4 {
            let (sender, device) = (sender.clone(), &device);
            scope.spawn(move || {
                let x = Tensor::zeros([64], device).unwrap();
                for step in 1..=50 {
                    let work = || {
                        sender.send(((x.add_(1.0)? * 2.0)?, 2.0 * step as f32)).unwrap();
                        x.slice(s![..32])?.mul_(1.0)
                    };
                    run(worker % 2 == 0, work).unwrap();
                }
                assert_eq!(floats(&x), [50.0; 64]);
            });
        }
        drop(sender);
        receiver.iter().for_each(|(tensor, want)| assert_eq!(tensor.mean(..).unwrap().item::<f32>().unwrap(), want));
    });
}

#[test]
fn a_long_tape_is_built_run_and_dropped_on_a_small_stack() {
    let work = || {
        let x = Tensor::zeros([2], &device())?.requires_grad_(true)?;
        let chain = || (0..30_000).try_fold(x.clone(), |y, _| y.slice(s![..])? + 1.0);
        drop(compile(|| chain().map(drop)));
        let y = compile(chain)?;
        y.sum(..)?.backward()?;
        Ok::<_, Error>((floats(&y), floats(&x.grad().unwrap())))
    };
    let outcome = thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
    assert_eq!(outcome.unwrap(), (vec![30_000.0; 2], vec![1.0; 2]));
}

#[test]
fn tensors_move_between_devices_with_their_gradients() -> Result<()> {
    let (home, away) = (device(), device());
    let x = leaf([2, 3], &home);
    let moved = x.t()?.to(&away)?;
    assert_eq!((moved.device(), floats(&moved)), (&away, floats(&x.t()?)));
    (moved * 3.0)?.sum(..)?.backward()?;
    assert_eq!((x.grad().unwrap().device(), floats(&x.grad().unwrap())), (&home, vec![3.0; 6]));
    Ok(())
}
