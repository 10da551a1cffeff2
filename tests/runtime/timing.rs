//! Timing work on a device, and listing what it supports. No test here depends on how fast anything is.

use std::time::{Duration, Instant};

use rushlight::Variant;
use rushlight::prelude::*;

use crate::common::*;

/// One device with whatever clock the adapter has, and one without.
fn devices() -> [Device; 2] {
    [device(), Device::builder().default_limits(true).build().unwrap()]
}

#[test]
fn a_time_lies_within_the_wall_time_of_its_call() -> Result<()> {
    for (device, compiled) in devices().iter().flat_map(|device| [(device, false), (device, true)]) {
        let a = Tensor::ones([96, 96], device)?;
        let start = Instant::now();
        let (product, time) = device.time(|| run(compiled, || a.matmul(&a)? + 1.0))?;
        assert!(Duration::ZERO < time && time < start.elapsed(), "{time:?}");
        assert_eq!(floats(&product), [97.0; 96 * 96]);
    }
    Ok(())
}

#[test]
fn timings_nest_and_cover_work_that_compile_holds_back() -> Result<()> {
    for device in devices() {
        let x = Tensor::ones([1000], &device)?;
        compile(|| {
            let (((_y, inner), stats), outer) = device.time(|| Ok(counted(&device, || device.time(|| x.exp()))))?;
            assert!(stats.dispatches >= 1 && inner <= outer, "{stats:?}: {inner:?} in {outer:?}");
            Ok(())
        })?;
        let (sum, _) = pollster::block_on(device.time_async(|| x.sum(..)))?;
        assert_eq!(sum.item::<f32>()?, 1000.0);
        device.time(|| Ok(()))?;
    }
    Ok(())
}

#[test]
fn a_timing_reports_the_closures_errors_and_the_devices_faults() -> Result<()> {
    for device in devices() {
        let x = Tensor::ones([4], &device)?;
        assert!(refusal(device.time(|| x.view([3]))).contains("view"));
        let gathered = device.time(|| x.gather(0, &Tensor::new([4], &device)?));
        assert!(matches!(gathered, Err(Error::IndexOutOfRange { .. })));
        assert_eq!(counted(&device, || compile(|| x.exp())).1.submits, 1);
    }
    Ok(())
}

#[test]
fn a_modest_device_has_no_timestamps_and_fewer_variants() {
    let [_, modest] = devices();
    assert!(!modest.has_timestamps());
    let mut wanted = Variant::MATMUL.to_vec();
    wanted.retain(|&variant| variant != Variant::MatmulCooperative);
    assert_eq!(modest.variants(Variant::MATMUL), wanted);
    assert_eq!(modest.variants(Variant::CONV), Variant::CONV);
}
