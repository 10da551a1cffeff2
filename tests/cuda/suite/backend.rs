//! The unchanged back end on the stand-in, through the public API.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys;
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::{count, counted, raw, steps, turn};

pub fn card(ordinal: usize) -> Device {
    Device::builder().cuda(ordinal).autotune(false).cache_dir(None).build().unwrap()
}

pub fn wgpu() -> Device {
    Device::builder().index(0).cache_dir(None).build().unwrap()
}

#[test]
fn a_card_is_preferred_and_describes_itself() {
    let _turn = turn();
    let info = Device::new().unwrap().info().clone();
    assert_eq!((&*info.backend, &*info.driver), ("cuda", "CUDA 13.0, NVRTC 13.0, cuBLAS"));
    assert_eq!(Device::cuda(1).unwrap().info().name, "CPU stand-in for sm_75");
    for (ordinal, why) in [(2, "is sm_61, and the oldest that works is sm_70"), (3, "the driver has 3 cards")] {
        let error = Device::cuda(ordinal).unwrap_err();
        assert!(matches!(error, Error::NoAdapter { .. }) && error.to_string().contains(why), "{error}");
    }
}

#[test]
fn cnn_steps_give_wgpus_losses() {
    let _turn = turn();
    let losses = |device: &Device| -> Result<Vec<f32>> {
        let model = steps::models::cnn(16, device)?;
        let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
        let labels = Tensor::new([3, 1, 4, 1, 5, 9, 2, 6], device)?;
        let mut step = || {
            optimizer.zero_grad();
            let loss = model.forward(&Tensor::rand([8, 1, 28, 28], device)?)?.cross_entropy(&labels)?;
            loss.backward()?;
            optimizer.step()?;
            Ok(loss)
        };
        (0..6).map(|_| compile(&mut step)?.item::<f32>()).collect()
    };
    let (got, [graph_launches]) = counted(["cuGraphLaunch"], || losses(&card(0)));
    let want = losses(&wgpu()).unwrap();
    assert!(got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-4 * want), "{got:?} and {want:?}");
    assert!(graph_launches >= 3 && got[5] < got[0]);
}

#[test]
fn a_plan_that_comes_again_is_one_graph_launch_with_fresh_arguments() -> Result<()> {
    let (_turn, device) = (turn(), card(0));
    let mut kept = Vec::new();
    for step in 0..6 {
        let (scale, row) = (step as f32 + 2.0, step % 3);
        let x = Tensor::new([[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [9.0, 10.0, 11.0, scale]], &device)?;
        let work = || {
            let sums = (&x * f64::from(scale))?.cumsum(1)?.cumsum(0)?.cumsum(1)?;
            // Both stay alive, so the write takes a copy.
            let changed = sums.copy()?;
            changed.slice(s![row as isize])?.fill_(f64::from(scale))?;
            Ok([sums, changed])
        };
        let (results, launches) = counted(["cuGraphLaunch", "cuLaunchKernel"], || compile(work));
        assert!(if step == 0 { launches[0] == 0 && launches[1] >= 3 } else { launches == [1, 0] }, "{launches:?}");
        // Holding these makes each step's addresses new, and nothing has run yet when the next step changes the graph.
        kept.push((results, work()?, x));
    }
    for (compiled, eager, _) in kept {
        for (got, want) in compiled.iter().zip(eager) {
            assert_eq!(got.to_vec::<f32>()?, want.to_vec::<f32>()?);
        }
    }
    Ok(())
}

#[test]
fn tensors_and_gradients_cross_cards_and_back_ends() -> Result<()> {
    let _turn = turn();
    let (first, second, other) = (card(0), card(1), wgpu());
    let x = Tensor::new([1.0, 2.0, 3.0], &other)?.requires_grad_(true)?;
    let y = (x.to(&first)?.square()?.to(&second)? * 2.0)?.to(&other)?;
    y.sum(..)?.backward()?;
    assert_eq!(y.to_vec::<f32>()?, [2.0, 8.0, 18.0]);
    assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [4.0, 8.0, 12.0]);
    Ok(())
}

