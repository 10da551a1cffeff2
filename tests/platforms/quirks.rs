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
        // Four subgroups of 32 have a share each.
        assert!(source.contains("@workgroup_size(128u)") && source.contains("sets % 4u"), "{platform}: {source}");
        assert_eq!(source.contains("size > 32u"), may_be_wide, "{platform}");
    }
    Ok(())
}

#[test]
fn each_platform_multiplies_what_it_has_matrices_for_and_knows_its_fast_half() -> Result<()> {
    use DType::{BF16, F16, F32};
    for (platform, on_matrices, fast_half) in [
        (Platform::Apple, &[F16, F32][..], F16),
        (Platform::Amd, &[F16], F16),
        (Platform::Nvidia, &[F16], F16),
        (Platform::Dx12Dxc, &[], F16),
        (Platform::Dx12Fxc, &[], BF16),
    ] {
        let device = &posing_as(platform).build()?;
        assert_eq!(device.fast_half(), fast_half, "{platform}");
        for dtype in [F16, BF16, F32] {
            let x = Tensor::zeros([64, 257, 64], (device, dtype))?;
            let (_, profile) = device.profile(|| Ok([x.matmul(&x.t()?)?, x.scaled_dot_product_attention(&x, &x)?]))?;
            let cooperative = profile.kernels().iter().filter(|kernel| kernel.name.ends_with("cooperative")).count();
            assert_eq!(cooperative, if on_matrices.contains(&dtype) { 2 } else { 0 }, "{platform}, {dtype}: {profile}");
            let has_atomics =
                profile.kernels().iter().any(|kernel| kernel.wgsl().is_some_and(|wgsl| wgsl.contains("atomic<")));
            assert_eq!(has_atomics, platform == Platform::Dx12Fxc && dtype != F32, "{platform}, {dtype}");
        }
    }
    Ok(())
}

/// This back end has timestamps and never writes one, as Metal may fail to.
#[test]
fn a_missing_tick_becomes_no_time_and_no_verdict() -> Result<()> {
    let device = &posing_as(Platform::Apple).autotune(true).build()?;
    // With so few rows the product is not on matrix units, and has tiles to choose from.
    let (x, y) = (Tensor::zeros([32, 256], device)?, Tensor::zeros([256, 8192], device)?);
    let (_, profile) = device.profile(|| (0..3).try_for_each(|_| x.matmul(&y).map(drop)))?;
    let product = &profile.kernels()[0];
    assert!(device.has_timestamps() && product.untimed == product.calls && product.time.is_zero(), "{profile}");
    assert!(device.time(|| x.matmul(&y)).is_err());
    assert!(device.tuning_stats().pending > 0);
    device.tune()?;
    assert_eq!(device.tuning_stats().tuned, 0);
    Ok(())
}
