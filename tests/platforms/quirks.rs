//! What must hold on a platform whatever its kernels compute, on wgpu's `noop` back end.

use std::sync::Once;

use rushlight::prelude::*;
use rushlight::{DeviceBuilder, Platform, Variant, with_variants};

fn posing_as(platform: Platform) -> DeviceBuilder {
    static CHOSEN: Once = Once::new();
    // SAFETY: every test waits here before it opens a device, so no driver is reading the environment.
    CHOSEN.call_once(|| unsafe {
        std::env::set_var("WGPU_BACKEND", "noop");
        std::env::set_var("WGPU_NOOP_BACKEND", "1");
    });
    Device::builder().index(0).platform(platform).cache_dir(None)
}

#[test]
fn an_optimizer_and_a_long_sum_stay_within_each_platforms_bindings() -> Result<()> {
    for &platform in Platform::ALL {
        let device = &posing_as(platform).build()?;
        let leaves: Vec<Tensor> =
            (0..70).map(|_| Tensor::randn([32], device)?.requires_grad_(true)).collect::<Result<_>>()?;
        compile(|| leaves.iter().try_fold(leaves[0].clone(), |sum, leaf| sum + leaf)?.sum(..)?.backward())?;
        clip_grad_norm_(&leaves, 1.0)?;
        AdamW::new(&leaves, 1e-3)?.step()?;
        device.synchronize()?;
    }
    Ok(())
}

#[test]
fn cooperative_kernels_fill_their_workgroups_at_the_width_of_32() -> Result<()> {
    for (platform, may_be_wide) in [(Platform::Apple, false), (Platform::Amd, true), (Platform::Nvidia, false)] {
        let device = &posing_as(platform).build()?;
        let x = Tensor::zeros([512, 512], (device, DType::F16))?;
        let (_, profile) = device.profile(|| with_variants(&[Variant::MatmulCooperative], || x.matmul(&x)))?;
        let kernel = profile.kernels().iter().find(|kernel| kernel.name == "contract_cooperative").unwrap();
        let source = kernel.wgsl().unwrap();
        // Eight subgroups of 32 have a share each.
        assert!(source.contains("@workgroup_size(256u)") && source.contains("share < 8u"), "{platform}: {source}");
        assert_eq!(source.contains("subgroup_size"), may_be_wide, "{platform}");
    }
    Ok(())
}

/// This back end has timestamps and never writes one, as Metal may fail to.
#[test]
fn a_missing_tick_becomes_no_time_and_no_verdict() -> Result<()> {
    let device = &posing_as(Platform::Apple).autotune(true).build()?;
    let x = Tensor::zeros([256, 256], device)?;
    let (_, profile) = device.profile(|| (0..3).try_for_each(|_| x.matmul(&x).map(drop)))?;
    let product = &profile.kernels()[0];
    assert!(device.has_timestamps() && product.untimed == product.calls && product.time.is_zero(), "{profile}");
    assert!(device.time(|| x.matmul(&x)).is_err());
    assert!(device.tuning_stats().pending > 0);
    device.tune()?;
    assert_eq!(device.tuning_stats().tuned, 0);
    Ok(())
}