#[test]
fn uploads_outrun_the_staging_ring_unharmed() -> Result<()> {
    let (_turn, device) = (turn(), card(0));
    let data = |seed: i32| (0..(5 << 20) + 3).map(|i| i ^ seed).collect::<Vec<i32>>();
    let upload = || (0..5).map(|seed| Tensor::new(data(seed), &device)).collect::<Result<Vec<_>>>();
    let (tensors, [pinned]) = counted(["cuMemHostAlloc"], upload);
    assert!(pinned <= 16);
    for (seed, tensor) in (0..).zip(tensors) {
        assert!(tensor.to_vec::<i32>()? == data(seed));
    }
    Ok(())
}

#[test]
fn any_thread_may_call_and_keeps_its_own_context() -> Result<()> {
    let (_card, device) = (raw::Card::new(), card(1));
    let current = || raw::made(|context| unsafe { sys::cuCtxGetCurrent(context) });
    let (before, x) = (current(), Tensor::new([1.0, 2.0], &device)?);
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let x = &x;
            scope.spawn(move || {
                for step in 0..20 {
                    let scale = f64::from(thread + step);
                    let y = compile(|| (x * scale)?.cumsum(0)?.cumsum(0)?.cumsum(0)).unwrap();
                    assert_eq!(
                        pollster::block_on(y.to_vec_async::<f32>()).unwrap(),
                        [scale as f32, 5.0 * scale as f32]
                    );
                }
                assert_eq!(current(), null_mut());
            });
        }
    });
    assert_eq!(current(), before);
    Ok(())
}

#[test]
fn a_dropped_device_leaves_nothing_behind() -> Result<()> {
    let _turn = turn();
    for ordinal in [0, 1] {
        let (before, device) = (count("live objects"), card(ordinal));
        let x = Tensor::new([1.0, 2.0], &device)?;
        let work = || compile(|| x.cumsum(0)?.cumsum(0)?.cumsum(0));
        assert_eq!(work()?.to_vec::<f32>()?, [1.0, 5.0]);
        // These are still on the stream when it goes.
        drop((work()?, work()?.to_vec_async::<f32>()));
        device.empty_cache();
        assert!(count("live objects") > before);
        drop((x, device));
        assert_eq!(count("live objects"), before);
    }
    Ok(())
}

#[test]
fn events_time_the_work_between_them() -> Result<()> {
    let (_turn, device) = (turn(), card(0));
    let x = Tensor::rand([4096], &device)?;
    let ((_, time), [readings]) = counted(["cuEventElapsedTime"], || device.time(|| x.exp()));
    assert!(device.has_timestamps() && readings > 0 && time > Duration::ZERO);
    Ok(())
}

#[test]
fn cubins_are_kept_on_disk_and_damage_costs_a_compilation() {
    let _turn = turn();
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("cubin-cache");
    drop(std::fs::remove_dir_all(&folder));
    let compilations = |ordinal| {
        let device = Device::builder().cuda(ordinal).cache_dir(Some(&folder)).build().unwrap();
        let (got, [compiled]) =
            counted(["nvrtcCompileProgram"], || Tensor::new([1.0, 4.0], &device)?.sqrt()?.to_vec::<f32>());
        assert_eq!(got, [1.0, 2.0]);
        compiled
    };
    assert_eq!([0, 0, 1, 0].map(compilations), [1, 0, 1, 0]);
    for file in std::fs::read_dir(folder.join("cubins")).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = std::fs::read(&file).unwrap();
        std::fs::write(file, &bytes[..bytes.len() - 9]).unwrap();
    }
    assert_eq!([0, 0].map(compilations), [1, 0]);
}

/// Each variant of a product, a convolution, attention and a reduction, with gradients.
#[test]
fn variants_agree_with_wgpu() -> Result<()> {
    let _turn = turn();
    let (ours, theirs) = (card(0), wgpu());
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let half: Op = |a, b| a.to_dtype(DType::F16)?.matmul(&b.to_dtype(DType::F16)?)?.to_dtype(DType::F32);
    let attention: Op = |q, k| q.scaled_dot_product_attention_with(k, k, AttentionOptions::new().causal(true));
    type Case<'a> = (&'a [Variant], &'a [usize], &'a [usize], Op, f32);
    let cases: [Case; 5] = [
        (Variant::MATMUL, &[70, 36], &[36, 50], |a, b| a.matmul(b), 1e-4),
        (&[Variant::MatmulCooperative], &[70, 40], &[40, 48], half, 2e-3),
        (
            Variant::CONV,
            &[2, 3, 9, 9],
            &[8, 3, 3, 3],
            |x, w| x.conv2d_with(w, None, ConvOptions::new().padding(1)),
            1e-4,
        ),
        (Variant::ATTENTION, &[1, 2, 40, 32], &[1, 2, 40, 32], attention, 1e-4),
        (Variant::REDUCE, &[5, 300], &[300], |x, y| (x * y)?.softmax(1), 1e-4),
    ];
    for (variants, a, b, op, tolerance) in cases {
        let run = |device: &Device| {
            device.manual_seed(1);
            let (a, b) =
                (Tensor::rand(a, device)?.requires_grad_(true)?, Tensor::rand(b, device)?.requires_grad_(true)?);
            let y = op(&a, &b)?;
            (&y * Tensor::rand(y.shape(), device)?)?.sum(..)?.backward()?;
            Ok([y.to_vec::<f32>()?, a.grad().unwrap().to_vec()?, b.grad().unwrap().to_vec()?].concat())
        };
        let want = run(&theirs)?;
        for &variant in variants {
            let got = with_variants(&[variant], || run(&ours))?;
            let is_close = |(got, want): (&f32, &f32)| (got - want).abs() <= tolerance * (1.0 + want.abs());
            let wrong = got.iter().zip(&want).position(|pair| !is_close(pair));
            assert_eq!(wrong, None, "{variant}");
        }
    }
    Ok(())
}

/// The script runs this with kernels switched off, to gather the sources of the benchmark's kernels at their real sizes.
#[test]
#[ignore = "its results mean nothing"]
fn gather_the_workloads_kernels() -> Result<()> {
    let device = Device::builder().cuda(0).cublas(false).build()?;
    let all = std::env::var_os("GATHER_ALL").is_some();
    let sample = ["matmul_4096", "matvec", "chain", "softmax", "bilinear_backward", "cnn_step", "gpt_step"];
    for name in steps::NAMES.into_iter().filter(|name| all || sample.contains(name)) {
        for compiled in [true, false].into_iter().filter(|&compiled| compiled || all) {
            let mut step = steps::workload(name, compiled, &device)?;
            (0..2).try_for_each(|_| step())?;
        }
    }
    for dtype in [DType::F16, DType::BF16] {
        let x = Tensor::zeros([2049, 2049], (&device, dtype))?;
        compile(|| x.t()?.matmul(&x))?;
    }
    for (width, dtype) in [(64, DType::F32), (128, DType::F32), (64, DType::BF16), (128, DType::F16)] {
        let x = Tensor::zeros([1, 8, 1024, width], (&device, dtype))?.requires_grad_(true)?;
        compile(|| {
            x.scaled_dot_product_attention_with(&x, &x, AttentionOptions::new().causal(true))?.sum(..)?.backward()
        })?;
    }
    device.synchronize()
}

/// The script runs this with kernels switched off too.
#[test]
#[ignore = "its results mean nothing"]
fn gather_gpt2_whose_first_step_is_all_on_cublas_and_tensor_cores() -> Result<()> {
    for name in ["gpt2_step_bf16", "gpt2_step_f16"] {
        let device = card(0);
        let (_, profile) = device.profile(steps::workload(name, true, &device)?)?;
        let calls = |start: &str| -> u64 {
            profile.kernels().iter().filter(|kernel| kernel.name.starts_with(start)).map(|kernel| kernel.calls).sum()
        };
        assert_eq!(
            ["library_product", "contract", "attention_cooperative", "attention"].map(calls),
            [147, 0, 36, 36],
            "{name}"
        );
    }
    Ok(())
}
